// What a write does to a cell. Updates are first combined by Op, an instruction as in a reduction, and the result
// meets the table once. Most strategies also need Op::fuse_atomically(cell, accumulator). To overwrite, Op is max over
// the updates' numbers, counted from 1, and the winner's value is then copied. With CARRIES_WINNER, the value rides
// along below the number, and need not be fetched from wherever it lies.
#pragma once
#include "index/indices.cuh"

using Accumulator = Op::Accumulator;

// Narrowing a value first gives what narrowing the result would: rounding and saturating keep the order that min and
// max go by, and wrapping keeps the low bits that the other integer ops make.
template <class X> INLINE Input input_of(X x) {
    if constexpr (SATURATES && !is_same<X, T>) return saturate<Input>(x);
    else return convert<Input>(x);
}

template <class O = Op, class X> INLINE typename O::Accumulator accumulator_of(X x) {
    const Input batch[] = {input_of(x)};
    typename O::Accumulator accumulator = O::null_accumulator();
    O::reduce(accumulator, batch, positions<true, true>([](int) { return Index(0); }));
    return accumulator;
}

// What an update brings to its cell. Its `number` counts from 1.
template <class A = Accumulator> INLINE A amount_of(const Value& given, Index number) {
    if constexpr (CARRIES_WINNER) return A(number) << 8 * sizeof(T) | bit_cast<Unsigned<sizeof(T)>>(convert<T>(given));
    else if constexpr (OVERWRITES) return A(number);
    else return accumulator_of(given);
}

INLINE T updated(T old, Accumulator total) {
    return Op::to_output(INCLUDES_SELF ? Op::fuse_accumulators(accumulator_of(old), total) : total, {});
}

template <bool IsShared, class O = Op> INLINE void fuse_into(Accumulator* cell, Accumulator amount) {
    if constexpr (IsShared) O::fuse_atomically(cell, amount);
    else *cell = O::fuse_accumulators(*cell, amount);
}

// The number of the update that wins an overwrite, from 0.
template <class A> INLINE Index winner_of(A accumulator) {
    if constexpr (OVERWRITES) return Index(accumulator) - 1;
    else return 0;
}

// Sums start from −0, which changes no value; so a cell whose accumulator is untouched can keep its bits.
template <class A, class O = Op> INLINE bool is_untouched(A accumulator) {
    if constexpr (COUNTS) return O::is_untouched(accumulator);
    else return bit_cast<Unsigned<sizeof(A)>>(accumulator) == bit_cast<Unsigned<sizeof(A)>>(A(O::null_accumulator()));
}
