// Merges updates to one cell before they reach an atomic, so that sorted and constant indices do not queue on it.
#pragma once
#include "core/warp.cuh"
#include "index/update.cuh"

// A thread's batch of updates, between their loads and their use.
struct Updates {
    Indexer::Fetched fetched[LOADS];
    Value given[LOADS];
    Index numbers[LOADS];

    template <class At> INLINE void fetch(int i, const Indexer& indexer, const Value* values, const At& at) {
        fetched[i] = indexer.fetch(at);
        if (OVERWRITES) numbers[i] = at[UPDATE] + 1;
        if (!OVERWRITES || CARRIES_WINNER) given[i] = values[at[VALUES]];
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

// Fetches a batch of `p.items`, and finds their cells. Those that are left out get NOWHERE.
template <class P> INLINE Updates updates_at(BatchNumbers numbers, Index (&cells)[LOADS], const Indexer& indexer,
                                             const Value* values, const P& p) {
    const auto at = [&](int i) { return p.items(within(numbers[i], p.items.count)); };
    Updates updates;
    UNROLL
    for (int i = 0; i < LOADS; ++i) updates.fetch(i, indexer, values, at(i));
    indexer.resolve(updates.fetched, cells);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        cells[i] =
            numbers[i] < p.items.count && cells[i] != NOWHERE ? at(i)[CELL] + cells[i] * p.slot_cell_step : NOWHERE;
    return updates;
}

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

INLINE void merge_runs_of_lanes(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) {
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const u32 links = links_of(cells[i]), run = __ffs(~(links >> lane_in_warp()));
        // Each round doubles the length that has been summed, until no run is longer.
        NO_UNROLL
        for (u32 distance = 1, longer = links; longer; longer &= longer >> distance, distance *= 2) {
            const Accumulator further = shuffle_down(amounts[i], distance);
            if (distance < run) amounts[i] = Op::fuse_accumulators(amounts[i], further);
        }
        if (links << 1 >> lane_in_warp() & 1) cells[i] = NOWHERE;
    }
}

// One look decides for the batch, since scattered indices would only pay for the merging. Says whether it merged.
// The whole warp must call this.
INLINE bool merge_if_runs(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS]) {
    const bool has_runs = __popc(links_of(cells[0])) >= WARP / 4;
    // Where lanes take a row's elements, only a thread's own updates can meet.
    const bool repeats = has_runs || (LOADS > 1 && __popc(ballot(cells[0] == cells[1 % LOADS])) >= 3 * WARP / 4);
    if (repeats) merge_own_runs(cells, amounts);
    if (has_runs) merge_runs_of_lanes(cells, amounts);
    return repeats;
}
