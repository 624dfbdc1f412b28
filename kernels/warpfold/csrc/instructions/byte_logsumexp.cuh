// logsumexp of bytes. A float64 holds the exponential of any byte, so sums need no shift, and terms are looked up.
#pragma once
#include "instructions/decays.cuh"
#include "instructions/truth.cuh"

// Of 0 or a positive normal number, to within 2^−52 beside its rounding. Where sets are small, `log` would be most of
// the work, and it takes twice the instructions.
INLINE double log_of_sum(double sum) {
    using F = Format<double>;
    const int exponent = (int(bit_cast<u64>(sum) >> 32) - 0x3fe6a09e) >> 20;  // it leaves a fraction from √½ to √2
    const double fraction = bit_cast<double>(bit_cast<u64>(sum) - (u64(exponent) << F::FRACTION_BITS));
    const double below = fraction - 1, above = fraction + 1;
    double inverse = above;
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(inverse));
#else
    inverse = float(1 / inverse);
#endif
    inverse = fma(fma(-above, inverse, 1.0), inverse, inverse);
    const double rough = below * inverse, s = fma(fma(-above, rough, below), inverse, rough), square = s * s;
    // The series of 2 atanh(s). Its last coefficients are short enough to be part of an instruction.
    double series = 0;
    UNROLL
    for (int n = 19; n > 1; n -= 2) {
        const double coefficient = n > 11 ? (1 << 23) / n * 0x1p-22 : 2.0 / n;
        series = n == 19 ? coefficient : fma(series, square, coefficient);
    }
    constexpr double LN2_HIGH = 0x1.62e43p-1, LN2_LOW = -0x1.05c610ca86c39p-29;
    const double small = fma(s * square, series, exponent * LN2_LOW);
    return sum > 0 ? fma(double(exponent), LN2_HIGH, fma(s, 2.0, small)) : -F::infinity();
}

template <class T> struct ByteLogSumExp {
    using Accumulator = Compensated<double>;
    using Output = double;

    static INLINE Accumulator null_accumulator() { return {0, 0}; }
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return a + b; }
    using FusesAll = ByteLogSumExp;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a = {all.sum(a.high + a.low), 0};
        return true;
    }
    static INLINE Output to_output(Accumulator sum, Context) { return log_of_sum(sum.high + sum.low); }

    template <int N, class At> static INLINE void reduce(Accumulator& sum, const T (&batch)[N], At at) {
        const int peak = batch_extreme<true>(batch, at);
        const double part = sum_of_decays(batch, peak, at) * BatchDecays::power(peak);
        sum = At::ONLY_BATCH ? Accumulator{part, 0} : sum + part;
    }
};

// There are only two terms, so it is enough to count.
template <> struct ByteLogSumExp<boolean> : CountNonzero<boolean> {
    using Output = double;

    static INLINE Output to_output(Index ones, Context context) {
        return log_of_sum(fma(double(ones), byte_power(1), double(context.count - ones)));
    }
};
