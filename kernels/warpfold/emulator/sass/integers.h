// Integer arithmetic, logic, and exchanges within a warp.
#pragma once
#include "warp.h"

inline u32 look_up(u32 table, u32 a, u32 b, u32 c) {
    const auto bit = [=](int i) { return -(table >> i & 1); };
    const auto pick = [](u32 by, u32 set, u32 clear) { return clear ^ (by & (set ^ clear)); };
    return pick(a, pick(b, pick(c, bit(7), bit(6)), pick(c, bit(5), bit(4))),
                pick(b, pick(c, bit(3), bit(2)), pick(c, bit(1), bit(0))));
}

inline Action decode_multiply(Text& t) {
    t.ignore("MOV SHL IADD X");
    const bool is_unsigned = t.has("U32"), wide = t.has("WIDE"), high = t.has("HI");
    const Targets to = {t.next(), t.predicate()};
    const std::vector<Operand> from = {t.next(), t.next(), t.next(), t.predicate(false)};
    const auto whole = [=](u32 a, u32 b, u64 c, Truth carry) -> Flagged<u64> {
        const u64 product = is_unsigned ? u64(a) * b : i64(i32(a)) * i32(b), sum = product + c;
        return {sum + carry, sum < product || sum + carry < sum};
    };
    if (wide) return each(to, from, whole);
    if (high)
        return each(to, from, [=](u32 a, u32 b, u64 c, Truth carry) -> Flagged<u32> {
            const auto sum = whole(a, b, c, carry);
            return {u32(sum.value >> 32), sum.first};
        });
    if (to.first.index != PT) throw Unknown{};
    return each(to, from, [](u32 a, u32 b, u32 c, Truth carry) { return a * b + c + carry; });
}

inline Action decode_shifted_add(Text& t) {
    t.ignore("X");
    const bool high = t.has("HI"), extends = t.has("SX32");
    const Targets to = {t.next(), t.predicate()};
    Operand low = t.next();
    const Operand addend = t.next(), upper = high && !extends ? t.next() : Operand{};
    const u32 shift = t.next().value, flip = -u32(low.negated || low.inverted), one = low.negated;
    low.negated = low.inverted = false;  // they apply after the shift
    return each(to, {low, upper, addend, t.predicate(false)}, [=](u32 a, u32 b, Addend c, Truth carry) -> Flagged<u32> {
        const u64 shifted = (u64(extends ? i32(a) >> 31 : b) << 32 | a) << shift;
        const u64 sum = u64(u32(high ? shifted >> 32 : shifted) ^ flip) + one + c + carry;
        return {u32(sum), u32(sum >> 32)};
    });
}

inline Action decode_funnel_shift(Text& t) {
    const int type = t.which("U32 S32 U64 S64");
    const bool left = t.which("R L"), wraps = t.has("W"), high = t.has("HI"), is_signed = type % 2;
    const u32 width = type < 2 ? 32 : 64;
    return each(t, [=](u32 low, u32 n, u32 upper) {
        n = wraps ? n & (width - 1) : std::min(n, width);
        const u64 both = u64(upper) << 32 | low;
        const u64 moved = is_signed && !left ? i64(both) >> std::min(n, 63u)
                          : n == 64          ? 0
                          : left             ? both << n
                                             : both >> n;
        return u32(high ? moved >> 32 : moved);
    });
}

// Joins f(x, y) of each pair of items, of `bits` bits, that a and b are packed with.
template <class F> u32 item_by_item(u32 a, u32 b, int bits, bool is_signed, F f) {
    u32 result = 0;
    for (int at = 0; at < 32; at += bits) {
        const auto item = [&](u32 word) {
            word <<= 32 - bits - at;
            return (is_signed ? i64(i32(word)) : i64(word)) >> (32 - bits);
        };
        result |= u32(f(item(a), item(b))) << (32 - bits) >> (32 - bits - at);
    }
    return result;
}

inline Action decode_extreme(Text& t) {
    if (const int is_signed = t.is("VIMNMX VIMNMX3") ? t.which("U16x2 S16x2") : -1; is_signed >= 0) {
        const auto pairs = [=](u32 a, u32 b, Truth least) -> u32 {
            return item_by_item(a, b, 16, is_signed, [=](i64 x, i64 y) { return (x < y) == bool(least) ? x : y; });
        };
        if (t.is("VIMNMX")) return each(t, pairs);
        return each(t, [=](u32 a, u32 b, u32 c, Truth least) { return pairs(pairs(a, b, least), c, least); });
    }
    const u32 bias = t.has("U32") ? 0 : 1u << 31;
    const auto extreme = [=](u32 a, u32 b, Truth least) { return ((a ^ bias) < (b ^ bias)) == bool(least) ? a : b; };
    const auto pick = [=, floor = t.has("RELU") ? 0 : INT32_MIN](u32 a, u32 b, Truth least) -> u32 {
        return std::max<i32>(extreme(a, b, least), floor);
    };
    if (t.is("VIADDMNMX")) return each(t, [=](u32 a, u32 b, u32 c, Truth least) { return pick(a + b, c, least); });
    if (t.is("VIMNMX3"))
        return each(t, [=](u32 a, u32 b, u32 c, Truth least) { return pick(pick(a, b, least), c, least); });
    return each(t, pick);
}

