// Reduces sorted entries by cell, with no atomics, so the result repeats bit for bit.
//
// A thread takes one vector of the row through a chunk of whole batches, however the cells divide it. Where
// vectors are narrow, it takes several PIECES of the row, which share the work on each entry.
// A segment that lies within the chunk goes to the table. One that crosses the chunk's start or end leaves a
// part, and the parts, two a chunk, are the sorted entries of a much smaller launch of this kernel.
#include "index/sort.cuh"
#include "index/update.cuh"

constexpr int TOTALS_BYTES = sizeof(Accumulator) * WIDTH;
struct alignas(TOTALS_BYTES % 16 == 0 ? 16 : TOTALS_BYTES % 8 == 0 ? 8 : 4) Totals {
    Accumulator of[WIDTH];
};

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const Index number = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    const Index chunk = p.vectors.quotient(number), vector = number - chunk * p.vectors.value;
    if (chunk >= p.chunks) return;
    const Index start = chunk * p.per_chunk, end = min(start + p.per_chunk, p.count);
    const auto piece = [&](int k) { return vector + k * p.vectors.value; };
    decltype(p.row(0)) rows[PIECES];
    UNROLL
    for (int k = 0; k < PIECES; ++k) rows[k] = p.row(k ? within(piece(k), p.row.count) : vector);
    const Entry* entries = reinterpret_cast<const Entry*>(scratch) + p.from;
    const auto part = [&](Index base, Index number, int k) {
        return reinterpret_cast<Totals*>(scratch + u64(base) * 16) + (u64(number) * p.row.count + piece(k));
    };
    Totals totals[PIECES];
    // Calls use(k) for each piece that the row has, and starts the totals again.
    const auto hand_over = [&](auto use) {
        UNROLL
        for (int k = 0; k < PIECES; ++k) {
            if (k == 0 || piece(k) < p.row.count) use(k);
            UNROLL
            for (Accumulator& total : totals[k].of) total = Op::null_accumulator();
        }
    };
    const auto leave_part = [&](int side) {
        hand_over([&](int k) { *part(p.parts_to, 2 * chunk + side, k) = totals[k]; });
    };
    const auto entry_at = [&](Index at) { return at < p.count ? entries[at] : Entry{p.dropped, 0}; };

    const Index cell_before = start ? entries[start - 1].cell : p.dropped, cell_after = entry_at(end).cell;
    hand_over([](int) {});
    // Entries are fetched a batch ahead, since the loads of the values depend on them.
    Entry ahead[LOADS + 1];
    UNROLL
    for (int i = 0; i <= LOADS; ++i) ahead[i] = entry_at(start + i);
    const bool open_start = ahead[0].cell == cell_before;

    NO_UNROLL
    for (Index first = start; first < end; first += LOADS) {
        Index cells[LOADS + 1];
        Totals parts[LOADS];
        Vector<Value, WIDTH> given[LOADS][PIECES];
        Vector<T, WIDTH> held[LOADS][PIECES];
        UNROLL
        for (int i = 0; i <= LOADS; ++i) cells[i] = ahead[i].cell;
        const auto is_whole = [&](int i) { return cells[i] != cells[i + 1] && cells[i] != cell_before; };
        const auto target = [&](int i, int k) { return table + (p.cells(cells[i])[TABLE] + rows[k][TABLE]); };
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (cells[i] == p.dropped) continue;
            if (FROM_PARTS) parts[i] = *part(p.parts_from, first + i, 0);
            UNROLL
            for (int k = 0; k < PIECES; ++k)
                if (!FROM_PARTS) given[i][k] = load<WIDTH>(values + (Offset(ahead[i].payload) + rows[k][VALUES]));
            if (!is_whole(i)) continue;
            UNROLL
            for (int k = 0; k < PIECES; ++k) held[i][k] = load<WIDTH>(target(i, k));
        }
        ahead[0] = ahead[LOADS];
        UNROLL
        for (int i = 1; i <= LOADS; ++i) ahead[i] = entry_at(first + LOADS + i);

        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (cells[i] == p.dropped) continue;
            UNROLL
            for (int e = 0; e < PIECES * WIDTH; ++e) {
                Accumulator& total = totals[e / WIDTH].of[e % WIDTH];
                total = Op::fuse_accumulators(
                    total, FROM_PARTS ? parts[i].of[e % WIDTH] : accumulator_of(given[i][e / WIDTH][e % WIDTH]));
            }
            if (cells[i] == cells[i + 1]) continue;
            const auto write = [&](int k) {
                store(target(i, k),
                      Vector<T, WIDTH>::of([&](int e) { return updated(held[i][k][e], totals[k].of[e]); }));
            };
            if (is_whole(i)) hand_over(write);
            else leave_part(0);
        }
    }

    if (p.chunks == 1) return;
    const bool open_end = entries[end - 1].cell == cell_after && cell_after != p.dropped;
    if (open_end) leave_part(1);
    // A segment that runs right through keeps both entries, so that its parts stay neighbours.
    if (open_end && cell_after == cell_before) leave_part(0);
    if (vector == 0) {
        Entry* next = reinterpret_cast<Entry*>(scratch) + p.to + 2 * chunk;
        next[0] = {open_start ? cell_before : p.dropped, 0};
        next[1] = {open_end ? cell_after : p.dropped, 0};
    }
}
