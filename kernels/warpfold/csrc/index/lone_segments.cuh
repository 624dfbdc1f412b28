// As segments.cuh, one element of the row at a time: for lone values, and for the parts of short rows. A thread
// could not keep loads in flight along a chunk, so a block takes one. Each thread sums a few neighbouring entries,
// and a scan in a fixed order brings it what came before.
#include "index/sort.cuh"
#include "index/update.cuh"

// The sum of a cell's entries so far.
struct Tail {
    Accumulator total;
    Index cell;
};

// What the block's earlier threads hold of `cell`. A cell's entries are neighbours, so equal cells mark a segment.
INLINE Accumulator total_before(Index cell, Tail own) {
    __shared__ Tail of_warps[SORT_WARPS];
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP;
    const auto below = [&](u32 distance) {
        return Tail{shuffle_from(own.total, (lane - distance) % WARP),
                    shuffle_from(own.cell, (lane - distance) % WARP)};
    };
    NO_UNROLL
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const Tail earlier = below(distance);
        if (lane >= distance && earlier.cell == own.cell) own.total = Op::fuse_accumulators(earlier.total, own.total);
    }
    if (lane == WARP - 1) of_warps[warp] = own;
    const Tail previous = below(1);
    __syncthreads();
    Accumulator total = Op::null_accumulator();
    NO_UNROLL
    for (u32 earlier = 0; earlier < warp; ++earlier)
        if (of_warps[earlier].cell == cell) total = Op::fuse_accumulators(total, of_warps[earlier].total);
    if (lane > 0 && previous.cell == cell) total = Op::fuse_accumulators(total, previous.total);
    return total;
}

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const Entry* entries = reinterpret_cast<const Entry*>(scratch) + p.from;
    const auto entry_at = [&](Index at) { return at < p.count ? entries[at] : Entry{p.dropped, 0}; };
    const Index chunk = p.elements.quotient(blockIdx.x), element = blockIdx.x - chunk * p.elements.value;
    const auto part = [&](Index base, Index number) -> Accumulator& {
        return reinterpret_cast<Accumulator*>(scratch + u64(base) * 16)[u64(number) * p.elements.value + element];
    };
    const auto row = p.row(element);
    const Index start = chunk * (SORT_THREADS * LOADS), first = start + threadIdx.x * LOADS;
    const Index cell_before = start ? entries[start - 1].cell : p.dropped;
    Entry own[LOADS + 1];
    UNROLL
    for (int i = 0; i <= LOADS; ++i) own[i] = entry_at(first + i);

    const auto ends = [&](int i) { return own[i].cell != own[i + 1].cell && own[i].cell != p.dropped; };
    const auto target = [&](int i) { return table + (p.cells(own[i].cell)[TABLE] + row[TABLE]); };
    Accumulator totals[LOADS];
    Vector<Value, 1> given[LOADS] = {};
    T held[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        totals[i] = Op::null_accumulator();
        if (own[i].cell == p.dropped) continue;
        if (FROM_PARTS) totals[i] = part(p.parts_from, first + i);
        else if (CARRIES_VALUES) given[i].words[0] = own[i].payload;
        else given[i] = load<1>(values + Offset(own[i].payload));
        if (ends(i)) held[i] = *target(i);
    }
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (!FROM_PARTS) totals[i] = accumulator_of(given[i][0]);
        if (i && own[i].cell == own[i - 1].cell) totals[i] = Op::fuse_accumulators(totals[i - 1], totals[i]);
    }
    const Accumulator carried = total_before(own[0].cell, {totals[LOADS - 1], own[LOADS - 1].cell});

    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (own[i].cell == own[0].cell) totals[i] = Op::fuse_accumulators(carried, totals[i]);
        if (!ends(i)) continue;
        if (own[i].cell == cell_before) part(p.parts_to, 2 * chunk) = totals[i];
        else *target(i) = updated(held[i], totals[i]);
    }

    if (p.chunks == 1) return;
    Entry* next = reinterpret_cast<Entry*>(scratch) + p.to + 2 * chunk;
    if (threadIdx.x == 0 && element == 0) next[0] = {own[0].cell == cell_before ? cell_before : p.dropped, 0};
    if (threadIdx.x < SORT_THREADS - 1) return;
    const Index open_cell = ends(LOADS - 1) ? p.dropped : own[LOADS - 1].cell;
    if (element == 0) next[1] = {open_cell, 0};
    if (open_cell == p.dropped) return;
    part(p.parts_to, 2 * chunk + 1) = totals[LOADS - 1];
    if (open_cell == cell_before) part(p.parts_to, 2 * chunk) = Op::null_accumulator();
}
