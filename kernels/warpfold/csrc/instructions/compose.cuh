// Instructions made of instructions: several results from one read.
#pragma once
#include "instructions/protocol.cuh"

template <class First, class Second> struct Pair {
    First first;
    Second second;
};

// The Number-th op of a call, which takes its own setting from among all of theirs.
template <class Instruction, int Number> struct Numbered : Instruction {
    template <class Accumulator>
    static INLINE typename Instruction::Output to_output(Accumulator accumulator, Index count, const double* settings) {
        return Instruction::to_output(accumulator, Context{count, settings[Number]});
    }
};

template <class A, class B> struct Both {
    using Accumulator = Pair<typename A::Accumulator, typename B::Accumulator>;
    using Output = Pair<typename A::Output, typename B::Output>;

    static INLINE Accumulator null_accumulator() { return {A::null_accumulator(), B::null_accumulator()}; }

    template <class T, int N, class At> static INLINE void reduce(Accumulator& both, const T (&batch)[N], At at) {
        A::reduce(both.first, batch, at);
        B::reduce(both.second, batch, at);
    }

    static INLINE bool decided(Accumulator both) { return A::decided(both.first) && B::decided(both.second); }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        return {A::fuse_accumulators(a.first, b.first), B::fuse_accumulators(a.second, b.second)};
    }

    using FusesAll = Both;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        if constexpr (All::template CAN_FUSE<A, B>) return A::fuse_all(a.first, all) & B::fuse_all(a.second, all);
        else return false;
    }

    static INLINE Output to_output(Accumulator both, Index count, const double* settings) {
        return {A::to_output(both.first, count, settings), B::to_output(both.second, count, settings)};
    }
};

// Reader does no work of its own: its to_output takes Owner's accumulator.
template <class Owner, class Reader> struct Sharing : Owner {
    using Output = Pair<typename Owner::Output, typename Reader::Output>;

    static INLINE Output to_output(typename Owner::Accumulator shared, Index count, const double* settings) {
        return {Owner::to_output(shared, count, settings), Reader::to_output(shared, count, settings)};
    }
};
