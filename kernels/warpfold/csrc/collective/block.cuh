// Fusing accumulators across the threads of a block, in a fixed order. The whole block must make each call.
#pragma once
#include "collective/warp.cuh"
#include "core/arithmetic.cuh"

// A power of two of neighbouring threads that work on one set.
struct Group {
    u32 lanes, lane, number, per_block;

    INLINE Group(u32 log2_lanes)
        : lanes(1 << log2_lanes),
          lane(threadIdx.x & (lanes - 1)),
          number(threadIdx.x >> log2_lanes),
          per_block(blockDim.x >> log2_lanes) {}
};

// Lane 0 gets the group's result. There must be a barrier between calls.
template <class Op> INLINE typename Op::Accumulator group_reduce(typename Op::Accumulator accumulator, Group group) {
    using Accumulator = typename Op::Accumulator;
    accumulator = warp_reduce<Op>(accumulator, min(group.lanes, u32(WARP)));
    if (group.lanes <= WARP) return accumulator;
    __shared__ __align__(16) u8 storage[MAX_THREADS / WARP * sizeof(Accumulator)];
    Accumulator* of_warps = reinterpret_cast<Accumulator*>(storage) + threadIdx.x / WARP;
    if (lane_in_warp() == 0) *of_warps = accumulator;
    __syncthreads();
    const u32 warps = group.lanes / WARP;
    return group.lane < WARP ? warp_reduce<Op>(of_warps[group.lane & (warps - 1)], warps) : accumulator;
}

// Every lane gets the group's result. There must be a barrier between calls.
template <class Op>
INLINE typename Op::Accumulator group_all_reduce(typename Op::Accumulator accumulator, Group group) {
    using Accumulator = typename Op::Accumulator;
    if (group.lanes <= WARP) return warp_all_reduce<Op>(accumulator, group.lanes);
    __shared__ __align__(16) u8 storage[MAX_THREADS / WARP * sizeof(Accumulator)];
    Accumulator* of_group = reinterpret_cast<Accumulator*>(storage) + group.number * (group.lanes / WARP);
    accumulator = group_reduce<Op>(accumulator, group);
    if (group.lane == 0) *of_group = accumulator;
    __syncthreads();
    return *of_group;
}
