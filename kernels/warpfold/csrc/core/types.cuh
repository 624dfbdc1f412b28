// Element types and the conversions between them. No CUDA header is included: parsing cuda_fp16.h
// alone takes longer than compiling a kernel.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};
struct boolean {
    u8 bits;
};  // any byte but 0 is true, as in NumPy
struct e4m3 {
    u8 bits;
};  // it has no infinity, and 0x7f is NaN
struct e5m2 {
    u8 bits;
};
template <class F> struct Complex {
    F real, imag;
};
using c64 = Complex<float>;
using c128 = Complex<double>;
struct alignas(16) u128 {
    u64 low, high;
    __device__ bool operator==(u128 other) const { return low == other.low && high == other.high; }
};  // bits to be moved

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
constexpr int WARP = 32;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool, class Yes, class No> struct Choice {
    using Type = Yes;
};
template <class Yes, class No> struct Choice<false, Yes, No> {
    using Type = No;
};
template <bool Condition, class Yes, class No> using If = typename Choice<Condition, Yes, No>::Type;

template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_fp8 = is_same<T, e4m3> || is_same<T, e5m2>;
template <class T> constexpr bool is_complex = is_same<T, c64> || is_same<T, c128>;
template <class T> constexpr bool is_float = is_fp8<T> || is_half<T> || is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_signed_integer =
    is_same<T, i8> || is_same<T, i16> || is_same<T, i32> || is_same<T, i64>;
template <class T> constexpr bool is_small_integer = !is_float<T> && sizeof(T) <= 2;

template <int Bytes> using Unsigned =
    If<Bytes == 1, u8, If<Bytes == 2, u16, If<Bytes == 4, u32, If<Bytes == 8, u64, u128>>>>;

// The type that holds a T in a register, exactly.
template <class T> using Wide = If<sizeof(T) >= 4, T, If<is_float<T>, float, If<is_signed_integer<T>, i32, u32>>>;

// The floating-point type in which statistics of T are worked out.
template <class T> using Real = If<is_float<T>, Wide<T>, If<is_same<T, c64>, float, double>>;

// body(Constant<0>) … body(Constant<N − 1>): a loop that is sure to unroll, however large its body.
template <int Value> struct Constant {
    static constexpr int VALUE = Value;
};
template <int N, class Body> INLINE void for_each_constant(Body body) {
    if constexpr (N > 0) {
        for_each_constant<N - 1>(body);
        body(Constant<N - 1>{});
    }
}

template <class To, class From> INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

#ifdef __CUDA_ARCH__
INLINE float half_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 float_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

INLINE u16 float_to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
    u16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    return rounded;
#else
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Rounding to odd on the way through float makes the second rounding, to a half, the only one that shows.
INLINE float round_to_odd(double value) {
    const float nearest = float(value);
    if (double(nearest) == value || value != value) return nearest;
    return bit_cast<float>((bit_cast<u32>(nearest) - (fabs(double(nearest)) > fabs(value))) | 1);
}

template <class To> INLINE To double_to_half(double value) {
#if __CUDA_ARCH__ >= 900
    u16 bits;
    if constexpr (is_same<To, f16>) asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    else asm("cvt.rn.bf16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    return {bits};
#else
    return {is_same<To, f16> ? float_to_half(round_to_odd(value)) : float_to_bfloat(round_to_odd(value))};
#endif
}

// One of two neighbours, as float16, which holds every fp8 value.
INLINE f16 half_of_pair(e5m2 first, e5m2 second, int which) { return {u16((which ? second : first).bits << 8)}; }
INLINE f16 half_of_pair(e4m3 first, e4m3 second, int which) {
#if __CUDA_ARCH__ >= 900
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(first.bits | second.bits << 8)));
    return {u16(halves >> 16 * which)};
#else
    const u32 bits = (which ? second : first).bits;
    const float scaled = half_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    return {(bits & 0x7f) == 0x7f ? u16(0x7fff) : float_to_half(scaled * 256)};
#endif
}

// Past the largest value, e5m2 has an infinity, and e4m3 only NaN.
template <class To> INLINE To float_to_fp8(float value) {
#if __CUDA_ARCH__ >= 900
    u16 pair;  // the instruction stops at the largest value, whose code is the one before
    if constexpr (is_same<To, e4m3>) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    return {u8(pair + (is_same<To, e4m3> ? fabs(value) > 464 : fabs(value) >= 61440))};
#else
    constexpr int FRACTION_BITS = is_same<To, e4m3> ? 3 : 2, LEAST = is_same<To, e4m3> ? -6 : -14;
    constexpr int BEYOND = is_same<To, e4m3> ? 0x7f : 0x7c;
    const float size = fmin(fabs(value), 0x1p17f);
    const int own = int(bit_cast<u32>(size) >> 23) - 127, exponent = own < LEAST ? LEAST : own;
    const int code = ((exponent - LEAST) << FRACTION_BITS) + int(rint(ldexp(size, FRACTION_BITS - exponent)));
    return {u8((bit_cast<u32>(value) >> 24 & 0x80) | (value != value ? 0x7f : code < BEYOND ? code : BEYOND))};
#endif
}

template <class T> INLINE Wide<T> widen(T value) { return value; }
INLINE float widen(f16 value) { return half_to_float(value.bits); }
INLINE float widen(bf16 value) { return bit_cast<float>(u32(value.bits) << 16); }
INLINE float widen(e4m3 value) { return widen(half_of_pair(value, value, 0)); }
INLINE float widen(e5m2 value) { return widen(half_of_pair(value, value, 0)); }
INLINE u32 widen(boolean value) { return value.bits != 0; }

// NumPy's astype: floats round to nearest, once; integers wrap.
template <class To, class From> INLINE To convert(From from) {
    if constexpr (is_same<To, From>) {
        return from;
    } else if constexpr (is_complex<To>) {
        if constexpr (is_complex<From>) return {Real<To>(from.real), Real<To>(from.imag)};
        else return {convert<Real<To>>(from), 0};
    } else if constexpr (is_complex<From>) {
        return is_same<To, boolean> && from.imag != 0 ? convert<To>(1) : convert<To>(from.real);
    } else if constexpr (is_same<To, boolean>) {
        return {widen(from) != 0};
    } else if constexpr (is_half<To> && !is_same<Wide<From>, float>) {
        return double_to_half<To>(double(widen(from)));
    } else if constexpr (is_half<To> || is_fp8<To>) {
        const float value = is_same<Wide<From>, float> ? float(widen(from)) : round_to_odd(double(widen(from)));
        if constexpr (is_fp8<To>) return float_to_fp8<To>(value);
        else return {is_same<To, f16> ? float_to_half(value) : float_to_bfloat(value)};
    } else if constexpr (is_float<From> && !is_float<To>) {
        const auto value = widen(from);
        return value < 0 ? To(i64(value)) : To(u64(value));
    } else {
        return To(widen(from));
    }
}
