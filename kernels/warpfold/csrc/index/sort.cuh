// What the sort of updates by cell leaves for the kernels that follow it. sort_runs.cuh says how it gets there.
#pragma once
#include "index/indices.cuh"
#include "index/lanes.cuh"

// `payload` says where the update's values lie, or is the value itself. Dropped updates get the cell after the last.
struct alignas(2 * sizeof(Index)) Entry {
    Index cell, payload;
};

// Of a sort within each stretch of the updates. Dropped ones come after all others, and end nothing.
struct StretchEntry {
    u32 word;

    INLINE u32 place() const { return word >> 16; }  // of its value, in the stretch
    INLINE u32 ends() const { return u16(word); }    // 1 + its slot if it is that slot's last, and else 0
};
