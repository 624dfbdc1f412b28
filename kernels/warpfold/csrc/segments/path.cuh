// Shares out the work evenly, whatever the segments' lengths.
//
// The *path* runs through the items in order, and at each segment's end takes `segment_cost` more steps, for its offset
// and its output. It is divided into equal *chunks*, and a warp takes one chunk of one *strip* of columns. A segment
// that is open at a chunk's start goes to that chunk whole, if it is short. Else it is *cut*: the chunks that it
// touches leave parts of it, which a second launch fuses.
#pragma once
#include "segments/sets.cuh"

// A *team* of lanes lies ACROSS the strip, each with WIDTH columns, and a warp has DOWN teams.
constexpr int DOWN = 1 << LOG2_DOWN, ACROSS = WARP / DOWN, STRIP = ACROSS * WIDTH;

INLINE u32 own_team() { return DOWN == 1 ? 0 : lane_in_warp() / ACROSS; }

// A lane's columns lie side by side; or, where rows are not aligned for that, the lanes take turns at them.
INLINE u32 column_of(u32 lane, u32 e) { return INTERLEAVED ? lane + e * ACROSS : lane * WIDTH + e; }
INLINE u32 own_column(int e) { return column_of(lane_in_warp() % ACROSS, e); }

// A column's place among a strip's parts, where the lanes always take turns.
INLINE u32 slot_of_own(int e) { return e * ACROSS + lane_in_warp() % ACROSS; }
INLINE u32 column_of_slot(u32 slot) { return column_of(slot % ACROSS, slot / ACROSS); }

// What is cut at a chunk's start.
struct alignas(16) Cut {
    Index segment;         // or, if none is, the number of segments
    Index earlier, later;  // how many other chunks hold parts of it

    // The first and the last of those chunks, if this one has that `number`. Whatever the offsets, they exist.
    INLINE Index first(Index number) const { return number - min(max(earlier, Index(1)), number); }
    INLINE Index last(Index number, const Params& p) const { return number + min(later, p.chunks.value - 1 - number); }
};

// A warp's share.
struct Task {
    Index chunk, strip, first_column;
    u32 columns;
    Offsets<2> line;

    INLINE Task(Index number, const Params& p) {
        chunk = p.strips.quotient(number);
        strip = number - chunk * p.strips.value;
        const Index line_number = p.strips_per_line.quotient(strip);
        first_column = (strip - line_number * p.strips_per_line.value) * STRIP;
        columns = min(p.row.count - first_column, Index(STRIP));
        line = p.lines(line_number);
    }

    INLINE Offsets<2> column(const Params& p, u32 number) const { return line + p.row(first_column + number); }
};

// What chunks leave in scratch. Each has a head, and a tail; they lie in that order.
struct Parts {
    u8* scratch;
    Index strip;
    const Params& p;

    INLINE Cut& record(Index chunk) const { return reinterpret_cast<Cut*>(scratch + u64(p.records_at) * 16)[chunk]; }
    INLINE Index& count(Index chunk, bool is_tail) const {
        return reinterpret_cast<Index*>(scratch + u64(p.counts_at) * 16)[2 * chunk + is_tail];
    }

    // The first chunk has no head, and in its place a softmax notes whether any segment was cut.
    INLINE Index& any_cut() const { return count(0, false); }

    // A part lies a word at a time, beside the same word of the other columns.
    static constexpr int WORDS = (sizeof(Accumulator) + 3) / 4;
    INLINE u32* words(Index chunk, bool is_tail, u32 slot) const {
        const u64 row = 2 * (chunk * p.strips.value + strip) + is_tail;
        return reinterpret_cast<u32*>(scratch + u64(p.parts_at) * 16) + (row * (WORDS * STRIP) + slot);
    }
    INLINE void put(Index chunk, bool is_tail, u32 slot, Accumulator part) const {
        u32* to = words(chunk, is_tail, slot) - STRIP;
        by_words(part, [&](u32 word) { return *(to += STRIP) = word; });
    }
    INLINE Accumulator get(Index chunk, bool is_tail, u32 slot) const {
        const u32* from = words(chunk, is_tail, slot) - STRIP;
        return by_words(Op::null_accumulator(), [&](u32) { return *(from += STRIP); });
    }
};

// Where a chunk starts and ends. Segments never go backwards from chunk to chunk, even if the offsets do.
struct Span {
    Cut cut;
    Index segment, end_segment;              // those that are open there
    Index start, head_end, tail_start, end;  // items
    bool starts_in_cut, ends_in_cut;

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
        const bool is_first = number == 0, is_last = number + 1 == p.chunks.value;
        segment = is_first ? 0 : segments[0];
        end_segment = is_last ? p.segments : segments[1];

        const auto closing = [&](Index segment) { return cuts.bound(min(segment + 1, p.segments)); };
        const Index opened[2] = {cuts.bound(segment), cuts.bound(end_segment)};
        const Index closed[2] = {closing(segment), closing(end_segment)};
        const auto is_cut = [&](int side) { return closed[side] > opened[side] + p.uncut_items; };
        const auto item_at = [&](int side, Index segment, bool is_cut) {
            const Offset along = first + steps[side] - segment * p.segment_cost;
            return min(is_cut ? Index(max(along, Offset(opened[side]))) : opened[side], last);
        };
        starts_in_cut = !is_first && is_cut(0);
        ends_in_cut = is_cut(1);
        cut.segment = starts_in_cut ? segment : p.segments;
        start = item_at(0, segment, starts_in_cut);
        // Only bad offsets could make a chunk longer than this.
        const Index furthest = start + min(length + p.segment_cost + p.uncut_items, last - start);
        end = min(max(item_at(1, end_segment, ends_in_cut), start), furthest);
        head_end = starts_in_cut && segment != end_segment ? min(closed[0], end) : start;
        tail_start = ends_in_cut ? max(opened[1], start) : end;
        const auto chunk_at = [&](Offset step) { return Index(max(step, Offset(0))) / length; };
        cut.earlier = number - (segment ? chunk_at(step_at(opened[0], segment - 1)) : 0);
        cut.later = chunk_at(step_at(closed[0], segment)) - number;
    }
};
