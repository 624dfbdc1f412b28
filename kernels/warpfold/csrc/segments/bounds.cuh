// Makes offsets of sorted groups: where each group starts, and where the last one ends. Here `picks` are the sorted
// groups. Neighbouring threads search along the same path until its last few steps.
#include "segments/sets.cuh"

SEGMENT_KERNEL {
    const Index group = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (group > p.segments) return;
    Index before = 0;
    NO_UNROLL
    for (Index stride = p.first_stride; stride; stride /= 2)
        if (before + stride <= p.items && CUTS.fetch_pick(before + stride - 1) < group) before += stride;
    reinterpret_cast<Pick*>(scratch + u64(p.bounds_at) * 16)[group] = before;
}
