// The floating-point product. Its exponent is kept apart: otherwise one lane could overflow and another
// underflow, and [2, 0.5, 2, 0.5, …] would give inf × 0.
#pragma once
#include "core/complex.cuh"
#include "instructions/protocol.cuh"

template <class T, class F, class Out> struct FloatProduct {
    struct Accumulator {
        F fraction;
        i64 exponent;
    };
    using Output = Out;
    using R = Real<F>;

    static INLINE R larger_part(F value) {
        if constexpr (is_complex<F>) return fmax(fabs(value.real), fabs(value.imag));
        else return value;
    }

    // Zeros, infinities and NaNs stay in the fraction; a subnormal leaves at least 2^−FRACTION_BITS.
    static INLINE F fraction_of(F value, int& exponent) {
        const R power = Format<R>::floor_power(larger_part(value));
        exponent += Format<R>::exponent(power);
        return value * Format<R>::inverse_power(power);
    }

    static INLINE Accumulator null_accumulator() { return {F{1}, 0}; }

    template <int N, class At> static INLINE void reduce(Accumulator& product, const T (&batch)[N], At) {
        int exponent = 0;
        if constexpr (N >= 4 && !is_complex<F>) {  // a product that stays normal rounds as it would if it were scaled
            F plain = product.fraction, least = 1;
            UNROLL
            for (int k = 0; k < N; ++k) least = fmin(least, fabs(plain *= convert<F>(batch[k])));
            if (is_finite(plain) && (least > Format<F>::power_of_two(1 - Format<F>::BIAS) || product.fraction == 0)) {
                product.fraction = fraction_of(plain, exponent);
                product.exponent += exponent;
                return;
            }
        }
        UNROLL
        for (int k = 0; k < N; ++k) {
            product.fraction = product.fraction * fraction_of(convert<F>(batch[k]), exponent);
            if (At::ONLY_BATCH && N == 1) break;
            // Four subnormals in a row cannot underflow.
            if (k % 4 == 3 || k == N - 1) product.fraction = fraction_of(product.fraction, exponent);
        }
        product.exponent += exponent;
    }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        int exponent = 0;
        const F fraction = fraction_of(a.fraction * b.fraction, exponent);
        return {fraction, a.exponent + b.exponent + exponent};
    }

    static INLINE Output to_output(Accumulator product, Context) {
        constexpr i64 OUT_OF_RANGE = is_complex<F> ? 4 * Format<R>::BIAS : 2 * Format<R>::BIAS - 2;
        const int exponent = int(max(min(product.exponent, OUT_OF_RANGE), -OUT_OF_RANGE));
        const F fraction = product.fraction;
        if constexpr (is_complex<F>) {
            return {ldexp(fraction.real, exponent), ldexp(fraction.imag, exponent)};
        } else {  // the first factor is exact, unless the result is 0 or infinite either way
            const int half = exponent >> 1;
            return convert<Output>(fraction * Format<R>::power_of_two(half) * Format<R>::power_of_two(exponent - half));
        }
    }
};
