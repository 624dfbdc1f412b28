// The survey ahead of a write. ascending.cuh has the terms.
#include "index/ascending.cuh"

INLINE Totals total_of_tail(Index length, const Walker& walker, const Value* values) {
    Totals total;
    total.clear();
    NO_UNROLL
    for (Index first = walker.end - length; first < walker.end; first += LOADS * DOWN) {
        Vector<Value, WIDTH> given[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            given[i] = walker.given(values, within(first + i * DOWN + walker.down, walker.end));
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (first + i * DOWN + walker.down < walker.end) total.add(Totals::of_values(given[i]));
    }
    return walker.sum_back(total, walker.down);
}

INDEXING_KERNEL {
    const Walker walker(p);
    const Findings findings(scratch, p);
    const Indexer indexer = INDEXER;
    const Survey survey(walker, indexer);
    Index longest_step = 0;
    u32 closed = 0;  // updates, up to the last that ends a run
    const bool ascends = survey.ascends([&](Index number, Index own, Index next) {
        if (own != next) closed = number + 1 - walker.first;
        if (LEAVES_STEPS && number - lane_in_warp() < walker.end) findings.steps[number] = next - own;
        longest_step = max(longest_step, next - own);
    });
    if (!survey.conclude(ascends, counters, verdict)) return;
    const Index tail_length = walker.end - walker.first - warp_max(closed);
    const Summary chunk = {survey.first_cell, survey.cell_after, tail_length, !ballot(longest_step > 0xff)};
    if (lane_in_warp() == 0) findings.chunks[walker.number] = chunk;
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
        if (walker.down == DOWN - 1) findings.tails[walker.number * ACROSS + walker.across] = total;
    }
}
