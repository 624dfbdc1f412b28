// The parallel traversal: the contiguous axis is reduced, so neighbouring lanes share one output.
// If SPLITS, gridDim.y blocks split each one, and the last to finish fuses their parts.
#include "core/atomics.cuh"
#include "reduce/runs.cuh"

// Tells an output's threads, through a word in global memory, that one of them has decided it. The word is
// read along with a batch, so it adds no wait. Warps take turns to read it, or it would be a hot spot in L2.
struct StopWhenDecided {
    const Accumulator& accumulator;
    volatile u32* flag;
    u32* block_has_told;  // in shared memory, for a split output
    u32 turn_mask, turn, told;

    // The word is not tested here, which would wait for it.
    INLINE bool before_batch() {
        if (flag && (turn++ & turn_mask) == 0) told = *flag;
        return false;
    }

    INLINE bool stop_after_batch(bool) {
        if (!is_decided(accumulator)) return told;
        // On dense data every thread decides at once, and a store from each warp would queue on the one word.
        if (flag && (!SPLITS || atomicExch(block_has_told, 1u) == 0)) *flag = 1;
        return true;
    }
};

constexpr int CLOSING_LOADS = 5;  // so that one warp can take a part from each SM at once

// Fuses a block's warps, and then the blocks of an output. Only the last to arrive gets true, in its first warp. The
// device waits for that, so the rounds are one loop, whose code has been fetched by then.
template <bool OneWarpCloses> INLINE bool fuse_blocks(Accumulator& accumulator, Accumulator* parts, u32* arrivals) {
    NO_UNROLL
    for (int round = 0;; ++round) {
        accumulator = warp_reduce<Op>(accumulator, WARP);
        if (round == (OneWarpCloses ? 2 : 3)) return true;
        if (round != 1) {
            accumulator = gather_warps<Op>(accumulator, blockDim.x / WARP);
            if (OneWarpCloses && !ballot(threadIdx.x == 0)) return false;
        } else {
            if (threadIdx.x == 0) parts[blockIdx.y] = accumulator;
            const bool is_last = threadIdx.x == 0 && arrive(arrivals, gridDim.y);
            if (!(OneWarpCloses ? ballot(is_last) : __syncthreads_or(is_last))) return false;
            __syncwarp();  // orders the other lanes' loads after the arrival
            const auto part = [&](Offset split) { return parts[split]; };
            accumulator = fuse_parts<CLOSING_LOADS>(OneWarpCloses ? Group(5) : Group::whole_block(), gridDim.y, part);
        }
    }
}

REDUCTION_KERNEL {
    fill_tables();
    const Group group = SPLITS ? Group::whole_block() : Group(p.log2_lanes);
    const Index output = Index(blockIdx.x) * group.per_block + group.number;
    const bool live = SPLITS || output < p.kept.count, shares_decisions = STOPS_EARLY && p.shares_decisions;
    const auto origin = p.kept(output);
    const Cursor<> set = Cursor<>::of(p.strides, INPUT_POINTERS) + origin;
    u32* arrivals = counters + 2 * output * p.counter_step;
    u32* flag = shares_decisions && live ? arrivals + p.counter_step : nullptr;

    Accumulator accumulator = Op::null_accumulator();
    __shared__ u32 block_has_told;
    if (SPLITS && shares_decisions) {
        if (threadIdx.x == 0) block_has_told = 0;
        __syncthreads();
    }
    const StopWhenDecided stop = {accumulator, flag, &block_has_told, SPLITS ? 7u : 0u, threadIdx.x / WARP};
    const Reader reader = {group.lane, group.lanes, SPLITS ? blockIdx.y : 0, SPLITS ? gridDim.y : 1, live};
    reduce_runs(accumulator, set, 0, reader, p, stop);

    if constexpr (SPLITS) {
        Accumulator* own_parts = parts + output * gridDim.y;
        const bool is_last = gridDim.y <= CLOSING_LOADS * WARP ? fuse_blocks<true>(accumulator, own_parts, arrivals)
                                                               : fuse_blocks<false>(accumulator, own_parts, arrivals);
        if (!is_last) return;
    } else {
        accumulator = group_reduce<Op>(accumulator, group);
        if (shares_decisions) __syncthreads();  // every store to the flag comes before its reset
    }
    if (!live || group.lane != 0) return;
    if (flag) *flag = 0;
    write_output({OUTPUT_POINTERS}, origin[OUTPUT], accumulator, p);
}
