// Fusing accumulators across the threads of a block, in a fixed order. The whole block must make each call.
#pragma once
#include "collective/warp.cuh"
#include "core/memory.cuh"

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

// Every lane gets the group's result.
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

// Among each `members` threads that are `step` apart, all get the results of their N accumulators. `member` is this
// thread's place among them. It takes N accumulators a thread at the start of dynamic shared memory.
template <class Op, int N>
INLINE void block_all_reduce(typename Op::Accumulator (&accumulators)[N], u32 member, u32 members, u32 step) {
    if (members == 1) return;
    typename Op::Accumulator* own = shared_memory<typename Op::Accumulator>() + threadIdx.x;
    __syncthreads();  // an earlier call's results have been read
    NO_UNROLL
    for (u32 left = members; left > 1; left /= 2) {
        if (member >= left / 2 && member < left) {
            UNROLL
            for (int i = 0; i < N; ++i) own[i * blockDim.x] = accumulators[i];
        }
        __syncthreads();
        if (member < left / 2) {
            UNROLL
            for (int i = 0; i < N; ++i)
                accumulators[i] = Op::fuse_accumulators(accumulators[i], own[i * blockDim.x + left / 2 * step]);
        }
    }
    UNROLL
    for (int i = 0; i < N; ++i)
        if (member == 0) own[i * blockDim.x] = accumulators[i];
    __syncthreads();
    UNROLL
    for (int i = 0; i < N; ++i) accumulators[i] = (own - member * step)[i * blockDim.x];
}
