// Fusing an accumulator with copies of itself, which stand for the values along a broadcast axis.
#pragma once
#include "collective/warp.cuh"

// What an instruction's fuse_all has to work with, if all are the same.
struct Copies : Fusing {
    static constexpr bool ARE_SAME = true;
    Index count;

    INLINE bool any(bool vote) const { return vote; }
    template <bool Greatest, class Value> INLINE Value extreme(Value value) const { return value; }

    template <class Value, class Combine> INLINE Value combined(Value value, Combine combine) const {
        Value doubled = value;
        NO_UNROLL
        for (Index more = count - 1; more; more >>= 1) {
            if (more & 1) value = combine(value, doubled);
            doubled = combine(doubled, doubled);
        }
        return value;
    }

    template <class Value> INLINE Value sum(Value value) const { return value * Value(count); }
    template <class F> INLINE Compensated<F> sum(Compensated<F> value) const {
        const F times = F(count), rest = F(Offset(count - Index(times))), high = value.high * times;
        return {high, fma(value.high, times, -high) + fma(value.low, times, value.high * rest)};
    }
};

template <class Op>
INLINE typename Op::Accumulator fuse_with_itself(typename Op::Accumulator accumulator, Index count) {
    if constexpr (Copies::CAN_FUSE<Op>) {
        typename Op::Accumulator fused = accumulator;
        if (Op::fuse_all(fused, Copies{{}, count})) return fused;
    }
    return Copies{{}, count}.combined(accumulator, [](auto a, auto b) { return Op::fuse_accumulators(a, b); });
}
