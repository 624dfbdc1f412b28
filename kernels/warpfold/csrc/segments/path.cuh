// Shares out the work evenly, whatever the segments' lengths.
//
// The *path* runs through the items in order, and at each segment's end takes `segment_cost` more steps, for its offset
// and its output. It is cut into equal *chunks*, and a warp takes one chunk of one *strip* of columns. The segment that
// is open at a chunk's start is *cut*: the chunks that it touches leave parts of it, which a second launch fuses.
#pragma once
#include "segments/sets.cuh"

// Lanes lie ACROSS the strip, each with WIDTH columns, and DOWN its rows.
constexpr int DOWN = 1 << LOG2_DOWN, ACROSS = WARP / DOWN, STRIP = ACROSS * WIDTH;

struct alignas(16) Chunk {
    Index segment;                 // the one that is open at its start
    Index earlier, later;          // how many other chunks hold parts of that segment
    Index start, head_items;       // its items of that segment, if it ends here
    Index tail_start, tail_items;  // its items of the segment that is open at its end

    // The first and the last of those chunks, if this one has that `number`. Whatever the offsets, they exist.
    INLINE Index first(Index number) const { return number - min(max(earlier, Index(1)), number); }
    INLINE Index last(Index number, const Params& p) const { return number + min(later, p.chunks.value - 1 - number); }
};

// A warp's share.
struct Task {
    Index chunk, first_column, part_column;
    u32 columns;
    Offsets<2> line;

    INLINE Task(const Params& p) {
        const Index number = Index(blockIdx.x) * (MAX_THREADS / WARP) + (MAX_THREADS > WARP ? threadIdx.x / WARP : 0);
        chunk = p.strips.quotient(number);
        const Index strip = number - chunk * p.strips.value, line_number = p.strips_per_line.quotient(strip);
        first_column = (strip - line_number * p.strips_per_line.value) * STRIP;
        part_column = line_number * p.row.count + first_column;
        columns = min(p.row.count - first_column, Index(STRIP));
        line = p.lines(line_number);
    }

    INLINE Offsets<2> column(const Params& p, u32 number) const { return line + p.row(first_column + number); }
};

// What chunks leave in scratch. Each has a head, and a tail; they lie in that order.
struct Parts {
    u8* scratch;
    const Params& p;

    INLINE Chunk& record(Index chunk) const {
        return reinterpret_cast<Chunk*>(scratch + u64(p.records_at) * 16)[chunk];
    }
    INLINE Index& count(Index chunk, bool is_tail) const {
        return reinterpret_cast<Index*>(scratch + u64(p.counts_at) * 16)[2 * chunk + is_tail];
    }
    INLINE Accumulator& part(Index chunk, bool is_tail, Index column) const {
        const u64 row = 2 * chunk + is_tail;
        return reinterpret_cast<Accumulator*>(scratch +
                                              u64(p.parts_at) * 16)[row * (p.lines.count * p.row.count) + column];
    }
};

// Where a chunk starts and ends. Segments never go backwards from chunk to chunk, even if the offsets do.
struct Span {
    Chunk chunk;
    Index end_segment, end;

    INLINE Span(Index number, const Cuts& cuts, const Params& p) {
        const Bound ends[2] = {cuts.fetch_bound(0), cuts.fetch_bound(p.segments)};
        if (!cuts.is_inside(ends[0])) cuts.faults.report();
        const Index first = cuts.inside(ends[0]), last = max(first, cuts.inside(ends[1]));
        const Index length = p.chunks.quotient(last - first + p.segments * p.segment_cost) + 1;
        const Offset steps[2] = {Offset(number * length), Offset(number * length + length)};
        const auto step_at = [&](Index item, Index segment) { return Offset(item - first + segment * p.segment_cost); };

        // Each round narrows both searches 32-fold.
        Index segments[2] = {};
        NO_UNROLL
        for (Index stride = p.first_stride; stride; stride /= WARP) {
            Offset probed[2];
            UNROLL
            for (int side = 0; side < 2; ++side) {
                const u64 after = segments[side] + u64(lane_in_warp() + 1) * stride;
                const bool exists = after <= p.segments && lane_in_warp() + 1 < WARP;
                const Offset step = step_at(cuts.bound(exists ? after : 0), after - 1);
                probed[side] = exists ? step : steps[side];
            }
            UNROLL
            for (int side = 0; side < 2; ++side) segments[side] += __popc(ballot(probed[side] < steps[side])) * stride;
        }
        const bool is_last = number + 1 == p.chunks.value;
        chunk.segment = number ? segments[0] : 0;
        end_segment = is_last ? p.segments : segments[1];

        const Index opened = cuts.bound(chunk.segment), closed = cuts.bound(min(chunk.segment + 1, p.segments));
        const auto item_at = [&](Offset step, Index segment, Index least) {
            return min(Index(max(Offset(first + step - segment * p.segment_cost), Offset(least))), last);
        };
        chunk.start = item_at(steps[0], chunk.segment, opened);
        // Only bad offsets could make a chunk longer than this.
        const Index furthest = chunk.start + length + p.segment_cost;
        end = min(max(item_at(steps[1], end_segment, cuts.bound(end_segment)), chunk.start), furthest);
        chunk.head_items = chunk.tail_start = chunk.tail_items = 0;
        const auto chunk_at = [&](Offset step) { return Index(max(step, Offset(0))) / length; };
        chunk.earlier = number - (chunk.segment ? chunk_at(step_at(opened, chunk.segment - 1)) : 0);
        chunk.later = chunk_at(step_at(closed, chunk.segment)) - number;
    }
};
