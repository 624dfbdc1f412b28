// Reductions without rounding. An Operator is generated from a ReductionOp: Value, SIGN, identity() and apply().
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

    using FusesAll = Combining;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        constexpr char SIGN = Operator::SIGN;
        if constexpr (SIGN == '>' || SIGN == '<') a = all.template extreme<SIGN == '>'>(a);
        else if constexpr (SIGN == '^' && All::ARE_SAME) a = all.count % 2 ? a : Accumulator(0);
        else a = all.combined(a, [](Accumulator own, Accumulator other) { return Operator::apply(own, other); });
        return true;
    }

    template <class T, int N, class At> static INLINE Accumulator combine(const T (&batch)[N], At at) {
        constexpr char SIGN = Operator::SIGN;
        const auto apply = [](Accumulator a, Accumulator b) { return Operator::apply(a, b); };
        if constexpr (is_same<T, boolean> &&
                      (SIGN == '>' || SIGN == '|' || SIGN == '<' || SIGN == '&' || SIGN == '*')) {
            return batch_extreme<(SIGN == '>' || SIGN == '|')>(batch, at);
        } else if constexpr (is_in_words<At> && sizeof(T) < 4 && (SIGN == '>' || SIGN == '<')) {
            return batch_extreme<SIGN == '>'>(batch, at);
        } else if constexpr (is_in_words<At> && sizeof(T) < 4 && (SIGN == '&' || SIGN == '|' || SIGN == '^')) {
            using P = Packed<T>;
            const auto word = [&](int w) {
                return is_same<T, boolean> ? P::mark_nonzero(P::word(batch, w)) : P::word(batch, w);
            };
            const Vector<T, P::PER_WORD> last = {{u32(tree<N / P::PER_WORD>(word, apply))}};
            return tree<P::PER_WORD>([&](int k) { return widen(last[k]); }, apply);
        } else if constexpr (SIGN == '*' && is_small_integer<T> && sizeof(Accumulator) == 8 && !is_float<Accumulator>) {
            return tree<(N * sizeof(T) + 7) / 8>([&](int g) { return Accumulator(product_of_8_bytes(batch, g, at)); },
                                                 apply);
        } else {
            return tree<N>([&](int k) { return convert<Accumulator>(batch[k]); }, apply);
        }
    }
};

// max, min, the bitwise ops and integer products; and a scatter's sums, which must fit one atomic.
template <class T, class Operator, class Out> struct Combined : Combining<Operator, Out> {
    using Value = typename Operator::Value;
    using Combining<Operator, Out>::to_output;

    template <int N, class At> static INLINE void reduce(Value& value, const T (&batch)[N], At at) {
        const Value part = Combined::combine(batch, at);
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

    template <int N, class At> static INLINE void reduce(Value& peak, const T (&batch)[N], At at) {
        peak = max(peak, magnitude(batch_extreme<true, is_float<T>>(batch, at)));
        if constexpr (is_signed_integer<T>) peak = max(peak, magnitude(batch_extreme<false>(batch, at)));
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

    using FusesAll = ArgExtreme;
    template <class All> static INLINE bool fuse_all(Accumulator& a, All all) {
        const Value best = all.template extreme<Operator::SIGN == '>'>(a.value);
        a = {best, all.template extreme<false>(tied(a.value, best) ? a.position : NOWHERE)};
        return true;
    }

    template <int N, class At> static INLINE void reduce(Accumulator& leader, const T (&batch)[N], At at) {
        if constexpr (sizeof(T) == 1 && is_in_words<At> && compares_in_pairs<T>) {
            if constexpr (At::ASCENDING || At::RUN >= 4) return reduce_by_keys(leader, batch, at);
        }
        reduce_by_search(leader, batch, at);
    }

    // Bytes tie too often for a search to be rare. Each is compared with its place as a lower byte, two to a word.
    // The result has a place among the Count from `first` on, and in a tie the least, or if `backwards` the greatest.
    template <int Count, int N> static INLINE Accumulator best_key(const T (&batch)[N], int first, bool backwards) {
        constexpr bool GREATEST = Operator::SIGN == '>', IS_BOOLEAN = is_same<T, boolean>;
        using Key = If<is_signed_integer<T>, i16, u16>;
        const u32 flip = GREATEST != backwards ? ~0u : 0;
        const auto keys = [&](int i) {
            const u32 word = Packed<T>::word(batch, first / 4 + i / 2), places = 0x03020100 + i / 2 * 0x04040404;
            return __byte_perm(IS_BOOLEAN ? Packed<T>::mark_nonzero(word) : word, places ^ flip,
                               i % 2 ? 0x3726 : 0x1504);
        };
        const Wide<Key> key = extreme_in_words<Key, GREATEST, false, Count / 2>(keys);
        return {Value(key >> (IS_BOOLEAN ? 15 : 8)), (key ^ flip) & 0xff};
    }

    template <int N, class At> static INLINE void reduce_by_keys(Accumulator& leader, const T (&batch)[N], At at) {
        const auto wins = [&](Value value) {
            return Operator::apply(leader.value, value) != leader.value || leader.position == NOWHERE;
        };
        if constexpr (At::ASCENDING) {
            // The extreme of booleans costs far less than their keys.
            if (is_same<T, boolean> && !wins(Combining<Operator, T>::combine(batch, at))) return;
            const Accumulator best = best_key<N>(batch, 0, false);
            if (wins(best.value)) leader = {best.value, at(best.position)};
        } else {
            const Offset step = at(1) - at(0);
            UNROLL
            for (int first = 0; first < N; first += At::RUN) {
                const Accumulator best = best_key<At::RUN>(batch, first, step < 0);
                leader = fuse_accumulators(leader, {best.value, at(first) + best.position * step});
            }
        }
    }

    // The batch is searched only when its extreme can win. Dropped values come as the identity.
    template <int N, class At> static INLINE void reduce_by_search(Accumulator& leader, const T (&batch)[N], At at) {
        const auto item = [&](int k) { return widen(batch[k]); };
        const Value extreme = Combining<Operator, T>::combine(batch, at);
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
            const auto least_of = [&](auto is_match) {
                UNROLL
                for (int k = 0; k < N; ++k) first = is_match(k) ? min(first, at(k)) : first;
            };
            if constexpr (sizeof(T) == 1 || N > 32) {
                least_of([&](int k) { return at.keeps(k) && matches(k); });
            } else {  // a position may take divisions, and all but bytes mostly have one match
                u32 found = 0;
                UNROLL
                for (int k = 0; k < N; ++k) found |= u32(at.keeps(k) && matches(k)) << k;
                if (found & (found - 1)) least_of([&](int k) { return found >> k & 1; });
                else if (found) first = min(first, at(31 - __clz(found)));
            }
            leader.position = first;
        }
    }

    static INLINE Output to_output(Accumulator leader, Context) { return leader.position; }
};
