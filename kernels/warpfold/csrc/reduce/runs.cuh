// A lane's share of a set whose inner axis is reduced. If PEELS, runs may start at any address: they are read as
// aligned vectors, and then a few elements at either end.
#pragma once
#include "reduce/engine.cuh"

// One of the `lanes` lanes in one of the `splits` blocks that share a set.
struct Reader {
    Index lane, lanes, split, splits;
    bool is_live;

    INLINE Share share(Index count, Index loads) const {
        return {split * lanes * loads + lane, lanes, splits * lanes * loads, is_live ? count : 0};
    }
};

INLINE void reduce_edges(Accumulator& accumulator, Cursor<> set, Index position, Reader reader, const Params& p) {
    constexpr int ALONG_RUN = ADDED;
    constexpr int IN_FLIGHT = decltype(p.edges)::RANK > 1 ? 4 : 1;
    reduce_vectors<1, IN_FLIGHT, false>(accumulator, reader.share(p.edges.count, IN_FLIGHT), 0, p, [&](Index number) {
        const auto at = p.edges(number);
        const auto run = set.address + (at[INPUT] - at[ALONG_RUN]);
        const bool in_head = at[ALONG_RUN] < Offset(elements_to_boundary<WIDTH>(run));
        const Index skip = in_head ? 0 : p.reduced.sizes[0].value * WIDTH;
        return Place{(set + at).along(skip), position + at[POSITION] + skip * p.position_step};
    });
}

// `position` is added to those of the set's values.
template <bool Exact = false, class Stop = NeverStop> INLINE void reduce_runs(Accumulator& accumulator, Cursor<> set,
                                                                              Index position, Reader reader,
                                                                              const Params& p, Stop stop = {}) {
    const auto place_of = [&](Index number) {
        const auto at = p.reduced(number);
        const auto run =
            decltype(p.reduced)::RANK > 1 ? set.address + at[INPUT] : set.address + p.reduced.origin[INPUT];
        const u32 head = PEELS ? elements_to_boundary<WIDTH>(run) : 0;
        return Place{set.along(head) + at, position + at[POSITION] + head * p.position_step};
    };
    const Share share = reader.share(p.reduced.count, LOADS);
    reduce_vectors<WIDTH, LOADS, ASCENDING, Exact>(accumulator, share, p.position_step, p, place_of, stop);
    if constexpr (PEELS) reduce_edges(accumulator, set, position, reader, p);
}
