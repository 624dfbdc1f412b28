// Reduces the rows of a segment that lie in a tile: by the instruction's draft, if it has one that holds.
#pragma once
#include "segments/share.cuh"

// The first member of a crew gets what `fuse` makes of them all. The whole warp must call this.
template <class Own, class Value, class Fuse> INLINE void fuse_crew(Own own, Value (&columns)[WIDTH], Fuse fuse) {
    NO_UNROLL
    for (u32 distance = 1; DOWN > 1 && is_same<Own, Shared> && ballot(distance < own.members); distance *= 2) {
        Value further[WIDTH];
        UNROLL
        for (int e = 0; e < WIDTH; ++e) further[e] = shuffle_down(columns[e], distance * ACROSS);
        UNROLL
        for (int e = 0; e < WIDTH; ++e)
            if (own.member + distance < own.members) columns[e] = fuse(columns[e], further[e]);
    }
}

template <class Own> INLINE void fuse_crew(Own own, Sets<WIDTH>& sets) {
    fuse_crew(own, sets.of, [](Accumulator a, Accumulator b) { return Op::fuse_accumulators(a, b); });
    Index counts[WIDTH] = {sets.count};
    if (DROPS) fuse_crew(own, counts, [](Index a, Index b) { return a + b; });
    sets.count = DROPS ? counts[0] : own.length;
}

#if DRAFTS
#include "instructions/drafts.cuh"

// Says whether all of the warp's drafts held.
template <class Own> INLINE bool draft(const Tile& tile, Own own, Sets<WIDTH>& sets) {
    using Draft = decltype(draft_of(static_cast<Op*>(nullptr)));
    const u32 start = own.length ? own.start : 0;
    const auto row_at = [&](u32 row) {
        const auto columns = tile.columns_at<1>(tile.own(row));
        return [=, &tile](int e) { return widen(tile.weighted(columns[e], row, true)); };
    };
    const auto first = row_at(start);
    Wide<T> pivots[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) pivots[e] = first(e);
    // A few values cannot lie far from the first, for their spread. Among many it may be an outlier, so a median
    // serves.
    if constexpr (is_centred<Draft> && is_same<Own, Shared>) {
        if (own.length > 16) {
            const auto second = row_at(start + own.length / 4), third = row_at(start + own.length / 2);
            UNROLL
            for (int e = 0; e < WIDTH; ++e)
                pivots[e] = max(min(first(e), second(e)), min(max(first(e), second(e)), third(e)));
        }
    }
    Draft drafts[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) drafts[e] = Draft::before(pivots[e], start);
    own.cover([&](auto batch) {
        typename decltype(batch)::Values runs[batch.RUNS];
        batch.fetch(tile, runs);
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            // A sum starts afresh, which keeps its chain of roundings short.
            constexpr bool AFRESH = is_same<Own, Shared> && is_same<Draft, SumDraft>;
            Draft part = AFRESH ? Draft::before(pivots[e], start) : drafts[e];
            UNROLL
            for (int k = 0; k < batch.RUNS * batch.RUN_ROWS; ++k)
                part.take(batch.holds(k), widen(batch.value(tile, runs, k, e)), pivots[e], batch.row(k));
            drafts[e] = AFRESH ? drafts[e] + part : part;
        }
    });
    fuse_crew(own, drafts, [](Draft a, Draft b) { return a + b; });
    bool all_hold = true;
    UNROLL
    for (int e = 0; e < WIDTH; ++e) {
        all_hold &= drafts[e].holds(pivots[e], own.length) | !tile.has(e);
        sets.of[e] = drafts[e].accumulator(pivots[e], own.length, [&](u32 row) { return tile.position(row); });
    }
    sets.count = own.length;
    return !ballot(!all_hold && own.length && own.member == 0);
}
#endif

// The first member of its crew gets them. The whole warp must call this.
template <class Own> INLINE Sets<WIDTH> sets_of(const Tile& tile, Own own) {
    Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
#if DRAFTS
    if (draft(tile, own, sets)) return sets;
    sets = Sets<WIDTH>::null_accumulator();
    const Shared slowly = {own.length ? own.start : 0, own.length, own.member, own.members};
    slowly.cover<true>([&](auto batch) { batch.template reduce<false>(tile, sets); });
#else
    own.cover([&](auto batch) { batch.template reduce<!is_same<Own, Shared> >(tile, sets); });
#endif
    fuse_crew(own, sets);
    return sets;
}

// For any number of items, tile after tile. The first team gets them.
INLINE Sets<WIDTH> sets_of(Tile& tile, Index start, Index end) {
    Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
    NO_UNROLL
    for (Index first = start; first < end; first = tile.end()) {
        tile.stage(first, end);
        if constexpr (DRAFTS) sets = Sets<WIDTH>::fuse_accumulators(sets, sets_of(tile, by_whole_warp(tile)));
        else by_whole_warp(tile).cover([&](auto batch) { batch.template reduce<false>(tile, sets); });
    }
    if (!DRAFTS) fuse_crew(by_whole_warp(tile), sets);
    if (!DROPS) sets.count = end - start;
    return sets;
}
