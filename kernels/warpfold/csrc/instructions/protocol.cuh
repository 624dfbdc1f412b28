// What an instruction sees of the engine. An instruction is a struct with:
//
//   Accumulator, Output                 types that can be copied as bytes
//   null_accumulator()                  changes nothing when fused
//   reduce(accumulator, batch, at)      takes in `const T (&batch)[N]`; at(k) is the position of batch[k]
//   fuse_accumulators(a, b)             associative and commutative, up to rounding
//   to_output(accumulator, context)
//   fuse_atomically(cell, b)            only for scatters: fuses into memory that other threads fuse into too
//   decided(accumulator)                only if it stops early: no further value can change the output
//   fuse_all(accumulator, all)          optional, with `FusesAll` naming the struct: fuses many at once, by all.sum(x)
//                                       and all.extreme(x) over them. It gives true for all of them, or false for all,
//                                       which are then fused in pairs.
//
// It knows nothing of threads, strides or how the values were divided.
#pragma once
#include "core/arithmetic.cuh"

struct Context {
    Index count;       // values behind each output
    double parameter;  // the instruction's run-time setting, such as var's correction
};

// Row-major positions among the reduced axes, and promises that an instruction may use to do less.
template <bool Ascending, bool OnlyBatch, class Locate> struct Positions {
    // They rise through the batch, and exceed all that this accumulator has taken in.
    static constexpr bool ASCENDING = Ascending;
    // The accumulator is still null.
    static constexpr bool ONLY_BATCH = OnlyBatch;
    // Whether some of the batch may have been dropped, as by a mask.
    static constexpr bool DROPS = false;
    Locate locate;

    INLINE Index operator()(int k) const { return locate(k); }
    INLINE bool keeps(int) const { return true; }
};

template <bool Ascending, bool OnlyBatch, class Locate>
INLINE Positions<Ascending, OnlyBatch, Locate> positions(Locate locate) {
    return {locate};
}

// Marks a batch whose narrow values were loaded side by side in words, so that taking them so again costs nothing.
template <class At> struct InWords : At {};
template <class At> constexpr bool is_in_words = false;
template <class At> constexpr bool is_in_words<InWords<At>> = true;

// Positions of which a function tells those that are kept.
template <bool Drops, class At, class Keeps> struct Keeping : At {
    static constexpr bool DROPS = Drops;
    Keeps keeps;
};

// What a map makes of the inputs' elements.
template <class T> struct Item {
    T value;
    bool is_kept;
    T weight;
};

// Positions that also tell the rest of each item.
template <class At, class T, bool Drops> struct WithItems : At {
    static constexpr bool DROPS = Drops;
    const Item<T>* items;

    INLINE bool keeps(int k) const { return !Drops || items[k].is_kept; }
    INLINE T weight(int k) const { return keeps(k) ? T(items[k].weight) : T{}; }
};

// In a float, which takes one predicated add a value, and leaves the integer pipe to the tests and selects.
template <int N, class At> INLINE float count_kept(At at) {
    float count = 0;
    UNROLL
    for (int k = 0; k < N; ++k)
        if (at.keeps(k)) count += 1;
    return count;
}
