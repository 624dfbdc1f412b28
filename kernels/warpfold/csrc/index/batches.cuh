// Fetching a batch of updates, and finding their cells.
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
        is_whole = LONG_RUNS && !ballot(items.first + SPAN >= end || !in_one_run || items.step != WARP);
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
        const bool has_all = indexer.resolve(fetched, slots) & (LONG_RUNS ? is_whole : items[LOADS - 1] < end);
        UNROLL
        for (int i = 0; i < LOADS; ++i) cells[i] = cell_of(i, slots[i]);
        if (has_all) return true;
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (items[i] >= end || slots[i] == NOWHERE) cells[i] = NOWHERE;
        return false;
    }

    INLINE Accumulator amount(int i) const { return amount_of(given[i], numbers[i]); }

    INLINE void amounts(Accumulator (&all)[LOADS]) const {
        UNROLL
        for (int i = 0; i < LOADS; ++i) all[i] = amount(i);
    }
};

// A batch of `p.items`, for kernels that take them in one sequence. Where it has several axes, cells may count from a
// `first_cell`.
template <class P> struct Items : Updates {
    const Indexer& indexer;
    const P& p;

    INLINE Items(Index block_first, Index end, const Indexer& indexer, const Value* values, const P& p,
                 Index first_cell = 0)
        : Updates(p.items, decltype(p.items.origin){{0, 0, -Offset(first_cell)}}, batch_at(block_first), end, indexer,
                  values),
          indexer(indexer),
          p(p) {}

    INLINE bool resolve(Index (&cells)[LOADS]) const {
        return Updates::resolve(cells, indexer, [&](int i, Index slot) {
            // Without a division, finding a line again is better than a register for it.
            return (p.items.RANK == 1 ? p.items(items[i])[CELL] : lines[i]) + slot * p.slot_cell_step;
        });
    }
};