inline Action decode_predicate_bits(Text& t) {
    const u32 shift = 8 * t.which("B0 B1 B2 B3", 0);
    const bool reads = t.is("P2R P2UR");
    const Operand to = reads ? t.next() : Operand{}, set = t.next(), from = t.next();
    const u32 chosen = t.next().value, first = set.name == "UPR" ? FIRST_UNIFORM_PREDICATE : 0;
    return [=](Warp& w, u32 mask) {
        Row<u32> row(w, from);
        LANES_OF(chosen & 127) {
            const u32 p = l;
            u32& bits = w.predicates[first + p];
            if (reads) LANES row.bits[l] = row[l] & ~(1u << p << shift) | (bits >> l & 1) << p << shift;
            else LANES_OF(mask) bits = bits & ~(1u << l) | (row[l] >> p & 1) << l;
        }
        row.write(w, to, mask);
    };
}

inline Action decode_integer(Text& t) {
    if (t.is("IMAD")) return decode_multiply(t);
    if (t.is("LEA")) return decode_shifted_add(t);
    if (t.is("SHF")) return decode_funnel_shift(t);
    if (t.is("VIMNMX VIMNMX3 VIADDMNMX")) return decode_extreme(t);
    if (t.is("P2R R2P P2UR R2UP")) return decode_predicate_bits(t);
    if (t.is("MOV R2UR")) return each(t, [](u32 a) { return a; });
    if (t.is("VABSDIFF VABSDIFF4"))
        return each(t, [bits = t.is("VABSDIFF") ? 32 : 8, is_signed = t.which("U8 U32") < 0](u32 a, u32 b, u32 c) {
            return item_by_item(a, b, bits, is_signed, [](i64 x, i64 y) { return std::abs(x - y); }) + c;
        });
    if (t.is("VIADD") && t.has("16x2"))
        return each(t, [](u32 a, u32 b) { return item_by_item(a, b, 16, false, std::plus<i64>()); });
    if (t.is("VIADD")) return each(t, [](u32 a, u32 b) { return a + b; });
    if (t.is("SEL")) return each(t, [](u32 a, u32 b, Truth first) { return first ? a : b; });
    if (t.is("IABS")) return each(t, [](i32 a) { return a < 0 ? -a : a; });
    if (t.is("POPC")) return each(t, [](u32 a) { return __builtin_popcount(a); });
    if (t.is("IADD3")) {
        const bool carries_in = t.has("X");
        const Targets to = {t.next(), t.predicate(), t.predicate()};
        const std::vector<Operand> from = {t.next(), t.next(), t.next(), t.predicate(false), t.predicate(false)};
        if (!carries_in && to.first.index == PT) return each(to, from, [](u32 a, u32 b, u32 c) { return a + b + c; });
        return each(to, from, [](Addend a, Addend b, Addend c, Truth x, Truth y) -> Flagged<u32> {
            const u64 sum = u64(a) + b + c + x + y;
            return {u32(sum), u32(sum >> 32), u32(sum >> 33)};
        });
    }
    if (t.is("LOP3") && t.has("LUT")) {
        const Operand nonzero = t.predicate(), to = t.next(), a = t.next(), b = t.next(), c = t.next();
        const u32 table = t.next().value;
        return each({to, nonzero}, {a, b, c, t.next()}, [=](u32 a, u32 b, u32 c, Truth already) {
            const u32 bits = look_up(table, a, b, c);
            return Flagged<u32>{bits, bits | already};
        });
    }
    if (t.is("PLOP3") && t.has("LUT")) {
        const Targets to = {{}, t.next(), t.next()};
        const std::vector<Operand> from = {t.next(), t.next(), t.next()};
        const u32 first = t.next().value, second = t.next().value;
        return each(to, from, [=](Truth a, Truth b, Truth c) {
            return Flagged<u32>{0, look_up(first, a, b, c) & 1, look_up(second, a, b, c) & 1};
        });
    }
    if (t.is("ISETP")) {
        const Comparison comparison(t);
        const i32 bias = t.has("U32") ? 1u << 31 : 0;
        const bool upper_words = t.has("EX");
        const Targets to = {{}, t.next(), t.next()};
        return each(to, {t.next(), t.next(), t.next(), t.predicate()}, [=](i32 a, i32 b, Truth with, Truth lower) {
            const u32 tie = upper_words & (a == b);
            return comparison.both_ways(tie & lower | !tie & comparison.holds(a ^ bias, b ^ bias), with);
        });
    }
    if (t.is("PRMT"))
        return each(t, [](u32 low, u32 selectors, u32 high) {
            u32 result = 0;
            for (int i = 0; i < 4; ++i, selectors >>= 4) {
                const int8_t byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
                result |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
            }
            return result;
        });
    if (t.is("BREV"))
        return each(t, [](u32 a) {
            u32 reversed = 0;
            LANES_OF(a) reversed |= 1u << (31 - l);
            return reversed;
        });
    if (t.is("FLO")) {
        const bool is_signed = !t.has("U32"), from_top = t.has("SH");
        return each(t, [=](i32 a) {
            if (is_signed && a < 0) a = ~a;
            return !a ? -1 : from_top ? __builtin_clz(a) : 31 - __builtin_clz(a);
        });
    }
    if (t.is("SGXT")) {
        const bool is_signed = !t.has("U32");
        return each(t, [=](u32 a, u32 n) -> u32 {
            return n >= 32 ? a : !n ? 0 : is_signed ? i32(a << (32 - n)) >> (32 - n) : a & ((1u << n) - 1);
        });
    }
    if (t.is("BMSK"))
        return each(t, [](u32 at, u32 n) { return u32(((u64(1) << std::min(n, 32u)) - 1) << std::min(at, 32u)); });
    if (t.is("IDP")) {
        const int pairs = t.which("4A 2A"), skipped = t.which("LO HI", 0) * 16, spare = pairs ? 16 : 24;
        const int first_signed = t.which(pairs ? "U16 S16" : "U8 S8"), second_signed = t.which("U8 S8");
        return each(t, [=](u32 a, u32 b, u32 sum) {
            b >>= skipped;
            for (int i = 0; i < (pairs ? 2 : 4); ++i, a >>= 32 - spare, b >>= 8)
                sum += (first_signed ? i32(a << spare) >> spare : a << spare >> spare) *
                       (second_signed ? int8_t(b) : u8(b));
            return sum;
        });
    }
    return nullptr;
}

