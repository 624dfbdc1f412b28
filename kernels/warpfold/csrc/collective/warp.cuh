// Fusing accumulators across the lanes of a warp, in a fixed order. All 32 lanes must make each call.
#pragma once
#include "core/arithmetic.cuh"
#include "core/warp.cuh"

template <auto> struct Function {};

struct Fusing {
    // An inherited fuse_all does not count if what it stands for has been replaced.
    template <class Op, class Owner = typename Op::FusesAll, class InPairs = Function<&Op::fuse_accumulators>>
    static constexpr bool has_own(int) {
        return is_same<InPairs, Function<&Owner::fuse_accumulators>>;
    }
    template <class Op> static constexpr bool has_own(...) { return false; }
    template <class... Ops> static constexpr bool CAN_FUSE = (has_own<Ops>(0) && ...);
};

// What an instruction's fuse_all has to work with. Every lane gets each result.
struct WholeWarp : Fusing {
    static constexpr bool ARE_SAME = false;

    INLINE bool any(bool vote) const { return ballot(vote); }

    // `combine` must commute to the bit.
    template <class Value, class Combine> INLINE Value combined(Value value, Combine combine) const {
        return butterfly(value, combine);
    }

    template <class Value> INLINE Value sum(Value value) const {
        if constexpr (is_same<Value, u32>) return warp_sum(value);
        else return butterfly(value, [](Value a, Value b) { return a + b; });
    }

    template <bool Greatest, class Value> INLINE Value extreme(Value value) const {
        if constexpr (sizeof(Value) == 4) {
            // As unsigned numbers, these keys rise towards the extreme, and a NaN's is the last.
            const auto flips = [](bool is_negative) {
                const u32 rising = is_float<Value> && is_negative ? ~0u : is_same<Value, u32> ? 0 : SIGN_BIT<u32>;
                return Greatest ? rising : ~rising;
            };
            const u32 bits = bit_cast<u32>(value), key = warp_max(value != value ? ~0u : bits ^ flips(bits >> 31));
            return bit_cast<Value>(key ^ flips(key >> 31 != Greatest));
        } else {
            return butterfly(value, [](Value a, Value b) { return Greatest ? max(a, b) : min(a, b); });
        }
    }
};

// Among each `lanes` lanes that are `step` apart, the first gets their result; if ToAll, so do the others.
template <class Op, bool ToAll = false>
INLINE typename Op::Accumulator warp_reduce(typename Op::Accumulator accumulator, u32 lanes, u32 step = 1) {
    if constexpr (WholeWarp::CAN_FUSE<Op>) {
        typename Op::Accumulator fused = accumulator;
        if (lanes == WARP && Op::fuse_all(fused, WholeWarp{})) return fused;
    }
    NO_UNROLL
    for (u32 distance = lanes / 2 * step; distance >= step; distance /= 2)
        accumulator = Op::fuse_accumulators(accumulator, shuffle_down(accumulator, distance));
    // Fusing need not commute to the bit, so the first lane's result is handed round.
    return ToAll && lanes > 1 ? shuffle_from(accumulator, lane_in_warp() & ~((lanes - 1) * step)) : accumulator;
}

template <class Op>
INLINE typename Op::Accumulator warp_all_reduce(typename Op::Accumulator accumulator, u32 lanes, u32 step = 1) {
    return warp_reduce<Op, true>(accumulator, lanes, step);
}

// Every `step`-th of `count` stored accumulators, from `first` on. A lane makes this call on its own.
template <class Op, int InFlight, class Part>
INLINE typename Op::Accumulator fuse_stored(Offset first, Offset step, Offset count, Part part) {
    using Accumulator = typename Op::Accumulator;
    Accumulator fused = Op::null_accumulator();
    if (count <= step) {
        if (first < count) fused = part(first);
        return fused;
    }
    NO_UNROLL
    for (; first < count; first += InFlight * step) {
        Accumulator parts[InFlight];
        UNROLL
        for (int i = 0; i < InFlight; ++i)
            if (first + i * step < count) parts[i] = part(first + i * step);
        if (first < step) fused = parts[0];
        else fused = Op::fuse_accumulators(fused, parts[0]);
        UNROLL
        for (int i = 1; i < InFlight; ++i) {
            if (first + i * step >= count) break;
            fused = Op::fuse_accumulators(fused, parts[i]);
        }
    }
    return fused;
}
