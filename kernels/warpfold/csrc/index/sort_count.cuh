// Tallies each block's digits. The first pass makes the entries on the way, and so checks the indices.
#include "index/sort.cuh"

INLINE void make_entries(Entry (&entries)[LOADS], BatchNumbers numbers, const Indexer& indexer, const Value* values,
                         const Params& p) {
    Indexer::Fetched fetched[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const auto at = p.items(within(numbers[i], p.items.count));
        fetched[i] = indexer.fetch(at);
        entries[i] = {Index(at[CELL]), CARRIES_VALUES ? Index(bit_cast<Unsigned<sizeof(Value)>>(values[at[VALUES]]))
                                                      : Index(at[VALUES])};
    }
    Index slots[LOADS];
    indexer.resolve(fetched, slots);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        entries[i].cell = slots[i] == NOWHERE ? p.dropped : entries[i].cell + slots[i] * p.slot_cell_step;
}

INDEXING_KERNEL {
    __shared__ u32 tallies[MAX_DIGITS];
    for (u32 digit = threadIdx.x; digit < p.digits; digit += SORT_THREADS) tallies[digit] = 0;
    __syncthreads();
    Entry* stored = reinterpret_cast<Entry*>(scratch) + p.from;
    const Index start = blockIdx.x * p.per_block, end = min(start + p.per_block, p.items.count);
    NO_UNROLL
    for (Index first = start; first < end; first += SORT_THREADS * LOADS) {
        const BatchNumbers numbers = batch_at(first);
        Entry entries[LOADS];
        if constexpr (FIRST_PASS) {
            make_entries(entries, numbers, INDEXER, values, p);
        } else {
            UNROLL
            for (int i = 0; i < LOADS; ++i) entries[i] = stored[within(numbers[i], end)];
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (numbers[i] >= end) continue;
            if (FIRST_PASS) stored[numbers[i]] = entries[i];
            ::atomicAdd(tallies + digit_of(entries[i], p), 1u);
        }
    }
    __syncthreads();
    Index* counts = reinterpret_cast<Index*>(scratch) + p.counts;
    for (u32 digit = threadIdx.x; digit < p.digits; digit += SORT_THREADS)
        counts[digit * (gridDim.x + 1) + blockIdx.x] = tallies[digit];
}
