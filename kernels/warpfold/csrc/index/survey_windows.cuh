// Lists the visits to each window, and checks the indices on the way. It gives up if a list overflows, since that
// window's block would take too long. local.cuh has the terms.
//
// One block goes first, as a trial. It clears the tallies, and gives up if a sample of slices visits too many windows.
#include "index/local.cuh"
#include "index/survey.cuh"

INDEXING_KERNEL {
    const bool is_first = SURVEYS_WAY == 0 && p.is_trial;
    if (!__syncthreads_or(threadIdx.x == 0 && (is_first || *verdict == SURVEYS_WAY))) return;
    const Chunk chunk(p, p.items.count);
    const Indexer indexer = INDEXER;
    const Windows windows{p, scratch};
    const u32 lane = lane_in_warp(), bits = p.window_bits;
    u32 sampled_visits = 0;
    bool fails = false;
    NO_UNROLL
    for (Index first = p.is_trial ? chunk.middle() : chunk.first; first < chunk.end && !fails; first += LOADS * WARP) {
        Index cells[LOADS];
        u32 lanes[LOADS], ranks[LOADS];  // of a visit, which its first lane lists
        chunk.find(cells, indexer, [&](int i) { return first + i * WARP + lane; });
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            lanes[i] = __match_any_sync(WHOLE_WARP, u32(cells[i] >> bits));
            if (lanes[i] & lanes_below() || cells[i] == NOWHERE) lanes[i] = 0;
        }
        if (p.is_trial) {
            sampled_visits = warp_sum(tree_sum<LOADS>([&](int i) { return u32(lanes[i] != 0); }));
            break;
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            ranks[i] = lanes[i] ? ::atomicAdd(&windows.tally(cells[i] >> bits), 1u) : 0;
            windows.place(first + i * WARP + lane) = cells[i] & ((1u << bits) - 1);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            fails |= ranks[i] >= p.most_visits;
            if (lanes[i] && !fails) windows.visit(cells[i] >> bits, ranks[i]) = {u32(first / WARP + i), lanes[i]};
        }
        fails = ballot(fails);
    }
    if (p.is_trial) {
        fails = __syncthreads_count(lane * LOADS < sampled_visits) > p.most_sampled_visits;
        NO_UNROLL
        for (Index window = threadIdx.x; window < p.windows && !fails; window += blockDim.x) windows.tally(window) = 0;
    }
    fails = __syncthreads_or(fails);
    if (threadIdx.x == 0 && (fails || is_first)) *verdict = SURVEYS_WAY + fails;
}
