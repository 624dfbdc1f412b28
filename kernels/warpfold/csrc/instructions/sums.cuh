// Floating-point sum, mean and norm2.
#pragma once
#include "instructions/exact.cuh"

template <class T, class F, class Out> struct FloatSum {
    using Accumulator = Compensated<F>;
    using Output = Out;

    static INLINE Accumulator null_accumulator() { return {-F(0), 0}; }
    template <int N, class At> static INLINE void reduce(Accumulator& sum, const T (&batch)[N], At) {
        sum = sum + batch_sum<F>(batch);
    }
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return a + b; }
    static INLINE Output to_output(Accumulator sum, Context context) {
        return convert<Output>(context.count ? sum.value() : F(0));
    }
};

template <class T> using Statistic = If<is_float<T>, T, double>;

// Values are measured in a power of two that follows the largest magnitude seen, so that neither sums nor
// squares leave the range of Real<T>. Scaling by a power of two is exact. The largest value comes to about
// 2^Headroom units, and the unit is at least 2^Least.
template <class T, int Headroom = 0, int Least = 1 - Format<Real<T>>::BIAS> struct Unit {
    using F = Real<T>;
    // float16 in float and integers in double have range to spare.
    static constexpr bool SCALES = is_float<T> && !is_same<T, f16>;
    F power;

    static INLINE Unit least() { return {SCALES ? Format<F>::power_of_two(Least) : F(1)}; }
    INLINE F size() const { return SCALES ? power : F(1); }
    INLINE F inverse() const { return SCALES ? Format<F>::inverse_power(power) : F(1); }
    INLINE F in(Unit larger) const { return size() * larger.inverse(); }
    INLINE Unit covering(Unit other) const { return {SCALES ? fmax(power, other.power) : F(1)}; }

    template <int N> INLINE Unit covering(const T (&batch)[N]) const {
        if constexpr (!SCALES) return *this;
        else return covering(Unit{Format<F>::floor_power(peak(batch)) * Format<F>::power_of_two(-Headroom)});
    }

    // Right in its exponent, which is all that is used: doubles are compared by their upper words.
    template <int N> static INLINE F peak(const T (&batch)[N]) {
        if constexpr (sizeof(F) == 4) {
            return tree<N>([&](int k) { return fabs(widen(batch[k])); }, [](F a, F b) { return fmax(a, b); });
        } else {
            const auto upper = [&](int k) { return u32(bit_cast<u64>(batch[k]) >> 32) & 0x7fffffff; };
            return bit_cast<double>(u64(tree<N>(upper, [](u32 a, u32 b) { return max(a, b); })) << 32);
        }
    }
};

// A sum of the values' Degree-th powers, in units to that power.
template <class T, class U, int Degree> struct ScaledSum {
    using F = Real<T>;
    struct Accumulator {
        Compensated<F> sum;
        U unit;
    };
    using Output = Statistic<T>;

    static INLINE Compensated<F> sum_in(Accumulator a, U unit) {
        const F ratio = a.unit.in(unit);
        return a.sum * (Degree == 1 ? ratio : ratio * ratio);
    }

    static INLINE Accumulator null_accumulator() { return {{0, 0}, U::least()}; }

    template <int N, class At> static INLINE void reduce(Accumulator& a, const T (&batch)[N], At) {
        const U unit = a.unit.covering(batch);
        const auto scaled = [&](int k) { return convert<F>(batch[k]) * unit.inverse(); };
        F part;
        if constexpr (Degree == 1 && !U::SCALES) part = batch_sum<F>(batch);
        else if constexpr (Degree == 1) part = tree_sum<N>(scaled);
        else if constexpr (is_small_integer<T>) part = F(batch_sum_of_squares(batch));
        else part = tree_sum_of_squares<N>(scaled);
        // Not a ?: expression, on which NVRTC 12.9 crashes.
        if constexpr (At::ONLY_BATCH) a = {{part, -F(0)}, unit};
        else a = {sum_in(a, unit) + part, unit};
    }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        const U unit = a.unit.covering(b.unit);
        return {sum_in(a, unit) + sum_in(b, unit), unit};
    }
};

// Only values near the top of the range are scaled: 64 bits are kept free for the count, and all other
// means are exactly the sum over the count.
template <class T> struct Mean : ScaledSum<T, Unit<T, Format<Real<T>>::BIAS - 66, 0>, 1> {
    static INLINE Statistic<T> to_output(typename Mean::Accumulator a, Context context) {
        return convert<Statistic<T>>(a.sum.value() / Real<T>(context.count) * a.unit.size());
    }

    // Beside var or std, the mean is read from their accumulator.
    template <class Moments> static INLINE auto to_output(Moments moments, Context context)
        -> decltype(moments.average(context), Statistic<T>()) {
        return convert<Statistic<T>>(moments.average(context));
    }
};

template <class T> struct Norm2 : ScaledSum<T, Unit<T>, 2> {
    static INLINE Statistic<T> to_output(typename Norm2::Accumulator a, Context) {
        return convert<Statistic<T>>(sqrt(a.sum.value()) * a.unit.size());
    }
};
