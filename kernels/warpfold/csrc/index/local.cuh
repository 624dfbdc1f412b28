// Where neighbouring updates name neighbouring cells, they need no trip through scratch to be brought together. The
// cells are cut into *windows*, and the updates into *slices* of a warp's width. `survey_windows` lists the slices that
// visit each window, and `local_windows` gives it to a block, which reads their values where they lie.
#pragma once
#include "core/warp.cuh"
#include "index/indices.cuh"

struct alignas(8) Visit {
    u32 slice, lanes;  // a bit for each of its updates that is in the window
};

// Of a window's visits. Atomics on one sector would queue.
struct Tally {
    u32 count, gap[7];
};

struct Windows {
    const Params& p;
    u8* scratch;

    INLINE u32& tally(Index window) const { return in_scratch<Tally>(scratch, p.tallies_at)[window].count; }
    INLINE Visit& visit(Index window, u32 rank) const {
        return in_scratch<Visit>(scratch, p.visits_at)[window * p.most_visits + rank];
    }
    INLINE u16& place(Index update) const { return in_scratch<u16>(scratch, p.places_at)[update]; }  // in its window
};
