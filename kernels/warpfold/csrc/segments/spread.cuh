// Softmax of the segments that were cut. Their totals stand in the heads of the chunks where they end.
#include "segments/softmax.cuh"

SEGMENT_KERNEL {
    const Cuts cuts = CUTS;
    const Task task(p);
    if (task.chunk >= p.chunks.value || cuts.faults.seen_before_launch()) return;
    Tile tile{x, weights, cuts, task, p};
    const Parts parts{scratch, p};
    const Chunk chunk = parts.record(task.chunk);
    const Index next = min(task.chunk + 1, p.chunks.value - 1), tail_ends_in = parts.record(next).last(next, p);
    NO_UNROLL
    for (int is_tail = 1; is_tail >= 0; --is_tail) {  // the tail was read last, and may still be in L2
        const Index start = is_tail ? chunk.tail_start : chunk.start;
        const Index end = min(start + (is_tail ? chunk.tail_items : chunk.head_items), p.items);
        if (start >= end) continue;
        Sets<WIDTH> sets;
        UNROLL
        for (int e = 0; e < WIDTH; ++e)
            sets.of[e] =
                parts.part(is_tail ? tail_ends_in : task.chunk, false, task.part_column + tile.own_column() + e);
        normalise_items(tile, start, end, sets, result0);
    }
}
