// Guesses, from a batch for each warp of one block, whether atomics would mostly find their cells in a cache: since
// neighbouring updates lie near each other, or a few cells are busy. Both ways after it must be right for any indices.
#include "index/survey.cuh"

INDEXING_KERNEL {
    const Chunk chunk(p, p.items.count);
    Index cells[LOADS];
    chunk.find(cells, INDEXER, [&](int i) { return chunk.middle() + i * WARP + lane_in_warp(); });
    int more_far = 0;  // than near
    UNROLL
    for (int i = 1; i < LOADS; ++i) {
        const Index low = min(cells[i], cells[i - 1]), high = max(cells[i], cells[i - 1]);
        if (high != NOWHERE) more_far += high - low > p.near_cells ? 1 : -1;
    }
    const auto repeats = [&](int i) {
        return u32(__popc(__match_any_sync(WHOLE_WARP, cells[i])) > 1 && cells[i] != NOWHERE);
    };
    const bool has_busy_cells = warp_sum(tree_sum<LOADS>(repeats)) * BUSY_ONE_IN >= LOADS * WARP;
    const u32 spread_lanes = __syncthreads_count(more_far > 0 && !has_busy_cells);
    if (threadIdx.x == 0) *verdict = 2 * spread_lanes >= blockDim.x;
}
