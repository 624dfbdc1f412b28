// Turns staged values into their share of a set, given its logsumexp accumulator.
#pragma once
#include "segments/tile.cuh"

INLINE void normalise(const Tile& tile, Piece piece, const Sets<WIDTH>& sets) {
    using F = Wide<Element>;
    F scales[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) {
        const F sum = sets.of[e].sum.value();
        scales[e] = quick_divide(F(1), sum) + (sum - sum);  // NaN if a value is +inf
    }
    if (!tile.has_columns()) return;
    const Share share = piece.share();
    Element* at = tile.own(share.first);
    _Pragma("unroll 4")
    for (u32 k = 0; k < share.count; ++k, at += share.step * tile.pitch()) {
        const auto values = load<WIDTH>(at);
        store(at, Vector<Element, WIDTH>::of([&](int e) {
                  // By its square root, since quick_exp would flush a subnormal result.
                  const F root = quick_exp((widen(values[e]) - sets.of[e].shift) * F(0.5));
                  return convert<Element>(root * scales[e] * root);
              }));
    }
}

// For items that are no longer in the tile, and are read again.
INLINE void normalise_items(Tile& tile, Index start, Index end, const Sets<WIDTH>& sets, void* result) {
    NO_UNROLL
    for (Index first = start; first < end; first += ROWS) {
        tile.stage(first, min(end - first, Index(ROWS)));
        normalise(tile, {0, tile.rows, LOG2_DOWN}, sets);
        tile.flush(static_cast<Element*>(result));
    }
}

// Items outside every segment are 0. The chunks share them.
INLINE void clear_margins(const Tile& tile, void* result) {
    const Params& p = tile.p;
    const Index first = tile.cuts.bound(0), inside = max(first, tile.cuts.bound(p.segments)) - first;
    if (!tile.has_columns()) return;
    Element* own = static_cast<Element*>(result) + tile.task.column(p, tile.own_column())[OUTPUT];
    NO_UNROLL
    for (Index n = tile.task.chunk * DOWN + lane_in_warp() / ACROSS; n < p.items - inside; n += p.chunks.value * DOWN)
        store(own + Offset((n < first ? n : n + inside) * p.output_stride), Vector<Element, WIDTH>{});
}
