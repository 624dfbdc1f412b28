// An instruction that also counts a cell's updates. A mean divides by the count. Without include_self, the count
// tells a cell that was never named from one whose updates came to the identity.
#pragma once
#include "instructions/adapters.cuh"

template <class Plain, bool Averages, bool Compares> struct CountedCell : Counted<Plain> {
    using Accumulator = typename Counted<Plain>::Accumulator;
    using Total = typename Plain::Accumulator;

    static INLINE void fuse_atomically(Accumulator* cell, Accumulator b) {
        Plain::fuse_atomically(&cell->inner, b.inner);
        if (Averages) ::atomicAdd(&cell->count, b.count);
        else if (b.count && !shows_update(b.inner)) cell->count = 1;
    }

    // An extreme that has left the identity never comes back to it, so its cell needs no second write.
    static INLINE bool shows_update(Total total) {
        if constexpr (Compares) return total != Plain::null_accumulator();
        else return false;
    }
    static INLINE bool is_untouched(Accumulator all) { return all.count == 0 && !shows_update(all.inner); }

    // Integers round down, as in PyTorch.
    static INLINE auto to_output(Accumulator all, Context context) {
        if constexpr (Averages) {
            const Total count = all.count, quotient = all.inner / count;
            all.inner = is_signed_integer<Total> && quotient * count > all.inner ? quotient - 1 : quotient;
        }
        return Plain::to_output(all.inner, context);
    }
};
