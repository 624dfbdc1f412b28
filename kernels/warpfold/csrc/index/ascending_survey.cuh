// Finds out whether the cells never fall, and checks the indices on the way. Where they do fall, it mostly ends after
// one load. ascending.cuh has the terms.
#include "index/ascending.cuh"

INLINE bool survey(Chunk& chunk, const Walker& walker, const Indexer& indexer, u8* steps) {
    const u32 lane = lane_in_warp();
    // Every warp takes the same sample of the whole, so that all give up on several sorted lists in a row.
    const Index sampled = lane * (walker.p.items.count / WARP);
    Index cells[LOADS];
    walker.find(cells, indexer, [&](int i) { return i == 0 ? sampled : i == 1 ? walker.first : walker.end; });
    chunk = {cells[1], cells[2], 0, false};
    if (ballot(cells[0] > shuffle_down(cells[0], 1))) return false;

    Index earlier = chunk.first_cell, widest = 0;
    u32 closed = 0;  // updates, up to the last that ends a run
    NO_UNROLL
    for (Index first = walker.first; first < walker.end; first += LOADS * WARP) {
        walker.find(cells, indexer, [&](int i) { return min(first + i * WARP + lane + 1, walker.end); });
        bool falls = false;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            // A lane has found the cell after its own, which its neighbour has.
            const Index number = first + i * WARP + lane, own = shuffle_from(lane == WARP - 1 ? earlier : cells[i], lane - 1);
            falls |= own > cells[i];
            if (own != cells[i]) closed = number + 1 - walker.first;
            if (LEAVES_STEPS && first + i * WARP < walker.end) steps[number] = cells[i] - own;
            widest = max(widest, cells[i] - own), earlier = cells[i];
        }
        if (ballot(falls)) return false;
    }
    chunk.tail_length = walker.end - walker.first - warp_max(closed);
    chunk.has_steps = LEAVES_STEPS && !ballot(widest > 0xff);
    return true;
}

INLINE Totals total_of_tail(Index length, const Walker& walker, const Value* values) {
    Totals total;
    total.clear();
    NO_UNROLL
    for (Index first = walker.end - length; first < walker.end; first += LOADS * DOWN) {
        Vector<Value, WIDTH> given[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) given[i] = walker.given(values, within(first + i * DOWN + walker.down, walker.end));
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (first + i * DOWN + walker.down < walker.end) total.add(Totals::of_values(given[i]));
    }
    return walker.sum_back(total, walker.down);
}

INDEXING_KERNEL {
    const Walker walker(p);
    const Findings findings(scratch, p);
    Chunk chunk;
    const bool ascends = __syncthreads_and(survey(chunk, walker, INDEXER, findings.steps));
    if (threadIdx.x == 0) findings.verdicts[blockIdx.x] = ascends;
    if (!ascends) return;
    if (lane_in_warp() == 0) findings.chunks[walker.chunk] = chunk;
    if constexpr (!OVERWRITES) {
        __shared__ __align__(16) u8 storage[WARPS * ACROSS * sizeof(Totals)];
        __shared__ Index cells_after[WARPS];
        Totals *tails = reinterpret_cast<Totals*>(storage) + walker.across,
               total = total_of_tail(chunk.tail_length, walker, values);
        const u32 warp = threadIdx.x / WARP;
        if (walker.down == DOWN - 1) tails[warp * ACROSS] = total;
        if (lane_in_warp() == 0) cells_after[warp] = chunk.cell_after;
        __syncthreads();
        NO_UNROLL
        for (u32 later = warp; later && cells_after[later - 1] == chunk.cell_after; --later)
            total.add(tails[(later - 1) * ACROSS]);
        if (walker.down == DOWN - 1) findings.tails[walker.chunk * ACROSS + walker.across] = total;
    }
}
