// Merges updates to one cell before they reach an atomic, so that sorted and constant indices do not queue on it.
#pragma once
#include "core/warp.cuh"
#include "index/update.cuh"

// A thread's batch of updates, between their loads and their use.
struct Updates {
    Indexer::Fetched fetched[LOADS];
    Value given[LOADS];
    Index numbers[LOADS];
    Index lines[LOADS];  // the cell of each one's slot 0
    BatchNumbers items;
    Index end;
    bool is_whole;

    // Fetches the `items` of `space` that lie below `end`. With LONG_RUNS they mostly all do, and lie side by side in
    // one run of the inner axis, so that only the first need be located. The whole warp must call this.
    template <class S, class At> INLINE Updates(const S& space, At origin, BatchNumbers items, Index end,
                                                const Indexer& indexer, const Value* values)
        : items(items), end(end) {
        constexpr bool READS_VALUES = !OVERWRITES || CARRIES_WINNER;
        constexpr int RUN_WIDTH = WIDEST_RUN < LOADS ? WIDEST_RUN : LOADS;
        constexpr u32 SPAN = (LOADS - 1) * WARP;
        const bool in_one_run = S::RANK == 1 || space.sizes[0].remainder(items.first) + SPAN < space.sizes[0].value;
        is_whole = LONG_RUNS && !ballot(items.first + SPAN >= end || !in_one_run);
        if (is_whole) {
            // The warp has the same items, but each lane takes RUN_WIDTH neighbours at a time.
            const At at = origin + space(items.first + lane_in_warp() * (RUN_WIDTH - 1));
            UNROLL
            for (int i = 0; i < LOADS; i += RUN_WIDTH) {
                indexer.fetch<RUN_WIDTH>(fetched + i, at, i * WARP);
                Vector<Value, RUN_WIDTH> some;
                if (READS_VALUES && !ONE_VALUE) some = load<RUN_WIDTH>(values + at[VALUES] + i * WARP);
                UNROLL
                for (int k = 0; k < RUN_WIDTH; ++k) {
                    if (READS_VALUES) given[i + k] = ONE_VALUE ? values[at[VALUES]] : some[k];
                    numbers[i + k] = at[UPDATE] + 1 + (i * WARP + k) * space.strides[0][UPDATE];
                    lines[i + k] = at[CELL] + (i * WARP + k) * space.strides[0][CELL];
                }
            }
            return;
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const At at = origin + space(LONG_RUNS ? items[i] : within(items[i], space.count));
            const bool loads = !LONG_RUNS || items[i] < end;
            fetched[i] = loads ? indexer.fetch(at) : Indexer::Fetched{};
            if (READS_VALUES) given[i] = loads ? values[at[VALUES]] : Value{};
            numbers[i] = at[UPDATE] + 1;
            lines[i] = at[CELL];
        }
    }

    // Gives each update cell_of(i, its slot), or NOWHERE if it is left out. True means that none is.
    template <class CellOf> INLINE bool resolve(Index (&cells)[LOADS], const Indexer& indexer, CellOf cell_of) const {
        Index slots[LOADS];
        const bool has_all = indexer.resolve(fetched, slots) && (is_whole || items[LOADS - 1] < end);
        UNROLL
        for (int i = 0; i < LOADS; ++i) cells[i] = cell_of(i, slots[i]);
        if (has_all) return true;
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (items[i] >= end || slots[i] == NOWHERE) cells[i] = NOWHERE;
        return false;
    }

    template <class A = Accumulator> INLINE A amount(int i) const {
        if constexpr (CARRIES_WINNER) return A(numbers[i]) << 32 | bit_cast<Unsigned<sizeof(T)>>(convert<T>(given[i]));
        else if constexpr (OVERWRITES) return A(numbers[i]);
        else return accumulator_of(given[i]);
    }

    INLINE void amounts(Accumulator (&all)[LOADS]) const {
        UNROLL
        for (int i = 0; i < LOADS; ++i) all[i] = amount(i);
    }
};

