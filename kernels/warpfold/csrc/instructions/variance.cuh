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
    static INLINE FloatMoments merge(FloatMoments heavy, FloatMoments light, F total) {
        // Written so that it is −0 between two means of −0, which then stay so, and +0 from −0 to +0.
        const F gap = -((heavy.mean.high - light.mean.high) - (light.mean.low - heavy.mean.low));
        const F shift = gap * (light.count * quick_inverse(total));
        Compensated<F> mean = heavy.mean.plus_rounded(shift);
        if (!is_finite(gap)) mean.high = heavy.mean.high + light.mean.high;
        const F added = fma(gap * shift, heavy.count, light.squares.high + light.squares.low);
        return {heavy.count + light.count, mean, heavy.squares.plus_rounded(added), heavy.unit};
    }

    // Eight bfloat16 need no centring: where much would cancel, they are so close that both sums are exact.
    template <int N, int First = 0, int Size> static INLINE FloatMoments uncentred(const T (&batch)[Size]) {
        if constexpr (N == 8) {
            const auto value = [&](int k) { return widen(batch[First + k]); };
            const F sum = tree_sum<N>(value), mean = sum * (F(1) / N);
            return {N, {mean, 0}, {fma(-sum, mean, tree_sum_of_squares<N>(value)), -F(0)}, {1}};
        } else {
            const FloatMoments a = uncentred<N / 2, First>(batch), b = uncentred<N / 2, First + N / 2>(batch);
            const F gap = a.mean.high - b.mean.high, squares = fma(gap * (N / 4), gap, a.squares.high + b.squares.high);
            return {N, {(a.mean.high + b.mean.high) * F(0.5), 0}, {squares, -F(0)}, {1}};
        }
    }

    // Dropped values come as zeros, which add nothing to the sum; their deviations are cleared. Nothing
    // branches, not even for a batch with no value, or the tests of the values would have to be kept past it.
    template <int N, class At> static INLINE FloatMoments centred(const T (&batch)[N], At at, Unit<T> larger) {
        const F kept = F(count_kept<N>(at));
        const F share = At::DROPS ? quick_divide(F(1), fmax(kept, F(1))) : F(1) / N;
        T origin = batch[N - 1];
        UNROLL
        for (int k = N - 2; k >= 0; --k) origin = at.keeps(k) ? batch[k] : origin;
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
        const F residue = IS_CENTRED ? F(0) : tree_sum<N>(deviation);
        // Equal values must give back their deviation exactly, or what is left of it would pass for a spread.
        F offset = residue * share;
        if constexpr (At::DROPS || (N > 4 && N & (N - 1))) offset = fma(fma(-offset, kept, residue), share, offset);
        const F squares = tree_sum_of_squares<N>(deviation);
        const F spread = IS_CENTRED ? squares : max(fma(-residue, offset, squares), F(0));
        FloatMoments part = {kept, {centre, offset}, {spread, -F(0)}, larger};
        if constexpr (IS_LONG) part.mean = part.mean + F(u32(origin)) + upper(origin);
        return part;
    }

    template <int N, class At> INLINE void take(const T (&batch)[N], At at) {
        FloatMoments part;
        bool is_done = false;
        if constexpr (is_same<T, bf16> && !At::DROPS && N >= 8 && (N & (N - 1)) == 0) {
            part = uncentred<N>(batch);
            const F size = fma(part.mean.high, part.mean.high, part.squares.high);
            is_done = unit.can_be_one(size, At::ONLY_BATCH || fabs(mean.high) + squares.high == 0);
        }
        if (!is_done) {
            part = centred(batch, at, unit.covering(batch));
            *this = in(part.unit);
        }
        if constexpr (At::ONLY_BATCH) {
            *this = part;
        } else {
            unit = part.unit;
            if (count == 0) mean = part.mean;  // so that the first mean is taken over exactly
            *this = merge(*this, part, At::DROPS ? fmax(count + part.count, F(1)) : count + part.count);
        }
    }

    INLINE FloatMoments operator+(FloatMoments other) const {
        const Unit<T> larger = unit.covering(other.unit);
        const FloatMoments heavy = other.count > count ? other : *this, light = other.count > count ? *this : other;
        return merge(heavy.in(larger), light.in(larger), fmax(count + other.count, F(1)));
    }

    template <class All> INLINE bool fuse_all(All all) {
        if constexpr (All::ARE_SAME) {
            count = all.sum(count), squares = all.sum(squares);
            return true;
        } else {
            return fuse_differing(all);
        }
    }

    // As for a batch: about a rough mean, with a correction for its error, which must not cancel much.
    template <class All> INLINE bool fuse_differing(All all) {
        struct Sums {
            F first, second;
            INLINE Sums operator+(Sums other) const { return {first + other.first, second + other.second}; }
        };
        const FloatMoments own = in(unit.covering_all(all));
        const auto [total, weighted] = all.sum(Sums{count, count * own.mean.high});
        const F share = quick_inverse(fmax(total, F(1))), centre = weighted * share;
        const F gap = (own.mean.high - centre) + own.mean.low, moment = count * gap;
        const auto [residue, about_centre] =
            all.sum(Sums{moment, fma(moment, gap, own.squares.high + own.squares.low)});
        const F offset = residue * share, excess = residue * offset;
        *this = {total, {centre, offset}, {about_centre - excess, -F(0)}, own.unit};
        return 2 * excess <= about_centre;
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
    template <class All> INLINE bool fuse_all(All all) {
        if constexpr (All::ARE_SAME) *this = {all.sum(sum), all.sum(squares)};
        else *this = all.sum(*this);
        return true;
    }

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

    using FusesAll = Variance;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) { return a.fuse_all(all); }

    static INLINE Output to_output(Accumulator moments, Context context) {
        const double freedom = double(context.count) - context.parameter;
        const bool is_defined = freedom > 0 && context.count;
        const F nan = Format<F>::infinity() * 0, unit = moments.unit_size();
        if (sizeof(F) == 8 && !is_defined) return convert<Output>(nan);  // a float64 division by NaN takes long
        const F variance = over_count<T>(F(moments.sum_of_squares(context)), is_defined ? F(freedom) : nan);
        return convert<Output>(TakesRoot ? root(variance) * unit : variance * unit * unit);
    }
};
