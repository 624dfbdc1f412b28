// Looks for a bad offset, index or group, ahead of kernels that write straight to the caller's array.
#include "segments/sets.cuh"

SEGMENT_KERNEL {
    const Cuts cuts = CUTS;
    const Index own = Index(blockIdx.x) * blockDim.x + threadIdx.x, threads = Index(gridDim.x) * blockDim.x;
    if (HAS_OFFSETS) {
        bool all_good = true;
        _Pragma("unroll 8")
        for (Index segment = own; segment <= p.segments; segment += threads) {
            const Bound opened = cuts.fetch_bound(segment), closed = cuts.fetch_bound(min(segment + 1, p.segments));
            all_good &= cuts.is_inside(opened) & (opened <= closed);
        }
        if (!all_good) cuts.faults.report();
    }
    if (HAS_PICKS) {
        constexpr int LOADS = 8;
        const Index end = HAS_OFFSETS ? cuts.bound(p.segments) : p.items;
        for (Index first = (HAS_OFFSETS ? cuts.bound(0) : 0) + own; first < end; first += threads * LOADS) {
            Pick given[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) given[i] = cuts.fetch_pick(min(first + i * threads, end - 1));
            UNROLL
            for (int i = 0; i < LOADS; ++i) cuts.resolve(given[i]);
        }
    }
}
