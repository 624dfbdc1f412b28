// Ends a sort: stores each record at its place, and after them one for each update that was dropped.
#include "index/sort.cuh"
#include "index/sort_runs.cuh"

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    __shared__ Dealt<Params>::Room<LOADS> rooms[MAX_THREADS / WARP];
    const Dealt<Params> dealt{scratch, p};
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    const Index first = numbers[0] - lane_in_warp(), kept = dealt.start_of(1);
    Record records[LOADS], dropped = {};
    dropped.add(0, p.dropped);
    if (first < kept) dealt.fetch(records, first, kept, rooms[threadIdx.x / WARP]);
    Record* sorted = in_scratch<Record>(scratch, p.sorted_at);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (numbers[i] < p.count) sorted[numbers[i]] = numbers[i] < kept ? records[i] : dropped;
}
