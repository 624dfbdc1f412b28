// Looks for a bad index, ahead of a kernel that writes straight to the caller's array.
#include "index/indices.cuh"

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    Indexer::Fetched fetched[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) fetched[i] = indexer.fetch(p.items(within(numbers[i], p.items.count)));
    Index slots[LOADS];
    indexer.resolve(fetched, slots);
}
