// A write in which a block accumulates its lines in shared memory. Small tiles get many copies, spread over
// the lanes, so that a busy cell is many cells. Long lines with few updates get a hash table. Short ones may be
// OWNED, each by one thread, which takes its updates in order and needs no atomics.
#include "index/runs.cuh"
#include "index/store.cuh"
#include "index/tile.cuh"

// A thread fuses up to 16 copies at a time. Where in them it starts, and leaves a cell's total, turns from cell to
// cell, so that neighbours are in different banks.
constexpr u32 LAST_FUSED = COPIES < 16 ? COPIES : 16;

INLINE u32 total_of(u32 cell) { return cell * COPIES + cell % LAST_FUSED; }

template <u32 Copies = COPIES> INLINE void fuse_copies(Accumulator* cells, u32 count) {
    constexpr u32 LEFT = Copies > 256 ? 256 : Copies > 16 ? 16 : 1, FUSED = Copies / LEFT;
    if constexpr (Copies > 1) {
        NO_UNROLL
        for (u32 i = threadIdx.x; i < count * LEFT; i += blockDim.x) {
            Accumulator* copies = cells + i / LEFT * COPIES + i % LEFT;
            const u32 start = LEFT > 1 ? 0 : i % FUSED;
            copies[start] = tree<FUSED>([&](u32 k) { return copies[(k ^ start) * LEFT]; },
                                        [](Accumulator a, Accumulator b) { return Op::fuse_accumulators(a, b); });
        }
        __syncthreads();
        fuse_copies<LEFT>(cells, count);
    }
}

INLINE void commit(const Store& cells, const Tile& tile, T* table, const Value* values, const Params& p) {
    const auto line_at = [&](u32 line) {
        auto at = p.lines(tile.first_line + line);
        if (STAGES) at.of[VALUES] -= p.lines(tile.first_line)[VALUES];
        return at;
    };
    // With KEEPS_LINE, a thread's cells, which lie whole warps apart, are all of one line.
    const auto own_line = line_at(SLOTS_INNER ? 0 : threadIdx.x % WARP & p.lines_per_tile - 1);
    const auto locate = [&](u32 entry) {
        const auto [line, slot] = tile.place_of(cells.cell_of(entry));
        auto at = KEEPS_LINE ? own_line : line_at(line);
        at.of[TABLE] += p.slots(tile.first_slot + (KEEPS_LINE && SLOTS_INNER ? entry : slot))[0];
        return at;
    };
    const auto total = [&](u32 entry) { return cells.totals[total_of(entry)]; };
    commit_own(cells.size / COPIES, total, locate, table, values, p);
}

INLINE void flush(const Accumulator* cells, const Tile& tile, Accumulator* totals, const Params& p) {
    for (u32 cell = threadIdx.x; cell < tile.cell_count(); cell += blockDim.x) {
        const auto [line, slot] = tile.place_of(cell);
        if (line >= tile.lines || tile.first_slot + slot >= p.slots.count) continue;
        const Accumulator total = cells[total_of(cell)];
        Accumulator* to =
            totals + (p.lines(tile.first_line + line)[CELL] + (tile.first_slot + slot) * p.slot_cell_step);
        if (p.splits.value == 1) *to = total;
        else if (!is_untouched(total)) fuse_into<!OWNED>(to, total);
    }
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    const bool had_fault = p.checked_before && indexer.faults.seen_before_launch();
    const Tile tile(p);
    const Store cells(shared_memory<u8>(), p);
    cells.clear_in_block();
    const Value* winners = values;
    if (STAGES)
        winners = start_staging(values + p.lines(tile.first_line)[VALUES], tile.lines * p.updates.count, p.staged_at);
    Accumulator* own_copy = cells.totals + threadIdx.x % COPIES;

    tile.for_each_batch([&](Tile::Batch batch, bool is_first) {
        const Updates updates(p.updates, batch.line_at, batch.updates, batch.end, indexer, values);
        if (is_first) __syncthreads();  // the copies are cleared while the first updates are on their way
        Index targets[LOADS];
        bool has_all = updates.resolve(targets, indexer, [&](int, Index slot) -> Index {
            if (!WINDOWED) return KEEPS_LINE && SLOTS_INNER ? slot : tile.cell(batch.line, slot);
            return slot - tile.first_slot < p.window ? tile.cell(batch.line, slot - tile.first_slot) : NOWHERE;
        });
        Accumulator amounts[LOADS];
        updates.amounts(amounts);
        if constexpr (MEETS) {
            const Runs runs(targets);
            runs.merge(targets, amounts);
            has_all &= !runs.exist;
        }
        const auto take = [&](int i) {
            fuse_into<MEETS>(HASHED ? cells.claim(targets[i], p.hash_bits) : own_copy + targets[i] * COPIES,
                             amounts[i]);
        };
        if (has_all && !WINDOWED && !HASHED) {
            UNROLL
            for (int i = 0; i < LOADS; ++i) take(i);
        } else {
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (targets[i] != NOWHERE) take(i);
        }
    });
    if (STAGES) finish_copies();
    else __syncthreads();
    fuse_copies(cells.totals, tile.cell_count());
    if (!COMMITS) flush(cells.totals, tile, reinterpret_cast<Accumulator*>(scratch), p);
    else if (!(p.checked_before ? had_fault : indexer.faults.seen())) commit(cells, tile, table, winners, p);
}
