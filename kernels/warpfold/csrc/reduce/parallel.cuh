// The parallel traversal: the contiguous axis is reduced, so neighbouring lanes share one output.
// With few outputs, gridDim.y blocks split each one, and the last to finish fuses their parts.
#include "core/atomics.cuh"
#include "reduce/engine.cuh"

// Tells an output's threads, through a word in global memory, that one of them has decided it. The word is
// read along with a batch, so it adds no wait. Warps take turns to read it, or it would be a hot spot in L2.
struct StopWhenDecided {
    const Accumulator& accumulator;
    volatile u32* flag;
    u32* block_has_told;  // in shared memory, for a split output
    u32 turn_mask, turn;

    INLINE bool before_batch() { return flag && (turn++ & turn_mask) == 0 && *flag; }

    INLINE bool stop_after_batch(bool told) {
        if (!is_decided(accumulator)) return told;
        // On dense data every thread decides at once, and a store from each warp would queue on the one word.
        if (flag && (gridDim.y == 1 || atomicExch(block_has_told, 1u) == 0)) *flag = 1;
        return true;
    }
};

// Runs that start at any address are read as aligned vectors, and then a few elements at either end.
INLINE void reduce_edges(Accumulator& accumulator, Cursor<> set, Share lanes, const Params& p) {
    constexpr int ALONG_RUN = ADDED;
    constexpr int IN_FLIGHT = decltype(p.edges)::RANK > 1 ? 4 : 1;
    const Share share = {blockIdx.y * lanes.step * IN_FLIGHT + lanes.first, lanes.step,
                         gridDim.y * lanes.step * IN_FLIGHT, lanes.count};
    reduce_vectors<1, IN_FLIGHT, false>(accumulator, share, 0, [&](Index number) {
        const auto at = p.edges(number);
        const auto run = set.address + (at[INPUT] - at[ALONG_RUN]);
        const bool in_head = at[ALONG_RUN] < Offset(elements_to_boundary<WIDTH>(run));
        const Index skip = in_head ? 0 : p.reduced.sizes[0].value * WIDTH;
        return Place{(set + at).along(skip), at[POSITION] + skip * p.position_step};
    });
}

REDUCTION_KERNEL {
    const Group group(p.log2_lanes);
    const Index output = Index(blockIdx.x) * group.per_block + group.number;
    const bool live = output < p.kept.count;
    const auto origin = p.kept(output);
    const Cursor<> set = Cursor<>::of(p.strides, INPUT_POINTERS) + origin;
    u32* flag = STOPS_EARLY && p.shares_decisions && live ? counters + p.kept.count + output : nullptr;

    Accumulator accumulator = Op::null_accumulator();
    const Index block_batch = group.lanes * LOADS;
    const Share share = {blockIdx.y * block_batch + group.lane, group.lanes, gridDim.y * block_batch,
                         live ? p.reduced.count : 0};
    const auto place_of = [&](Index number) {
        const auto at = p.reduced(number);
        const auto run =
            decltype(p.reduced)::RANK > 1 ? set.address + at[INPUT] : set.address + p.reduced.origin[INPUT];
        const u32 head = PEELS ? elements_to_boundary<WIDTH>(run) : 0;
        return Place{set.along(head) + at, at[POSITION] + head * p.position_step};
    };
    __shared__ u32 block_has_told;
    if (STOPS_EARLY && p.shares_decisions && gridDim.y > 1) {
        if (threadIdx.x == 0) block_has_told = 0;
        __syncthreads();
    }
    const StopWhenDecided stop = {accumulator, flag, &block_has_told, gridDim.y > 1 ? 7u : 0u, threadIdx.x / WARP};
    reduce_vectors<WIDTH, LOADS, ASCENDING>(accumulator, share, p.position_step, place_of, stop);
    if constexpr (PEELS) reduce_edges(accumulator, set, {group.lane, group.lanes, 0, live ? p.edges.count : 0}, p);
    accumulator = group_reduce<Op>(accumulator, group);

    if (gridDim.y > 1) {  // the group is the whole block
        __shared__ bool arrived_last;
        Accumulator* own_parts = parts + output * gridDim.y;
        if (threadIdx.x == 0) {
            own_parts[blockIdx.y] = accumulator;
            arrived_last = arrive(counters + output, gridDim.y);
        }
        __syncthreads();
        if (!arrived_last) return;
        accumulator =
            group_reduce<Op>(fuse_parts(group, gridDim.y, [&](Index split) { return own_parts[split]; }), group);
    } else if (STOPS_EARLY && p.shares_decisions) {
        __syncthreads();  // every store to the flag comes before its reset
    }
    if (!live || group.lane != 0) return;
    if (flag) *flag = 0;
    write_output({OUTPUT_POINTERS}, origin[OUTPUT], accumulator, p);
}
