// A team takes one piece: it selects a few more than k keys into shared memory, and sorts them.
// With DELEGATES it reads the piece once, keeping only the best rank of each chunk of neighbouring vectors.
// The k best chunks must hold the top k, so only they are read again, whatever the order of the data.
#include "collective/select.cuh"
#include "core/atomics.cuh"
#include "topk/rows.cuh"

// A chunk's delegate, with the chunk's number for a position. Where it fits in a word, it is stored whole.
using Delegate = If<sizeof(T) <= 2, u32, Key>;
INLINE Rank stored(Rank best, u32 chunk) { return sizeof(T) <= 2 ? key_of<u32>(best, chunk) : best; }

// A team's shared memory. The chunks' ranks are done with before `kept` is filled, so the two lie in one place.
struct Storage {
    Tallies* tallies;
    Key *spare, *kept;
    Rank* ranks;

    INLINE Storage(u32 team, const Params& p) {
        u8* start = shared_memory<u8>() + team * p.team_bytes;
        tallies = reinterpret_cast<Tallies*>(start);
        spare = reinterpret_cast<Key*>(start + p.tallies_bytes);
        kept = spare + p.room;
        ranks = reinterpret_cast<Rank*>(kept);
    }
};

template <class Vectors> INLINE void rank_vectors(Rank (&ranks)[LOADS], const Row& row, Vectors vector_of) {
    Row::Item items[LOADS];
    row.fetch(items, vector_of);
    UNROLL
    for (int i = 0; i < LOADS; ++i) ranks[i] = row.best(items[i], vector_of(i));
}

// Vectors `from` … `to` − 1 of those at `start`. Neighbouring lanes take neighbours, so a chunk is at most a warp's.
INLINE void rank_chunks_along(const Row& row, Index start, u32 from, u32 to, Rank* of_chunks, Group team,
                              const Params& p) {
    const u32 per_chunk = 1 << p.log2_chunk;
    NO_UNROLL
    for (u32 first = from + team.lane; first - lane_in_warp() < to; first += LOADS * team.lanes) {
        Rank ranks[LOADS];
        rank_vectors(ranks, row, [&](int i) { return start + min(first + i * team.lanes, to - 1); });
        if (per_chunk == WARP) {
            UNROLL
            for (Rank& rank : ranks) rank = warp_max(rank);
        }
        NO_UNROLL
        for (u32 distance = per_chunk % WARP / 2; distance; distance /= 2) {
            UNROLL
            for (Rank& rank : ranks) rank = max(rank, shuffle_down(rank, distance));
        }
        if (first & (per_chunk - 1)) continue;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 vector = first + i * team.lanes, chunk = vector >> p.log2_chunk;
            if (vector < to) of_chunks[chunk] = stored(ranks[i], chunk);
        }
    }
}

// Several blocks each rank a share of the piece's chunks, in scratch. The last to arrive takes them all, and goes on.
INLINE bool rank_chunks_together(const Row& row, Index start, u32 count, Rank* of_chunks, Key* scratch, u32* counters,
                                 Group team, const Params& p) {
    __shared__ bool is_last;
    Rank* pooled = reinterpret_cast<Rank*>(scratch) + p.pooled + blockIdx.x * p.pooled_pitch;
    const u32 from = blockIdx.y * p.per_block;
    rank_chunks_along(row, start, from, min(from + u32(p.per_block), count), pooled, team, p);
    __syncthreads();
    if (threadIdx.x == 0) is_last = arrive(counters + blockIdx.x, gridDim.y);
    __syncthreads();
    if (!is_last) return false;
    constexpr int N = 16 / sizeof(Rank);
    for (u32 i = threadIdx.x * N; i << p.log2_chunk < count; i += blockDim.x * N)
        start_copy<N>(of_chunks + i, pooled + i);
    finish_copies();
    return true;
}

