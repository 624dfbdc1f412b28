// The arithmetic of a softmax.
#pragma once
#include "instructions/logsumexp.cuh"

// e to a power of at most about 0, in a form that keeps what quick_exp would flush. Halves have digits to spare for
// a larger power, and other types take the root.
struct Exponential {
    using F = Wide<Element>;
    F held;

    static INLINE Exponential of(F power) {
        if constexpr (is_half<Element>) return {quick_exp2(fma(float(power), LOG2_E, 16.f))};
        else return {quick_exp(power * F(0.5))};
    }
    INLINE F times(F factor) const { return is_half<Element> ? held * (factor * F(0x1p-16)) : held * factor * held; }
    INLINE F plus(F total) const { return fma(held, is_half<Element> ? F(0x1p-16) : held, total); }
};

// Gives each value its share of a set, from the set's logsumexp accumulator.
struct Shares {
    Exponential::F shift, scale;

    static INLINE Shares of(LogSumExp<T>::Accumulator set) {
        const auto sum = set.sum.value();
        return {set.shift, quick_inverse(sum) + (sum - sum)};  // NaN if a value is +inf
    }
    INLINE Exponential::F operator()(Element value) const { return Exponential::of(widen(value) - shift).times(scale); }
};
