// Makes offsets of sorted groups: where each group starts, and where the last one ends. Here `picks` are the sorted
// groups. The search starts from the bucket of the sort's last pass, and tries three places at once.
#include "segments/sets.cuh"

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    const Index group = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (group > p.segments) return;
    Index before = 0, end = p.items;
    if (p.shift) {
        const Pick* starts = reinterpret_cast<const Pick*>(scratch + u64(p.starts_at) * 16);
        const Index bucket = min(group, p.segments - 1) >> p.shift;
        before = starts[bucket], end = starts[bucket + 1];
    }
    NO_UNROLL
    while (before < end) {
        const Index step = (end - before) / 4 + 1;
        u32 passed = 0;
        UNROLL
        for (u32 k = 1; k < 4; ++k)
            if (before + k * step <= end) passed += CUTS.fetch_pick(before + k * step - 1) < group;
        before += passed * step;
        end = min(end, before + step - 1);
    }
    reinterpret_cast<Pick*>(scratch + u64(p.bounds_at) * 16)[group] = before;
}
