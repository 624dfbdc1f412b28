// logsumexp in one pass, with one exp a value.
#pragma once
#include "instructions/sums.cuh"

// e^(1 − k). Integers differ by whole numbers, and a look-up is far cheaper than a float64 exp.
// As many terms from the table's end as an Index can count would not change a sum of 1. Lanes look up
// different places, so it keeps to as few cache lines as it can.
struct alignas(128) Decays {
    static constexpr int SIZE = sizeof(Index) == 4 ? 64 : 96;
    double of[SIZE];

    constexpr Decays() : of{2.718281828459045, 1} {
        for (int k = 2; k < SIZE; ++k) of[k] = of[k - 1] / of[0];
    }
};
__device__ constexpr Decays DECAYS;

template <class T> struct LogSumExp {
    using F = Real<T>;
    struct Accumulator {
        F shift;
        Compensated<F> sum;
    };  // sum: of exp(value − shift)
    using Output = Statistic<T>;

    static INLINE F decay(F from, F shift) {
        if constexpr (is_float<T>) return quick_exp(from - shift);
        else return DECAYS.of[int(fmin(shift - from + 1, F(Decays::SIZE - 1)))];
    }
    static INLINE Compensated<F> sum_at(Accumulator a, F shift) { return a.sum * decay(a.shift, shift); }

    static INLINE F term(T value, F shift) {
        if constexpr (is_small_integer<T>) return DECAYS.of[min(int(shift) + 1 - int(widen(value)), Decays::SIZE - 1)];
        else return decay(convert<F>(value), shift);
    }

    static INLINE Accumulator null_accumulator() { return {-Format<F>::largest(), {0, 0}}; }

    template <int N, class At> static INLINE void reduce(Accumulator& a, const T (&batch)[N], At at) {
        const F peak = batch_extreme<true>(batch, at);
        F shift = a.shift;
        // The shift stays finite, so that infinities never meet in a subtraction. It moves only by more than 1:
        // each rescale then shrinks the old sum, and its rounding errors cannot pile up on rising input.
        if (peak - shift > 1) {
            shift = fmin(peak, Format<F>::largest());
            if (!At::ONLY_BATCH && (sizeof(F) == 4 || a.sum.high != 0)) a.sum = sum_at(a, shift);
        }
        // A dropped float comes as −inf, and a dropped integer as the lowest, whose term is not 0.
        const auto kept_term = [&](int k) { return is_float<T> || at.keeps(k) ? term(batch[k], shift) : F(0); };
        const F part = tree_sum<N>(kept_term);
        if constexpr (At::ONLY_BATCH) a = {shift, {part, 0}};
        else a = {shift, a.sum.plus_rounded(part)};
    }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        const Accumulator upper = b.shift > a.shift ? b : a, lower = b.shift > a.shift ? a : b;
        return {upper.shift, upper.sum + sum_at(lower, upper.shift)};
    }

    using FusesAll = LogSumExp;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        const F shift = all.template extreme<true>(a.shift);
        a = {shift, {all.sum(a.sum.value() * decay(a.shift, shift)), 0}};
        return true;
    }

    static INLINE Output to_output(Accumulator a, Context) { return convert<Output>(a.shift + log(a.sum.value())); }
};
