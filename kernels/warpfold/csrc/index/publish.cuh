// Copies cells that are finished from scratch to the table, unless a bad index was seen.
#include "index/indices.cuh"

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    Vector<T, WIDTH> held[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        held[i] = load<WIDTH>(reinterpret_cast<const T*>(scratch) + within(numbers[i], p.cells.count) * WIDTH);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (numbers[i] < p.cells.count) store(table + p.cells(numbers[i])[TABLE], held[i]);
}
