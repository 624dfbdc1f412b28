// Reduces a chunk of the path. The warp stages as many whole segments as fit in its tile, and shares them among its
// lanes. A segment that is longer than a tile, or is cut, goes through tile after tile, with all lanes on it.
#include "segments/tile.cuh"
#if NORMALISES
#include "segments/softmax.cuh"
#endif

INLINE u32 floor_log2(u32 number) { return 31 - __clz(number); }

// The offsets of the next few segments, in shared memory.
struct Window {
    Index* bounds;
    Index first = 0, end = 0;

    INLINE void fetch(Index segment, Index end_segment, const Cuts& cuts) {
        first = segment, end = min(segment + WINDOW, end_segment);
        Bound given[WINDOW / WARP] = {};
        const Bound opening = cuts.fetch_bound(first);
        const int own_count = int(end - first) - int(lane_in_warp());
        UNROLL
        for (int i = 0; i < WINDOW / WARP; ++i)
            if (i * WARP < own_count)
                given[i] = cuts.address_of(first + 1 + lane_in_warp())[i * WARP * cuts.bound_stride()];
        bool all_inside = true;
        __syncwarp();
        UNROLL
        for (int i = 0; i < WINDOW / WARP; ++i) {
            bounds[1 + i * WARP + lane_in_warp()] = Index(given[i]);
            all_inside &= cuts.is_inside(given[i]);
        }
        if (!all_inside) {
            cuts.faults.report();
            UNROLL
            for (int i = 0; i < WINDOW / WARP; ++i) bounds[1 + i * WARP + lane_in_warp()] = cuts.inside(given[i]);
        }
        if (lane_in_warp() == 0) bounds[0] = cuts.inside(opening);
        __syncwarp();
    }

    INLINE const Index* from(Index segment) const { return bounds + u32(segment - first); }

    // How many segments, from this one on, end by `limit`.
    INLINE u32 count_within(Index segment, Index limit) const {
        constexpr u32 STRIDE = WINDOW / WARP;
        const auto ends_within = [&](u32 count) {
            return count <= u32(end - segment) && from(segment)[count] <= limit;
        };
        const u32 coarse = __popc(ballot(ends_within((lane_in_warp() + 1) * STRIDE))) * STRIDE;
        if constexpr (STRIDE == 1) return coarse;
        return coarse + __popc(ballot(lane_in_warp() + 1 < STRIDE && ends_within(coarse + lane_in_warp() + 1)));
    }
};

// The segments that fill a tile. They are reduced in passes, and each pass puts off those above a limit of length, so
// that lanes which work side by side have alike shares.
struct Whole {
    const Tile& tile;
    const Index* bounds;
    u32 count;  // of those that are left
    bool are_listed = false, has_fall = false;

    INLINE Piece piece_of(u32 number, u32 log2_lanes) {
        const Index opened = bounds[number], closed = bounds[number + 1];
        has_fall |= opened > closed;
        const u32 end = min(closed - tile.first_item, Index(tile.rows));
        const u32 start = min(opened - tile.first_item, Index(end));
        return {start, end - start, log2_lanes};
    }

    template <bool Few, class Done> INLINE void pass(u32 limit, u32 log2_lanes, Done done) {
        const u32 lane = lane_in_warp(), team = lane / ACROSS >> log2_lanes;
        u16* const put_off = tile.room.put_off;
        u32 left = 0;
        NO_UNROLL
        for (u32 taken = 0; taken < count; taken += DOWN >> log2_lanes) {
            const bool exists = DOWN == 1 || taken + team < count;
            u32 number = exists ? taken + team : taken;
            if (!Few && are_listed) number = put_off[number];
            Piece piece = piece_of(number, log2_lanes);
            const bool is_long = piece.length > limit;
            const bool lists = exists && is_long && lane % (ACROSS << log2_lanes) == 0;
            if (const u32 listing = ballot(lists)) {
                __syncwarp();
                if (lists) put_off[left + __popc(listing & ((1u << lane) - 1))] = number;
                left += __popc(listing);
            }
            Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
            if constexpr (Few) {
                if (!exists || is_long) continue;
                tile.take_few(sets, {piece.start, piece.length, 1});
            } else {
                if (!exists || is_long) piece.length = 0;
                tile.take(sets, piece);
                sets = warp_all_reduce<Sets<WIDTH>>(sets, 1u << log2_lanes, ACROSS);
            }
            if (NORMALISES && !Few) __syncwarp();  // it writes over what its team has read
            if (exists && !is_long) done(number, piece, sets);
        }
        __syncwarp();
        count = left, are_listed = true;
    }

