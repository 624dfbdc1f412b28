// Wrappers that fit any instruction to dropped values, to empty sets and to another result type.
#pragma once
#include "instructions/protocol.cuh"

// A constant of any element type, by its bits.
template <class T, u64 Low, u64 High = 0> struct Literal {
    static INLINE T value() {
        if constexpr (sizeof(T) == 16) return bit_cast<T>(u128{Low, High});
        else return bit_cast<T>(Unsigned<sizeof(T)>(Low));
    }
};

// Dropped values are replaced: by a null input, or by one that suits an instruction that asks `at.keeps`.
template <class Instruction, class Filler> struct Filled : Instruction {
    template <class T, int N, class At>
    static INLINE void reduce(typename Instruction::Accumulator& accumulator, const T (&batch)[N], At at) {
        T filled[N];
        UNROLL
        for (int k = 0; k < N; ++k) filled[k] = at.keeps(k) ? T(batch[k]) : Filler::value();
        Instruction::reduce(accumulator, filled, at);
    }
};

// With nothing to put in a dropped value's place, the others are taken one at a time.
template <class Instruction> struct OneByOne : Instruction {
    template <class T, int N, class At>
    static INLINE void reduce(typename Instruction::Accumulator& accumulator, const T (&batch)[N], At at) {
        if constexpr (!At::DROPS) return Instruction::reduce(accumulator, batch, at);
        UNROLL
        for (int k = 0; k < N; ++k) {
            const T one[] = {batch[k]};
            if (at.keeps(k))
                Instruction::reduce(accumulator, one, positions<At::ASCENDING, false>([&](int) { return at(k); }));
        }
    }
};

// A call's whole Op, told at the end how many values it really took.
template <class Op> struct Counted {
    struct Accumulator {
        typename Op::Accumulator inner;
        Index count;
    };
    using Output = typename Op::Output;

    static INLINE Accumulator null_accumulator() { return {Op::null_accumulator(), 0}; }

    template <class T, int N, class At> static INLINE void reduce(Accumulator& a, const T (&batch)[N], At at) {
        a.count += u32(count_kept<N>(at));
        Op::reduce(a.inner, batch, at);
    }

    static INLINE bool decided(Accumulator a) { return Op::decided(a.inner); }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        return {Op::fuse_accumulators(a.inner, b.inner), a.count + b.count};
    }

    using FusesAll = Counted;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        a.count = all.sum(a.count);
        if constexpr (All::template CAN_FUSE<Op>) return Op::fuse_all(a.inner, all);
        else return false;
    }

    static INLINE Output to_output(Accumulator a, Index, const double* settings) {
        return Op::to_output(a.inner, a.count, settings);
    }
};

// For an instruction that has no result over an empty set.
template <class Instruction, class Fallback> struct OrElse : Instruction {
    template <class Accumulator>
    static INLINE typename Instruction::Output to_output(Accumulator accumulator, Context context) {
        return context.count ? Instruction::to_output(accumulator, context) : Fallback::value();
    }
};

template <class Instruction, class Stored> struct StoredAs : Instruction {
    using Output = Stored;

    template <class Accumulator> static INLINE Output to_output(Accumulator accumulator, Context context) {
        return convert<Output>(Instruction::to_output(accumulator, context));
    }
};
