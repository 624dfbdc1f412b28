// A stable radix sort of the updates by cell. Each pass is three launches: `sort_count` tallies digits,
// `sort_scan` turns the tallies into places, and `sort_place` moves the entries there. A block takes one
// contiguous range of entries, so the tallies stay small however many there are.
#pragma once
#include "index/indices.cuh"
#include "index/lanes.cuh"

constexpr int SORT_THREADS = 256, SORT_WARPS = SORT_THREADS / WARP, MAX_DIGITS = 512;

// `payload` says where the update's values lie, or is the value itself. Dropped updates get the cell after the last.
struct alignas(2 * sizeof(Index)) Entry {
    Index cell, payload;
};

template <class P> INLINE u32 digit_of(Entry entry, const P& p) { return entry.cell >> p.shift & (p.digits - 1); }

// The sum of `value` over the threads before this one; `total` gets the sum over all.
INLINE Index sum_before(Index value, Index& total) {
    __shared__ Index of_warps[SORT_WARPS];
    const Index from_here = sum_from_here(value);
    __syncthreads();
    if (lane_in_warp() == 0) of_warps[threadIdx.x / WARP] = from_here;
    __syncthreads();
    Index through_warp = 0;
    total = 0;
    UNROLL
    for (u32 warp = 0; warp < SORT_WARPS; ++warp) {
        total += of_warps[warp];
        if (warp <= threadIdx.x / WARP) through_warp = total;
    }
    return through_warp - from_here;
}
