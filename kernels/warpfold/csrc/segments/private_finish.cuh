// Fuses the parts of the buckets that had several pieces, in a fixed order. The more pieces a bucket had, the more
// blocks share its sets.
#include "segments/shares.cuh"

// Gives the number of blocks that share, among which this one has the share's `number`.
template <class P> INLINE Index find(Share& share, u8* scratch, const P& p) {
    if constexpr (DEALT) {
        // Each block stands for the later piece that starts within its stretch of the items, if there is one.
        const Dealt<P> dealt{scratch, p};
        const auto start_of = [&](Index bucket) { return dealt.start_of(bucket); };
        const Index bucket = last_within(0, p.buckets, (blockIdx.x + 1) * p.piece.value - 1, start_of);
        share = Share::of({bucket, 0, start_of(bucket), start_of(bucket + 1)}, p);
        share.number = blockIdx.x - share.first_slot;
        return share.pieces - 1;
    } else {
        share = Share::of_task(blockIdx.x, scratch, p);
        return p.strips.quotient(gridDim.x);
    }
}

SEGMENT_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    Share share;
    const Index sharers = find(share, scratch, p);
    if (share.number >= sharers) return;
    const u32 cells = share.cells(p), each = (cells + u32(sharers) - 1) / u32(sharers);
    const u32 start = min(share.number * each, Index(cells)), end = min(start + each, cells);
    u32 step = WARP;  // sets that a warp takes at once; each has the lanes that are so far apart
    while (step > 1 && step * (blockDim.x / WARP) >= 2 * each) step /= 2;
    NO_UNROLL
    for (u32 first = start + threadIdx.x / WARP * step; first < end; first += blockDim.x / WARP * step) {
        const u32 cell = first + lane_in_warp() % step;
        const Sets<1> set = fuse_parts(WARP / step, step, share.pieces,
                                       [&](Index piece) { return share.parts(piece, scratch, p)[min(cell, end - 1)]; });
        if (cell < end && lane_in_warp() < step)
            share.write(cell / u32(p.columns), cell % u32(p.columns), set, OUTPUTS, p);
    }
}
