// An Operator that also counts a cell's updates. A mean divides by the count. Without include_self, the count
// tells a cell that was never named from one whose updates came to the identity.
#pragma once
#include "core/atomics.cuh"

template <class Operator, bool Averages, bool IncludesSelf> struct Counted {
    using Plain = Operator;
    using Total = typename Plain::Value;
    static constexpr bool AVERAGES = Averages, INCLUDES_SELF = IncludesSelf;
    struct alignas(sizeof(Total) + sizeof(Index) > 8 ? 16 : 8) Value {
        Total total;
        Index count;
    };

    static INLINE Value identity() { return {Plain::identity(), 0}; }
    static INLINE Value apply(Value a, Value b) { return {Plain::apply(a.total, b.total), a.count + b.count}; }

    static INLINE void apply_atomically(Value* cell, Value b) {
        Plain::apply_atomically(&cell->total, b.total);
        if (Averages) ::atomicAdd(&cell->count, b.count);
        else if (b.count && !shows_update(b.total)) cell->count = 1;
    }

    // An extreme that has left the identity never comes back to it, so its cell needs no second write.
    static INLINE bool shows_update(Total total) {
        if constexpr (sizeof(Total) > 8) return false;
        else return Plain::COMPARES && total != Plain::identity();
    }
    static INLINE bool is_untouched(Value all) { return all.count == 0 && !shows_update(all.total); }

    // Integers round down, as in PyTorch.
    static INLINE Total result(Value all) {
        if constexpr (!Averages) {
            return all.total;
        } else {
            const Total count = all.count, quotient = all.total / count;
            if constexpr (is_signed_integer<Total>) return quotient - (quotient * count > all.total);
            else return quotient;
        }
    }
};
