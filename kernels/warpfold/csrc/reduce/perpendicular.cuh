// The perpendicular traversal: the contiguous axis is kept, so each lane owns columns and walks down rows.
// A block is `across` lanes wide and `down` deep. If rows are split across blocks, or a reduced axis has
// been folded into the columns, it leaves accumulators in `parts` for finish.cuh.
#include "reduce/engine.cuh"

// A thread owns SPREAD vectors of WIDTH columns: several vectors where only narrow loads are aligned.
struct Row {
    Fetched<WIDTH> vectors[SPREAD];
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

INLINE void reduce_rows(Columns& columns, Cursor<> inputs, Index first_vector, Share share, const Params& p) {
    Cursor<> tops[SPREAD];
    Index fold_positions[SPREAD][WIDTH];
    UNROLL
    for (int s = 0; s < SPREAD; ++s) {
        // Vectors past the end repeat the last one, which spares each load a mask.
        const Index vector = min(first_vector + s * p.across.value, p.columns.count - 1);
        tops[s] = inputs + p.columns(vector);
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            columns[s][e] = Op::null_accumulator();
            fold_positions[s][e] =
                FOLDS ? p.fold.remainder(p.fold_inner.quotient(vector * WIDTH + e)) * p.fold_position_step : 0;
        }
    }
    const auto fetch = [&](Index number) {
        const auto down = p.rows(number);
        Row row;
        UNROLL
        for (int s = 0; s < SPREAD; ++s) row.vectors[s] = fetch_vector<WIDTH>(tops[s] + down);
        return row;
    };
    const auto consume = [&](const auto& batch) {
        constexpr int N = sizeof(batch.items) / sizeof(Row);
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i) {
            const int s = i / WIDTH, e = i % WIDTH;
            const auto item = [&](int k) {
                // Instructions take bytes best in words.
                if constexpr (!MAPS && sizeof(T) == 1 && WIDTH >= 4 && N % 4 == 0) {
                    const auto row = [&](int r) {
                        return batch.items[k / 4 * 4 + r].vectors[s].pieces[0].words[e / 4];
                    };
                    return Item<T>{Vector<T, 4>{{byte_column(row(0), row(1), row(2), row(3), e % 4)}}[k % 4]};
                } else {
                    return batch.items[k].vectors[s].item(e);
                }
            };
            const auto position = [&](int k) { return p.rows(batch.number(k))[POSITION] + fold_positions[s][e]; };
            reduce_items<Op, N>(columns[s][e], item, positions<ASCENDING, EXACT>(position));
        }
    };
    walk<LOADS, EXACT>(share, fetch, consume, StopWhenAllDecided{columns});
}

REDUCTION_KERNEL {
    const u32 across = p.across.value, block_vectors = across * SPREAD;
    const u32 depth = ALONE ? 0 : p.across.quotient(threadIdx.x), lane = threadIdx.x - depth * across;
    const Index block_first = Index(blockIdx.x) * block_vectors, first_vector = block_first + lane;
    const bool live = depth < p.down && first_vector < p.columns.count;
    if (ALONE && !live) return;

    Columns columns;
    const Index block_batch = p.down * LOADS;
    Share share = {blockIdx.y * block_batch + depth, p.down, gridDim.y * block_batch, live ? p.rows.count : 0};
    if constexpr (EXACT) share = {0, 1, 0, LOADS};
    reduce_rows(columns, Cursor<>::of(p.strides, INPUT_POINTERS), first_vector, share, p);

    const Destination<Op::Output> outputs = {OUTPUT_POINTERS};
    if constexpr (ALONE) {  // no other thread has a share of these columns
        UNROLL
        for (int s = 0; s < SPREAD; ++s) {
            const Index vector = first_vector + s * across;
            if (vector >= p.columns.count) return;
            Op::Output results[WIDTH];
            UNROLL
            for (int e = 0; e < WIDTH; ++e) results[e] = to_output(columns[s][e], p);
            outputs.write<WIDTH>(p.columns(vector)[OUTPUT], p.output_step, [&](int e) { return results[e]; });
        }
    } else {
        // Neighbouring lanes take neighbouring slots, to keep off each other's banks.
        Accumulator* slots = shared_memory<Accumulator>();
        const u32 block_columns = block_vectors * WIDTH;
        if (depth < p.down) {
            UNROLL
            for (int i = 0; i < SPREAD * WIDTH; ++i)
                slots[depth * block_columns + i % WIDTH * block_vectors + i / WIDTH * across + lane] =
                    columns[i / WIDTH][i % WIDTH];
        }
        __syncthreads();
        NO_UNROLL
        for (u32 layers = p.down; layers > 1; layers = (layers + 1) / 2) {
            const u32 upper = (layers + 1) / 2 * block_columns;
            NO_UNROLL
            for (u32 i = threadIdx.x; i < layers / 2 * block_columns; i += blockDim.x)
                slots[i] = Op::fuse_accumulators(slots[i], slots[i + upper]);
            __syncthreads();
        }
        NO_UNROLL
        for (u32 column = threadIdx.x; column < block_columns; column += blockDim.x) {
            const u32 e = column % WIDTH;
            const Index vector = block_first + column / WIDTH;
            if (vector >= p.columns.count) return;
            const Accumulator fused = slots[e * block_vectors + column / WIDTH];
            if (FOLDS || gridDim.y > 1) parts[(blockIdx.y * p.columns.count + vector) * WIDTH + e] = fused;
            else write_output(outputs, p.columns(vector)[OUTPUT] + Offset(e * p.output_step), fused, p);
        }
    }
}
