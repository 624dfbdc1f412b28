// Copies cells that are finished from scratch to the table, unless a bad index was seen.
#include "index/indices.cuh"

INDEXING_KERNEL {
    const bool has_fault = FAULTS.seen_before_launch();
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    Vector<T, WIDTH> held[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        held[i] = load<WIDTH>(reinterpret_cast<const T*>(scratch) + within(numbers[i], p.cells.count) * WIDTH);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (numbers[i] < p.cells.count && !has_fault) store(table + p.cells(numbers[i])[TABLE], held[i]);
}
