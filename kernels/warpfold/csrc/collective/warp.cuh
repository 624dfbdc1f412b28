// Fusing accumulators across the lanes of a warp, in a fixed order. All 32 lanes must make each call.
#pragma once
#include "core/warp.cuh"

template <class Op, class = bool> constexpr bool can_fuse_unguarded = false;
template <class Op> constexpr bool can_fuse_unguarded<Op, decltype(Op::needs_guard(Op::null_accumulator()))> = true;

// Among each `lanes` neighbours, the first gets their result.
template <class Op> INLINE typename Op::Accumulator warp_reduce(typename Op::Accumulator accumulator, u32 lanes) {
    if constexpr (can_fuse_unguarded<Op>) {
        if (lanes == 1) return accumulator;
        typename Op::Accumulator fused = accumulator;
        NO_UNROLL
        for (u32 distance = lanes / 2; distance; distance /= 2)
            fused = Op::fuse_unguarded(fused, shuffle_down(fused, distance));
        if (!ballot(Op::needs_guard(fused))) return fused;
    }
    NO_UNROLL
    for (u32 distance = lanes / 2; distance; distance /= 2)
        accumulator = Op::fuse_accumulators(accumulator, shuffle_down(accumulator, distance));
    return accumulator;
}

// Among each `lanes` lanes that are `step` apart, all get their result. Fusing need not commute to the bit,
// so the first lane's result is handed round.
template <class Op>
INLINE typename Op::Accumulator warp_all_reduce(typename Op::Accumulator accumulator, u32 lanes, u32 step = 1) {
    if (lanes == 1) return accumulator;
    NO_UNROLL
    for (u32 distance = lanes / 2 * step; distance >= step; distance /= 2)
        accumulator = Op::fuse_accumulators(accumulator, shuffle_down(accumulator, distance));
    return shuffle_from(accumulator, lane_in_warp() & ~((lanes - 1) * step));
}
