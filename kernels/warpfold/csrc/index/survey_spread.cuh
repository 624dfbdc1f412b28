// Guesses, from a batch for each warp of one block, whether atomics would mostly find their cells in a cache: since
// neighbouring updates lie near each other, or a few cells are busy. Both ways after it must be right for any indices.
#include "index/survey.cuh"

INDEXING_KERNEL {
    const Chunk chunk(p, p.items.count);
    const Index middle = chunk.first + (chunk.end - chunk.first) / 2;
    Index cells[LOADS];
    chunk.find(cells, INDEXER, [&](int i) { return middle + i * WARP + lane_in_warp(); });
    u32 far = 0;
    UNROLL
    for (int i = 1; i < LOADS; ++i) {
        const Index low = min(cells[i], cells[i - 1]), high = max(cells[i], cells[i - 1]);
        far += high != NOWHERE && high - low > p.near_cells;
    }
    const auto repeats = [&](int i) { return u32(__popc(__match_any_sync(WHOLE_WARP, cells[i])) > 1); };
    const bool has_busy_cells = warp_sum(tree_sum<LOADS>(repeats)) * BUSY_ONE_IN >= LOADS * WARP;
    const u32 spread_lanes = __syncthreads_count(2 * far >= LOADS && !has_busy_cells);
    if (threadIdx.x == 0) *in_scratch<u32>(scratch, p.verdict_at) = 2 * spread_lanes < blockDim.x;
}
