// The atomics that CUDA lacks, under the names that ReductionOp.atomic_name gives.
#pragma once
#include "core/arithmetic.cuh"

// Elements of one or two bytes are swapped within their aligned word, whose other bytes stay as they are.
template <class A, class Update> INLINE void update_atomically(A* cell, Update update) {
    using Bits = Unsigned<sizeof(A)>;
    using Word = If<sizeof(A) == 8, u64, u32>;
    const u32 byte = sizeof(A) < 4 ? reinterpret_cast<u64>(cell) % 4 : 0;
    Word* word = reinterpret_cast<Word*>(reinterpret_cast<u8*>(cell) - byte);
    Word seen = *const_cast<volatile Word*>(word);
    while (true) {
        const Bits old = seen >> 8 * byte, changes = old ^ bit_cast<Bits>(A(update(bit_cast<A>(old))));
        if (!changes) return;
        const Word found = atomicCAS(word, seen, seen ^ Word(changes) << 8 * byte);
        if (found == seen) return;
        seen = found;
    }
}

template <class A> INLINE void atomicMul(A* cell, A value) {
    update_atomically(cell, [=](A old) { return old * value; });
}

// Floats order as signed integers when positive and in reverse as unsigned ones when negative, so one
// integer atomic does the work. A NaN is entered as the bit pattern that beats everything.
template <bool Largest, class F> INLINE void atomic_extreme(F* cell, F value) {
    using Bits = Unsigned<sizeof(F)>;
    using Signed = If<sizeof(F) == 4, i32, i64>;
    const Bits bits = value != value ? ~Bits(0) >> Largest : bit_cast<Bits>(value);
    if (Signed(bits) >= 0) {
        if (Largest) ::atomicMax(reinterpret_cast<Signed*>(cell), Signed(bits));
        else ::atomicMin(reinterpret_cast<Signed*>(cell), Signed(bits));
    } else {
        if (Largest) ::atomicMin(reinterpret_cast<Bits*>(cell), bits);
        else ::atomicMax(reinterpret_cast<Bits*>(cell), bits);
    }
}

template <class A> INLINE void atomicMax(A* cell, A value) {
    if constexpr (is_float<A>) atomic_extreme<true>(cell, value);
    else ::atomicMax(cell, value);
}

template <class A> INLINE void atomicMin(A* cell, A value) {
    if constexpr (is_float<A>) atomic_extreme<false>(cell, value);
    else ::atomicMin(cell, value);
}

// CUDA has 64-bit add and bitwise atomics for unsigned integers only; the bits are the same.
template <class A> using Native = If<is_same<A, i64>, u64, A>;
template <class A> INLINE void atomicAdd(A* cell, A value) { ::atomicAdd((Native<A>*)cell, Native<A>(value)); }
template <class A> INLINE void atomicAnd(A* cell, A value) { ::atomicAnd((Native<A>*)cell, Native<A>(value)); }
template <class A> INLINE void atomicOr(A* cell, A value) { ::atomicOr((Native<A>*)cell, Native<A>(value)); }
template <class A> INLINE void atomicXor(A* cell, A value) { ::atomicXor((Native<A>*)cell, Native<A>(value)); }

// Counts one arrival of `expected` and says whether it was the last, which leaves the counter at zero.
// It publishes the caller's writes and acquires the earlier arrivals', more cheaply than two __threadfence().
INLINE bool arrive(u32* counter, u32 expected) {
#ifdef __CUDA_ARCH__
    u32 before;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(expected - 1) : "memory");
#else
    const u32 before = atomicInc(counter, expected - 1);
#endif
    return before == expected - 1;
}
