// A block's share of the work, in kernels that keep lines in shared memory: a few lines, a range of their
// updates, and a window of their slots, which is usually all of them. Blocks that share lines are
// neighbours, so that they meet in L2.
#pragma once
#include "index/indices.cuh"

struct Tile {
    const Params& p;
    Index first_line, first_update, first_slot;
    u32 lines;

    INLINE Tile(const Params& p) : p(p) {
        const Index share = p.windows.quotient(blockIdx.x), number = p.splits.quotient(share);
        first_line = number * p.lines_per_tile;
        first_update = (share - number * p.splits.value) * p.updates_per_tile;
        first_slot = (blockIdx.x - share * p.windows.value) * p.window;
        lines = min(p.lines.count - first_line, p.lines_per_tile);
    }

    // What a thread takes at a time: LOADS updates of one line, so that the line is located only once.
    struct Batch {
        const Params& p;
        decltype(Params::lines.origin) line_at;
        BatchNumbers updates;
        Index end;
        u32 line;

        INLINE auto at(int i) const { return line_at + p.updates(within(updates[i], p.updates.count)); }
        INLINE bool exists(int i) const { return updates[i] < end; }
    };

    // Every thread makes the same number of calls: body(batch, whether it is the first).
    // Neighbouring threads take neighbouring values, be they of one line or of the next.
    template <class Body> INLINE void for_each_batch(Body body) const {
        const u32 outer = p.inner_lanes.quotient(threadIdx.x), inner = threadIdx.x - outer * p.inner_lanes.value;
        const u32 line_lane = LINES_INNER ? inner : outer, update_lane = LINES_INNER ? outer : inner;
        const u32 step = LINES_INNER ? p.update_lanes : min(u32(p.update_lanes), u32(WARP));
        const u32 own_first = LINES_INNER ? update_lane : update_lane / WARP * (WARP * LOADS) + update_lane % WARP;
        const Index end = min(first_update + p.updates_per_tile, p.updates.count);
        NO_UNROLL
        for (u32 base = 0; base < lines; base += p.line_lanes) {
            const bool idle = base + line_lane >= lines || line_lane >= p.line_lanes || update_lane >= p.update_lanes;
            const u32 line = within(base + line_lane, lines);
            const auto line_at = p.lines(first_line + line);
            NO_UNROLL
            for (Index first = first_update; first < end; first += p.update_lanes * LOADS)
                body(Batch{p, line_at, {first + own_first, step}, idle ? 0 : end, line},
                     base == 0 && first == first_update);
        }
    }

    // Cells are laid out in shared memory in the order of the table's memory, perhaps with gaps. `slot` counts from
    // first_slot.
    INLINE u32 cell_count() const { return p.cell_count; }
    INLINE u32 cell(u32 line, u32 slot) const {
        return SLOTS_INNER ? line * p.inner_cells.value + slot : slot * p.inner_cells.value + line;
    }

    struct Place {
        u32 line, slot;
    };

    INLINE Place place_of(u32 cell) const {
        const u32 outer = p.inner_cells.quotient(cell), inner = cell - outer * p.inner_cells.value;
        return SLOTS_INNER ? Place{outer, inner} : Place{inner, outer};
    }
};
