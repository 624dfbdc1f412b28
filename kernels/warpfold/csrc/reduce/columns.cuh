// A thread's walk down the rows of the columns that it owns.
#pragma once
#include "reduce/engine.cuh"
#include "reduce/unaligned.cuh"

// A thread owns SPREAD vectors of WIDTH columns: several vectors where only narrow loads are aligned.
template <class Loaded> struct Row {
    Loaded vectors[SPREAD];
    Index position;
};
using Columns = Accumulator[SPREAD][WIDTH];

struct StopWhenAllDecided {
    const Columns& columns;

    INLINE bool before_batch() { return false; }
    INLINE bool stop_after_batch(bool) {
        bool decided = true;
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i) decided &= is_decided(columns[i / WIDTH][i % WIDTH]);
        return decided;
    }
};

// Vector s starts at top_of(s). Its column e adds position_of(s, e) to the positions of the rows.
template <bool Shifts = SHIFTS, class Top, class Position, class P>
INLINE void reduce_rows(Columns& columns, Cursor<> inputs, Top top_of, Position position_of, Share share, const P& p) {
    Offsets<ADDED> tops[SPREAD];  // as pointers, they would take twice the instructions to add a row to
    Index fold_positions[SPREAD][WIDTH];
    UNROLL
    for (int s = 0; s < SPREAD; ++s) {
        tops[s] = Offsets<ADDED>{} + top_of(s);
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            columns[s][e] = Op::null_accumulator();
            fold_positions[s][e] = position_of(s, e);
        }
    }
    const auto fetch = [&](Index number) {
        const auto down = p.rows(number);
        Row<If<Shifts, Unaligned<WIDTH>, Fetched<WIDTH>>> row;
        row.position = down[POSITION];
        UNROLL
        for (int s = 0; s < SPREAD; ++s) {
            const auto at = tops[s] + down;
            if constexpr (Shifts) row.vectors[s].fill(inputs.address, at[INPUT], p);
            else row.vectors[s].fill(inputs + at);
        }
        return row;
    };
    const auto consume = [&](const auto& batch) {
        constexpr int N = sizeof(batch.items) / sizeof(batch.items[0]);
        Fetched<WIDTH> vectors[N * SPREAD];
        const auto loaded = [&](int i) { return batch.items[i / SPREAD].vectors[i % SPREAD]; };
        if constexpr (Shifts) {
            shift_all(vectors, loaded, inputs.address, p);
        } else {
            UNROLL
            for (int i = 0; i < N * SPREAD; ++i) vectors[i] = loaded(i);
        }
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i) {
            const int s = i / WIDTH, e = i % WIDTH;
            const auto item = [&](int k) {
                // Instructions take bytes best in words.
                if constexpr (!MAPS && sizeof(T) == 1 && WIDTH >= 4 && N % 4 == 0) {
                    const auto row = [&](int r) {
                        return vectors[(k / 4 * 4 + r) * SPREAD + s].pieces[0].words[e / 4];
                    };
                    return Item<T>{Vector<T, 4>{{byte_column(row(0), row(1), row(2), row(3), e % 4)}}[k % 4]};
                } else {
                    return vectors[k * SPREAD + s].item(e);
                }
            };
            // Bytes tie so often that, out of order, most positions are asked for. Others are found only on demand.
            constexpr bool IS_KEPT = sizeof(T) == 1 && !ASCENDING && decltype(p.rows)::RANK > 1;
            const auto position = [&](int k) {
                return (IS_KEPT ? batch.items[k].position : p.rows(batch.number(k))[POSITION]) + fold_positions[s][e];
            };
            reduce_items<Op, N, WIDTH, 1>(columns[s][e], item, positions<ASCENDING, EXACT>(position), p);
        }
    };
    walk<LOADS, EXACT>(share, fetch, consume, StopWhenAllDecided{columns});
}
