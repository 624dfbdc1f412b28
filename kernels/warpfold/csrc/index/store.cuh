// The cells' accumulators, in scratch or in shared memory: one for each cell, or a hash table of the cells
// that are named, whose size follows the updates and not the table.
#pragma once
#include "index/update.cuh"

// Fibonacci hashing: the top bits of the product spread regular strides well.
INLINE Index hash(Index cell, u32 bits) {
    return Index(cell * Index(0x9e3779b97f4a7c15 >> (64 - 8 * sizeof(Index)))) >> (8 * sizeof(Index) - bits);
}

// A hash of the block's own, so that two busy cells which collide in one block are apart in the others.
INLINE u32 blocks_hash(Index cell, u32 bits) { return hash(cell * (2 * blockIdx.x + 1), bits); }

struct Store {
    Accumulator* totals;
    Index* keys;
    Index size;

    template <class P> INLINE Store(u8* memory, const P& p)
        : totals(reinterpret_cast<Accumulator*>(memory)),
          keys(reinterpret_cast<Index*>(totals + p.entries)),
          size(p.entries) {}

    INLINE void clear(Index entry) const {
        totals[entry] = Op::null_accumulator();
        if (HASHED) keys[entry] = NOWHERE;
    }

    // Of shared memory that is rounded up to 16 bytes.
    template <class A = Accumulator> INLINE void clear_in_block() const {
        constexpr bool IS_WIDE = !HASHED && 16 % sizeof(A) == 0;
        constexpr int WIDTH = IS_WIDE ? 16 / sizeof(A) : 1;
        NO_UNROLL
        for (u32 entry = threadIdx.x * WIDTH; entry < size; entry += blockDim.x * WIDTH) {
            if constexpr (!IS_WIDE) clear(entry);
            else store(totals + entry, Vector<A, WIDTH>::of([](int) { return Op::null_accumulator(); }));
        }
    }

    INLINE Index cell_of(Index entry) const { return HASHED ? keys[entry] : entry; }

    // While at most half of the entries are taken, the search is short. Its steps grow, so that it comes to every
    // entry once. With `most_probes`, it gives null if as many other cells are in the way.
    INLINE Accumulator* claim(Index cell, u32 hash_bits, u32 most_probes = 0) const {
        if constexpr (!HASHED) return totals + cell;
        NO_UNROLL
        for (Index entry = hash(cell, hash_bits), probes = 1;; entry = (entry + probes++) & (size - 1)) {
            const Index owner = atomicCAS(keys + entry, NOWHERE, cell);
            if (owner == NOWHERE || owner == cell) return totals + entry;
            if (most_probes && probes == most_probes) return nullptr;
        }
    }
};

// A block that has seen all of its cells' updates writes them to the table itself. total(n) gives the nth of `count`
// accumulators, and locate(n) the cell's offset in TABLE and its line's in VALUES.
template <class Total, class Locate, class P>
INLINE void commit_own(u32 count, Total total, Locate locate, T* table, const Value* values, const P& p) {
    using A = decltype(total(0));
    constexpr int IN_FLIGHT = 4;
    NO_UNROLL
    for (u32 warp = threadIdx.x / WARP; warp * (WARP * IN_FLIGHT) < count; warp += blockDim.x / WARP) {
        A totals[IN_FLIGHT];
        Offset targets[IN_FLIGHT];
        T held[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const u32 entry = warp * (WARP * IN_FLIGHT) | i * WARP | threadIdx.x % WARP;
            totals[i] = entry < count ? total(entry) : Op::null_accumulator();
            if (is_untouched(totals[i])) continue;
            const auto at = locate(entry);
            targets[i] = at[TABLE];
            if constexpr (CARRIES_WINNER) held[i] = bit_cast<T>(Unsigned<sizeof(T)>(totals[i]));
            else if (OVERWRITES) held[i] = convert<T>(values[at[VALUES] + p.updates(winner_of(totals[i]))[VALUES]]);
            else held[i] = table[targets[i]];
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i)
            if (!is_untouched(totals[i])) table[targets[i]] = OVERWRITES ? held[i] : updated(held[i], totals[i]);
    }
}
