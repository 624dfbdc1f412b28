// What a write does to a cell. Updates are first combined by the generated Operator, in a wide type, and
// the result meets the table once. To overwrite, the Operator is max over the updates' numbers, counted
// from 1, and the winner's value is then copied.
#pragma once
#include "index/indices.cuh"

using Accumulator = Operator::Value;

// Narrowing a value first gives what narrowing the result would: rounding and saturating keep the order that min and
// max go by, and wrapping keeps the low bits that the other integer ops make.
// The templates let a product's struct stand where the other accumulators are numbers.
template <class X, class O = Operator> INLINE Accumulator accumulator_of(X x) {
    if constexpr (sizeof(typename O::Value) > 8) return O::of(convert<double>(x));
    else if constexpr (is_same<typename O::Value, double>) return convert<typename O::Value>(x);
    else if constexpr (O::COMPARES && !is_float<T> && !is_same<X, T>) return saturate<T>(x);
    else return convert<typename O::Value>(convert<T>(x));
}

template <class O = Operator> INLINE T updated(T old, Accumulator accumulator) {
    const typename O::Value result = O::apply(accumulator_of(old), accumulator);
    if constexpr (sizeof(result) > 8) return convert<T>(O::value_of(result));
    else return convert<T>(result);
}

// Sums start from −0, which changes no value; so a cell whose accumulator is untouched can keep its bits.
template <class A> INLINE bool is_untouched(A accumulator) {
    return bit_cast<Unsigned<sizeof(A)>>(accumulator) == bit_cast<Unsigned<sizeof(A)>>(A(Operator::identity()));
}
