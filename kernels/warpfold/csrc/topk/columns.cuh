// For long columns, where a value that is read again would cost a sector. A block reads neighbouring columns side by
// side, once, and keeps the keys that reach each column's floor. It reads in rounds, each an even sample as large as
// all before it, so that each adds about k keys whatever the order of the data. Between rounds, a warp for each
// column drops all but a few more than k, which raises the floor.
#include "collective/select.cuh"
#include "topk/rows.cuh"

struct Column {
    Tallies* tallies;
    Key *floor, *best, *kept;

    INLINE Column(u32 number, const Params& p) {
        u8* start = shared_memory<u8>() + number * p.team_bytes;
        tallies = reinterpret_cast<Tallies*>(start);
        floor = reinterpret_cast<Key*>(start + p.tallies_bytes);
        best = floor + 1;
        kept = best + p.most;
    }
};

// Every `gap`-th vector of a piece, from `first` on, once its stretches are shuffled. Each bit of a vector's place is
// flipped by a hash of those above it, so that a round stays even, and no period in the data lines up with it.
struct Round {
    Index first, gap;

    INLINE Index count(const Params& p) const { return p.in_stretches >> (bit_width(gap) - 1); }
    INLINE Index vector(Index number, const Params& p) const {
        const Index vector = first + number * gap, within = p.per_stretch - 1;
        return (vector & ~within) | (__brev(__brev(vector) * 0x9e3779b1) & within);
    }
    INLINE Round next() const { return first ? Round{first / 2, first} : Round{gap / 2, gap}; }
};

INLINE void read_round(Round round, const Row& row, Piece piece, Column column, const Params& p) {
    const Index start = piece.start(p), end = piece.end(row.vectors(), p), count = round.count(p);
    const u32 lanes = blockDim.x >> p.log2_teams;
    const Key floor = *column.floor;
    NO_UNROLL
    for (Index first = threadIdx.x >> p.log2_teams; first < count; first += LOADS * lanes) {
        Index vectors[LOADS];
        Row::Item items[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) vectors[i] = start + round.vector(first + i * lanes, p);
        row.fetch(items, [&](int i) { return vectors[i] < end ? vectors[i] : Index(0); });
        u32 marks = 0;
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (vectors[i] < end) marks |= row.marks(items[i], vectors[i], floor) << i * WIDTH;
        // Few are marked, so it is quicker to read each again than to go through them all.
        NO_UNROLL
        for (; marks; marks &= marks - 1) {
            const u32 mark = __ffs(marks) - 1;
            Index vector = vectors[0];
            UNROLL
            for (int i = 1; i < LOADS; ++i) vector = mark >= i * WIDTH ? vectors[i] : vector;
            const Index position = row.position(vector, mark % WIDTH);
            if (RAGGED && position >= p.length) continue;
            const Index at = ::atomicAdd(&column.tallies->collected, Index(1));
            if (at < p.room) column.kept[at] = key_of(rank_of(*row.address(position)), position);
        }
    }
}

// Leaves the best keys in both buffers, and returns how many. `earlier` were there before the round.
INLINE Index raise(Round round, Index earlier, const Row& row, Piece piece, Column column, Group team,
                   const Params& p) {
    const Index collected = column.tallies->collected, start = piece.start(p), end = piece.end(row.vectors(), p);
    Key floor = *column.floor;
    __syncwarp();
    // A round that found more than there is room for is read again. That is slow, and rare.
    const Index stored = collected > p.room ? earlier : collected, again = collected > p.room ? round.count(p) : 0;
    const auto source = [&](auto visit) {
        stored_keys(column.kept, 0, stored, team)(visit);
        row.keys(team.lane, WARP, again, end, [&](Index i) { return start + round.vector(i, p); })(visit);
    };
    const Index count =
        select(source, floor, collected > p.most, p.k, column.best, p.most, column.tallies, team, stored);
    for (u32 i = team.lane; i < count; i += WARP) column.kept[i] = column.best[i];
    if (team.lane == 0) *column.floor = floor;
    return count;
}

TOPK_KERNEL {
    const Group team(5);
    const u32 teams = 1 << p.log2_teams, across = threadIdx.x & (teams - 1);
    const bool is_team = team.number < teams;
    const Piece read = Piece::of_team(across, teams, p), own = Piece::of_team(team.number, teams, p);
    const Column column(team.number, p);
    if (is_team && team.lane == 0) *column.floor = 1, column.tallies->collected = 0;

    Index count = 0;
    NO_UNROLL
    for (Round round = {0, p.per_stretch};; round = round.next()) {
        __syncthreads();
        read_round(round, Row(x, read.row, p), read, Column(across, p), p);
        __syncthreads();
        if (is_team) count = raise(round, count, Row(x, own.row, p), own, column, team, p);
        if (!round.next().first) break;
    }
    if (is_team) {
        __syncwarp();
        const Key* sorted = sort(column.kept, column.best, count, team);
        for (u32 i = team.lane; i < p.k; i += WARP) column.kept[i] = i < count ? sorted[i] : Key(0);
    }
    __syncthreads();

    // Threads go in the order of the results in memory.
    const Results results{x, values, indices, scratch, p};
    NO_UNROLL
    for (u32 i = threadIdx.x; i < p.k << p.log2_teams; i += blockDim.x) {
        const u32 number = p.places_first ? p.places.quotient(i) : across;
        const u32 place = p.places_first ? i - number * p.k : i >> p.log2_teams;
        if (!Piece::is_spare(number, teams, p))
            results.write(Piece::of_team(number, teams, p), place, Column(number, p).kept[place]);
    }
}
