// Reduces sorted entries by cell, with no atomics, so the result repeats bit for bit.
//
// A thread takes one vector of the row through a chunk of whole batches, however the cells divide it.
// A segment that lies within the chunk goes to the table. One that crosses the chunk's start or end leaves a
// part, and the parts, two a chunk, are the sorted entries of a much smaller launch of this kernel.
#include "index/sort.cuh"
#include "index/update.cuh"

struct alignas(sizeof(Accumulator) * WIDTH < 16 ? sizeof(Accumulator) * WIDTH : 16) Totals {
    Accumulator of[WIDTH];
};

INLINE Totals no_totals() {
    Totals totals;
    UNROLL
    for (Accumulator& total : totals.of) total = Operator::identity();
    return totals;
}

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const Index number = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    const Index chunk = p.vectors.quotient(number), vector = number - chunk * p.vectors.value;
    if (chunk >= p.chunks) return;
    const Index start = chunk * p.per_chunk, end = min(start + p.per_chunk, p.count);
    const auto row = p.row(vector);
    const Entry* entries = reinterpret_cast<const Entry*>(scratch) + p.from;
    const auto part = [&](Index base, Index number) {
        return reinterpret_cast<Totals*>(scratch + u64(base) * 16) + (u64(number) * p.vectors.value + vector);
    };
    const auto leave_part = [&](int side, Totals totals) { *part(p.parts_to, 2 * chunk + side) = totals; };
    const auto entry_at = [&](Index at) { return at < p.count ? entries[at] : Entry{p.dropped, 0}; };

    const Index cell_before = start ? entries[start - 1].cell : p.dropped, cell_after = entry_at(end).cell;
    Totals totals = no_totals();
    // Entries are fetched a batch ahead, since the loads of the values depend on them.
    Entry ahead[LOADS + 1];
    UNROLL
    for (int i = 0; i <= LOADS; ++i) ahead[i] = entry_at(start + i);
    const bool open_start = ahead[0].cell == cell_before;

    NO_UNROLL
    for (Index first = start; first < end; first += LOADS) {
        Index cells[LOADS + 1];
        Totals parts[LOADS];
        Vector<Value, WIDTH> given[LOADS];
        Vector<T, WIDTH> held[LOADS];
        UNROLL
        for (int i = 0; i <= LOADS; ++i) cells[i] = ahead[i].cell;
        const auto is_whole = [&](int i) { return cells[i] != cells[i + 1] && cells[i] != cell_before; };
        const auto target = [&](int i) { return table + (p.cells(cells[i])[TABLE] + row[TABLE]); };
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (cells[i] == p.dropped) continue;
            if (FROM_PARTS) parts[i] = *part(p.parts_from, first + i);
            else given[i] = load<WIDTH>(values + (Offset(ahead[i].payload) + row[VALUES]));
            if (is_whole(i)) held[i] = load<WIDTH>(target(i));
        }
        ahead[0] = ahead[LOADS];
        UNROLL
        for (int i = 1; i <= LOADS; ++i) ahead[i] = entry_at(first + LOADS + i);

        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (cells[i] == p.dropped) continue;
            UNROLL
            for (int e = 0; e < WIDTH; ++e) {
                if constexpr (FROM_PARTS) totals.of[e] = Operator::apply(totals.of[e], parts[i].of[e]);
                else totals.of[e] = Operator::apply(totals.of[e], accumulator_of(given[i][e]));
            }
            if (cells[i] == cells[i + 1]) continue;
            if (is_whole(i))
                store(target(i), Vector<T, WIDTH>::of([&](int e) { return updated(held[i][e], totals.of[e]); }));
            else leave_part(0, totals);
            totals = no_totals();
        }
    }

    if (p.chunks == 1) return;
    const bool open_end = entries[end - 1].cell == cell_after && cell_after != p.dropped;
    if (open_end) leave_part(1, totals);
    // A segment that runs right through keeps both entries, so that its parts stay neighbours.
    if (open_end && cell_after == cell_before) leave_part(0, no_totals());
    if (vector == 0) {
        Entry* next = reinterpret_cast<Entry*>(scratch) + p.to + 2 * chunk;
        next[0] = {open_start ? cell_before : p.dropped, 0};
        next[1] = {open_end ? cell_after : p.dropped, 0};
    }
}
