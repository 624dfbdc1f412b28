// Counting across a warp. All 32 lanes must make the call.
#pragma once
#include "core/warp.cuh"

// The sum of `value` over this lane and those above it.
template <class Count> INLINE Count sum_from_here(Count value) {
    UNROLL
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const Count further = shuffle_down(value, distance);
        if (lane_in_warp() + distance < WARP) value += further;
    }
    return value;
}
