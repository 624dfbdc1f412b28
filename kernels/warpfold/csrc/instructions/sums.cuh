// Floating-point sum, mean and norm2.
#pragma once
#include "instructions/exact.cuh"

// A sum that has left the range of F goes on in units of 2^64, which no count can exhaust. Its `low` word is then
// a NaN whose payload holds the leading bits of the rounding error. So the state takes no room, and the one test
// that finds a new overflow also finds an earlier one.
template <class F> struct Overflowed {
    using Bits = Unsigned<sizeof(F)>;
    static constexpr F UNIT = 0x1p64, INVERSE = 0x1p-64;
    static constexpr int MARK_BITS = 8 * sizeof(F) - Format<F>::FRACTION_BITS + 1;  // sign, exponent and quiet bit

    static INLINE bool marks(Compensated<F> sum) { return !is_finite(sum.low); }

    static INLINE Compensated<F> in_units(Compensated<F> sum) {
        if (marks(sum)) return {sum.high, bit_cast<F>(bit_cast<Bits>(sum.low) << MARK_BITS)};
        return sum * INVERSE;
    }

    template <class T> static INLINE F value_in_units(T value) { return convert<F>(value) * INVERSE; }
    // Not by `widen`, or the compiler would share its results with the usual path, and hold them all in registers.
    static INLINE F value_in_units(bf16 value) { return bit_cast<float>(__byte_perm(value.bits, 0, 0x1044)) * INVERSE; }

    static INLINE Compensated<F> marked(Compensated<F> in_units) {
        const F high = in_units.value(), low = (in_units.high - high) + in_units.low;
        return {high, bit_cast<F>(bit_cast<Bits>(low) >> MARK_BITS | ~(~Bits(0) >> MARK_BITS))};
    }
};

template <class T, class F, class Out> struct FloatSum {
    using Accumulator = Compensated<F>;
    using Output = Out;
    using Over = Overflowed<F>;
    // Integers, float16, and float32 in float64 have range to spare.
    static constexpr bool CAN_OVERFLOW = is_same<Wide<T>, F> && !is_same<T, f16>;

    static INLINE Accumulator null_accumulator() { return {-F(0), 0}; }

    template <int N, class At> static INLINE void reduce(Accumulator& sum, const T (&batch)[N], At) {
        const F part = batch_sum<F>(batch);
        const Accumulator plain = At::ONLY_BATCH ? Accumulator{part, part - part} : sum + part;
        if (has_overflowed(plain)) {
            const auto in_units = [&](int k) { return Over::value_in_units(batch[k]); };
            sum = Over::marked(Over::in_units(sum) + tree_sum<N>(in_units));
        } else {
            sum = plain;
        }
    }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        const Accumulator plain = a + b;
        if (has_overflowed(plain)) return Over::marked(Over::in_units(a) + Over::in_units(b));
        return plain;
    }

    using FusesAll = FloatSum;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a = all.sum(a);
        // Beside the largest float, finding a rounding error overflows in only one order of the two terms.
        return !(CAN_OVERFLOW && all.any(has_overflowed(a)));
    }

    static INLINE bool has_overflowed(Accumulator sum) { return CAN_OVERFLOW && Over::marks(sum); }

    static INLINE F total(Accumulator sum) { return sum.value(); }
    static INLINE F unit_size(Accumulator sum) { return has_overflowed(sum) ? Over::UNIT : F(1); }

    static INLINE Output to_output(Accumulator sum, Context context) {
        const F total = has_overflowed(sum) ? sum.high * Over::UNIT : sum.value();
        return convert<Output>(context.count ? total : F(0));
    }
};

template <class T> using Statistic = If<is_float<T>, T, double>;

