// A team takes one piece: it selects a few more than k keys into shared memory, and sorts them.
// With DELEGATES it reads the piece once, keeping only the best rank of each chunk of neighbouring vectors.
// The k best chunks must hold the top k, so only they are read again, whatever the order of the data.
#include "collective/select.cuh"
#include "topk/rows.cuh"

// A team's shared memory. The chunks' ranks are done with before `kept` is filled, so the two lie in one place.
struct Storage {
    Tallies* tallies;
    Key *spare, *kept;
    Bits* ranks;

    INLINE Storage(u32 team, const Params& p) {
        u8* start = shared_memory<u8>() + team * p.team_bytes;
        tallies = reinterpret_cast<Tallies*>(start);
        spare = reinterpret_cast<Key*>(start + p.tallies_bytes);
        kept = spare + p.room;
        ranks = reinterpret_cast<Bits*>(kept);
    }
};

// Teams past the last piece repeat it, and write nothing.
INLINE Piece piece_of(u32 team, u32 teams, const Params& p) {
    return Piece(min(Index(blockIdx.x) * teams + team, p.row_count.value * p.pieces - 1), p);
}

template <class Vectors> INLINE void rank_vectors(Rank (&ranks)[LOADS], const Row& row, Vectors vector_of) {
    Row::Item items[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) items[i] = row.fetch(vector_of(i));
    UNROLL
    for (int i = 0; i < LOADS; ++i) ranks[i] = best_rank(items[i]);
}

// Neighbouring lanes take neighbouring vectors, so a chunk is up to a warp's worth.
INLINE void rank_chunks_along(const Row& row, Index start, u32 count, Bits* of_chunks, Group team, const Params& p) {
    const u32 per_chunk = 1 << p.log2_chunk;
    NO_UNROLL
    for (u32 first = team.lane; first - lane_in_warp() < count; first += LOADS * team.lanes) {
        Rank ranks[LOADS];
        rank_vectors(ranks, row, [&](int i) { return start + min(first + i * team.lanes, count - 1); });
        NO_UNROLL
        for (u32 distance = per_chunk / 2; distance; distance /= 2) {
            UNROLL
            for (Rank& rank : ranks) rank = max(rank, shuffle_down(rank, distance));
        }
        if (first & (per_chunk - 1)) continue;
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (first + i * team.lanes < count)
                of_chunks[(first + i * team.lanes) >> p.log2_chunk] = ranks[i] >> SPARE_BITS;
    }
}

// For columns: neighbouring threads read for neighbouring teams, and each takes a stretch of whole chunks.
INLINE void rank_chunks_across(const T* x, u32 teams, const Params& p) {
    const u32 team = threadIdx.x & (teams - 1), per_chunk = 1 << p.log2_chunk;
    const Piece piece = piece_of(team, teams, p);
    const Row row(x, piece.row, p);
    const Index start = piece.start(p);
    const u32 count = piece.end(row.vectors(), p) - start;
    const u32 share = ((count + WARP - 1) / WARP + per_chunk - 1) & -per_chunk;
    const u32 own = threadIdx.x / teams * share, end = min(own + share, count);
    Bits* of_chunks = Storage(team, p).ranks;
    Rank best = 0;
    NO_UNROLL
    for (u32 first = own; first < end; first += LOADS) {
        Rank ranks[LOADS];
        rank_vectors(ranks, row, [&](int i) { return start + min(first + i, end - 1); });
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            best = (first + i) & (per_chunk - 1) ? max(best, ranks[i]) : ranks[i];
            if (first + i < end) of_chunks[(first + i) >> p.log2_chunk] = best >> SPARE_BITS;
        }
    }
}

TOPK_KERNEL {
    const Group team(p.log2_lanes);
    const Piece piece = piece_of(team.number, team.per_block, p);
    const Storage storage(team.number, p);
    const Row row(x, piece.row, p);
    const Index length = !FROM_KEYS ? row.vectors() : p.is_counted ? counts_in(scratch, p)[piece.row] : p.length;
    const Index start = piece.start(p), end = piece.end(length, p), count = end - start;
    const auto keep = [&](auto source, Key& floor, bool overflows, Key* kept) {
        return select(source, floor, overflows, p.k, kept, p.room, storage.tallies, team);
    };

    Key floor = 1;
    u32 kept;
    if constexpr (FROM_KEYS) {
        const Key* keys = scratch + p.from + piece.row * p.length;
        const auto source = [&](auto visit) {
            _Pragma("unroll 4")
            for (Index i = start + team.lane; i < end; i += team.lanes) visit(keys[i]);
        };
        // Only a row's last piece can have left fewer than k keys, so most of these exist.
        kept = keep(source, floor, count > p.room + 2 * p.k, storage.kept);
    } else if constexpr (DELEGATES) {
        if constexpr (ACROSS) rank_chunks_across(x, team.per_block, p);
        else rank_chunks_along(row, start, count, storage.ranks, team, p);
        if constexpr (ACROSS) __syncthreads();
        else synchronize(team);

        const u32 per_chunk = 1 << p.log2_chunk, chunks = (count + per_chunk - 1) >> p.log2_chunk;
        const auto delegates = [&](auto visit) {
            _Pragma("unroll 4")
            for (u32 i = team.lane; i < chunks; i += team.lanes)
                visit(row.delegate(Rank(storage.ranks[i]) << SPARE_BITS, start + (i + 1) * per_chunk - 1));
        };
        const u32 chosen = keep(delegates, floor, chunks > p.room, storage.spare);
        const auto vector_of = [&](Index i) {
            return row.vector_at(position_in(storage.spare[i >> p.log2_chunk])) - (~i & (per_chunk - 1));
        };
        kept = keep(row.keys(team.lane, team.lanes, chosen * per_chunk, end, vector_of), floor, false, storage.kept);
    } else {
        const auto source = row.keys(start + team.lane, team.lanes, end, end, [](Index vector) { return vector; });
        kept = keep(source, floor, count * WIDTH > p.room + 2 * WIDTH, storage.kept);
    }

    const Key* sorted = sort(storage.kept, storage.spare, kept, team);
    if (Index(blockIdx.x) * team.per_block + team.number >= p.row_count.value * p.pieces) return;
    const Results results{x, values, indices, scratch, p};
    NO_UNROLL
    for (u32 place = team.lane; place < p.k; place += team.lanes)
        results.write(piece, place, place < kept ? sorted[place] : Key(0));
    if (SAMPLED && team.lane == 0) counts_in(scratch, p)[piece.row] = 0;  // for the filter, which comes next
}
