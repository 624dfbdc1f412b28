// A write whose long lines share their indices, and whose values lie along the lines. The indices have been cut into
// *stretches*, and each of those sorted by slot, once for all lines. A block keeps the cells of a few lines in shared
// memory. For each of its stretches, a thread takes LOADS neighbouring entries, and sums the values at their places in
// one line after another, from a copy in shared memory. There are no atomics, so results repeat.
#include "index/carry.cuh"
#include "index/sort.cuh"
#include "index/store.cuh"

constexpr u32 WARPS = MAX_THREADS / WARP, STRETCH = MAX_THREADS * LOADS, COPY_BYTES = STRETCH * sizeof(Value) + 16;

// Counts are the same in all lines, so they are kept once, apart from the totals.
using Total = Uncounted::Accumulator;

struct Tally {
    using Accumulator = Index;

    static INLINE Index null_accumulator() { return 0; }
    static INLINE Index fuse_accumulators(Index a, Index b) { return a + b; }
};

template <class A = Accumulator> INLINE A joined(Total total, const Index* count) {
    if constexpr (COUNTS) return {total, *count};
    else return total;
}

// A thread's entries of a stretch.
struct Share {
    StretchEntry entries[LOADS];
    u32 first_end = 0;

    INLINE Share(const StretchEntry* sorted) {
        UNROLL
        for (int i = LOADS - 1; i >= 0; --i) {
            entries[i] = sorted[i * MAX_THREADS + threadIdx.x];
            if (entries[i].ends()) first_end = entries[i].ends();
        }
    }

    // The block adds amount(place) of every entry to the cell of its slot.
    template <class O, class A, class Amount> INLINE void add_to(A* cells, const Carry& carry, Amount amount) const {
        constexpr int AT_ONCE = sizeof(A) > 8 ? 2 : 4;
        __shared__ A open_in_warp[WARPS];
        A open = O::null_accumulator();
        UNROLL
        for (int first = 0; first < LOADS; first += AT_ONCE) {
            A amounts[AT_ONCE], held[AT_ONCE];  // a load cannot pass a store, so all come first
            UNROLL
            for (int i = 0; i < AT_ONCE && first + i < LOADS; ++i) {
                amounts[i] = amount(entries[first + i].place());
                if (const u32 end = entries[first + i].ends()) held[i] = (cells - 1)[end];
            }
            UNROLL
            for (int i = 0; i < AT_ONCE && first + i < LOADS; ++i) {
                open = O::fuse_accumulators(open, amounts[i]);
                if (const u32 end = entries[first + i].ends())
                    (cells - 1)[end] = O::fuse_accumulators(held[i], open), open = O::null_accumulator();
            }
        }
        const A earlier = carry.leave<O>(open, open_in_warp);
        __syncthreads();
        if (first_end) carry.add<O>(cells - 1 + first_end, earlier, open_in_warp);
    }
};

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    // A *list* is the indices that p.lines_per_list lines share. p.splits blocks share a tile's stretches.
    const Index tile = p.splits.quotient(blockIdx.x), split = p.splits.remainder(blockIdx.x);
    const Index list = p.tiles_per_list.quotient(tile), in_list = p.tiles_per_list.remainder(tile) * p.lines_per_tile;
    const Index first_line = list * p.lines_per_list + in_list;
    const u32 lines = min(p.lines_per_list - in_list, p.lines_per_tile), slots = p.slot_count.value;

    u32 copy_at = 0;  // two copies take turns, so that one is on its way while the other is summed
    const auto stage = [&](Index stretch, u32 line) {
        const Value* from = values + (p.lines(first_line + line)[VALUES] + Offset(stretch * STRETCH));
        copy_at ^= COPY_BYTES;
        return start_staging(from, min(p.line_length - stretch * STRETCH, Index(STRETCH)), copy_at);
    };
    const Value* next = stage(split, 0);
    Total* totals = reinterpret_cast<Total*>(shared_memory<u8>() + 2 * COPY_BYTES);
    Index* counts = reinterpret_cast<Index*>(shared_memory<u8>() + p.counts_at);
    for (u32 cell = threadIdx.x; cell < lines * slots; cell += MAX_THREADS)
        totals[cell] = Uncounted::null_accumulator();
    for (u32 slot = threadIdx.x; COUNTS && slot < slots; slot += MAX_THREADS) counts[slot] = 0;

    NO_UNROLL
    for (Index stretch = split; stretch < p.stretches; stretch += p.splits.value) {
        const auto* sorted = reinterpret_cast<const StretchEntry*>(scratch) + p.first_entry;
        const Share share(sorted + u64(list * p.stretches + stretch) * STRETCH);
        __shared__ bool ends_in_warp[WARPS];
        const bool any_ends = ballot(share.first_end);
        if (lane_in_warp() == 0) ends_in_warp[threadIdx.x / WARP] = any_ends;
        finish_copies();
        const Carry carry(share.first_end, ballot(ends_in_warp[lane_in_warp() % WARPS]));
        Total* cells = totals;
        NO_UNROLL
        for (u32 line = 0;; cells += slots, finish_copies()) {
            const Value* staged = next;
            const bool is_last = ++line == lines;
            const Index coming = is_last ? stretch + p.splits.value : stretch;
            if (coming < p.stretches) next = stage(coming, is_last ? 0 : line);
            share.add_to<Uncounted>(cells, carry, [&](u32 place) { return accumulator_of<Uncounted>(staged[place]); });
            if (is_last) break;
        }
        if (COUNTS) share.add_to<Tally>(counts, carry, [](u32) { return 1; });
    }
    __syncthreads();

    const auto total = [&](u32 cell) { return joined(totals[cell], counts + p.slot_count.remainder(cell)); };
    const auto locate = [&](u32 cell) {
        const u32 line = p.slot_count.quotient(cell), slot = cell - line * slots;
        auto at = p.lines(first_line + line);
        at.of[TABLE] += p.slots(slot)[0], at.of[CELL] += slot * p.slot_cell_step;
        return at;
    };
    if (COMMITS) return commit_own(lines * slots, total, locate, table, values, p);
    Accumulator* part = reinterpret_cast<Accumulator*>(scratch) + u64(split) * p.cells_per_part;
    _Pragma("unroll 4")
    for (u32 cell = threadIdx.x; cell < lines * slots; cell += MAX_THREADS) part[locate(cell)[CELL]] = total(cell);
}
