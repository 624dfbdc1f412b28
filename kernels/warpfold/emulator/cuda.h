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

inline void __syncthreads() { machine->sync_block(); }
inline void __syncwarp() { machine->exchange(0); }

inline unsigned __shfl_down_sync(unsigned, unsigned value, unsigned distance) {
    const unsigned* values = machine->exchange(value);
    const unsigned from = threadIdx.x % 32 + distance;
    return from < 32 ? values[from] : value;
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned* votes = machine->exchange(vote);
    unsigned mask = 0;
    for (int lane = 0; lane < 32; ++lane) mask |= votes[lane] << lane;
    return mask;
}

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
