// The offsets of a warp's next few segments, in shared memory. Whatever was given, they rise, and stay in the chunk.
#pragma once
#include "segments/path.cuh"

struct Window {
    Index* bounds;
    Index first, end;  // segments

    static constexpr int EACH = WINDOW / WARP;

    // The first of them starts at `item`, and none may end past `limit`.
    INLINE void fetch(Index segment, Index end_segment, Index item, Index limit, const Cuts& cuts) {
        first = segment, end = min(segment + WINDOW, end_segment);
        const int own_count = int(end - first) - int(lane_in_warp());
        const auto given = [&](int i) {
            const Bound* own = cuts.address_of(first + lane_in_warp());
            return i * WARP <= own_count ? own[i * WARP * cuts.bound_stride()] : Bound(limit);
        };
        Bound fetched[EACH + 1], all_bits = 0;
        UNROLL
        for (int i = 0; i <= EACH; ++i) fetched[i] = given(i), all_bits |= fetched[i];
        const bool were_cut_short = sizeof(Bound) > sizeof(Index) && u64(all_bits) >> 32;
        if (!ballot(!put<EACH + 1>(item, limit, [&](int i) { return Index(fetched[i]); }) || were_cut_short)) return;
        cuts.faults.report();
        if (ballot(!put<1>(item, limit, [&](int i) { return cuts.inside(given(i)); })))
            put<1>(item, limit, [&](int) { return item; });
    }

    // Says whether this lane's are in order.
    template <int Unrolled, class Opening> INLINE bool put(Index item, Index limit, Opening opening) {
        Index* own = bounds + lane_in_warp();
        const auto value = [&](int i) { return i || lane_in_warp() ? opening(i) : item; };
        __syncwarp();
        _Pragma("unroll Unrolled")
        for (int i = 0; i <= EACH; ++i) own[i * WARP] = value(i);
        __syncwarp();
        bool rise = value(EACH) <= limit;
        _Pragma("unroll Unrolled")
        for (int i = 0; i < EACH; ++i) rise &= value(i) <= own[i * WARP + 1];
        return rise;
    }

    INLINE const Index* from(Index segment) const { return bounds + u32(segment - first); }

    // How many segments to take, from this one on, of those that end by `limit`.
    INLINE u32 count_within(Index segment, Index end_segment, Index limit) const {
        const auto ends_within = [&](u32 count) {
            return count <= u32(end - segment) && from(segment)[count] <= limit;
        };
        const u32 coarse = __popc(ballot(ends_within((lane_in_warp() + 1) * EACH))) * EACH;
        const u32 count =
            coarse + __popc(ballot(lane_in_warp() + 1 < EACH && ends_within(coarse + lane_in_warp() + 1)));
        // Many are cut back to a multiple of a warp, so that the next ones' offsets and results lie aligned.
        return count >= 4 * WARP && segment + count < end_segment ? count - u32(segment + count) % WARP : count;
    }
};
