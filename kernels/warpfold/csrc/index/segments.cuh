// Reduces sorted entries by cell, with no atomics, so the result repeats bit for bit.
//
// A block takes a *chunk* of the entries, for a strip of the row. A thread takes one vector of the strip through a
// *stretch* of the chunk, however the cells divide it. Where vectors are narrow, it takes several PIECES, which share
// the work on each entry. A segment that crosses stretches is fused in shared memory. The first and the last of a chunk
// are left as *parts*, which are the sorted entries of a much smaller launch of this kernel.
#include "index/sort.cuh"
#include "index/sort_runs.cuh"
#include "index/totals.cuh"

// Brings a chunk to shared memory, GATHERS entries a thread: from the runs in which they were DEALT, or as they lie.
// After each stretch comes a copy of the cell that follows it, which also puts the next stretch in other banks. A chunk
// that has neighbours is taken to go on at both ends.
template <class P> INLINE void stage_entries(Entry* staged, Index first, u8* scratch, const P& p) {
    const u32 warp = threadIdx.x / WARP, own = warp * WARP * GATHERS;
    Record records[GATHERS] = {};
    Index end = min(first + p.per_chunk, p.count);
    if constexpr (DEALT) {
        const Dealt<P> dealt{scratch, p};
        auto* rooms = reinterpret_cast<typename Dealt<P>::template Room<GATHERS>*>(shared_memory<u8>() + p.heads_at);
        end = min(end, dealt.start_of(1));
        if (first + own < end) dealt.fetch(records, first + own, end, rooms[warp]);
    } else if (first + own < end) {
        UNROLL
        for (int i = 0; i < GATHERS; ++i)
            records[i] =
                in_scratch<Record>(scratch, p.entries_at)[within(first + own + i * WARP + lane_in_warp(), end)];
    }
    UNROLL
    for (int i = 0; i < GATHERS; ++i) {
        const u32 at = own + i * WARP + lane_in_warp(), stretch = at >> u32(p.log2_length);
        if (at >= p.per_chunk) break;
        const Entry entry = first + at < end ? bit_cast<Entry>(records[i]) : Entry{p.dropped, 0};
        staged[at + stretch] = entry;
        if (at && at == stretch << u32(p.log2_length)) staged[at + stretch - 1].cell = entry.cell;
        if (at + 1 == p.per_chunk) staged[at + stretch + 1].cell = p.chunks > 1 ? entry.cell : p.dropped;
    }
    __syncthreads();
}

