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
        Bound given[WINDOW / WARP];
        const Bound opening = cuts.fetch_bound(first);
        UNROLL
        for (int i = 0; i < WINDOW / WARP; ++i)
            given[i] = cuts.fetch_bound(min(first + 1 + i * WARP + lane_in_warp(), end));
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

// A segment within the tile, in one word.
struct Piece {
    u32 bits;

    static INLINE Piece of(u32 start, u32 length) { return {start | length << 13 | (lane_in_warp() + 1) << 26}; }
    INLINE u32 start() const { return bits % (1 << 13); }
    INLINE u32 length() const { return (bits >> 13) % (1 << 13); }
    INLINE u32 owner() const { return (bits >> 26) - 1; }
    INLINE bool exists() const { return bits != 0; }
};
static_assert(ROWS < 1 << 13);

// Reduces the `count` segments that fill the tile: done(a segment's number among them, the lane's share, its sets).
// They are taken 32 at a time, and by classes of length, so that lanes that work side by side have alike shares.
template <class Done> INLINE void reduce_whole(const Tile& tile, const Index* bounds, u32 count, Done done) {
    const u32 lane = lane_in_warp(), usual_limit = (2 * tile.rows >> floor_log2(count)) + Tile::FEW;
    NO_UNROLL
    for (u32 first = 0; first < count; first += WARP) {
        bool is_pending = first + lane < count;
        const Index opened = bounds[min(first + lane, count)], closed = bounds[min(first + lane + 1, count)];
        if (opened > closed) tile.cuts.faults.report();
        const u32 end = min(closed - tile.first_item, Index(tile.rows));
        const u32 start = min(opened - tile.first_item, Index(end));
        const Piece own = Piece::of(start, end - start);

        // Each of the lanes that share a piece gets the result.
        const auto reduce = [&](Piece piece, u32 log2_lanes, bool are_few) {
            const Share share = Share::of(piece.start(), piece.length(), log2_lanes);
            Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
            if (are_few) tile.take_few(sets, share);
            else tile.take(sets, share);
            sets = warp_all_reduce<Sets<WIDTH>>(sets, 1u << log2_lanes, ACROSS);
            if (piece.exists()) done(first + piece.owner(), share, sets);
        };
        const bool are_few = !ballot(end - start > Tile::FEW);
        if (DOWN == WARP && are_few) {
            reduce(is_pending ? own : Piece{}, 0, true);
            continue;
        }
        NO_UNROLL
        for (u32 limit = DOWN == 1 ? ROWS : usual_limit; ballot(is_pending); limit *= 8) {
            const bool is_chosen = is_pending && end - start <= limit;
            const u32 chosen = ballot(is_chosen), pieces = __popc(chosen);
            if (!chosen) continue;
            is_pending &= !is_chosen;
            __syncwarp();
            if (is_chosen) tile.room.pieces[__popc(chosen & ((1u << lane) - 1))] = own.bits;
            __syncwarp();
            // As many lanes to a piece as there are to go round, unless each would have next to nothing to do.
            const int spare = LOG2_DOWN - int(floor_log2(2 * pieces - 1)), useful = int(floor_log2(limit)) - 3;
            const u32 log2_lanes = DOWN == 1 ? 0 : max(min(spare, useful), 0);
            NO_UNROLL
            for (u32 taken = 0; taken < pieces; taken += DOWN >> log2_lanes) {
                const u32 number = taken + (lane / ACROSS >> log2_lanes);
                const Piece piece = {number < pieces ? tile.room.pieces[number] : 0};
                reduce(piece, log2_lanes, DOWN == 1 ? piece.length() <= Tile::FEW : DOWN < WARP && are_few);
            }
        }
    }
}

INLINE Sets<WIDTH> reduce_items(Tile& tile, Index start, Index end) {
    Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
    NO_UNROLL
    for (Index first = start; first < end; first += ROWS) {
        tile.stage(first, min(end - first, Index(ROWS)));
        tile.take(sets, Share::of(0, tile.rows, LOG2_DOWN));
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
        Index end = span.chunk.end;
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
            reduce_whole(tile, window.from(segment), whole, [&](u32 number, Share share, const Sets<WIDTH>& sets) {
#if NORMALISES
                if (share.count) normalise(tile, share, sets);
#else
                const bool is_first_member = (lane_in_warp() / ACROSS & (share.step - 1)) == 0;
                if (is_first_member && tile.has_columns()) outputs.write(segment + number, own_output, sets);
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
                    if (is_tail) parts.record(task.chunk).tail_start = item;
                    else parts.record(task.chunk).head_end = end;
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
