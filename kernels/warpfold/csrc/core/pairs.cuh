// The extremes of narrow values, two to an instruction where the hardware has one.
#pragma once
#include "core/memory.cuh"

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)  // the emulator must take the paths that an H100 does
template <class T> constexpr bool compares_in_pairs = is_half<T> || is_small_integer<T>;
#elif __CUDA_ARCH__ >= 800
template <class T> constexpr bool compares_in_pairs = is_half<T>;
#else
template <class T> constexpr bool compares_in_pairs = false;
#endif

// In each half of two words, the greater or the less. Unless KeepsNan, a NaN loses.
template <class T, bool Greater, bool KeepsNan> INLINE u32 extreme_pair(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
#define PAIRWISE(kind)                                                        \
    if constexpr (Greater) asm("max" kind " %0, %0, %1;" : "+r"(a) : "r"(b)); \
    else asm("min" kind " %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (is_same<T, f16> && KeepsNan) {
        PAIRWISE(".NaN.f16x2")
    } else if constexpr (is_same<T, f16>) {
        PAIRWISE(".f16x2")
    } else if constexpr (is_same<T, bf16> && KeepsNan) {
        PAIRWISE(".NaN.bf16x2")
    } else if constexpr (is_same<T, bf16>) {
        PAIRWISE(".bf16x2")
    } else if constexpr (is_signed_integer<T>) {
        PAIRWISE(".s16x2")
    } else {
        PAIRWISE(".u16x2")
    }
#undef PAIRWISE
#elif !defined(__CUDA_ARCH__)
    using Half = If<is_half<T>, T, If<is_signed_integer<T>, i16, u16> >;
    a = Vector<Half, 2>::of([&](int i) {
            const auto x = widen(Vector<Half, 2>{{a}}[i]), y = widen(Vector<Half, 2>{{b}}[i]);
            return convert<Half>(!KeepsNan && x != x ? y : !KeepsNan && y != y ? x : Greater ? max(x, y) : min(x, y));
        }).words[0];
#endif
    return a;
}

// Of the values in word(0 … Words − 1). A byte is compared as the upper one of a half, whose lower does not matter.
template <class T, bool Greater, bool KeepsNan, int Words, class Word> INLINE T extreme_in_words(Word word) {
    const auto pick = [](u32 a, u32 b) { return extreme_pair<T, Greater, KeepsNan>(a, b); };
    u32 pair = tree<Words>(word, pick);
    if constexpr (sizeof(T) == 1) pair = pick(pair, tree<Words>([&](int w) { return word(w) << 8; }, pick));
    return bit_cast<T>(Unsigned<sizeof(T)>(pick(pair, pair << 16) >> (32 - 8 * sizeof(T))));
}
