// As much of a 128-bit unsigned integer as sorting and selecting need. NVRTC's own is not on every platform.
#pragma once
#include "core/types.cuh"

struct alignas(16) Key128 {
    u64 low, high;

    Key128() = default;
    INLINE Key128(u64 low) : low(low), high(0) {}
    INLINE Key128(u64 high, u64 low) : low(low), high(high) {}
    INLINE explicit operator u32() const { return low; }
};

INLINE bool operator==(Key128 a, Key128 b) { return (a.low == b.low) & (a.high == b.high); }
INLINE bool operator!=(Key128 a, Key128 b) { return !(a == b); }
INLINE bool operator<(Key128 a, Key128 b) {
#ifdef __CUDA_ARCH__
    u32 borrow;  // in half the instructions of comparing both halves
    asm("{.reg .u64 d; sub.cc.u64 d, %1, %2; subc.cc.u64 d, %3, %4; subc.u32 %0, 0, 0;}"
        : "=r"(borrow)
        : "l"(a.low), "l"(b.low), "l"(a.high), "l"(b.high));
    return borrow;
#else
    return a.high == b.high ? a.low < b.low : a.high < b.high;
#endif
}
INLINE bool operator>(Key128 a, Key128 b) { return b < a; }
INLINE bool operator<=(Key128 a, Key128 b) { return !(b < a); }
INLINE bool operator>=(Key128 a, Key128 b) { return !(a < b); }
INLINE Key128 operator~(Key128 a) { return {~a.high, ~a.low}; }
INLINE Key128 operator+(Key128 a, Key128 b) { return {a.high + b.high + (a.low + b.low < a.low), a.low + b.low}; }
INLINE Key128 operator-(Key128 a, Key128 b) { return {a.high - b.high - (a.low < b.low), a.low - b.low}; }

INLINE Key128 operator<<(Key128 a, u32 shift) {
    if (shift >= 64) return {a.low << (shift - 64), 0};
    return {a.high << shift | a.low >> 1 >> (63 - shift), a.low << shift};
}

INLINE Key128 operator>>(Key128 a, u32 shift) {
    if (shift >= 64) return a.high >> (shift - 64);
    return {a.high >> shift, a.low >> shift | a.high << 1 << (63 - shift)};
}

INLINE u32 bit_width(u32 number) { return 32 - __clz(number); }
INLINE u32 bit_width(u64 number) { return 64 - __clzll(number); }
INLINE u32 bit_width(Key128 number) { return number.high ? 64 + bit_width(number.high) : bit_width(number.low); }
