// Vectors of narrow items at any address: each is shifted out of the two aligned vectors that it lies across.
#pragma once
#include "reduce/inputs.cuh"

// Only aligned vectors that lie wholly within the input are loaded. Offsets count from the first of those.
template <int Width> struct Unaligned {
    using Aligned = Vector<Element<0>, Width>;
    static constexpr int WORDS = Aligned::BYTES / 4;
    static_assert(INPUTS == 1 && (WORDS == 1 || WORDS == 2));
    Aligned low, high;
    Offset at;

    template <class P> INLINE void fill(const Element<0>* input, Offset offset, const P& p) {
        at = offset - Offset(p.first_aligned);
        const Element<0>* from = input + Offset(p.first_aligned) + min(Index(at), p.last_offset) / Width * Width;
        low = load<Width>(from), high = load<Width>(from + Width);
    }

    INLINE Aligned shifted() const {
        const u32 bits = u32(at) * (8 * sizeof(Element<0>));
        if constexpr (WORDS == 1) {
            return {{__funnelshift_r(low.words[0], high.words[0], bits)}};
        } else {
            const u32 words[] = {low.words[0], low.words[1], high.words[0], high.words[1]};
            const auto word = [&](int w) { return bits & 32 ? words[w + 1] : words[w]; };
            return {{__funnelshift_r(word(0), word(1), bits), __funnelshift_r(word(1), word(2), bits)}};
        }
    }

    // For a vector at either end of the input, which `fill` could not load. Past the end it repeats the last item.
    template <class P> INLINE Aligned by_items(const Element<0>* input, const P& p) const {
        const Element<0>* first = input + Offset(p.first_aligned);
        Unsigned<Aligned::BYTES> bits = 0;
        NO_UNROLL
        for (int e = Width - 1; e >= 0; --e) {
            const auto item = bit_cast<Unsigned<sizeof(Element<0>)>>(first[min(at + e, Offset(p.last_item))]);
            bits = bits << 8 * sizeof(Element<0>) | item;
        }
        return bit_cast<Aligned>(bits);
    }
};

// One test for a whole batch finds whether any of loaded(0 … N − 1) lies at an end.
template <int Width, int N, class Loaded, class P>
INLINE void shift_all(Fetched<Width> (&vectors)[N], Loaded loaded, const Element<0>* input, const P& p) {
    UNROLL
    for (int i = 0; i < N; ++i) vectors[i].pieces[0] = loaded(i).shifted();
    if (tree<N>([&](int i) { return Index(loaded(i).at); }, [](Index a, Index b) { return max(a, b); }) <=
        p.last_offset)
        return;
    UNROLL
    for (int i = 0; i < N; ++i)
        if (Index(loaded(i).at) > p.last_offset) vectors[i].pieces[0] = loaded(i).by_items(input, p);
}
