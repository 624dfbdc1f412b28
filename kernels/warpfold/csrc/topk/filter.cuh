// For a large k: copies to scratch, in any order, the keys that reach a floor which a sample of the row suggests.
#include "topk/rows.cuh"

TOPK_KERNEL {
    static_assert(LOADS * WIDTH <= 32, "a thread marks its keys in one word");
    __shared__ u32 in_block;
    __shared__ Index before_block;
    const Piece piece(blockIdx.x, p);
    const Row row(x, piece.row, p);
    const Index first = piece.start(p) + threadIdx.x, vectors = row.vectors();

    Row::Item items[LOADS];
    row.fetch(items, [&](int i) { return min(first + i * blockDim.x, vectors - 1); });
    const Key of_sample = scratch[p.from + (piece.row + 1) * p.sample_k - 1];
    const Key floor = key_of(rank_in(of_sample), sampled_position(position_in(of_sample), p.stretch));
    if (threadIdx.x == 0) in_block = 0;
    __syncthreads();

    u32 marks = 0;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const Index vector = first + i * blockDim.x;
        if (vector >= vectors || key_of(row.best(items[i], vector), vector ? row.position(vector, 0) : 0) < floor)
            continue;
        UNROLL
        for (int j = 0; j < WIDTH; ++j) marks |= u32(row.key(items[i], vector, j) >= floor) << (i * WIDTH + j);
    }
    const u32 before_thread = marks ? ::atomicAdd(&in_block, u32(__popc(marks))) : 0;
    __syncthreads();
    if (threadIdx.x == 0 && in_block) before_block = ::atomicAdd(counts_in(scratch, p) + piece.row, Index(in_block));
    __syncthreads();
    if (!marks) return;

    NO_UNROLL
    for (Index at = before_block + before_thread; marks && at < p.room; marks &= marks - 1, ++at) {
        const u32 mark = __ffs(marks) - 1;
        const Index position = row.position(first + mark / WIDTH * blockDim.x, mark % WIDTH);
        scratch[p.to + piece.row * p.room + at] = key_of(rank_of(*row.address(position)), position);
    }
}