    // Calls done(a segment's number among them, it, its sets) in each of the lanes that shared it.
    template <class Done> INLINE void reduce(Done done) {
        const u32 sampled = ballot(lane_in_warp() < count && piece_of(lane_in_warp(), 0).length <= Tile::FEW);
        if (2 * __popc(sampled) > min(count, u32(WARP))) pass<true>(Tile::FEW, 0, done);
        u32 limit = DOWN == 1 ? ROWS : (2 * tile.rows >> floor_log2(count | 1)) + 1;  // at least twice their mean
        NO_UNROLL
        for (; count; limit *= 8) {
            // As many lanes to a segment as there are to go round, unless each would have next to nothing to do.
            const int spare = LOG2_DOWN - int(floor_log2(2 * count - 1)), useful = int(floor_log2(limit)) - 3;
            pass<false>(limit, DOWN == 1 ? 0 : max(min(spare, useful), 0), done);
        }
        if (has_fall) tile.cuts.faults.report();
    }
};

INLINE Sets<WIDTH> reduce_items(Tile& tile, Index start, Index end) {
    Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
    NO_UNROLL
    for (Index first = start; first < end; first += ROWS) {
        tile.stage(first, min(end - first, Index(ROWS)));
        tile.take(sets, {0, tile.rows, LOG2_DOWN});
    }
    return start < end ? warp_all_reduce<Sets<WIDTH>>(sets, DOWN, ACROSS) : sets;
}

SEGMENT_KERNEL {
    const Cuts cuts = CUTS;
    const Task task(p);
    if (task.chunk >= p.chunks.value || (p.checked_before && cuts.faults.seen_before_launch())) return;
    Tile tile{x, weights, cuts, task, p};
    const Parts parts{scratch, p};
    const Span span(task.chunk, cuts, p);
    // One lane keeps the chunk's record.
    const bool records = p.chunks.value > 1 && task.part_column == 0 && lane_in_warp() == 0;
    if (records) parts.record(task.chunk) = span.chunk;
    const bool leads = lane_in_warp() < ACROSS && tile.has_columns();

#if NORMALISES
    clear_margins(tile, result0);
#else
    const Outputs outputs = OUTPUTS;
    const Offset own_output = task.column(p, tile.own_column())[OUTPUT];
#endif

    Window window{tile.room.bounds};
    Index segment = window.end = span.chunk.segment, item = span.chunk.start;
    NO_UNROLL
    for (bool is_head = task.chunk > 0;; is_head = false) {
        const bool is_tail = segment == span.end_segment;
        if (is_tail && p.chunks.value == 1) return;
        Index end = span.end;
        u32 whole = 0;
        if (!is_tail) {
            if (segment == window.end) window.fetch(segment, span.end_segment, cuts);
            if (!is_head) whole = window.count_within(segment, item + ROWS);
            const Index* bounds = window.from(segment);
            if (bounds[0] > bounds[1]) cuts.faults.report();
            end = min(max(bounds[max(whole, 1u)], item), end);
        }
        if (whole) {
            tile.stage(item, min(end - item, Index(ROWS)));
            Whole{tile, window.from(segment), whole}.reduce([&](u32 number, Piece piece, const Sets<WIDTH>& sets) {
#if NORMALISES
                if (piece.length) normalise(tile, piece, sets);
#else
                if (piece.member() == 0 && tile.has_columns()) outputs.write(segment + number, own_output, sets);
#endif
            });
#if NORMALISES
            tile.flush(static_cast<Element*>(result0));
#endif
        } else {
            const Sets<WIDTH> sets = reduce_items(tile, item, end);
            if (is_head || is_tail) {
                UNROLL
                for (int e = 0; e < WIDTH; ++e)
                    if (leads) parts.part(task.chunk, is_tail, task.part_column + tile.own_column() + e) = sets.of[e];
                if (records) {
                    parts.count(task.chunk, is_tail) = sets.count;
                    Chunk& record = parts.record(task.chunk);
                    if (is_tail) record.tail_start = item, record.tail_items = end - item;
                    else record.head_items = end - item;
                }
                if (is_tail) return;
            } else {
#if NORMALISES
                normalise_items(tile, item, end, sets, result0);
#else
                if (leads) outputs.write(segment, own_output, sets);
#endif
            }
        }
        segment += max(whole, 1u);
        item = end;
    }
}
