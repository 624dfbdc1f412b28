// A block's share of the work, in kernels that keep whole lines in shared memory: a few lines, and a range
// of their updates. Blocks that share lines are neighbours, so that they meet in L2.
#pragma once
#include "index/indices.cuh"

struct Tile {
    const Params& p;
    Index first_line, first_update;
    u32 lines;

    INLINE Tile(const Params& p) : p(p) {
        const Index number = p.splits.quotient(blockIdx.x);
        first_line = number * p.lines_per_tile;
        first_update = (blockIdx.x - number * p.splits.value) * p.updates_per_tile;
        lines = min(p.lines.count - first_line, p.lines_per_tile);
    }

    INLINE Index item_count() const { return p.lines_per_tile * p.updates_per_tile; }

    struct Item {
        decltype(Params::lines.origin) at;
        u32 line;
        bool exists;
    };

    // Items are numbered in the order of the values in memory.
    INLINE Item item(Index number) const {
        const Index outer = p.inner_items.quotient(number), inner = number - outer * p.inner_items.value;
        const Index line = LINES_INNER ? inner : outer, update = first_update + (LINES_INNER ? outer : inner);
        const bool exists = number < item_count() && line < lines && update < p.updates.count;
        const u32 real_line = within(line, lines);
        return {p.lines(first_line + real_line) + p.updates(within(update, p.updates.count)), real_line, exists};
    }

    // Cells are laid out in shared memory in the order of the table's memory.
    INLINE u32 cell_count() const { return p.lines_per_tile * p.slots.count; }
    INLINE u32 cell(u32 line, u32 slot) const { return SLOTS_INNER ? line * p.inner_cells.value + slot : slot * p.inner_cells.value + line; }

    struct Place { u32 line, slot; };

    INLINE Place place_of(u32 cell) const {
        const u32 outer = p.inner_cells.quotient(cell), inner = cell - outer * p.inner_cells.value;
        return SLOTS_INNER ? Place{outer, inner} : Place{inner, outer};
    }
};
