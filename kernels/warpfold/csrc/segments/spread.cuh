// Softmax of the segments that were cut. Their totals stand in the heads of the chunks where they end.
#include "segments/softmax.cuh"

SEGMENT_KERNEL {
    const Cuts cuts = CUTS;
    const Task task(blockIdx.x, p);
    Tile tile{x, weights, cuts, task, p};
    const Parts parts{scratch, task.strip, p};
    if (!parts.any_cut() || cuts.faults.seen_before_launch()) return;
    const Index next = min(task.chunk + 1, p.chunks.value - 1);
    const Span span(task.chunk, cuts, p);
    NO_UNROLL
    for (int is_tail = 1; is_tail >= 0; --is_tail) {  // the tail was read last, and may still be in L2
        const Index start = is_tail ? span.tail_start : span.start, end = is_tail ? span.end : span.head_end;
        if (start >= end) continue;
        Sets<WIDTH> sets;
        UNROLL
        for (int e = 0; e < WIDTH; ++e)
            sets.of[e] = parts.get(is_tail ? parts.record(next).last(next, p) : task.chunk, false, slot_of_own(e));
        normalise_items(tile, start, end, sets, result0, false);
    }
}
