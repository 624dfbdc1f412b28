// A write in which a block accumulates its lines in shared memory. Small tiles get many copies, spread over
// the lanes, so that a busy cell is many cells. Long lines with few updates get a hash table. Short ones may be
// OWNED, each by one thread, which takes its updates in order and needs no atomics.
#include "index/runs.cuh"
#include "index/store.cuh"
#include "index/tile.cuh"

INLINE void fuse_copies(Accumulator* cells, u32 count, u32 log2_copies) {
    NO_UNROLL
    for (int level = int(log2_copies) - 1; level >= 0; --level) {
        for (u32 i = threadIdx.x; i < count << level; i += blockDim.x) {
            Accumulator* copy = cells + (i >> level << log2_copies) + i % (1u << level);
            *copy = Op::fuse_accumulators(*copy, copy[1u << level]);
        }
        __syncthreads();
    }
}

INLINE void commit(const Store& cells, const Tile& tile, T* table, const Value* values, const Params& p) {
    const auto total = [&](u32 entry) { return cells.totals[entry << p.log2_copies]; };
    const auto locate = [&](u32 entry) {
        const auto [line, slot] = tile.place_of(cells.cell_of(entry));
        auto at = p.lines(tile.first_line + line);
        at.of[TABLE] += p.slots(tile.first_slot + slot)[0];
        if (STAGES) at.of[VALUES] = line * p.updates.count;
        return at;
    };
    commit_own(cells.size >> p.log2_copies, total, locate, table, values, p);
}

INLINE void flush(const Accumulator* cells, const Tile& tile, Accumulator* totals, const Params& p) {
    for (u32 cell = threadIdx.x; cell < tile.cell_count(); cell += blockDim.x) {
        const auto [line, slot] = tile.place_of(cell);
        if (line >= tile.lines || tile.first_slot + slot >= p.slots.count) continue;
        const Accumulator total = cells[cell << p.log2_copies];
        Accumulator* to =
            totals + (p.lines(tile.first_line + line)[CELL] + (tile.first_slot + slot) * p.slot_cell_step);
        if (p.splits.value == 1) *to = total;
        else if (!is_untouched(total)) fuse_into<!OWNED>(to, total);
    }
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    const Tile tile(p);
    const Store cells(shared_memory<u8>(), p);
    for (u32 entry = threadIdx.x; entry < cells.size; entry += blockDim.x) cells.clear(entry);
    const Value* winners = values;
    if (STAGES)
        winners = start_staging(values + p.lines(tile.first_line)[VALUES], tile.lines * p.updates.count, p.staged_at);
    const u32 own_copy = threadIdx.x % (1u << p.log2_copies);

    tile.for_each_batch([&](Tile::Batch batch, bool is_first) {
        Updates updates;
        UNROLL
        for (int i = 0; i < LOADS; ++i) updates.fetch(i, indexer, values, batch.at(i));
        if (is_first) __syncthreads();  // the copies are cleared while the first updates are on their way
        Index targets[LOADS];
        indexer.resolve(updates.fetched, targets);
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index slot = targets[i] - tile.first_slot;  // NOWHERE stays outside every window
            targets[i] = batch.exists(i) && slot < p.window ? tile.cell(batch.line, slot) : NOWHERE;
        }
        Accumulator amounts[LOADS];
        updates.amounts(amounts);
        if (!OWNED) merge_if_runs(targets, amounts);
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 entry = OWNED ? targets[i] : (targets[i] << p.log2_copies) + own_copy;
            if (targets[i] != NOWHERE) fuse_into<!OWNED>(cells.claim(entry, p.hash_bits), amounts[i]);
        }
    });
    if (STAGES) finish_copies();
    else __syncthreads();
    fuse_copies(cells.totals, tile.cell_count(), p.log2_copies);
    if (!COMMITS) flush(cells.totals, tile, reinterpret_cast<Accumulator*>(scratch), p);
    else if (!indexer.faults.seen()) commit(cells, tile, table, winners, p);
}