// A batch of `p.items`, for kernels that take them in one sequence.
template <class P> struct Items : Updates {
    const Indexer& indexer;
    const P& p;

    INLINE Items(Index block_first, Index end, const Indexer& indexer, const Value* values, const P& p)
        : Updates(p.items, decltype(p.items.origin){}, batch_at(block_first), end, indexer, values),
          indexer(indexer),
          p(p) {}

    INLINE bool resolve(Index (&cells)[LOADS]) const {
        return Updates::resolve(cells, indexer, [&](int i, Index slot) {
            // Without a division, finding a line again is better than a register for it.
            return (p.items.RANK == 1 ? p.items(items[i])[CELL] : lines[i]) + slot * p.slot_cell_step;
        });
    }
};

// Bit k says that lane k + 1 has the same cell as lane k.
INLINE u32 links_of(Index cell) { return ballot(shuffle_down(cell, 1) == cell && cell != NOWHERE) & WHOLE_WARP >> 1; }

// These leave each run's total in its first place, and NOWHERE in the others.
INLINE void merge_own_runs(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) {
    UNROLL
    for (int i = LOADS - 1; i > 0; --i) {
        if (cells[i] != cells[i - 1]) continue;
        amounts[i - 1] = Op::fuse_accumulators(amounts[i - 1], amounts[i]);
        cells[i] = NOWHERE;
    }
}

template <int Count> INLINE void merge_runs_of_lanes(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) {
    u32 ahead[Count], most = 0;  // lanes that the run has from here on
    UNROLL
    for (int i = 0; i < Count; ++i) {
        const u32 links = links_of(cells[i]);
        ahead[i] = __popc(links >> lane_in_warp() ^ (links >> lane_in_warp()) + 1);
        most = max(most, ahead[i]);
        if (links << 1 >> lane_in_warp() & 1) cells[i] = NOWHERE;
    }
    // Each round doubles the length that has been summed, until no run is longer.
    most = warp_max(most);
    NO_UNROLL
    for (u32 distance = 1; distance < most; distance *= 2) {
        UNROLL
        for (int i = 0; i < Count; ++i) {
            const Accumulator further = shuffle_down(amounts[i], distance);
            if (distance < ahead[i]) amounts[i] = Op::fuse_accumulators(amounts[i], further);
        }
    }
}

// Where runs are longer than a warp's batch, it names two cells at most. Each half of the warp then totals one.
INLINE bool merge_if_two(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) {
    const Index first = shuffle_from(cells[0], 0), at_end = shuffle_from(cells[LOADS - 1], WARP - 1);
    const Index last = at_end == first ? NOWHERE : at_end;
    const bool is_upper = lane_in_warp() >= WARP / 2;
    const Index own = is_upper ? last : first, other = is_upper ? first : last;
    bool has_third = false;
    UNROLL
    for (int i = 0; i < LOADS; ++i) has_third |= cells[i] != own && cells[i] != other;
    if (ballot(has_third)) return false;
    Accumulator kept = Op::null_accumulator(), passed = kept;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (cells[i] == own) kept = Op::fuse_accumulators(kept, amounts[i]);
        else passed = Op::fuse_accumulators(passed, amounts[i]);
        cells[i] = NOWHERE;
    }
    kept = Op::fuse_accumulators(kept, shuffle_from(passed, lane_in_warp() ^ WARP / 2));
    UNROLL
    for (u32 distance = WARP / 4; distance; distance /= 2)
        kept = Op::fuse_accumulators(kept, shuffle_down(kept, distance));
    if (lane_in_warp() % (WARP / 2) == 0) cells[0] = own;
    amounts[0] = kept;
    return true;
}

// One look decides for the batch, since scattered indices would only pay for the merging. The whole warp must take it.
struct Runs {
    u32 links;
    bool exist;

    INLINE Runs(const Index (&cells)[LOADS]) : links(__popc(links_of(cells[0]))) {
        // Where lanes take a row's elements, only a thread's own updates can meet.
        exist = links >= WARP / 4 || (LOADS > 1 && __popc(ballot(cells[0] == cells[1 % LOADS])) >= 3 * WARP / 4);
    }

    INLINE void merge(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) const {
        if (!exist || (links >= WARP - 2 && merge_if_two(cells, amounts))) return;
        merge_own_runs(cells, amounts);
        if (links < WARP / 4) return;
        Index others = NOWHERE;
        UNROLL
        for (int i = 1; i < LOADS; ++i) others &= cells[i];
        if (LOADS > 1 && ballot(others != NOWHERE)) merge_runs_of_lanes<LOADS>(cells, amounts);
        else merge_runs_of_lanes<1>(cells, amounts);
    }
};
