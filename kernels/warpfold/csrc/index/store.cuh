// The cells' accumulators, in scratch or in shared memory: one for each cell, or a hash table of the cells
// that are named, whose size follows the updates and not the table.
#pragma once
#include "index/update.cuh"

// Fibonacci hashing: the top bits of the product spread regular strides well.
INLINE Index hash(Index cell, u32 bits) {
    return Index(cell * Index(0x9e3779b97f4a7c15 >> (64 - 8 * sizeof(Index)))) >> (8 * sizeof(Index) - bits);
}

struct Store {
    Accumulator* totals;
    Index* keys;
    Index size;

    INLINE Store(u8* memory, const Params& p)
        : totals(reinterpret_cast<Accumulator*>(memory)),
          keys(reinterpret_cast<Index*>(totals + p.entries)),
          size(p.entries) {}

    INLINE void clear(Index entry) const {
        totals[entry] = Operator::identity();
        if (HASHED) keys[entry] = NOWHERE;
    }

    INLINE Index cell_of(Index entry) const { return HASHED ? keys[entry] : entry; }

    // At most half of the entries are ever taken, so the search is short.
    INLINE Accumulator* claim(Index cell, u32 hash_bits) const {
        if constexpr (!HASHED) return totals + cell;
        for (Index entry = hash(cell, hash_bits);; entry = (entry + 1) & (size - 1)) {
            const Index owner = atomicCAS(keys + entry, NOWHERE, cell);
            if (owner == NOWHERE || owner == cell) return totals + entry;
        }
    }
};
