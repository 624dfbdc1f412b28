// The parallel traversal: the contiguous axis is reduced, so neighbouring lanes share one output.
// With few outputs, gridDim.y blocks split each one, and the last to finish fuses their parts.
#include "core/atomics.cuh"
#include "reduce/runs.cuh"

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

REDUCTION_KERNEL {
    const Group group(p.log2_lanes);
    const Index output = Index(blockIdx.x) * group.per_block + group.number;
    const bool live = output < p.kept.count;
    const auto origin = p.kept(output);
    const Cursor<> set = Cursor<>::of(p.strides, INPUT_POINTERS) + origin;
    u32* flag = STOPS_EARLY && p.shares_decisions && live ? counters + p.kept.count + output : nullptr;

    Accumulator accumulator = Op::null_accumulator();
    __shared__ u32 block_has_told;
    if (STOPS_EARLY && p.shares_decisions && gridDim.y > 1) {
        if (threadIdx.x == 0) block_has_told = 0;
        __syncthreads();
    }
    const StopWhenDecided stop = {accumulator, flag, &block_has_told, gridDim.y > 1 ? 7u : 0u, threadIdx.x / WARP};
    reduce_runs(accumulator, set, 0, {group.lane, group.lanes, blockIdx.y, gridDim.y, live}, p, stop);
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
        // The device waits for this, so no more lanes take part than have something to fuse.
        const Group closing(p.log2_closing_lanes);
        if (closing.lanes <= WARP && threadIdx.x >= WARP) return;
        const auto part = [&](Index split) { return own_parts[split]; };
        accumulator = group_reduce<Op>(fuse_parts(closing, closing.number ? 0 : gridDim.y, part), closing);
    } else if (STOPS_EARLY && p.shares_decisions) {
        __syncthreads();  // every store to the flag comes before its reset
    }
    if (!live || group.lane != 0) return;
    if (flag) *flag = 0;
    write_output({OUTPUT_POINTERS}, origin[OUTPUT], accumulator, p);
}
