// logsumexp of bytes. A float64 holds the exponential of any byte, so sums need no shift, and terms are looked up.
#pragma once
#include "instructions/truth.cuh"

// e^x for every signed and unsigned byte.
struct alignas(128) BytePowers {
    static constexpr int LOWEST = -128, SIZE = 384;
    double of[SIZE];

    constexpr BytePowers() : of{} {
        constexpr double OF_BITS[] = {2.718281828459045,     7.38905609893065,     54.598150033144236,
                                      2980.9579870417283,    8886110.520507872,    78962960182680.69,
                                      6.235149080811617e+27, 3.887708405994595e+55};
        for (int x = LOWEST; x < LOWEST + SIZE; ++x) {
            double power = 1;
            for (int bit = 0; bit < 8; ++bit) power *= (x < 0 ? -x : x) >> bit & 1 ? OF_BITS[bit] : 1;
            of[x - LOWEST] = x < 0 ? 1 / power : power;
        }
    }
};
__device__ constexpr BytePowers BYTE_POWERS;

INLINE double byte_power(int x) { return BYTE_POWERS.of[x - BytePowers::LOWEST]; }

// e^−k, for a value that is k under its batch's greatest. A batch of terms from LAST on would not change a sum of 1.
struct BatchDecays {
    static constexpr u32 LAST = 41;
    static INLINE double of(u32 k) { return k < LAST ? byte_power(-int(k)) : 0; }

#ifdef FILLS_TABLES
    // Each lane of a half-warp has its own copy in shared memory, in its own banks. One copy of the powers follows.
    static constexpr u32 COPIES = 16, STEP = COPIES * sizeof(double), POWERS = (LAST + 1) * COPIES;
    static constexpr int LOWEST = is_signed_integer<T> ? -128 : 0;
    static INLINE double* table() {
        __shared__ __align__(16) double entries[POWERS + 256];
        return entries;
    }
    static INLINE u32 own_copy() { return threadIdx.x % COPIES * sizeof(double); }
    static INLINE double at(u32 byte) { return *reinterpret_cast<double*>(reinterpret_cast<u8*>(table()) + byte); }
    static INLINE double power(int x) { return table()[POWERS - LOWEST + x]; }
#else
    static constexpr u32 STEP = 1;
    static INLINE u32 own_copy() { return 0; }
    static INLINE double at(u32 k) { return of(k); }
    static INLINE double power(int x) { return byte_power(x); }
#endif
};

#ifdef FILLS_TABLES
INLINE void fill_tables() {
    using D = BatchDecays;
    constexpr u32 END = D::POWERS + 256;
    for (u32 first = 2 * threadIdx.x; first < END; first += 4 * blockDim.x) {
        Vector<double, 2> pairs[2];  // both are in flight
        const auto place = [&](int i) { return min(first + 2 * i * blockDim.x, END - 2); };
        UNROLL
        for (int i = 0; i < 2; ++i) {
            const u32 at = place(i);
            const bool is_power = at >= D::POWERS, is_zero = at / D::COPIES == D::LAST;
            const int x = is_power ? at - D::POWERS + D::LOWEST : -(at / D::COPIES);
            pairs[i] = Vector<double, 2>::of([&](int e) { return is_zero ? 0 : byte_power(x + e * is_power); });
        }
        UNROLL
        for (int i = 0; i < 2; ++i) store(D::table() + place(i), pairs[i]);
    }
    __syncthreads();
}
#endif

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
        using D = BatchDecays;
        const int peak = batch_extreme<true>(batch, at);
        const auto term = [&](int k) {
            if constexpr (is_in_words<At> && compares_in_pairs<T>) {
                constexpr u32 BIAS = is_signed_integer<T> ? Packed<T>::TOP : 0;
                const u32 gaps = (u8(peak) * 0x01010101u ^ BIAS) - (Packed<T>::word(batch, k / 4) ^ BIAS);
                // A byte is compared as the upper one of a half. The product then picks it, and makes it an address.
                const u32 capped = extreme_pair<u8, false, false>(k % 2 ? gaps : gaps << 8, D::LAST * 0x01000100);
                return D::at(__dp4a(capped, D::STEP << (k % 4 / 2 * 16 + 8), D::own_copy()));
            } else {
                const u32 gap = at.keeps(k) ? min(u32(peak - int(batch[k])), D::LAST) : D::LAST;
                return D::at(gap * D::STEP + D::own_copy());
            }
        };
        const double part = (N > 1 ? tree_sum<N>(term) : at.keeps(0)) * D::power(peak);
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
