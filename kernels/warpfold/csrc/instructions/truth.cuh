// any, all and count_nonzero.
#pragma once
#include "instructions/batch.cuh"
#include "instructions/protocol.cuh"

template <class T> struct CountNonzero {
    using Accumulator = Index;
    using Output = i64;

    static INLINE Accumulator null_accumulator() { return 0; }
    template <int N, class At> static INLINE void reduce(Index& count, const T (&batch)[N], At) {
        count += count_nonzero(batch);
    }
    static INLINE Accumulator fuse_accumulators(Index a, Index b) { return a + b; }

    using FusesAll = CountNonzero;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a = all.sum(a);
        return true;
    }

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
            using P = Packed<T>;
            constexpr int WORDS = N / P::PER_WORD;
            if constexpr (Sought)
                found |= P::mark_nonzero(tree<WORDS>([&](int w) { return P::word(batch, w); }, either));
            else found |= tree<WORDS>([&](int w) { return P::mark_nonzero(P::word(batch, w)) ^ P::TOP; }, either);
        } else if constexpr (Sought && !is_complex<T>) {
            using Bits = Unsigned<sizeof(T)>;
            found |= is_nonzero(bit_cast<T>(Bits(tree<N>([&](int k) { return bit_cast<Bits>(batch[k]); }, either))));
        } else {
            found |= tree<N>([&](int k) { return u32(is_nonzero(batch[k]) == Sought); }, either);
        }
    }

    static INLINE bool decided(u32 found) { return found != 0; }
    static INLINE Accumulator fuse_accumulators(u32 a, u32 b) { return a | b; }

    using FusesAll = Seek;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a = all.template extreme<true>(a);
        return true;
    }

    static INLINE Output to_output(u32 found, Context) { return {(found != 0) == Sought}; }
};