inline Action decode_exchange(Text& t) {
    if (t.is("SHFL")) {
        enum { IDX, UP, DOWN, BFLY };
        const int mode = t.which("IDX UP DOWN BFLY");
        const Operand found = t.next(), to = t.next(), from = t.next(), by = t.next(), limits = t.next();
        return [=](Warp& w, u32 mask) {
            const Row<u32> values(w, from), steps(w, by), packed(w, limits);
            Results<Flagged<u32>> results;
            LANES {
                const int n = steps[l] & 31, segment = packed[l] >> 8 & 31,
                          limit = l & segment | packed[l] & 31 & ~segment;
                const int source = mode == IDX    ? l & segment | n & ~segment
                                   : mode == UP   ? l - n
                                   : mode == DOWN ? l + n
                                                  : l ^ n;
                const bool exists = mode == UP ? source >= limit : source <= limit;
                results.set(l, {values[exists ? source : l], exists});
            }
            results.write(w, {to, found}, mask), ++w.syncs;
        };
    }
    if (t.is("VOTE VOTEU")) {
        const int mode = t.which("ANY ALL EQ");
        const Operand to = t.next_is(Operand::PREDICATE) ? Operand{} : t.next(), verdict = t.next(), from = t.next();
        return [=](Warp& w, u32 mask) {
            const u32 votes = w.truth(from) & mask;
            Results<Flagged<u32>> results;
            LANES results.set(l, {votes, mode == 0 ? votes != 0 : votes == mask || mode == 2 && !votes});
            results.write(w, {to, verdict}, mask), ++w.syncs;
        };
    }
    if (t.is("MATCH")) {
        const bool all = t.which("ANY ALL");
        const u64 compared = t.has("U64") ? ~u64(0) : ~0u;
        const Operand verdict = t.predicate(), to = t.next(), from = t.next();
        return [=](Warp& w, u32 mask) {
            const Row<u64> values(w, from);
            Results<Flagged<u32>> results;
            for (int lane = 0; lane < 32; ++lane) {
                u32 equal = 0;
                LANES_OF(mask) equal |= u32(!((values[l] ^ values[lane]) & compared)) << l;
                results.set(lane, {all && equal != mask ? 0 : equal, equal == mask});
            }
            results.write(w, {to, verdict}, mask);
        };
    }
    if (t.is("REDUX")) {
        const int op = t.which("AND OR XOR SUM MIN MAX", 0);
        const u32 bias = t.has("S32") && op >= 4 ? 1u << 31 : 0;
        const Operand to = t.next(), from = t.next();
        return [=](Warp& w, u32 mask) {
            Row<u32> row(w, from);
            u32 a = row[__builtin_ctz(mask)] ^ bias;
            LANES_OF(mask & (mask - 1)) {
                const u32 b = row[l] ^ bias, outcomes[] = {a & b, a | b, a ^ b, a + b, std::min(a, b), std::max(a, b)};
                a = outcomes[op];
            }
            LANES row.bits[l] = a ^ bias;
            row.write(w, to, mask);
        };
    }
    return nullptr;
}
