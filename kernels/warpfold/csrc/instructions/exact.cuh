// Reductions without rounding. An Operator is generated from a ReductionOp: Value, identity() and apply().
#pragma once
#include "instructions/batch.cuh"
#include "instructions/protocol.cuh"

template <class Operator, class Out> struct Combining {
    using Accumulator = typename Operator::Value;
    using Output = Out;

    static INLINE Accumulator null_accumulator() { return Operator::identity(); }
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return Operator::apply(a, b); }
    static INLINE void fuse_atomically(Accumulator* cell, Accumulator b) { Operator::apply_atomically(cell, b); }
    static INLINE Output to_output(Accumulator value, Context) { return convert<Output>(value); }

    template <int N, class Item> static INLINE Accumulator combine(Item item) {
        return tree<N>(item, [](Accumulator a, Accumulator b) { return Operator::apply(a, b); });
    }
};

// max, min, the bitwise ops and integer products; and a scatter's sums, which must fit one atomic.
template <class T, class Operator, class Out> struct Combined : Combining<Operator, Out> {
    using Value = typename Operator::Value;
    using Combining<Operator, Out>::to_output;

    template <int N, class At> static INLINE void reduce(Value& value, const T (&batch)[N], At) {
        const Value part = Combined::template combine<N>([&](int k) { return convert<Value>(batch[k]); });
        value = At::ONLY_BATCH && N == 1 ? part : Operator::apply(value, part);
    }

    // Beside argmax or argmin, the extreme is read from their accumulator.
    template <class Located> static INLINE auto to_output(Located found, Context) -> decltype(found.position, Out()) {
        return convert<Out>(found.value);
    }
};

template <class T, class Operator, class Out> struct MaxAbs : Combining<Operator, Out> {
    using Value = typename Operator::Value;

    static INLINE Value magnitude(Wide<T> value) {
        if constexpr (is_float<T>) return fabs(value);
        else if constexpr (is_signed_integer<T>) return value < 0 ? Value(0) - Value(value) : Value(value);
        else return value;
    }

    template <int N, class At> static INLINE void reduce(Value& peak, const T (&batch)[N], At) {
        peak = Operator::apply(peak, MaxAbs::template combine<N>([&](int k) { return magnitude(widen(batch[k])); }));
    }
};

template <class T, class Operator, class Out> struct IntegerSum : Combining<Operator, Out> {
    using Value = typename Operator::Value;

    template <int N, class At> static INLINE void reduce(Value& total, const T (&batch)[N], At) {
        total = Operator::apply(total, batch_sum<Value>(batch));
    }
};

// argmax and argmin: the first NaN, else the first extreme.
template <class T, class Operator> struct ArgExtreme {
    using Value = typename Operator::Value;
    struct Accumulator {
        Value value;
        Index position;
    };
    using Output = i64;
    static constexpr Index NOWHERE = ~Index(0);

    static INLINE bool tied(Value a, Value b) { return a == b || (a != a && b != b); }
    static INLINE Accumulator null_accumulator() { return {Operator::identity(), NOWHERE}; }

    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
        const Value best = Operator::apply(a.value, b.value);
        return {best, min(tied(a.value, best) ? a.position : NOWHERE, tied(b.value, best) ? b.position : NOWHERE)};
    }

    // The batch is searched only when its extreme can win. Dropped values come as the identity.
    template <int N, class At> static INLINE void reduce(Accumulator& leader, const T (&batch)[N], At at) {
        const auto item = [&](int k) { return widen(batch[k]); };
        const Value extreme = Combining<Operator, T>::template combine<N>(item);
        const Value best = Operator::apply(leader.value, extreme);
        const auto matches = [&](int k) { return item(k) == extreme || item(k) != item(k); };
        const bool stays = tied(leader.value, best);
        leader.value = best;  // even in a tie, since max and min read it, and tell −0 from +0
        if constexpr (At::ASCENDING) {
            if (stays && leader.position != NOWHERE) return;
            int first = N - 1;
            if (extreme == extreme) {
                UNROLL
                for (int k = N - 2; k >= 0; --k) first = at.keeps(k) && item(k) == extreme ? k : first;
            } else {
                UNROLL
                for (int k = N - 2; k >= 0; --k) first = matches(k) ? k : first;
            }
            if (At::DROPS && first == N - 1 && !at.keeps(N - 1)) return;
            leader.position = at(first);
        } else {
            if (!tied(extreme, best)) return;
            Index first = stays ? leader.position : NOWHERE;
            UNROLL
            for (int k = 0; k < N; ++k) first = at.keeps(k) && matches(k) ? min(first, at(k)) : first;
            leader.position = first;
        }
    }

    static INLINE Output to_output(Accumulator leader, Context) { return leader.position; }
};
