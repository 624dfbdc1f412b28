// The part of CUDA that warpfold's kernels use, for a host compiler.
#pragma once
#include "machine.h"

static Machine* machine;

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one after another
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define memcpy __builtin_memcpy

constexpr int warpSize = 32;

inline void __syncthreads() { machine->sync_block(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { machine->fault("trap"); }

// Every thread leaves a barrier before any passes the next, so three make a count safe to reset.
inline int __syncthreads_count(int vote) {
    static int votes;
    votes += vote != 0;
    __syncthreads();
    const int count = votes;
    __syncthreads();
    votes = 0;
    __syncthreads();
    return count;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

inline const unsigned* exchange_in_warp(unsigned mask, unsigned value) {
    if (~mask) machine->fault("a shuffle or vote must name the whole warp");
    return machine->exchange(value);
}

inline void __syncwarp(unsigned mask = ~0u) { exchange_in_warp(mask, 0); }

// The value of lane `from`, counted within this lane's `width`; its own, if there is no such lane.
template <class T> T value_of_lane(unsigned mask, T value, unsigned from, unsigned width) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    const unsigned lane = threadIdx.x % 32, source = from < width ? lane / width * width + from : lane;
    unsigned words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    for (unsigned& word : words) word = exchange_in_warp(mask, word)[source];
    memcpy(&value, words, sizeof(T));
    return value;
}

#define SHUFFLE(name, from)                                                                 \
    template <class T> auto name(unsigned mask, T value, unsigned n, unsigned width = 32) { \
        return value_of_lane(mask, +value, from, width);                                    \
    }
SHUFFLE(__shfl_sync, n % width)
SHUFFLE(__shfl_up_sync, threadIdx.x % width - n)
SHUFFLE(__shfl_down_sync, threadIdx.x % width + n)
SHUFFLE(__shfl_xor_sync, threadIdx.x % width ^ n)

inline unsigned __match_any_sync(unsigned mask, unsigned value) {
    const unsigned* values = exchange_in_warp(mask, value);
    unsigned equal = 0;
    for (int lane = 0; lane < 32; ++lane) equal |= unsigned(values[lane] == value) << lane;
    return equal;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) { return __match_any_sync(mask, vote) ^ (vote ? 0 : ~0u); }
inline int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, !vote) == 0; }

// Cache hints mean nothing here.
#define HINTED_LOAD(name) \
    template <class T> T name(const T* from) { return *from; }
#define HINTED_STORE(name) \
    template <class T> void name(T* to, T value) { *to = value; }
HINTED_LOAD(__ldg)
HINTED_LOAD(__ldca)
HINTED_LOAD(__ldcg)
HINTED_LOAD(__ldcs)
HINTED_LOAD(__ldlu)
HINTED_LOAD(__ldcv)
HINTED_STORE(__stcg)
HINTED_STORE(__stcs)
HINTED_STORE(__stwt)

template <class T> T* shared_memory() { return static_cast<T*>(machine->shared); }

inline void expect_aligned(const void* pointer, int bytes) {
    if (reinterpret_cast<unsigned long long>(pointer) % bytes) machine->fault("misaligned address");
}

// A thread runs undisturbed between barriers, so plain updates are atomic.
#define ATOMIC(name, update)                      \
    template <class A> A name(A* cell, A value) { \
        const A old = *cell;                      \
        *cell = update;                           \
        return old;                               \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicAnd, old bitand value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMax, old > value ? old : value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicExch, value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <class A> A atomicCAS(A* cell, A expected, A value) {
    const A old = *cell;
    if (old == expected) *cell = value;
    return old;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __brev(unsigned bits) {
    unsigned reversed = 0;
    for (int i = 0; i < 32; ++i) reversed |= (bits >> i & 1) << (31 - i);
    return reversed;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i)
        result |= (((unsigned long long)high << 32 | low) >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
    return result;
}

template <class Word> Word __dp4a(Word a, Word b, Word sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (a << shift >> 24) * (b << shift >> 24);
    return sum;
}

inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __saturatef(float x) { return x > 0 ? __builtin_fminf(x, 1) : 0; }

#define SAME_BITS(name, To, From)      \
    inline To name(From from) {        \
        To to;                         \
        memcpy(&to, &from, sizeof to); \
        return to;                     \
    }
SAME_BITS(__float_as_int, int, float)
SAME_BITS(__float_as_uint, unsigned, float)
SAME_BITS(__int_as_float, float, int)
SAME_BITS(__uint_as_float, float, unsigned)
SAME_BITS(__double_as_longlong, long long, double)
SAME_BITS(__longlong_as_double, double, long long)

// Namespaced, so that they do not collide with the C library's symbols.
namespace warpfold {
#define MATH(name)                                                                                            \
    template <class... Rest> float name(float x, Rest... rest) { return __builtin_##name##f(x, rest...); }    \
    template <class... Rest> float name##f(float x, Rest... rest) { return __builtin_##name##f(x, rest...); } \
    template <class... Rest> double name(double x, Rest... rest) { return __builtin_##name(x, rest...); }
MATH(fabs)
MATH(fmax)
MATH(fmin)
MATH(fma)
MATH(copysign)
MATH(fmod)
MATH(ldexp)
MATH(sqrt)
MATH(cbrt)
MATH(hypot)
MATH(pow)
MATH(exp)
MATH(exp2)
MATH(expm1)
MATH(log)
MATH(log2)
MATH(log10)
MATH(log1p)
MATH(sin)
MATH(cos)
MATH(tan)
MATH(tanh)
MATH(atan2)
MATH(erf)
MATH(floor)
MATH(ceil)
MATH(trunc)
MATH(rint)
MATH(round)
inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return exp(x); }
inline float __logf(float x) { return log(x); }
inline float __log2f(float x) { return log2(x); }
template <class A> A abs(A x) { return x <= 0 ? 0 - x : x; }
template <class F> bool isnan(F x) { return __builtin_isnan(x); }
template <class F> bool isinf(F x) { return __builtin_isinf(x); }
template <class F> bool isfinite(F x) { return __builtin_isfinite(x); }
template <class F> bool signbit(F x) { return __builtin_signbit(x); }
}  // namespace warpfold

inline float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude = exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
                            : exponent     ? (1024 + fraction) * 0x1p-25f * float(1 << exponent)
                                           : fraction * 0x1p-24f;
    return bits >> 15 ? -magnitude : magnitude;
}

inline unsigned short float_to_half(float value) {
    const unsigned short sign = __builtin_signbit(value) ? 0x8000 : 0;
    const float magnitude = __builtin_fabsf(value);
    if (value != value) return 0x7fff;
    if (magnitude >= 65520) return sign | 0x7c00;
    const int exponent = magnitude < 0x1p-14f ? -14 : __builtin_ilogbf(magnitude);
    // A significand that rounds up to 2048 carries into the exponent, as it should.
    return sign | (((exponent + 14) << 10) + int(__builtin_rintf(__builtin_ldexpf(magnitude, 10 - exponent))));
}

template <class... Parameters> void call_kernel(void (*kernel)(Parameters...), void** arguments) {
    struct Call {
        Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    Call{kernel, *static_cast<Parameters*>(*arguments++)...};  // braces evaluate left to right
}
