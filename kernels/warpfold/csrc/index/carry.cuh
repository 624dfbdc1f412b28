// A block's threads each sum some neighbouring sorted entries. What one leaves open after its last cell's end is
// carried to the first cell that ends in a later thread, in a fixed order.
#pragma once
#include "core/warp.cuh"

struct Carry {
    u32 reach, farthest;  // lanes before this one whose open totals belong with its own; the most in the warp
    u32 first_warp;       // from which on open totals belong to this warp's first cell
    bool is_first_to_end;

    // `warps_that_end` has a bit for each warp in which a cell ends.
    INLINE Carry(bool ends, u32 warps_that_end) {
        const auto last_of = [](u32 bits) { return WARP - 1 - __clz(bits | 1); };
        const u32 lanes_that_end = ballot(ends);
        reach = lane_in_warp() - last_of(lanes_that_end & (lanes_below() << 1 | 1));
        farthest = warp_max(reach);
        first_warp = last_of(warps_that_end & (1u << threadIdx.x / WARP) - 1);
        is_first_to_end = !(lanes_that_end & lanes_below());
    }

    // Gives what the warp's earlier lanes carry to this one.
    template <class Op, class Accumulator> INLINE Accumulator leave(Accumulator open, Accumulator* open_in_warp) const {
        const u32 lane = lane_in_warp();
        NO_UNROLL
        for (u32 distance = 1; distance <= farthest; distance *= 2) {
            const Accumulator earlier = shuffle_from(open, lane - distance);
            if (distance <= reach) open = Op::fuse_accumulators(earlier, open);
        }
        if (lane == WARP - 1) open_in_warp[threadIdx.x / WARP] = open;
        return shuffle_from(open, lane - 1);
    }

    // After a barrier, a thread in which a cell ends adds all that is carried to the first such `total`.
    template <class Op, class Accumulator>
    INLINE void add(Accumulator* total, Accumulator earlier, const Accumulator* open_in_warp) const {
        if (lane_in_warp() == 0) earlier = Op::null_accumulator();
        NO_UNROLL
        for (u32 from = threadIdx.x / WARP; is_first_to_end && from > first_warp; --from)
            earlier = Op::fuse_accumulators(open_in_warp[from - 1], earlier);
        *total = Op::fuse_accumulators(earlier, *total);
    }
};
