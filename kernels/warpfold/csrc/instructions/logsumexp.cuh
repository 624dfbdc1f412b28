// logsumexp in one pass, with one exp a value.
#pragma once
#include "instructions/decays.cuh"
#include "instructions/sums.cuh"

template <class T> struct LogSumExp {
    using F = Real<T>;
    struct Accumulator {
        F shift;
        Compensated<F> sum;
    };  // sum: of exp(value − shift)
    using Output = Statistic<T>;

    // As many terms of e^FARTHEST as an Index can count would not change a sum of 1. Lanes look up different places,
    // so this keeps them to few cache lines.
    static constexpr int FARTHEST = sizeof(Index) == 4 ? -62 : -94;

    static INLINE F decay(F from, F shift) {
        if constexpr (is_float<T>) return quick_exp(from - shift);
        else return byte_power(int(fmax(from - shift, F(FARTHEST))));
    }
    static INLINE Compensated<F> sum_at(Accumulator a, F shift) { return a.sum * decay(a.shift, shift); }

    static INLINE Accumulator null_accumulator() { return {-Format<F>::largest(), {0, 0}}; }

    template <int N, class At> static INLINE void reduce(Accumulator& a, const T (&batch)[N], At at) {
        const Wide<T> greatest = batch_extreme<true>(batch, at);
        const F peak = greatest;
        F shift = a.shift;
        // The shift stays finite, so that infinities never meet in a subtraction. It moves only by more than 1:
        // each rescale then shrinks the old sum, and its rounding errors cannot pile up on rising input.
        if (peak - shift > 1) {
            shift = fmin(peak, Format<F>::largest());
            if (!At::ONLY_BATCH && (sizeof(F) == 4 || a.sum.high != 0)) a.sum = sum_at(a, shift);
        }
        F part;  // a dropped float comes as −inf
        if constexpr (is_float<T>) part = tree_sum<N>([&](int k) { return decay(convert<F>(batch[k]), shift); });
        else part = sum_of_decays(batch, greatest, at) * (At::ONLY_BATCH ? 1 : decay(peak, shift));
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
