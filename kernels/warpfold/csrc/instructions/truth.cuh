// any, all and count_nonzero. They test bits, so subnormals and NaNs are true and −0 is false.
#pragma once
#include "core/memory.cuh"
#include "instructions/protocol.cuh"

template <class T> INLINE bool is_nonzero(T value) {
    using Bits = Unsigned<sizeof(T)>;
    return (bit_cast<Bits>(value) & Bits(Bits(~Bits(0)) >> is_float<T>)) != 0;
}

// Elements of one or two bytes are tested a word at a time: one by one, they would be short of instructions.
template <class T, int N> constexpr bool fills_words = sizeof(T) < 4 && N * sizeof(T) % 4 == 0;

template <class T> struct Lanes {
    static constexpr int PER_WORD = 4 / sizeof(T);
    static constexpr u32 TOP = sizeof(T) == 1 ? 0x80808080 : 0x80008000;

    template <int N> static INLINE u32 word(const T (&batch)[N], int w) {
        return Vector<T, PER_WORD>::of([&](int i) { return batch[w * PER_WORD + i]; }).words[0];
    }

    // Sets the top bit of each nonzero element, and clears all other bits.
    static INLINE u32 mark_nonzero(u32 word) { return (((word & ~TOP) + ~TOP) | (is_float<T> ? 0 : word)) & TOP; }
};

template <class T, int N> INLINE u32 count_nonzero(const T (&batch)[N]) {
    if constexpr (fills_words<T, N>)
        return tree_sum<N / Lanes<T>::PER_WORD>([&](int w) { return __popc(Lanes<T>::mark_nonzero(Lanes<T>::word(batch, w))); });
    else return tree_sum<N>([&](int k) { return u32(is_nonzero(batch[k])); });
}

template <class T> struct CountNonzero {
    using Accumulator = Index;
    using Output = i64;

    static INLINE Accumulator null_accumulator() { return 0; }
    template <int N, class At> static INLINE void reduce(Index& count, const T (&batch)[N], At) { count += count_nonzero(batch); }
    static INLINE Accumulator fuse_accumulators(Index a, Index b) { return a + b; }
    static INLINE Output to_output(Index count, Context) { return count; }
};

// Looks for one element whose truth is Sought: any seeks a true one, all a false one.
template <class T, bool Sought> struct Seek {
    using Accumulator = u32;  // nonzero once found
    using Output = boolean;

    static INLINE Accumulator null_accumulator() { return 0; }

    template <int N, class At> static INLINE void reduce(u32& found, const T (&batch)[N], At) {
        const auto either = [](auto a, auto b) { return a | b; };
        if constexpr (fills_words<T, N>) {
            using L = Lanes<T>;
            constexpr int WORDS = N / L::PER_WORD;
            if constexpr (Sought) found |= L::mark_nonzero(tree<WORDS>([&](int w) { return L::word(batch, w); }, either));
            else found |= tree<WORDS>([&](int w) { return L::mark_nonzero(L::word(batch, w)) ^ L::TOP; }, either);
        } else if constexpr (Sought) {
            using Bits = Unsigned<sizeof(T)>;
            found |= is_nonzero(bit_cast<T>(Bits(tree<N>([&](int k) { return bit_cast<Bits>(batch[k]); }, either))));
        } else {
            found |= tree<N>([&](int k) { return u32(!is_nonzero(batch[k])); }, either);
        }
    }

    static INLINE bool decided(u32 found) { return found != 0; }
    static INLINE Accumulator fuse_accumulators(u32 a, u32 b) { return a | b; }
    static INLINE Output to_output(u32 found, Context) { return {(found != 0) == Sought}; }
};
