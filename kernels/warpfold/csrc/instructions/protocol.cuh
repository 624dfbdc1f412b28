// What an instruction sees of the engine. An instruction is a struct with:
//
//   Accumulator, Output                 types that can be copied as bytes
//   null_accumulator()                  changes nothing when fused
//   reduce(accumulator, batch, at)      takes in `const T (&batch)[N]`; at(k) is the position of batch[k]
//   fuse_accumulators(a, b)             associative and commutative, up to rounding
//   to_output(accumulator, context)
//   decided(accumulator)                only if it stops early: no further value can change the output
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
    Locate locate;

    INLINE Index operator()(int k) const { return locate(k); }
};

template <bool Ascending, bool OnlyBatch, class Locate>
INLINE Positions<Ascending, OnlyBatch, Locate> positions(Locate locate) {
    return {locate};
}
