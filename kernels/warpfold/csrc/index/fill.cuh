// Empties the store.
#include "index/store.cuh"

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    const Store store(scratch, p);
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (numbers[i] < store.size) store.clear(numbers[i]);
}