// For columns: neighbouring threads read for neighbouring teams, and each takes a stretch of whole chunks.
INLINE void rank_chunks_across(const T* x, u32 teams, const Params& p) {
    const u32 team = threadIdx.x & (teams - 1), per_chunk = 1 << p.log2_chunk;
    const Piece piece = Piece::of_team(team, teams, p);
    const Row row(x, piece.row, p);
    const Index start = piece.start(p);
    const u32 count = piece.end(row.vectors(), p) - start;
    const u32 share = ((count + WARP - 1) / WARP + per_chunk - 1) & -per_chunk;
    const u32 own = threadIdx.x / teams * share, end = min(own + share, count);
    Rank* of_chunks = Storage(team, p).ranks;
    Rank best = 0;
    NO_UNROLL
    for (u32 first = own; first < end; first += LOADS) {
        Rank ranks[LOADS];
        rank_vectors(ranks, row, [&](int i) { return start + min(first + i, end - 1); });
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 chunk = (first + i) >> p.log2_chunk;
            best = (first + i) & (per_chunk - 1) ? max(best, ranks[i]) : ranks[i];
            if (first + i < end) of_chunks[chunk] = stored(best, chunk);
        }
    }
}

TOPK_KERNEL {
    const Group team(p.log2_lanes);
    const Piece piece = Piece::of_team(team.number, team.per_block, p);
    const Storage storage(team.number, p);
    const Row row(x, piece.row, p);
    const Index length = !FROM_KEYS ? row.vectors() : p.is_counted ? counts_in(scratch, p)[piece.row] : p.length;
    const Index start = piece.start(p), end = piece.end(length, p), count = end - start;
    const auto keep = [&](auto source, Key floor, bool overflows, Index arrays) {
        return select(source, floor, overflows, p.k, storage.kept, p.room, storage.tallies, team, arrays);
    };

    u32 kept;
    if constexpr (FROM_KEYS) {
        const auto source = stored_keys(scratch + p.from + piece.row * p.length, start, end, team);
        // Only a row's last two pieces can have left fewer than k keys.
        kept = keep(source, 1, count > p.room + 2 * p.k, count - min(count, p.k));
    } else if constexpr (DELEGATES) {
        if constexpr (ACROSS) rank_chunks_across(x, team.per_block, p);
        else if constexpr (!TOGETHER) rank_chunks_along(row, start, 0, count, storage.ranks, team, p);
        else if (!rank_chunks_together(row, start, count, storage.ranks, scratch, counters, team, p)) return;
        const u32 per_chunk = 1 << p.log2_chunk, chunks = (count + per_chunk - 1) >> p.log2_chunk;
        if (team.lane < 3) storage.ranks[chunks + team.lane] = 0;  // so that they can be read four at a time
        if constexpr (ACROSS) __syncthreads();
        else synchronize(team);

        const auto delegates = [&](auto visit) {
            NO_UNROLL
            for (u32 first = 4 * team.lane; first < chunks; first += 4 * team.lanes) {
                const auto ranks = load<4>(storage.ranks + first);
                Delegate keys[4];
                UNROLL
                for (int i = 0; i < 4; ++i) keys[i] = sizeof(T) <= 2 ? ranks[i] : key_of<Delegate>(ranks[i], first + i);
                visit(keys);
            }
        };
        // Some chunks hold several of the best, so fewer are chosen than there is room for.
        const u32 most = (p.k + p.room) / 2;
        Delegate least = 1, *chosen = reinterpret_cast<Delegate*>(storage.spare);
        const u32 found = select(delegates, least, chunks > most, p.k, chosen, most, storage.tallies, team, chunks / 4);
        const auto vector_of = [&](Index i) {
            return start + Index(position_in(chosen[i >> p.log2_chunk])) * per_chunk + (i & (per_chunk - 1));
        };
        const Index last_chunk = min(u64(position_in(least)), u64(chunks));
        const Key floor = row.delegate(rank_in(least), start + (last_chunk + 1) * per_chunk - 1);
        const Index vectors = found * per_chunk;
        kept = keep(row.keys(team.lane, team.lanes, vectors, end, vector_of), floor, false, vectors);
    } else {
        const auto source = row.keys(start + team.lane, team.lanes, end, end, [](Index vector) { return vector; });
        kept = keep(source, 1, count * WIDTH > p.room + 2 * WIDTH, count);
    }

    const Key* sorted = sort(storage.kept, storage.spare, kept, team);
    if (Piece::is_spare(team.number, team.per_block, p)) return;
    const Results results{x, values, indices, scratch, p};
    NO_UNROLL
    for (u32 place = team.lane; place < p.k; place += team.lanes)
        results.write(piece, place, place < kept ? sorted[place] : Key(0));
    if (SAMPLED && team.lane == 0) counts_in(scratch, p)[piece.row] = 0;  // for the filter, which comes next
}
