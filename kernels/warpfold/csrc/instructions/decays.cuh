// Exponentials of integers, which are looked up: that is far cheaper than a float64 exp.
#pragma once
#include "instructions/batch.cuh"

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
    // Each lane of a half-warp has its own copy in shared memory, in its own banks. For bytes, their powers follow.
    static constexpr u32 COPIES = 16, STEP = COPIES * sizeof(double), POWERS = (LAST + 1) * COPIES;
    static constexpr u32 END = POWERS + (sizeof(T) == 1 ? 256 : 0);
    static constexpr int LOWEST = is_signed_integer<T> ? -128 : 0;
    static INLINE double* table() {
        __shared__ __align__(16) double entries[END];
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
    for (u32 first = 2 * threadIdx.x; first < D::END; first += 4 * blockDim.x) {
        Vector<double, 2> pairs[2];  // both are in flight
        const auto place = [&](int i) { return min(first + 2 * i * blockDim.x, D::END - 2); };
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

// The sum of e^(value − peak) over a batch of integers, whose greatest is `peak`.
template <class T, int N, class At> INLINE double sum_of_decays(const T (&batch)[N], Wide<T> peak, At at) {
    using D = BatchDecays;
    const auto term = [&](int k) {
        if constexpr (is_in_words<At> && compares_in_pairs<T>) {
            constexpr u32 BIAS = is_signed_integer<T> ? Packed<T>::TOP : 0, ONES = Packed<T>::TOP >> 8 * sizeof(T) - 1;
            const u32 peaks = Unsigned<sizeof(T)>(peak) * ONES;
            const u32 gaps = (peaks ^ BIAS) - (Packed<T>::word(batch, k / Packed<T>::PER_WORD) ^ BIAS);
            // A byte is compared as the upper one of a half. The product then picks a gap, and makes it an address.
            constexpr u32 UPPER = sizeof(T) == 1 ? 8 : 0;
            const u32 capped =
                extreme_pair<u16, false, false>(k % 2 ? gaps : gaps << UPPER, D::LAST * 0x10001 << UPPER);
            return D::at(__dp4a(capped, D::STEP << (k * sizeof(T) % 4 / 2 * 16 + UPPER), D::own_copy()));
        } else {
            using Gap = Unsigned<sizeof(Wide<T>)>;
            const u32 gap = at.keeps(k) ? min(Gap(peak) - Gap(widen(batch[k])), Gap(D::LAST)) : D::LAST;
            return D::at(gap * D::STEP + D::own_copy());
        }
    };
    return N > 1 ? tree_sum<N>(term) : at.keeps(0);
}
