// Reduces a chunk of the path. The warp stages as many whole segments as fit in its tile, and shares them among its
// teams. A segment that is longer than a tile goes through tile after tile, with all teams on it.
#include "segments/reducing.cuh"
#include "segments/whole.cuh"
#include "segments/window.cuh"
#if NORMALISES
#include "segments/softmax.cuh"
#else
#include "segments/writing.cuh"
#endif

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    const Cuts cuts = CUTS;
    const Task task(blockIdx.x, p);
    if (p.checked_before && cuts.faults.seen_before_launch()) return;
    Tile tile{x, weights, cuts, task, p};
    const Parts parts{scratch, task.strip, p};
    const Span span(task.chunk, cuts, p);
    // All lanes write the same. A branch for one of them would make the compiler guard every vote that follows.
    const bool records = p.chunks.value > 1 && task.strip == 0;
    if (records) parts.record(task.chunk) = span.cut;

#if NORMALISES
    if (records && task.chunk == 0) parts.any_cut() = false;
    clear_margins(tile, result0);
#else
    const Writer writer(OUTPUTS, tile);
#endif

    Index segment = span.segment, item = span.start;
    Window window{tile.room.bounds, segment, segment};
    NO_UNROLL
    for (bool is_head = span.starts_in_cut;; is_head = false) {
        const bool is_tail = segment == span.end_segment;
        if (is_tail && !span.ends_in_cut) return;
        Index end = span.end;
        u32 whole = 0;
        if (!is_tail) {
            // A window's last few segments would leave a tile nearly empty.
            if (window.end - segment < WINDOW / 8 && window.end < span.end_segment)
                window.fetch(segment, span.end_segment, item, span.end, cuts);
            if (!is_head) whole = window.count_within(segment, span.end_segment, tile.reach(item));
            end = window.from(segment)[max(whole, 1u)];
        }
        if (whole) {
            tile.stage(item, end);
            Whole{tile, window.from(segment), whole}.reduce([&](u32 number, auto own) {
                constexpr bool IS_SHARED = is_same<decltype(own), Shared>, IS_EMPTY = is_same<decltype(own), Empty>;
#if NORMALISES
                if constexpr (IS_SHARED) normalise(tile, own, own.of_leader(sets_of(tile, own)));
                else if constexpr (!IS_EMPTY) normalise(tile, own);
#else
                Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
                if constexpr (!IS_EMPTY) sets = sets_of(tile, own);
                if constexpr (IS_SHARED) writer.write(segment + number, own.length && own.member == 0, sets);
                else writer.write_neighbours<IS_EMPTY>(segment + number, whole - number, sets);
#endif
            });
#if NORMALISES
            tile.flush(static_cast<Element*>(result0));
#endif
        } else {
            const Sets<WIDTH> sets = sets_of(tile, item, end);
            if (is_head || is_tail) {
                UNROLL
                for (int e = 0; e < WIDTH; ++e)
                    if (own_team() == 0) parts.put(task.chunk, is_tail, slot_of_own(e), sets.of[e]);
                if (records) parts.count(task.chunk, is_tail) = DROPS ? shuffle_from(sets.count, 0) : sets.count;
                if (is_tail) return;
            } else {
#if NORMALISES
                normalise_items(tile, item, end, by_whole_warp(tile).of_leader(sets), result0, true);
#else
                writer.write(segment, own_team() == 0, sets);
#endif
            }
        }
        segment += max(whole, 1u);
        item = end;
    }
}
