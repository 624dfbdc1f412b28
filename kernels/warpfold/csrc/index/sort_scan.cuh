// For one digit: how many of it come before each block, and after those, how many there are in all.
#include "index/sort.cuh"

INDEXING_KERNEL {
    Index* counts = reinterpret_cast<Index*>(scratch) + p.counts + blockIdx.x * (p.blocks + 1);
    Index carried = 0;
    for (u32 first = 0; first < p.blocks; first += SORT_THREADS) {
        const u32 block = first + threadIdx.x;
        Index total;
        const Index before = sum_before(block < p.blocks ? counts[block] : 0, total);
        if (block < p.blocks) counts[block] = carried + before;
        carried += total;
    }
    if (threadIdx.x == 0) counts[p.blocks] = carried;
}
