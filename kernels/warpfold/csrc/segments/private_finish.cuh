// Fuses the blocks' sets in a fixed order: a warp to a set.
#include "segments/sets.cuh"

SEGMENT_KERNEL {
    const u32 cell = blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP, cells = p.segments * p.row.count;
    if (cell >= cells || FAULTS.seen_before_launch()) return;
    const Sets<1>* parts = reinterpret_cast<const Sets<1>*>(scratch);
    const Sets<1> set = fuse_parts(WARP, 1, p.blocks, [&](Index block) { return parts[block * cells + cell]; });
    if (lane_in_warp() == 0) OUTPUTS.write(cell / p.row.count, p.row(cell % p.row.count)[OUTPUT], set);
}
