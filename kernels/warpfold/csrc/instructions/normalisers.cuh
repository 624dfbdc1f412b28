// Statistics that go back into the values that they came from. Each gives several numbers, because one would lose
// the accuracy or the range that its accumulator has kept.
#pragma once
#include "instructions/logsumexp.cuh"
#include "instructions/variance.cuh"

template <class F, int N> struct Several {
    F of[N];
};

// (shift, total): softmax is exp(x − shift) / total. An infinite value leaves no finite share for the others.
template <class T> struct SoftmaxTerms : LogSumExp<T> {
    using F = Real<T>;

    static INLINE Several<F, 2> to_output(typename SoftmaxTerms::Accumulator a, Context) {
        const F total = a.sum.value();
        return {a.shift, is_finite(total) ? total : total - total};
    }
};

INLINE float quick_rsqrt(float value) { return rsqrtf(value); }
INLINE double quick_rsqrt(double value) { return 1 / sqrt(value); }

// A unit in which neither a mean square nor eps leaves the range, and 1 / sqrt of their sum in it.
template <class F> struct Rescaled {
    F scale, ratio, gain;

    INLINE Rescaled(F squares, F unit, Context context) {
        const F eps = F(context.parameter), floor = Format<F>::floor_power(eps * quick_rsqrt(eps + (eps == 0)));
        // With no spread, eps is all there is, and a large unit would lose it.
        scale = squares == 0 ? F(1) : Format<F>::inverse_power(fmax(unit, floor));
        ratio = unit * scale;
        gain = quick_rsqrt(quick_divide(squares, F(context.count)) * ratio * ratio + eps * scale * scale);
    }
};

// (scale, centre, gain, offset): (x − mean) / sqrt(variance + eps) is (x · scale − centre) · gain + offset.
template <class T> struct Standardiser : Variance<T, false> {
    using F = Real<T>;

    static INLINE Several<F, 4> to_output(typename Standardiser::Accumulator moments, Context context) {
        const Rescaled<F> in(moments.sum_of_squares(context), moments.unit_size(), context);
        const Compensated<F> mean = (Compensated<F>{moments.mean.high, 0} + moments.mean.low) * in.ratio;
        return {in.scale, mean.high, in.gain, -mean.low * in.gain};
    }
};

// The same, then the mean and the sample variance. A variance far below eps cannot be had back from the gain.
template <class T> struct Moments : Standardiser<T> {
    using F = Real<T>;

    static INLINE Several<F, 6> to_output(typename Moments::Accumulator moments, Context context) {
        const Several<F, 4> terms = Standardiser<T>::to_output(moments, context);
        const F unit = moments.unit_size(), mean = (moments.mean.high + moments.mean.low) * unit;
        const F variance = moments.sum_of_squares(context) / F(context.count - 1) * unit * unit;
        return {terms.of[0], terms.of[1], terms.of[2], terms.of[3], mean, variance};
    }
};

// (scale, gain): x / sqrt(mean square + eps) is x · scale · gain.
template <class T> struct RmsTerms : Norm2<T> {
    using F = Real<T>;

    static INLINE Several<F, 2> to_output(typename RmsTerms::Accumulator a, Context context) {
        const Rescaled<F> in(a.sum.value(), a.unit.size(), context);
        return {in.scale, in.gain};
    }
};

// (high, low): a mean that can be subtracted from a like number, as it loses no rounding error even within a batch.
template <class F> struct TwoWordMean {
    using Accumulator = Compensated<F>;

    static INLINE Accumulator null_accumulator() { return {0, 0}; }
    template <int N, class At> static INLINE void reduce(Accumulator& sum, const F (&batch)[N], At) {
        UNROLL
        for (int k = 0; k < N; ++k) sum = sum + batch[k];
    }
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return a + b; }

    static INLINE Several<F, 2> to_output(Accumulator sum, Context context) {
        const F count = context.count, high = sum.high / count, low = (fma(-high, count, sum.high) + sum.low) / count;
        return {high, is_finite(low) ? low : 0};
    }
};
