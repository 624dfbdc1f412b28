// A read that stages its lines in shared memory, so that the table is fetched once, in wide pieces, however
// the indices jump about. Lines too long for that are read in place, still a strip at a time, from L2.
#include "index/tile.cuh"

INLINE const T* stage(const T* table, const Tile& tile, const Params& p) {
    if constexpr (CONTIGUOUS) return start_staging(table + p.lines(tile.first_line)[TABLE], tile.lines * p.slots.count);
    T* staged = shared_memory<T>();
    _Pragma("unroll 4")
    for (u32 cell = threadIdx.x * WIDTH; cell < tile.cell_count(); cell += blockDim.x * WIDTH) {
        const auto [line, slot] = tile.place_of(cell);
        if (line < tile.lines)
            start_copy<WIDTH>(staged + cell, table + (p.lines(tile.first_line + line)[TABLE] + p.slots(slot)[0]));
    }
    return staged;
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    if (p.checked_before && indexer.faults.seen_before_launch()) return;
    const Tile tile(p);
    const T* staged = STAGES ? stage(table, tile, p) : nullptr;

    tile.for_each_batch([&](Tile::Batch batch, bool is_first) {
        Indexer::Fetched fetched[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) fetched[i] = indexer.fetch(batch.at(i));
        if (STAGES && is_first) finish_copies();  // the first indices travel along with the lines
        Index slots[LOADS];
        indexer.resolve(fetched, slots);
        T picked[LOADS] = {};
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (slots[i] == NOWHERE) continue;
            picked[i] =
                STAGES ? staged[tile.cell(batch.line, slots[i])] : table[batch.line_at[TABLE] + p.slots(slots[i])[0]];
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (batch.exists(i)) values[batch.at(i)[VALUES]] = picked[i];
    });
}
