// A value and its position as one unsigned number, so that the top k are simply the k greatest keys.
// Keys of one row all differ, and none is 0, which stands for no key. It follows the definitions of T and LARGEST.
#pragma once
#include "core/pairs.cuh"
#include "collective/key128.cuh"

// A value's place in the order, in the top bits. Values that tie have one rank.
using Rank = If<sizeof(T) == 8, u64, u32>;
using Key = If<KEY_BYTES == 16, Key128, Unsigned<KEY_BYTES>>;
using Bits = Unsigned<sizeof(T)>;

constexpr int SPARE_BITS = 8 * (sizeof(Rank) - sizeof(T));
constexpr Rank RANK_BITS = ~Rank(0) << SPARE_BITS, TOP_BIT = SIGN_BIT<Rank>;

template <class Value> INLINE Rank rank_of(Value value) {
    Rank bits = Rank(bit_cast<Bits>(value)) << SPARE_BITS;
    if constexpr (is_float<Value>) {
        // Read as a float, even the bits of an f16 keep their order. Adding zero turns −0 into +0.
        using F = Wide<Value>;
        const F number = bit_cast<F>(bits);
        const bool is_nan = is_same<Value, f16> ? !(fabs(number) <= bit_cast<float>(0x7c000000)) : number != number;
        bits = is_nan ? ~TOP_BIT : bit_cast<Rank>(number + F(0));
#if __CUDA_ARCH__ >= 800
        // In one instruction less: here a maximum turns any NaN into those bits.
        if constexpr (is_same<Value, float>) bits = bit_cast<Rank>(max(number + F(0), -Format<F>::infinity()));
#endif
        bits ^= Rank(If<sizeof(Rank) == 8, i64, i32>(bits) >> (8 * sizeof(Rank) - 1)) | TOP_BIT;
    } else if constexpr (is_same<Value, boolean>) {
        bits = Rank(bits != 0) << SPARE_BITS;
    } else if constexpr (is_signed_integer<Value>) {
        bits ^= TOP_BIT;
    }
    return (LARGEST ? bits : ~bits) & RANK_BITS;
}

// The ranks of a word's narrow values, each in its value's place: that takes as many instructions as one would.
template <class Value> INLINE u32 ranks_in_word(u32 word) {
    constexpr u32 TOPS = sizeof(Value) == 1 ? 0x80808080 : 0x80008000;
    if constexpr (is_half<Value>) {
#if __CUDA_ARCH__ >= 800
        // Times one plus zero turns −0 into +0; a maximum with −∞ turns any NaN into 0x7fff.
        if constexpr (is_same<Value, f16>)
            asm("fma.rn.f16x2 %0, %0, %1, %2; max.NaN.f16x2 %0, %0, %3;"
                : "+r"(word)
                : "r"(0x3c003c00), "r"(0), "r"(0xfc00fc00));
        else
            asm("fma.rn.bf16x2 %0, %0, %1, %2; max.NaN.bf16x2 %0, %0, %3;"
                : "+r"(word)
                : "r"(0x3f803f80), "r"(0), "r"(0xff80ff80));
        word ^= (word >> 15 & 0x10001) * 0x7fff ^ TOPS;
#else
        return rank_of(Value{u16(word)}) >> 16 | rank_of(Value{u16(word >> 16)});
#endif
    } else if constexpr (is_same<Value, boolean>) {
        word = ((word & ~TOPS) + ~TOPS | word) >> 7 & 0x01010101;
    } else if constexpr (is_signed_integer<Value>) {
        word ^= TOPS;
    }
    return LARGEST ? word : ~word;
}

// Without their spare bits.
template <int N> INLINE Vector<Bits, N> ranks_of(Vector<T, N> vector) {
    Vector<Bits, N> ranks;
    UNROLL
    for (int w = 0; w < N / Vector<Bits, N>::PER_WORD; ++w) {
        if constexpr (Vector<Bits, N>::PER_WORD > 1) ranks.words[w] = ranks_in_word<T>(vector.words[w]);
        else ranks.words[w] = rank_of(vector[w]) >> SPARE_BITS;
    }
    return ranks;
}

