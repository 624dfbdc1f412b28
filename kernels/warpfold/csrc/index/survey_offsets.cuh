// A survey of group ids, which leaves the offsets that make segments of them if they are sorted.
#include "index/survey.cuh"

INDEXING_KERNEL {
    const Chunk chunk(p, p.items.count - 1);
    const Indexer indexer = INDEXER;
    const Survey survey(chunk, indexer);
    // Where the ids fall in between, two chunks may write one offset, which then goes unused.
    volatile Index* offsets = in_scratch<Index>(scratch, p.offsets_at);
    const auto group_of = [&](Index cell) { return min(cell, p.bound0); };  // dropped ids come after the last offset
    const auto start_groups = [&](Index number, Index own, Index next) {
        Index before = group_of(own);
        const Index last = group_of(next);
        for (u32 far = ballot(last - before > LONGEST_STEP); far; far &= far - 1) {
            const u32 lane = __ffs(far) - 1;
            const Index end = shuffle_from(last, lane), start = shuffle_from(number + 1, lane);
            NO_UNROLL
            for (Index group = shuffle_from(before, lane) + 1 + lane_in_warp(); group <= end; group += WARP)
                offsets[group] = start;
            if (lane == lane_in_warp()) before = last;
        }
        NO_UNROLL
        while (before < last) offsets[++before] = number + 1;
    };
    // One warp would take too long over very many empty groups. All share those at either end.
    const bool is_narrow = group_of(survey.cell_after) - group_of(survey.first_cell) <= p.most_groups;
    if (!survey.conclude(is_narrow && survey.ascends(start_groups), counters, verdict)) return;
    const auto fill = [&](Index first, Index last, Index start) {
        const auto share_from = [&](u64 block) { return first + Index(block * (last + 1 - first) / gridDim.x); };
        NO_UNROLL
        for (Index group = share_from(blockIdx.x) + threadIdx.x, end = share_from(blockIdx.x + 1); group < end;
             group += blockDim.x)
            offsets[group] = start;
    };
    fill(0, group_of(survey.lowest), 0);
    fill(group_of(survey.highest) + 1, p.bound0, p.items.count);
}
