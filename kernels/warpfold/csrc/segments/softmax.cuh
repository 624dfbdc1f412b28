// Turns staged values into their shares of a set.
#pragma once
#include "segments/exponential.cuh"
#include "segments/share.cuh"

// Writes share(row of the batch, column) over the batch's values.
template <class B, class Share> INLINE void write_over(const Tile& tile, B batch, Share share) {
    if (B::IS_RAGGED) __syncwarp();  // it may have loaded a neighbour's rows
    UNROLL
    for (int run = 0; run < B::RUNS; ++run) {
        const auto in_run = [&](int i) { return convert<Element>(share(run * B::RUN_ROWS + i / WIDTH, i % WIDTH)); };
        if constexpr (B::IS_RAGGED) {
            UNROLL
            for (int k = 0; k < B::RUN_ROWS; ++k)
                tile.put_columns<1>(batch.place(tile, run) + k * WIDTH, batch.holds(run * B::RUN_ROWS + k),
                                    [&](int e) { return in_run(k * WIDTH + e); });
        } else {
            tile.put_columns<B::RUN_ROWS>(batch.place(tile, run), true, in_run);
        }
    }
}

// One batch holds the segment, so each exponential is worked out once, and stays in a register.
template <class Own> INLINE void normalise(const Tile& tile, Own own) {
    using F = Exponential::F;
    own.cover([&](auto batch) {
        constexpr int N = batch.RUNS * batch.RUN_ROWS;
        typename decltype(batch)::Values runs[batch.RUNS];
        batch.fetch(tile, runs);
        Exponential terms[WIDTH][N];
        F scales[WIDTH];
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            const auto value = [&](int k) {
                return where(batch.holds(k), widen(batch.value(tile, runs, k, e)), -Format<F>::infinity());
            };
            const F peak = tree<N>(value, [](F a, F b) { return fmax(a, b); });
            F total = 0;
            UNROLL
            for (int k = 0; k < N; ++k) terms[e][k] = Exponential::of(value(k) - peak), total = terms[e][k].plus(total);
            scales[e] = quick_inverse(total);
        }
        write_over(tile, batch, [&](int k, int e) { return terms[e][k].times(scales[e]); });
    });
    __syncwarp();
}

// Given the set's logsumexp accumulator.
INLINE void normalise(const Tile& tile, Shared own, const Sets<WIDTH>& sets) {
    Shares shares[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) shares[e] = Shares::of(sets.of[e]);
    __syncwarp();  // all have read what is now written over
    own.cover([&](auto batch) {
        typename decltype(batch)::Values runs[batch.RUNS];
        if (batch.IS_RAGGED) __syncwarp();
        batch.fetch(tile, runs);
        write_over(tile, batch, [&](int k, int e) { return shares[e](batch.value(tile, runs, k, e)); });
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
