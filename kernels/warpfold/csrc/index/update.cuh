// What a write does to a cell. Updates are first combined by the generated Operator, in a wide type, and
// the result meets the table once. To overwrite, the Operator is max over the updates' numbers, counted
// from 1, and the winner's value is then copied.
#pragma once
#include "index/indices.cuh"

using Accumulator = Operator::Value;

// With room below the number, the value rides along, and need not be fetched from wherever it lies.
constexpr bool CARRIES_WINNER = OVERWRITES && sizeof(Accumulator) > sizeof(Index);

template <class O, class = void> constexpr bool is_counted = false;
template <class O> constexpr bool is_counted<O, decltype(void(O::AVERAGES))> = true;

// Narrowing a value first gives what narrowing the result would: rounding and saturating keep the order that min and
// max go by, and wrapping keeps the low bits that the other integer ops make.
// The templates let a product's struct, or a counted one, stand where the other accumulators are numbers.
template <class X, class O = Operator> INLINE typename O::Value accumulator_of(X x) {
    if constexpr (is_counted<O>) return {accumulator_of<X, typename O::Plain>(x), 1};
    else if constexpr (sizeof(typename O::Value) > 8) return O::of(convert<double>(x));
    else if constexpr (is_same<typename O::Value, double>) return convert<typename O::Value>(x);
    else if constexpr (O::COMPARES && !is_float<T> && !is_same<X, T>) return saturate<T>(x);
    else return convert<typename O::Value>(convert<T>(x));
}

template <class O> INLINE T element_of(typename O::Value result) {
    if constexpr (is_counted<O>) return element_of<typename O::Plain>(O::result(result));
    else if constexpr (sizeof(result) > 8) return convert<T>(O::value_of(result));
    else return convert<T>(result);
}

template <class O = Operator> INLINE T updated(T old, typename O::Value accumulator) {
    if constexpr (is_counted<O>) {
        if (!O::INCLUDES_SELF) return element_of<O>(accumulator);
    }
    return element_of<O>(O::apply(accumulator_of(old), accumulator));
}

// The number of the update that wins an overwrite, from 0.
template <class A> INLINE Index winner_of(A accumulator) {
    if constexpr (OVERWRITES) return Index(accumulator) - 1;
    else return 0;
}

// Sums start from −0, which changes no value; so a cell whose accumulator is untouched can keep its bits.
template <class A, class O = Operator> INLINE bool is_untouched(A accumulator) {
    if constexpr (is_counted<O>) return O::is_untouched(accumulator);
    else return bit_cast<Unsigned<sizeof(A)>>(accumulator) == bit_cast<Unsigned<sizeof(A)>>(A(Operator::identity()));
}
