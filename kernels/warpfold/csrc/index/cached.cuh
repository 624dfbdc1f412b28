// A write to a table of any size, by global atomics. A small cache in shared memory stands in front: the
// first cells to come to each pair of its entries keep them, and busy cells come early. It is emptied when the block
// moves on to other lines, whose cells are others.
#include "index/runs.cuh"
#include "index/store.cuh"

// For ops that do not round, which lose nothing by skipping the store.
template <class T> INLINE void update_in_place(T* cell, Accumulator amount) {
    if constexpr (sizeof(T) > 8) __trap();  // so wide an element is only ever overwritten, through the store
    else if (is_same<T, Accumulator> && !is_float<T>) Op::fuse_atomically(reinterpret_cast<Accumulator*>(cell), amount);
    else update_atomically(cell, [=](T old) { return updated(old, amount); });
}

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    const Indexer indexer = INDEXER;
    if (IN_PLACE && indexer.faults.seen_before_launch()) return;
    const auto send = [&](Index cell, Accumulator amount) {
        if (IN_PLACE) update_in_place(table + p.cells(cell)[TABLE], amount);
        else Op::fuse_atomically(Store(scratch, p).claim(cell, p.hash_bits), amount);
    };

    const u32 cache_size = 1u << p.cache_bits;
    Accumulator* cached = shared_memory<Accumulator>();
    Index* owners = reinterpret_cast<Index*>(cached + cache_size);
    const auto empty_cache = [&](bool is_in_use) {
        for (u32 entry = threadIdx.x; entry < cache_size; entry += blockDim.x) {
            if (is_in_use && owners[entry] != NOWHERE) send(owners[entry], cached[entry]);
            cached[entry] = Op::null_accumulator();
            owners[entry] = NOWHERE;
        }
    };
    // A cell may take either entry of a pair, so a busy one is seldom shut out. Once both are taken, a look is enough;
    // one that comes too early sees a free entry, and the swap then tells.
    const auto entry_for = [&](Index cell) {
        const u32 first = blocks_hash(cell, p.cache_bits) & ~1u;
        const Vector<Index, 2> seen = load<2>(owners + first);
        UNROLL
        for (u32 k = 0; k < 2; ++k) {
            const Index owner = seen[k] == NOWHERE ? atomicCAS(owners + first + k, NOWHERE, cell) : seen[k];
            if (owner == NOWHERE || owner == cell) return first + k;
        }
        return cache_size;
    };
    empty_cache(false);
    __syncthreads();

    const Index step = Index(gridDim.x) * blockDim.x * LOADS;
    NO_UNROLL
    for (Index first = Index(blockIdx.x) * blockDim.x * LOADS; first < p.items.count; first += step) {
        Index cells[LOADS];
        Accumulator amounts[LOADS];
        const Items updates(first, p.items.count, indexer, values, p);
        updates.resolve(cells);
        updates.amounts(amounts);
        Runs(cells).merge(cells, amounts);
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (cells[i] == NOWHERE) continue;
            if (const u32 entry = entry_for(cells[i]); entry < cache_size)
                Op::fuse_atomically(cached + entry, amounts[i]);
            else send(cells[i], amounts[i]);
        }
        if (p.sharing_cells.remainder(first) + step < p.sharing_cells.value) continue;
        __syncthreads();
        empty_cache(true);
        __syncthreads();
    }
}
