// Fusing accumulators across the threads of a block, in a fixed order. The whole block must make each call.
#pragma once
#include "collective/warp.cuh"
#include "core/memory.cuh"

// A power of two of neighbouring threads that work on one set.
struct Group {
    u32 lanes, lane, number, per_block;

    INLINE Group(u32 log2_lanes)
        : Group(1 << log2_lanes, threadIdx.x & ((1 << log2_lanes) - 1), threadIdx.x >> log2_lanes,
                blockDim.x >> log2_lanes) {}
    INLINE Group(u32 lanes, u32 lane, u32 number, u32 per_block)
        : lanes(lanes), lane(lane), number(number), per_block(per_block) {}
    static INLINE Group whole_block() { return {blockDim.x, threadIdx.x, 0, 1}; }
};

// Hands the results of `warps` neighbouring warps to the lanes of their first. Its other lanes get null accumulators.
template <class Op> INLINE typename Op::Accumulator gather_warps(typename Op::Accumulator of_warp, u32 warps) {
    using Accumulator = typename Op::Accumulator;
    __shared__ __align__(16) u8 storage[MAX_THREADS / WARP * sizeof(Accumulator)];
    Accumulator* own = reinterpret_cast<Accumulator*>(storage) + threadIdx.x / WARP;
    const u32 place = threadIdx.x & (warps * WARP - 1);
    if (lane_in_warp() == 0) *own = of_warp;
    __syncthreads();
    if (place < warps) return own[place];
    return Op::null_accumulator();
}

// Lane 0 gets the group's result. There must be a barrier between calls.
template <class Op> INLINE typename Op::Accumulator group_reduce(typename Op::Accumulator accumulator, Group group) {
    accumulator = warp_reduce<Op>(accumulator, min(group.lanes, u32(WARP)));
    if (group.lanes <= WARP) return accumulator;
    const u32 warps = group.lanes / WARP;
    accumulator = gather_warps<Op>(accumulator, warps);
    // By a vote, so that the compiler knows the warp to be together.
    if (!ballot(group.lane == 0)) return accumulator;
    return warp_reduce<Op>(accumulator, WholeWarp::CAN_FUSE<Op> && warps > 4 ? WARP : warps);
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