// Values are measured in a power of two that follows the largest magnitude seen, so that their squares stay in
// the range of Real<T>. Scaling by a power of two is exact.
template <class T> struct Unit {
    using F = Real<T>;
    // float16 in float and integers in double have range to spare.
    static constexpr bool SCALES = is_float<T> && !is_same<T, f16>;
    F power;

    static INLINE Unit least() { return {SCALES ? Format<F>::power_of_two(1 - Format<F>::BIAS) : F(1)}; }
    INLINE F size() const { return SCALES ? power : F(1); }
    INLINE F inverse() const { return SCALES ? Format<F>::inverse_power(power) : F(1); }
    INLINE F in(Unit larger) const { return size() * larger.inverse(); }
    INLINE Unit covering(Unit other) const { return {SCALES ? fmax(power, other.power) : F(1)}; }

    // Whether values whose squares come to about `size` can join unscaled. Usually they can, which spares finding their
    // peak. Beside earlier ones that could, whatever underflows is nothing.
    INLINE bool can_be_one(F size, bool has_only_zeros) const {
        return (size < F(0x1p60)) & ((power == 1) | (has_only_zeros & (size > F(0x1p-60))));
    }

    // Powers of two differ only in their upper words.
    template <class All> INLINE Unit covering_all(All all) const {
        using Bits = typename Format<F>::Bits;
        constexpr int LOWER = 8 * sizeof(F) - 32;
        if constexpr (!SCALES) return *this;
        else return {bit_cast<F>(Bits(all.template extreme<true>(u32(bit_cast<Bits>(power) >> LOWER))) << LOWER)};
    }

    template <int N> INLINE Unit covering(const T (&batch)[N]) const {
        if constexpr (!SCALES) return *this;
        else return covering(Unit{Format<F>::floor_power(peak(batch))});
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

// In units squared.
template <class T> struct SumOfSquares {
    using F = Real<T>;
    using U = Unit<T>;
    struct Accumulator {
        Compensated<F> sum;
        U unit;
    };
    using Output = Statistic<T>;

    static INLINE Compensated<F> sum_in(Accumulator a, U unit) {
        const F ratio = a.unit.in(unit);
        return a.sum * (ratio * ratio);
    }

    static INLINE Accumulator null_accumulator() { return {{0, 0}, U::least()}; }

    template <int N, class At> static INLINE void reduce(Accumulator& a, const T (&batch)[N], At) {
        F part;
        bool is_done = false;
        if constexpr (is_same<T, bf16> && N >= 8) {
            part = tree_sum_of_squares<N>([&](int k) { return widen(batch[k]); });
            is_done = a.unit.can_be_one(part, At::ONLY_BATCH || a.sum.high == 0);
        }
        const U unit = is_done ? U{1} : a.unit.covering(batch);
        if (!is_done) {
            if constexpr (is_small_integer<T>) part = F(batch_sum_of_squares(batch));
            else part = tree_sum_of_squares<N>([&](int k) { return convert<F>(batch[k]) * unit.inverse(); });
            a.sum = sum_in(a, unit);
        }
        // Not a ?: expression, on which NVRTC 12.9 crashes.
        if constexpr (At::ONLY_BATCH) a = {{part, -F(0)}, unit};
        else a = {a.sum.plus_rounded(part), unit};
    }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        const U unit = a.unit.covering(b.unit);
        return {sum_in(a, unit) + sum_in(b, unit), unit};
    }

    using FusesAll = SumOfSquares;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        const U unit = a.unit.covering_all(all);
        a = {{all.sum(sum_in(a, unit).value()), -F(0)}, unit};
        return true;
    }

    static INLINE F total(Accumulator a) { return a.sum.value(); }
    static INLINE F unit_size(Accumulator a) { return a.unit.size(); }
};

// Fewer than 2^31 integer powers of up to 32 bits have an exact sum, with no float64 work for each value.
template <class T, int Degree> struct ExactSum {
    using Accumulator = i64;
    using Output = double;

    static INLINE i64 null_accumulator() { return 0; }
    template <int N, class At> static INLINE void reduce(i64& sum, const T (&batch)[N], At) {
        if constexpr (Degree == 1) sum += batch_sum<i64>(batch);
        else sum += batch_sum_of_squares(batch);
    }
    static INLINE i64 fuse_accumulators(i64 a, i64 b) { return a + b; }
    using FusesAll = ExactSum;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a = all.sum(a);
        return true;
    }

    static INLINE double total(i64 sum) { return double(sum); }
    static INLINE double unit_size(i64) { return 1; }
};

template <class T, int Degree, class Otherwise> using ExactSumOr =
    If<!is_float<T> && Degree * sizeof(T) <= 4 && sizeof(Index) == 4, ExactSum<T, Degree>, Otherwise>;

template <class T> struct Mean : ExactSumOr<T, 1, FloatSum<T, Real<T>, Statistic<T>>> {
    static INLINE Statistic<T> to_output(typename Mean::Accumulator a, Context context) {
        return convert<Statistic<T>>(over_count<T>(Mean::total(a), Real<T>(context.count)) * Mean::unit_size(a));
    }

    // Beside var or std, the mean is read from their accumulator.
    template <class Moments> static INLINE auto to_output(Moments moments, Context context)
        -> decltype(moments.average(context), Statistic<T>()) {
        return convert<Statistic<T>>(moments.average(context));
    }
};

template <class T> struct Norm2 : ExactSumOr<T, 2, SumOfSquares<T>> {
    static INLINE Statistic<T> to_output(typename Norm2::Accumulator a, Context) {
        return convert<Statistic<T>>(root(Norm2::total(a)) * Norm2::unit_size(a));
    }
};
