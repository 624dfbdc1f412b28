// Reduces a chunk of the path. The warp stages as many whole segments as fit in its tile, and shares them among its
// teams. A segment that is longer than a tile goes through tile after tile, with all teams on it.
#include "segments/whole.cuh"
#include "segments/window.cuh"
#if NORMALISES
#include "segments/softmax.cuh"
#endif

// For a neighbouring segment in each team, from `first` on. Where a lane's results are more than one store, they pass
// through shared memory, so that each store fills whole sectors.
template <bool AllAlike> INLINE void write_neighbours(const Outputs& outputs, Index first, Offset at, bool exists,
                                                      const Sets<WIDTH>& sets, const Tile& tile) {
    const u32 existing = ballot(exists);
    outputs.for_each_result(sets, [&](auto* result, auto values) {
        using Output = decltype(values[0]);
        Output* passing = reinterpret_cast<Output*>(tile.room.passing);
        if (!AllAlike) {
            __syncwarp();
            store(passing + lane_in_warp() * WIDTH, values);
            __syncwarp();
        }
        Output* to = result + (at + Offset(first * STRIP) + Offset(lane_in_warp()));
        UNROLL
        for (int i = 0; i < WIDTH; ++i)
            if (existing >> (i * WARP + lane_in_warp()) / WIDTH & 1)
                to[i * WARP] = AllAlike ? values[0] : passing[i * WARP + lane_in_warp()];
    });
}

SEGMENT_KERNEL {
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
    clear_margins(tile, result0);
#else
    const Outputs outputs = OUTPUTS;
    const Offset own_output = in_register(task.column(p, tile.own_column())[OUTPUT]);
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
            if (!is_head) whole = window.count_within(segment, tile.reach(item));
            end = window.from(segment)[max(whole, 1u)];
        }
        if (whole) {
            tile.stage(item, end);
            const auto done = [&](u32 number, bool exists, auto own, Sets<WIDTH> sets) {
#if NORMALISES
                if constexpr (!is_same<decltype(own), Empty>) normalise(tile, own, own.of_leader(sets));
#else
                if constexpr (TRANSPOSES && !is_same<decltype(own), Shared>)
                    write_neighbours<is_same<decltype(own), Empty> >(
                        outputs, segment + number - own_team(), own_output - tile.own_column(), exists, sets, tile);
                else
                    outputs.write<PACKED_RESULTS>(segment + number, own_output, sets,
                                                  exists && own.member == 0 && tile.has_columns());
#endif
            };
            Whole{tile, window.from(segment), whole}.reduce(done);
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
                if (own_team() == 0 && tile.has_columns()) outputs.write<PACKED_RESULTS>(segment, own_output, sets);
#endif
            }
        }
        segment += max(whole, 1u);
        item = end;
    }
}
