// Turns staged values into their share of a set, given its logsumexp accumulator.
#pragma once
#include "segments/share.cuh"

// quick_exp would flush a subnormal result. Halves have digits to spare for a larger power, and others take its root.
template <class F> INLINE Element scaled_exp(F value, F scale) {
    if constexpr (is_half<Element>) return convert<Element>(quick_exp2(fma(value, LOG2_E, 16.f)) * (scale * 0x1p-16f));
    const F root = quick_exp(value * F(0.5));
    return convert<Element>(root * scale * root);
}

template <class Own> INLINE void normalise(const Tile& tile, Own own, const Sets<WIDTH>& sets) {
    using F = Wide<Element>;
    F scales[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) {
        const F sum = sets.of[e].sum.value();
        scales[e] = quick_divide(F(1), sum) + (sum - sum);  // NaN if a value is +inf
    }
    __syncwarp();  // all have read what is now written over
    own.cover([&](auto batch) {
        using B = decltype(batch);
        typename B::Values runs[B::RUNS];
        if (B::IS_RAGGED) __syncwarp();  // it may load a neighbour's rows
        batch.fetch(tile, runs);
        if (B::IS_RAGGED) __syncwarp();
        UNROLL
        for (int run = 0; run < B::RUNS; ++run) {
            const auto share = [&](int i) {
                return scaled_exp(widen(runs[run][i]) - sets.of[i % WIDTH].shift, scales[i % WIDTH]);
            };
            if constexpr (B::IS_RAGGED) {
                UNROLL
                for (int k = 0; k < B::RUN_ROWS; ++k)
                    tile.put_columns<1>(batch.place(tile, run) + k * WIDTH, batch.holds(run * B::RUN_ROWS + k),
                                        [&](int e) { return share(k * WIDTH + e); });
            } else {
                tile.put_columns<B::RUN_ROWS>(batch.place(tile, run), true, share);
            }
        }
    });
    __syncwarp();
}

// From the last tile back, since that one may still be staged, and those before it in L2.
INLINE void normalise_items(Tile& tile, Index start, Index end, const Sets<WIDTH>& sets, void* result, bool is_staged) {
    const Index origin = start - tile.skew_at(start);
    NO_UNROLL
    for (Index tiles = (end - origin + ROWS - 1) / ROWS; tiles && start < end; --tiles, is_staged = false) {
        if (!is_staged) tile.stage(tiles > 1 ? origin + (tiles - 1) * ROWS : start, end);
        normalise(tile, by_whole_warp(tile), sets);
        tile.flush(static_cast<Element*>(result));
    }
}

// Items outside every segment are 0. The chunks share them.
INLINE void clear_margins(const Tile& tile, void* result) {
    const Params& p = tile.p;
    const Index first = tile.cuts.bound(0), inside = max(first, tile.cuts.bound(p.segments)) - first;
    NO_UNROLL
    for (Index n = tile.task.chunk * DOWN + own_team(); n < p.items - inside; n += p.chunks.value * DOWN) {
        Element* row = static_cast<Element*>(result) + Offset((n < first ? n : n + inside) * p.output_stride);
        NO_UNROLL
        for (u32 column = lane_in_warp() % ACROSS; column < tile.task.columns; column += ACROSS)
            row[tile.task.column(p, column)[OUTPUT]] = {};
    }
}
