// Writes each run's total to the table. A lane sums LOADS neighbouring updates, and
// the runs that end among a warp's pass through shared memory, to reach the table side by side.
// ascending.cuh has the terms.
#include "index/ascending.cuh"

using Given = Vector<Value, WIDTH>;

// The runs that end in one batch of a warp's.
struct Ended {
    If<OVERWRITES, Vector<T, WIDTH>, Totals> results[ROOM][ACROSS];
    Index cells[ROOM];

    static INLINE u32 place(u32 run) { return run + run / 16; }  // keeps lanes off each other's banks
};

// What earlier chunks have of this one's first run: the tail before it, and the last one of each earlier block.
INLINE Totals carried_in(Index cell, const Walker& walker, const Findings& findings) {
    Totals total;
    total.clear();
    if (OVERWRITES || walker.number == 0) return total;
    const u32 block = (walker.number - 1) / WARPS;
    NO_UNROLL
    for (u32 back = walker.down;; back += DOWN) {
        const u32 from = min((block - min(back, block) + 1) * WARPS, walker.number) - 1;
        const Totals tail = findings.tails[from * ACROSS + walker.across];
        const bool belongs = findings.chunks[from].cell_after == cell && back <= block;
        if (belongs) total.add(tail);
        if (ballot(!belongs && walker.down < DOWN)) return walker.from_last(walker.sum_back(total, walker.down));
    }
}

INLINE void fetch_values(Given (&given)[LOADS], Index own, bool is_whole, const Walker& walker, const Value* values) {
    if (ALONG > 1 && is_whole) {
        UNROLL
        for (int i = 0; i < LOADS; i += ALONG) {
            const auto some = load<ALONG>(values + own + i);
            UNROLL
            for (int k = 0; k < ALONG; ++k) given[i + k] = Given::of([&](int) { return some[k]; });
        }
    } else {
        UNROLL
        for (int i = 0; i < LOADS; ++i) given[i] = walker.given(values, own + i);
    }
}

// These give the cells of a lane's updates, and of the one after them. Those from `end` on get the cell that is there.
INLINE void cells_by_steps(Index (&cells)[LOADS + 1], Index first_cell, Index own, Index end, const u8* steps,
                           const Walker& walker) {
    // The steps from `end` on are 0, up to the end of the chunk.
    const Vector<u8, LOADS> taken = own < end ? load<LOADS>(steps + own) : Vector<u8, LOADS>{};
    cells[0] = 0;
    UNROLL
    for (int i = 0; i < LOADS; ++i) cells[i + 1] = cells[i] + taken[i];
    const Index first = first_cell + walker.count_so_far(cells[LOADS]) - cells[LOADS];
    UNROLL
    for (Index& cell : cells) cell += first;
}

INLINE void cells_by_indices(Index (&cells)[LOADS + 1], Index first_cell, Index own, Index end, const Indexer& indexer,
                             const Walker& walker) {
    Index found[LOADS];
    walker.find(found, indexer, [&](int i) { return min(own + i + 1, end); });
    const Index before = walker.from_earlier(found[LOADS - 1]);
    UNROLL
    for (int i = 0; i <= LOADS; ++i) cells[i] = i ? found[i - 1] : walker.down ? before : first_cell;
}

template <class Room> INLINE void commit(const Room& ended, u32 count, const Walker& walker, T* row) {
    constexpr int IN_FLIGHT = LOADS < 4 ? LOADS : 4;
    NO_UNROLL
    for (u32 first = walker.down; first < count && walker.down < DOWN; first += IN_FLIGHT * DOWN) {
        T* targets[IN_FLIGHT];
        Vector<T, WIDTH> held[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i) {
            if (first + i * DOWN >= count) break;
            targets[i] = row + walker.p.cells(ended.cells[Ended::place(first + i * DOWN)])[TABLE];
            if (!OVERWRITES) held[i] = load<WIDTH>(targets[i]);
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i) {
            if (first + i * DOWN >= count) break;
            const auto result = ended.results[Ended::place(first + i * DOWN)][walker.across];
            if constexpr (OVERWRITES) store(targets[i], result);
            else store(targets[i], result.applied_to(held[i]));
        }
    }
}

// Leaves the runs that end in a batch, and gives their number. `open` is the total of the one that goes on.
template <class Room> INLINE u32 end_runs(Room& ended, Totals& open, const Index (&cells)[LOADS + 1],
                                          const Given (&given)[LOADS], const Walker& walker) {
    const auto ends = [&](int i) { return cells[i] != cells[i + 1] && walker.down < DOWN; };
    const u32 count = tree_sum<LOADS>([&](int i) { return u32(ends(i)); }), so_far = walker.count_so_far(count);
    Totals total;
    total.clear();
    u32 run = so_far - count;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if constexpr (!OVERWRITES) total.add(Totals::of_values(given[i]));
        if (!ends(i)) continue;
        const u32 place = Ended::place(run++);
        auto& result = ended.results[place][walker.across];
        if (walker.across == 0) ended.cells[place] = cells[i];
        if constexpr (OVERWRITES) result = Vector<T, WIDTH>::of([&](int e) { return convert<T>(given[i][e]); });
        else result = total, total.clear();
    }
    if constexpr (!OVERWRITES) {
        if (walker.down == 0 && !count) total.add(open);
        const u32 last_to_end = WARP - 1 - __clz(ballot(count) & (lanes_below() << 1 | 1) | 1);
        const u32 reach = walker.down - last_to_end / ACROSS;
        total = walker.sum_back(total, reach, warp_max(reach));
        if (const Totals before = walker.from_earlier(total); walker.down) open = before;
        if (count) ended.results[Ended::place(so_far - count)][walker.across].add(open);
        open = walker.from_last(total);
    }
    return walker.from_last(so_far);
}

INDEXING_KERNEL {
    if (IS_SKIPPED || FAULTS.seen_before_launch()) return;
    const Walker walker(p);
    const Findings findings(scratch, p);
    const Summary chunk = findings.chunks[walker.number];
    const Index end = walker.end - chunk.tail_length;
    if (end == walker.first) return;
    Ended& ended = shared_memory<Ended>()[threadIdx.x / WARP];
    Totals open = carried_in(chunk.first_cell, walker, findings);
    Index first_cell = chunk.first_cell;
    const bool has_steps = LEAVES_STEPS && chunk.has_steps;
    NO_UNROLL
    for (Index first = walker.first; first < end; first += LOADS * DOWN) {
        const Index own = first + walker.down * LOADS;
        Given given[LOADS];
        Index cells[LOADS + 1];
        // Registers would not hold the indices beside the values.
        if (!has_steps) cells_by_indices(cells, first_cell, own, end, INDEXER, walker);
        fetch_values(given, own, first + LOADS * DOWN <= p.items.count, walker, values);
        if (has_steps) cells_by_steps(cells, first_cell, own, end, findings.steps, walker);
        first_cell = walker.from_last(cells[LOADS]);
        const u32 count = end_runs(ended, open, cells, given, walker);
        __syncwarp();
        commit(ended, count, walker, table + p.row(walker.across)[TABLE]);
        __syncwarp();
    }
}
