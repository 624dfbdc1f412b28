// Arithmetic that keeps NaNs, subnormals and low-order bits. Kernels are compiled without automatic
// contraction of multiply and add, so every fma is written out and the emulator rounds as the GPU does.
#pragma once
#include "core/types.cuh"

template <class A> constexpr Unsigned<sizeof(A)> SIGN_BIT = Unsigned<sizeof(A)>(1) << (8 * sizeof(A) - 1);

// IEEE 754's maximum and minimum: NaN propagates, and −0 < +0. They hide CUDA's, which drop NaNs.
// A tie picks b, which then takes a's sign if that is the winning one; no other result is changed by that.
template <class A> INLINE A max(A a, A b) {
    const A picked = a > b || a != a ? a : b;
    using Bits = Unsigned<sizeof(A)>;
    if constexpr (is_float<A>) return bit_cast<A>(bit_cast<Bits>(picked) & (bit_cast<Bits>(a) | ~SIGN_BIT<A>));
    else return picked;
}

template <class A> INLINE A min(A a, A b) {
    const A picked = a < b || a != a ? a : b;
    using Bits = Unsigned<sizeof(A)>;
    if constexpr (is_float<A>) return bit_cast<A>(bit_cast<Bits>(picked) | (bit_cast<Bits>(a) & SIGN_BIT<A>));
    else return picked;
}

#if __CUDA_ARCH__ >= 800
INLINE float max(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float min(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// The nearest value that the integer type To holds.
template <class To, class From> INLINE To saturate(From from) {
    constexpr u64 HIGHEST = ~u64(0) >> (64 - 8 * sizeof(To) + is_signed_integer<To>);
    constexpr i64 LOWEST = is_signed_integer<To> ? ~i64(HIGHEST) : 0;
    const Wide<From> value = widen(from);
    if constexpr (is_signed_integer<From>) {
        if (value < 0) return To(max(i64(value), LOWEST));
    }
    return To(min(u64(value), HIGHEST));
}

template <class F> struct Format {
    using Bits = Unsigned<sizeof(F)>;
    static constexpr int FRACTION_BITS = sizeof(F) == 4 ? 23 : 52;
    static constexpr int BIAS = sizeof(F) == 4 ? 127 : 1023;
    static constexpr Bits EXPONENT_MASK = Bits(2 * BIAS + 1) << FRACTION_BITS;

    static INLINE F largest() { return bit_cast<F>(EXPONENT_MASK - 1); }
    static INLINE F infinity() { return bit_cast<F>(EXPONENT_MASK); }
    static INLINE F power_of_two(int exponent) { return bit_cast<F>(Bits(exponent + BIAS) << FRACTION_BITS); }
    static INLINE int exponent(F power) { return int(bit_cast<Bits>(power) >> FRACTION_BITS) - BIAS; }

    // The largest power of two not above |value|, capped so that its inverse is a normal number.
    static INLINE F floor_power(F value) {
        return bit_cast<F>(min(bit_cast<Bits>(value) & EXPONENT_MASK, Bits(2 * BIAS - 1) << FRACTION_BITS));
    }
    static INLINE F inverse_power(F power) {
        return bit_cast<F>((Bits(2 * BIAS) << FRACTION_BITS) - bit_cast<Bits>(power));
    }
};

template <class F> INLINE bool is_finite(F value) { return fabs(value) < Format<F>::infinity(); }

// Within 2 ulp, for weights.
INLINE float quick_divide(float a, float b) { return __fdividef(a, b); }
INLINE double quick_divide(double a, double b) { return a / b; }

// For a number far from 0 and from infinity, such as a count.
INLINE float quick_inverse(float count) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(count));
    return count;
#else
    return 1 / count;
#endif
}

INLINE double quick_inverse(double count) { return 1 / count; }

// A quotient in a statistic of Item. For halves and integers there is no branch, yet ties, zeros and infinities are
// exact. Outputs share the inverse.
template <class Item, class F> INLINE F over_count(F total, F count) {
    if constexpr (is_half<Item> || !is_float<Item>) {
        const F inverse = quick_inverse(count), rough = total * inverse, rest = fma(-rough, count, total);
        return fabs(rest) > 0 ? fma(rest, inverse, rough) : rough;
    } else {
        return total / count;
    }
}

// `sqrt` calls a slow routine for 0 and NaN, which are common results of small sets.
template <class F> INLINE F root(F value) {
    const F of_positive = sqrt(value > 0 ? value : F(1));
    return value > 0 ? of_positive : value;
}

// For terms of a sum that also holds a term near 1, beside which a flushed subnormal is nothing.
INLINE float quick_exp2(float value) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return exp2f(value);
#endif
}
constexpr float LOG2_E = 1.44269504f;
INLINE float quick_exp(float value) { return quick_exp2(value * LOG2_E); }
INLINE double quick_exp(double value) { return exp(value); }

// Both sides are worked out, so that there is no branch.
template <class A, class B> INLINE auto where(bool condition, A a, B b) { return condition ? a : b; }

// As quick, for results: it keeps subnormals.
INLINE float near_exp(float value) { return __expf(value); }
INLINE double near_exp(double value) { return exp(value); }

// combine(item(0), …, item(N − 1)) as a balanced tree: short chains for both rounding and latency.
template <int N, int First = 0, class Item, class Combine> INLINE auto tree(Item item, Combine combine) {
    if constexpr (N == 1) return item(First);
    else return combine(tree<N / 2, First>(item, combine), tree<N - N / 2, First + N / 2>(item, combine));
}

template <int N, class Item> INLINE auto tree_sum(Item item) {
    return tree<N>(item, [](auto a, auto b) { return a + b; });
}

template <int N, int First = 0, class Item> INLINE auto tree_sum_of_squares(Item item) {
    if constexpr (N == 1) return item(First) * item(First);
    else if constexpr (N <= 4) return fma(item(First), item(First), tree_sum_of_squares<N - 1, First + 1>(item));
    else return tree_sum_of_squares<N / 2, First>(item) + tree_sum_of_squares<N - N / 2, First + N / 2>(item);
}

// A sum and the rounding errors that it has shed, so that its accuracy does not depend on how many
// batches one thread adds.
template <class F> struct Compensated {
    F high, low;

    INLINE Compensated operator+(F value) const {
        const F sum = high + value, absorbed = sum - high;
        return {sum, low + ((high - (sum - absorbed)) + (value - absorbed))};
    }
    INLINE Compensated operator+(Compensated other) const { return Compensated{high, low + other.low} + other.high; }
    // In half the instructions, for a value that has been rounded itself: this loses no more than that did.
    INLINE Compensated plus_rounded(F value) const {
        const F sum = high + value;
        return {sum, low + (value - (sum - high))};
    }
    INLINE Compensated operator*(F factor) const { return {high * factor, low * factor}; }

    // An infinite `high` leaves a NaN in `low`, and adding a zero would lose the sign of −0.
    INLINE F value() const { return is_finite(low) && low != 0 ? high + low : high; }
};
