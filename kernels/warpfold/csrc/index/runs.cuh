// Merges updates to one cell before they reach an atomic, so that sorted and constant indices do not queue on it.
#pragma once
#include "index/batches.cuh"

// Where lanes take the elements of short rows, a run goes on RUN_STEP lanes further up. Bit k says that lane k's does.
INLINE u32 links_of(Index cell) {
    return ballot(shuffle_down(cell, RUN_STEP) == cell && cell != NOWHERE) & WHOLE_WARP >> RUN_STEP;
}

constexpr u32 lanes_of_run(u32 from = 0) { return from < WARP ? 1u << from | lanes_of_run(from + RUN_STEP) : 0; }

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
    u32 ahead[Count], most = 0;  // lanes from here to the run's last, both included
    UNROLL
    for (int i = 0; i < Count; ++i) {
        const u32 links = links_of(cells[i]);
        constexpr u32 OWN_RUN = lanes_of_run();
        ahead[i] = __ffs(~(links >> lane_in_warp()) & OWN_RUN);
        most = max(most, ahead[i]);
        if (links << RUN_STEP >> lane_in_warp() & 1) cells[i] = NOWHERE;
    }
    // Each round doubles the length that has been summed, until no run is longer.
    most = warp_max(most);
    NO_UNROLL
    for (u32 distance = RUN_STEP; distance < most; distance *= 2) {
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
