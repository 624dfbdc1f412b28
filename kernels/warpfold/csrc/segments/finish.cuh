// Fuses the parts of the segments that were cut, in a fixed order. A segment has a warp for each cut, and these share
// the strip's columns; so the longer it is, the more lanes there are to a column.
#include "segments/path.cuh"

SEGMENT_KERNEL {
    const Task task(p);
    if (task.chunk == 0 || task.chunk >= p.chunks.value || FAULTS.seen_before_launch()) return;
    const Parts parts{scratch, p};
    const Chunk chunk = parts.record(task.chunk);
    if (chunk.segment == p.segments) return;
    const Index first_chunk = chunk.first(task.chunk), last_chunk = chunk.last(task.chunk, p),
                cuts = last_chunk - first_chunk;
    const u32 share = max(u32(STRIP) >> (31 - __clz(u32(cuts))), 1u), across = min(share, u32(WARP));
    const Index start = (task.chunk - first_chunk - 1) * share, end = min(start + share, Index(task.columns));

    NO_UNROLL
    for (Index first = start; first < end; first += WARP) {
        const u32 column = first + lane_in_warp() % across;
        const Index part_column = task.part_column + column;
        const Sets<1> set = fuse_parts(WARP / across, across, column < end ? cuts + 1 : 0, [&](Index number) {
            const Index from = first_chunk + number;
            return Sets<1>{{parts.part(from, number < cuts, part_column)}, parts.count(from, number < cuts)};
        });
        if (column >= end || lane_in_warp() >= across) continue;
        if (NORMALISES) parts.part(last_chunk, false, part_column) = set.of[0];
        else OUTPUTS.write(chunk.segment, task.column(p, column)[OUTPUT], set);
    }
}
