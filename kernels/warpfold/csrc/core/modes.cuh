// What becomes of an index that is negative or out of range.
#pragma once
#include "core/types.cuh"

constexpr Index NOWHERE = ~Index(0);
enum Mode { RAISE, CLIP, WRAP, DROP };

// Out of line: it is rare, and holds a 64-bit division.
__device__ __noinline__ Index wrapped(u64 index, bool negative, Index bound) {
    const Index remainder = (negative ? ~index : index) % bound;
    return negative ? bound - 1 - remainder : remainder;
}

// An index as an unsigned number, in which negative ones are out of range.
template <class I> INLINE auto unsigned_index(I given) { return If<(sizeof(I) > sizeof(Index)), u64, Index>(given); }

template <class I> INLINE Index slot_of(I given, Index bound, Index mode, bool counts_from_end) {
    const bool negative = is_signed_integer<I> && i64(given) < 0;
    const auto index = unsigned_index(given) + (negative && counts_from_end ? bound : 0);
    if (index < bound) return index;
    return mode == WRAP ? wrapped(u64(given), negative, bound) : mode != CLIP ? NOWHERE : negative ? 0 : bound - 1;
}
