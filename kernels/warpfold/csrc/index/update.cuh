// What a write does to a cell. Updates are first combined by the generated Operator, in a wide type, and
// the result meets the table once. To overwrite, the Operator is max over the updates' numbers, counted
// from 1, and the winner's value is then copied.
#pragma once
#include "index/indices.cuh"

using Accumulator = Operator::Value;

INLINE Accumulator widen_update(Value value) {
    if constexpr (is_same<Accumulator, double>) return convert<double>(value);
    else return convert<Accumulator>(convert<T>(value));
}

// Sums start from −0, which changes no value; so a cell whose accumulator is untouched can keep its bits.
INLINE bool is_untouched(Accumulator accumulator) {
    using Bits = Unsigned<sizeof(Accumulator)>;
    return bit_cast<Bits>(accumulator) == bit_cast<Bits>(Operator::identity());
}

INLINE T updated(T old, Accumulator accumulator) { return convert<T>(Operator::apply(convert<Accumulator>(old), accumulator)); }
