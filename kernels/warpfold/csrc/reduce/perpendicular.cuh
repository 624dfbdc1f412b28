// The perpendicular traversal: the contiguous axis is kept, so each lane owns columns and walks down rows.
// A block is `across` lanes wide and `down` deep. If rows are split across blocks, or a reduced axis has
// been folded into the columns, it leaves accumulators in `parts` for finish.cuh.
#include "reduce/columns.cuh"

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
    // Vectors past the end repeat the last one, which spares each load a mask.
    const auto vector_of = [&](int s) { return min(first_vector + s * across, p.columns.count - 1); };
    const auto top_of = [&](int s) { return Cursor<>::of(p.strides, INPUT_POINTERS) + p.columns(vector_of(s)); };
    const auto folded_position = [&](int s, int e) {
        return FOLDS ? p.fold.remainder(p.fold_inner.quotient(vector_of(s) * WIDTH + e)) * p.fold_position_step : 0;
    };
    reduce_rows(columns, top_of, folded_position, share, p);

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
