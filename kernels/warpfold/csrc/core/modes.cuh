// What becomes of an index that is negative or out of range.
#pragma once
#include "core/types.cuh"

constexpr Index NOWHERE = ~Index(0);
enum Mode { RAISE, CLIP, WRAP, DROP };

// The slot for an index that is out of range, or NOWHERE. Out of line: it is rare, and holds a 64-bit division.
__device__ __noinline__ Index out_of_range(u64 index, bool negative, Index bound, Index mode) {
    if (mode == CLIP) return negative ? 0 : bound - 1;
    if (mode == WRAP) return negative ? bound - 1 - ~index % bound : index % bound;
    return NOWHERE;
}

// An index as an unsigned number, in which negative ones are out of range.
template <class I> INLINE auto unsigned_index(I given) { return If<(sizeof(I) > sizeof(Index)), u64, Index>(given); }

template <class I> INLINE Index slot_of(I given, Index bound, Index mode, bool counts_from_end) {
    const bool negative = is_signed_integer<I> && i64(given) < 0;
    const auto index = unsigned_index(given) + (negative && counts_from_end ? bound : 0);
    return index < bound ? Index(index) : out_of_range(u64(given), negative, bound, mode);
}
