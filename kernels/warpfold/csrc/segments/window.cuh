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
            const Bound* own = cuts.address_of(first + 1 + lane_in_warp());
            return i * WARP < own_count ? own[i * WARP * cuts.bound_stride()] : Bound(limit);
        };
        Bound fetched[EACH], all_bits = 0;
        UNROLL
        for (int i = 0; i < EACH; ++i) fetched[i] = given(i), all_bits |= fetched[i];
        const bool were_cut_short = sizeof(Bound) > sizeof(Index) && u64(all_bits) >> 32;
        if (!ballot(!put<EACH>(item, limit, [&](int i) { return Index(fetched[i]); }) || were_cut_short)) return;
        cuts.faults.report();
        if (ballot(!put<1>(item, limit, [&](int i) { return cuts.inside(given(i)); })))
            put<1>(item, limit, [&](int) { return item; });
    }

    // Says whether this lane's are in order.
    template <int Unrolled, class Closing> INLINE bool put(Index item, Index limit, Closing closing) {
        Index* own = bounds + lane_in_warp();
        __syncwarp();
        if (lane_in_warp() == 0) *own = item;
        _Pragma("unroll Unrolled")
        for (int i = 0; i < EACH; ++i) own[1 + i * WARP] = closing(i);
        __syncwarp();
        bool rise = closing(EACH - 1) <= limit;
        _Pragma("unroll Unrolled")
        for (int i = 0; i < EACH; ++i) rise &= own[i * WARP] <= closing(i);
        return rise;
    }

    INLINE const Index* from(Index segment) const { return bounds + u32(segment - first); }

    // How many segments, from this one on, end by `limit`.
    INLINE u32 count_within(Index segment, Index limit) const {
        const auto ends_within = [&](u32 count) {
            return count <= u32(end - segment) && from(segment)[count] <= limit;
        };
        const u32 coarse = __popc(ballot(ends_within((lane_in_warp() + 1) * EACH))) * EACH;
        if constexpr (EACH == 1) return coarse;
        return coarse + __popc(ballot(lane_in_warp() + 1 < EACH && ends_within(coarse + lane_in_warp() + 1)));
    }
};