INDEXING_KERNEL {
    if (IS_SKIPPED || FAULTS.seen_before_launch()) return;
    const Index chunk = p.strips.quotient(blockIdx.x), strip = blockIdx.x - chunk * p.strips.value;
    Entry* staged = shared_memory<Entry>();
    stage_entries(staged, chunk * p.per_chunk, scratch, p);

    const u32 across = p.across.value, stretch = p.across.quotient(threadIdx.x), stretches = p.stretches;
    const u32 length = 1u << p.log2_length, pitch = length + 1;
    const auto piece = [&](int k) { return (strip * PIECES + k) * across + (threadIdx.x - stretch * across); };
    decltype(p.row(0)) rows[PIECES];
    UNROLL
    for (int k = 0; k < PIECES; ++k) rows[k] = p.row(within(piece(k), p.row.count));
    const auto for_each_piece = [&](auto use) {
        UNROLL
        for (int k = 0; k < PIECES; ++k)
            if (k == 0 || piece(k) < p.row.count) use(k);
    };
    const auto part = [&](Index at, Index number, int k) -> Totals& {
        return in_scratch<Totals>(scratch, at)[u64(number) * p.row.count + piece(k)];
    };
    // What a stretch has of the segment that reaches into it. Threads lie side by side, to keep off each other's banks.
    const auto head_of = [&](int k, int e) {
        return reinterpret_cast<Accumulator*>(shared_memory<u8>() + p.heads_at) + (k * WIDTH + e) * blockDim.x +
               threadIdx.x;
    };
    const auto head = [&](int k, u32 later = 0) {
        Totals found;
        UNROLL
        for (int e = 0; e < WIDTH; ++e) found.of[e] = head_of(k, e)[later * across];
        return found;
    };
    const auto target = [&](Index cell, int k) { return table + (p.cells(cell)[TABLE] + rows[k][TABLE]); };
    const auto write = [&](T* to, Vector<T, WIDTH> held, const Totals& totals) { store(to, totals.applied_to(held)); };

    // Dropped entries come last. They name values that exist, and make a segment that never ends.
    const Entry* own = staged + stretch * pitch;
    const bool works = stretch < stretches && piece(0) < p.row.count && own[0].cell != p.dropped;
    const Index cell_before = works && stretch ? own[-2].cell : p.chunks > 1 ? staged[0].cell : p.dropped;
    Totals totals[PIECES];
    UNROLL
    for (Totals& each : totals) each.clear();
    const auto leave_head = [&](int k) {
        UNROLL
        for (int e = 0; e < WIDTH; ++e) *head_of(k, e) = totals[k].of[e];
    };

    Index cells[LOADS + 1], payloads[LOADS];
    const auto read_batch = [&](u32 first) {
        UNROLL
        for (int i = 0; i < LOADS; ++i) cells[i] = own[first + i].cell, payloads[i] = own[first + i].payload;
        cells[LOADS] = own[first + LOADS].cell;
    };
    if (works) read_batch(0);
    NO_UNROLL
    for (u32 first = 0; works;) {
        Totals parts[LOADS];
        Vector<Value, WIDTH> given[LOADS][PIECES] = {};
        Vector<T, WIDTH> held[LOADS][PIECES];
        if (cells[0] != cells[LOADS]) {
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                if (cells[i] == cells[i + 1] || cells[i] == cell_before) continue;
                for_each_piece([&](int k) { held[i][k] = load<WIDTH>(target(cells[i], k)); });
            }
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (FROM_PARTS) parts[i] = part(p.parts_from, payloads[i], 0);
            else if (CARRIES_VALUES) given[i][0].words[0] = payloads[i];
            UNROLL
            for (int k = 0; k < PIECES; ++k)
                if (!FROM_PARTS && !CARRIES_VALUES)
                    given[i][k] = load<WIDTH>(values + (Offset(payloads[i]) + rows[k][VALUES]));
        }

        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            UNROLL
            for (int k = 0; k < PIECES; ++k) {
                if (!FROM_PARTS) parts[i] = Totals::of_values(given[i][k]);
                totals[k].add(parts[i]);
            }
            if (cells[i] == cells[i + 1]) continue;
            // Beside wide vectors, registers would not hold the targets' addresses, which the compiler would keep.
            const Index cell =
                sizeof(held[i][0]) == 16 ? const_cast<const volatile Entry*>(own)[first + i].cell : cells[i];
            if (cell == cell_before) for_each_piece(leave_head);
            else for_each_piece([&](int k) { write(target(cell, k), held[i][k], totals[k]); });
            UNROLL
            for (Totals& each : totals) each.clear();
        }
        if (first += LOADS, first == length || cells[LOADS] == p.dropped) break;
        read_batch(first);
    }
    if (p.chunks == 1 && stretches == 1) return;

    const Index last_cell = staged[stretches * pitch - 1].cell, cell_after = works ? own[length].cell : p.dropped;
    const bool is_open = cell_after != p.dropped && own[length - 1].cell == cell_after;
    const bool runs_through = is_open && cell_after == cell_before, finishes = is_open && !runs_through;
    Vector<T, WIDTH> held[PIECES];
    if (runs_through) for_each_piece(leave_head);
    if (finishes && cell_after != last_cell)
        for_each_piece([&](int k) { held[k] = load<WIDTH>(target(cell_after, k)); });

    // Each head takes in the later ones of its segment, twice as many at every step.
    NO_UNROLL
    for (u32 step = 1;; step *= 2) {
        const bool takes = runs_through && stretch + step < stretches && own[step * pitch].cell == cell_after;
        if (!__syncthreads_or(takes)) break;
        if (takes) for_each_piece([&](int k) { totals[k].add(head(k, step)); });
        __syncthreads();
        if (takes) for_each_piece(leave_head);
    }

    if (finishes)
        for_each_piece([&](int k) {
            if (stretch + 1 < stretches) totals[k].add(head(k, 1));
            if (cell_after == last_cell) part(p.parts_to, 2 * chunk + 1, k) = totals[k];
            else write(target(cell_after, k), held[k], totals[k]);
        });
    if (p.chunks == 1 || stretch) return;
    const Index first_cell = staged[0].cell;
    // A segment that runs right through the chunk keeps both entries, so that its parts stay neighbours.
    if (works)
        for_each_piece([&](int k) {
            part(p.parts_to, 2 * chunk, k) = head(k);
            totals[k].clear();
            if (first_cell == last_cell) part(p.parts_to, 2 * chunk + 1, k) = totals[k];
        });
    if (piece(0) == 0) {
        Entry* next = in_scratch<Entry>(scratch, p.new_entries_at) + 2 * chunk;
        next[0] = {first_cell, 2 * chunk}, next[1] = {last_cell, 2 * chunk + 1};
    }
}
