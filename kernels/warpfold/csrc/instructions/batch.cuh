// Sums and tests over a batch. Elements of one or two bytes go a word at a time where they can: one by one,
// they would run out of instructions before memory ran out of bandwidth.
#pragma once
#include "core/pairs.cuh"
#include "instructions/protocol.cuh"

template <class T, int N> constexpr bool fills_words = sizeof(T) < 4 && N * sizeof(T) % 4 == 0;

template <class T> struct Packed {
    static constexpr int PER_WORD = 4 / sizeof(T);
    static constexpr u32 TOP = sizeof(T) == 1 ? 0x80808080 : 0x80008000;

    // Free: the engine took the elements out of such a word, and the compiler cancels the two.
    template <int N> static INLINE u32 word(const T (&batch)[N], int w) {
        return Vector<T, PER_WORD>::of([&](int i) { return batch[w * PER_WORD + i]; }).words[0];
    }

    // Sets the top bit of each nonzero element, and clears all other bits.
    static INLINE u32 mark_nonzero(u32 word) { return (((word & ~TOP) + ~TOP) | (is_float<T> ? 0 : word)) & TOP; }
};

// By bits, so subnormals and NaNs are nonzero and −0 is not.
template <class T> INLINE bool is_nonzero(T value) {
    using Bits = Unsigned<sizeof(T)>;
    return (bit_cast<Bits>(value) & Bits(Bits(~Bits(0)) >> is_float<T>)) != 0;
}

template <class F> INLINE bool is_nonzero(Complex<F> value) { return is_nonzero(value.real) | is_nonzero(value.imag); }

template <class T, int N> INLINE u32 count_nonzero(const T (&batch)[N]) {
    using P = Packed<T>;
    if constexpr (fills_words<T, N>)
        return tree_sum<N / P::PER_WORD>([&](int w) { return __popc(P::mark_nonzero(P::word(batch, w))); });
    else return tree_sum<N>([&](int k) { return u32(is_nonzero(batch[k])); });
}

// The greatest or the least of a batch, or its greatest magnitude if that is of floats. NaN wins.
template <bool Greatest, bool OfMagnitudes = false, class T, int N, class At>
INLINE Wide<T> batch_extreme(const T (&batch)[N], At) {
    using P = Packed<T>;
    if constexpr (is_in_words<At> && is_same<T, boolean>) {
        if constexpr (Greatest)
            return tree<N / 4>([&](int w) { return P::word(batch, w); }, [](u32 a, u32 b) { return a | b; }) != 0;
        else
            return tree<N / 4>([&](int w) { return P::mark_nonzero(P::word(batch, w)); },
                               [](u32 a, u32 b) { return a & b; }) == P::TOP;
    } else if constexpr (is_in_words<At> && compares_in_pairs<T>) {
        const auto word = [&](int w) { return P::word(batch, w) & (OfMagnitudes ? ~P::TOP : ~0u); };
        return widen(extreme_in_words<T, Greatest, true, N / P::PER_WORD>(word));
    } else if constexpr (is_same<T, boolean>) {
        const auto bits = [&](int k) { return u32(batch[k].bits); };
        return tree<N>(bits, [](u32 a, u32 b) { return Greatest ? a | b : min(a, b); }) != 0;
    } else {
        const auto item = [&](int k) {
            if constexpr (OfMagnitudes) return fabs(widen(batch[k]));
            else return widen(batch[k]);
        };
        return tree<N>(item, [](Wide<T> a, Wide<T> b) { return Greatest ? max(a, b) : min(a, b); });
    }
}

// The sum of a batch of bytes, each times 1 or, if Squared, times itself.
template <bool Squared, class T, int N> INLINE Wide<T> sum_bytes(const T (&batch)[N]) {
    Wide<T> sum = 0;
    UNROLL
    for (int w = 0; w < N / 4; ++w) {
        const Wide<T> word = Packed<T>::word(batch, w);
        sum = __dp4a(word, Squared ? word : Wide<T>(0x01010101), sum);
    }
    return sum;
}

// Of a batch's items in its `group`th eight bytes. The product of those in four fits in 32 bits.
template <class T, int N, class At> INLINE auto product_of_8_bytes(const T (&batch)[N], int group, At) {
    constexpr int PER_WORD = Packed<T>::PER_WORD;
    const auto half = [&](int h) {
        if constexpr (is_in_words<At> && sizeof(T) == 1 && !is_same<T, boolean> && N % 8 == 0) {
            const Wide<T> one = Packed<T>::word(batch, 2 * group), other = Packed<T>::word(batch, 2 * group + 1);
            const auto pair = [&](int k) { return __dp4a(Wide<T>(one & 0xffu << 8 * k), other, Wide<T>(0)); };
            return pair(2 * h) * pair(2 * h + 1);
        } else {
            const int first = (2 * group + h) * PER_WORD;
            const auto factor = [&](int k) { return first + k < N ? widen(batch[first + k]) : Wide<T>(1); };
            return tree<PER_WORD>(factor, [](Wide<T> a, Wide<T> b) { return a * b; });
        }
    };
    return If<is_signed_integer<T>, i64, u64>(half(0)) * half(1);
}

// Small integers are summed in 32 bits, which takes half the instructions of 64.
template <class Total, class T, int N> INLINE Total batch_sum(const T (&batch)[N]) {
    if constexpr (is_same<T, boolean>) return Total(count_nonzero(batch));
    else if constexpr (sizeof(T) == 1 && N % 4 == 0) return Total(sum_bytes<false>(batch));
    else if constexpr (is_small_integer<T>) return Total(tree_sum<N>([&](int k) { return widen(batch[k]); }));
    else return tree_sum<N>([&](int k) { return convert<Total>(batch[k]); });
}

template <class T, int N> INLINE u64 batch_sum_of_squares(const T (&batch)[N]) {
    static_assert(is_small_integer<T>);
    if constexpr (is_same<T, boolean>) return count_nonzero(batch);
    else if constexpr (sizeof(T) == 1 && N % 4 == 0) return u32(sum_bytes<true>(batch));
    else
        return tree_sum<N>([&](int k) { return If<sizeof(T) == 1, u32, u64>(u32(widen(batch[k]) * widen(batch[k]))); });
}