// Rank i, with `spare` in its spare bits.
template <int N> INLINE Rank rank_at(Vector<Bits, N> ranks, int i, u32 spare = 0) {
    if constexpr (sizeof(T) >= 4) return ranks[i];
    else if constexpr (sizeof(T) == 2) return __byte_perm(spare, ranks.words[i / 2], 0x5410 + i % 2 * 0x2200);
    else return __byte_perm(spare, ranks.words[i / 4], 0x4210 + i % 4 * 0x1000);
}

// The value that has this rank. That of a zero or a NaN may have had other bits.
INLINE T value_of(Rank rank) {
    Rank bits = LARGEST ? rank : ~rank;
    if constexpr (is_float<T>) bits = bits & TOP_BIT ? bits ^ TOP_BIT : ~bits;
    else if constexpr (is_signed_integer<T>) bits ^= TOP_BIT;
    return bit_cast<T>(Bits(bits >> SPARE_BITS));
}

// No value has a lower rank.
INLINE T worst_value() {
    if constexpr (is_float<T> && LARGEST) return convert<T>(-Format<Wide<T>>::infinity());
    else return value_of(0);
}

INLINE bool is_shared_by_other_bits(T value) {
    const Bits bits = bit_cast<Bits>(value);
    return is_float<T> && (bits == 0 || bits == Bits(~SIGN_BIT<Bits>));
}

// The position goes in inverted, so that the first of a tie is the greatest.
template <class K = Key> INLINE K key_of(Rank rank, Index position) {
    if constexpr (sizeof(K) == 4) return rank | (~u32(position) & ~RANK_BITS);
    else if constexpr (sizeof(K) == 8) return u64(rank) << 32 | ~u32(position);
    else return K(rank, ~u64(position));
}

template <int N> INLINE Key key_at(Vector<Bits, N> ranks, int i, Index position) {
    if constexpr (sizeof(Key) == 4) return rank_at(ranks, i, ~u32(position));
    else return key_of(rank_at(ranks, i), position);
}

template <class K> INLINE void order(K& first, K& second) {
    const K one = first, other = second;
    first = one > other ? one : other;
    second = one > other ? other : one;
}

#ifdef __CUDA_ARCH__
// The compiler would see a maximum and a minimum, and compare for each.
INLINE void order(u64& first, u64& second) {
    asm("{.reg .pred p; setp.gt.u64 p, %2, %3; selp.b64 %0, %2, %3, p; selp.b64 %1, %3, %2, p;}"
        : "=&l"(first), "=&l"(second)
        : "l"(first), "l"(second));
}
#endif

INLINE Rank rank_in(u32 key) { return key & RANK_BITS; }
INLINE Rank rank_in(u64 key) { return key >> 32; }
INLINE Rank rank_in(Key128 key) { return key.high; }
INLINE Index position_in(u32 key) { return ~key & u32(~RANK_BITS); }
INLINE Index position_in(u64 key) { return ~u32(key); }
INLINE u64 position_in(Key128 key) { return ~key.low; }

// Most values are met only here, so they are compared as they are and only the winner is ranked.
template <class Value, int N> INLINE Rank best_rank(Vector<Value, N> vector) {
    const auto item = [&](int i) { return vector[i]; };
    if constexpr (compares_in_pairs<Value> && N * sizeof(Value) >= 4) {
        // NaN is greatest: it wins a maximum, and loses a minimum.
        const auto word = [&](int w) { return vector.words[w]; };
        return rank_of(extreme_in_words<Value, LARGEST, LARGEST, N * sizeof(Value) / 4>(word));
    } else if constexpr (is_same<Value, float>) {
        return rank_of(tree<N>(item, [](float a, float b) { return LARGEST ? max(a, b) : fmin(a, b); }));
    } else if constexpr (is_float<Value>) {
        return tree<N>([&](int i) { return rank_of(vector[i]); }, max<Rank>);
    } else {
        using Number = If<is_same<Value, boolean>, u8, Value>;
        const auto best = tree<N>([&](int i) { return widen(bit_cast<Number>(vector[i])); },
                                  [](auto a, auto b) { return LARGEST ? max(a, b) : min(a, b); });
        return rank_of(bit_cast<Value>(Number(best)));
    }
}
