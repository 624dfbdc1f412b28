// A write whose lines fit in shared memory: a block accumulates in a private copy of them. Small tiles get
// many copies, spread over the lanes, so that a busy cell is many cells.
#include "index/runs.cuh"
#include "index/tile.cuh"

INLINE void fuse_copies(Accumulator* cells, u32 count, u32 log2_copies) {
    NO_UNROLL for (int level = int(log2_copies) - 1; level >= 0; --level) {
        for (u32 i = threadIdx.x; i < count << level; i += blockDim.x) {
            Accumulator* copy = cells + (i >> level << log2_copies) + i % (1u << level);
            *copy = Operator::apply(*copy, copy[1u << level]);
        }
        __syncthreads();
    }
}

// A block that has seen all of its lines' updates writes them to the table itself.
INLINE void commit(const Accumulator* cells, const Tile& tile, T* table, const Value* values, const Params& p) {
    constexpr int IN_FLIGHT = 4;
    NO_UNROLL for (u32 first = threadIdx.x; first < tile.cell_count(); first += blockDim.x * IN_FLIGHT) {
        Accumulator totals[IN_FLIGHT];
        Offset targets[IN_FLIGHT];
        T held[IN_FLIGHT];
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const u32 cell = first + i * blockDim.x;
            totals[i] = cell < tile.cell_count() ? cells[cell << p.log2_copies] : Operator::identity();
            if (is_untouched(totals[i])) continue;
            const auto [line, slot] = tile.place_of(cell);
            const auto at = p.lines(tile.first_line + line);
            targets[i] = at[TABLE] + p.slots(slot)[0];
            held[i] = OVERWRITES ? convert<T>(values[at[VALUES] + p.updates(Index(totals[i]) - 1)[VALUES]]) : table[targets[i]];
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i)
            if (!is_untouched(totals[i])) table[targets[i]] = OVERWRITES ? held[i] : updated(held[i], totals[i]);
    }
}

INLINE void flush(const Accumulator* cells, const Tile& tile, Accumulator* totals, const Params& p) {
    for (u32 cell = threadIdx.x; cell < tile.cell_count(); cell += blockDim.x) {
        const auto [line, slot] = tile.place_of(cell);
        if (line >= tile.lines) continue;
        const Accumulator total = cells[cell << p.log2_copies];
        Accumulator* to = totals + (p.lines(tile.first_line + line)[CELL] + slot * p.slot_cell_step);
        if (p.splits.value == 1) *to = total;
        else if (!is_untouched(total)) Operator::apply_atomically(to, total);
    }
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    const Tile tile(p);
    Accumulator* cells = shared_memory<Accumulator>();
    for (u32 i = threadIdx.x; i < tile.cell_count() << p.log2_copies; i += blockDim.x) cells[i] = Operator::identity();
    Accumulator* own_copy = cells + threadIdx.x % (1u << p.log2_copies);

    tile.for_each_batch([&](Tile::Batch batch, bool is_first) {
        Updates updates;
        UNROLL for (int i = 0; i < LOADS; ++i) updates.fetch(i, indexer, values, batch.at(i));
        if (is_first) __syncthreads();  // the copies are cleared while the first updates are on their way
        Index targets[LOADS];
        indexer.resolve(updates.fetched, targets);
        UNROLL for (int i = 0; i < LOADS; ++i)
            targets[i] = batch.exists(i) && targets[i] != NOWHERE ? tile.cell(batch.line, targets[i]) : NOWHERE;
        deposit_all(targets, updates, [&](u32 cell, Accumulator amount) {
            Operator::apply_atomically(own_copy + (cell << p.log2_copies), amount);
        });
    });
    __syncthreads();
    fuse_copies(cells, tile.cell_count(), p.log2_copies);
    if (!COMMITS) flush(cells, tile, reinterpret_cast<Accumulator*>(scratch), p);
    else if (!indexer.faults.seen()) commit(cells, tile, table, values, p);
}
