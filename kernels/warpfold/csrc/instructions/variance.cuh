// var and std, in one pass.
#pragma once
#include "instructions/sums.cuh"

// Each batch is centred on its own mean, in registers, and then merged (Chan, Golub and LeVeque). Means
// carry a second word, so a mean far larger than the spread costs no accuracy.
template <class T> struct FloatMoments {
    using F = Real<T>;
    F count;
    Compensated<F> mean, squares;  // squares: of the deviations from the mean
    Unit<T> unit;

    // A double cannot hold a 64-bit integer, so those are measured from the batch's first, half by half.
    static constexpr bool IS_LONG = !is_float<T> && sizeof(T) == 8;
    template <class Long> static INLINE F upper(Long value) {
        return F(If<is_signed_integer<T>, i32, u32>(value >> 32)) * F(0x1p32);
    }

    static INLINE FloatMoments none() { return {0, {-F(0), 0}, {0, 0}, Unit<T>::least()}; }

    INLINE FloatMoments in(Unit<T> larger) const {
        const F ratio = unit.in(larger);
        return {count, mean * ratio, squares * (ratio * ratio), larger};
    }

    // Both are in the same unit. Moving the heavier side's mean keeps a light outlier's rounding error light.
    static INLINE FloatMoments merge(FloatMoments heavy, FloatMoments light, F share_of_light) {
        // Written so that it is −0 between two means of −0, which then stay so, and +0 from −0 to +0.
        const F gap = -((heavy.mean.high - light.mean.high) - (light.mean.low - heavy.mean.low));
        const F shift = gap * share_of_light;
        Compensated<F> mean = heavy.mean + shift;
        if (!is_finite(gap)) mean.high = heavy.mean.high + light.mean.high;
        const Compensated<F> added = {fma(gap * shift, heavy.count, light.squares.high), light.squares.low};
        return {heavy.count + light.count, mean, heavy.squares + added, heavy.unit};
    }

    // Dropped values come as zeros, which add nothing to the sum; their deviations are cleared. Nothing
    // branches, not even for a batch with no value, or the tests of the values would have to be kept past it.
    template <int N, class At> INLINE void take(const T (&batch)[N], At at) {
        const F kept = F(count_kept<N>(at));
        const F share = At::DROPS ? quick_divide(F(1), fmax(kept, F(1))) : F(1) / N;
        T origin = batch[N - 1];
        UNROLL
        for (int k = N - 2; k >= 0; --k) origin = at.keeps(k) ? batch[k] : origin;
        const Unit<T> larger = unit.covering(batch);
        const F scale = larger.inverse();
        const auto value = [&](int k) {
            if constexpr (IS_LONG)
                return at.keeps(k) ? (upper(batch[k]) - upper(origin)) + (F(u32(batch[k])) - F(u32(origin))) : 0;
            else return convert<F>(batch[k]);
        };
        F sum = value(0) * scale;
        UNROLL
        for (int k = 1; k < N; ++k) sum = At::DROPS ? sum + value(k) * scale : fma(value(k), scale, sum);
        const F centre = sum * share;
        // A factor of 0 or 1 clears it. A select would hold a predicate for each value, and there are only seven.
        const auto deviation = [&](int k) {
            return At::DROPS ? fma(F(at.keeps(k)), -centre, value(k) * scale) : fma(value(k), scale, -centre);
        };
        // Halves that are close enough for the centre's rounding to matter have an exact sum.
        constexpr bool IS_CENTRED = is_half<T> && !At::DROPS && (N & (N - 1)) == 0;
        const F residue = IS_CENTRED ? F(0) : tree_sum<N>(deviation), offset = residue * share;
        const F squares = tree_sum_of_squares<N>(deviation);
        const F spread = IS_CENTRED ? squares : max(fma(-residue, offset, squares), F(0));
        FloatMoments part = {kept, {centre, offset}, {spread, -F(0)}, larger};
        if constexpr (IS_LONG) part.mean = part.mean + F(u32(origin)) + upper(origin);
        if constexpr (At::ONLY_BATCH) {
            *this = part;
        } else {
            FloatMoments before = in(larger);
            if (count == 0) before.mean.high = part.mean.high;  // so that the first mean is taken over exactly
            *this = merge(before, part, quick_divide(kept, At::DROPS ? fmax(count + kept, F(1)) : count + kept));
        }
    }

    INLINE FloatMoments operator+(FloatMoments other) const {
        const Unit<T> larger = unit.covering(other.unit);
        const FloatMoments heavy = other.count > count ? other : *this, light = other.count > count ? *this : other;
        return merge(heavy.in(larger), light.in(larger), quick_divide(light.count, fmax(count + other.count, F(1))));
    }

    INLINE F average(Context context) const {
        return context.count ? mean.value() * unit.size() : Format<F>::infinity() * 0;
    }
    INLINE F sum_of_squares(Context) const { return squares.value(); }
    INLINE F unit_size() const { return unit.size(); }
};

// Fewer than 2^31 integers of up to 16 bits have exact sums, with no float64 work for each value.
template <class T> struct IntegerMoments {
    i64 sum;
    u64 squares;

    static INLINE IntegerMoments none() { return {0, 0}; }
    template <int N, class At> INLINE void take(const T (&batch)[N], At) {
        *this = *this + IntegerMoments{batch_sum<i64>(batch), batch_sum_of_squares(batch)};
    }
    INLINE IntegerMoments operator+(IntegerMoments other) const { return {sum + other.sum, squares + other.squares}; }

    INLINE double average(Context context) const { return double(sum) / double(context.count); }
    INLINE double unit_size() const { return 1; }

    // Exact about the integer nearest the mean; the correction from there cancels at most half.
    INLINE double sum_of_squares(Context context) const {
        const double inverse_count = 1 / double(max(context.count, Index(1)));
        const i64 centre = i64(rint(double(sum) * inverse_count)), residue = sum - centre * i64(context.count);
        return double(squares - u64(centre * (sum + residue))) - double(residue * residue) * inverse_count;
    }
};

template <class T, bool TakesRoot> struct Variance {
    using F = Real<T>;
    using Accumulator = If<is_small_integer<T> && sizeof(Index) == 4, IntegerMoments<T>, FloatMoments<T>>;
    using Output = Statistic<T>;

    static INLINE Accumulator null_accumulator() { return Accumulator::none(); }
    template <int N, class At> static INLINE void reduce(Accumulator& moments, const T (&batch)[N], At at) {
        moments.take(batch, at);
    }
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return a + b; }

    static INLINE Output to_output(Accumulator moments, Context context) {
        const double freedom = double(context.count) - context.parameter;
        const F divisor = freedom > 0 && context.count ? F(freedom) : Format<F>::infinity() * 0;
        const F variance = over_count<T>(F(moments.sum_of_squares(context)), divisor), unit = moments.unit_size();
        return convert<Output>(TakesRoot ? sqrt(variance) * unit : variance * unit * unit);
    }
};
