// Looks for a bad index, ahead of a kernel that writes straight to the caller's array. It may leave the slots
// in scratch, a byte or two each, for that kernel to read in place of the indices.
#include "index/indices.cuh"

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    // Backwards, so that what the next kernel reads first is what L2 still holds.
    const BatchNumbers numbers = batch_at(Index(gridDim.x - 1 - blockIdx.x) * blockDim.x * LOADS);
    Indexer::Fetched fetched[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) fetched[i] = indexer.fetch(p.items(within(numbers[i], p.items.count)));
    Index slots[LOADS];
    indexer.resolve(fetched, slots);
    if constexpr (SLOT_BYTES > 0) {
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (numbers[i] < p.items.count)
                reinterpret_cast<If<SLOT_BYTES == 1, u8, u16>*>(scratch)[numbers[i]] = slots[i];
    }
}
