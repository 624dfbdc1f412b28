// A warp's registers, and the making of an instruction from what it does in one lane.
#pragma once
#include <functional>
#include <utility>

#include "text.h"

#define LANES for (int l = 0; l < 32; ++l)
#define LANES_OF(mask) for (u32 rest = mask, l; rest && (l = __builtin_ctz(rest), true); rest &= rest - 1)

template <class To, class From> To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The longest chain of waits that leads to a moment. The usual latencies here only decide which chain that is.
struct Path {
    double cycles = 0, dram_trips = 0, l2_trips = 0;

    double length() const { return cycles + 700 * dram_trips + 280 * l2_trips; }
    Path operator+(Path other) const {
        return {cycles + other.cycles, dram_trips + other.dram_trips, l2_trips + other.l2_trips};
    }
    Path operator-(Path other) const { return *this + Path{-other.cycles, -other.dram_trips, -other.l2_trips}; }
    void wait_for(Path other) {
        if (other.length() > length()) *this = other;
    }
};

constexpr int BANKS = 8, BANK_BYTES = 1 << 16, CONVERGENCE_BARRIERS = 16, SCOREBOARDS = 6;

struct Warp {
    alignas(64) u32 registers[RZ + 5][32];  // zeros follow RZ, for wide reads of it
    u32 uniforms[URZ + 5], predicates[16];
    const u8 (*constants)[BANK_BYTES];
    u32 first_thread;

    // The lanes in `group` run together from `pc`; the others wait at their own.
    u32 live, group, pc, pcs[32];
    u32 converging, awaited_barrier[32], at_block_barrier;
    u32 expected[CONVERGENCE_BARRIERS + 1][32];  // the last is for WARPSYNC
    u32 syncs, yields;
    Path now, scoreboards[SCOREBOARDS], last_load, result_ready;

    u32 truth(const Operand& o) const { return (o.index == PT ? ~0u : predicates[o.index]) ^ -u32(o.inverted); }

    void set_truth(const Operand& o, u32 bits, u32 mask) {
        if (o.index >= FIRST_UNIFORM_PREDICATE) predicates[o.index] = bits & mask ? ~0u : 0;
        else predicates[o.index] = predicates[o.index] & ~mask | bits & mask;
    }
};

using Action = std::function<void(Warp&, u32 mask)>;

// The types that a lane's function can ask for, beside integers and floats.
enum Truth : u32 {};
enum Addend : u64 {};  // 32 bits; negated, ~x + 1 in 33, so that a subtraction carries
enum Halves : u32 {};

constexpr struct LaneBits {
    u32 of[32] = {};
    constexpr LaneBits() { LANES of[l] = 1u << l; }
} LANE_BITS;

template <class T> struct Row {
    using Bits = std::conditional_t<sizeof(T) == 8, u64, u32>;
    static constexpr bool PAIR = sizeof(T) == 8 && !std::is_same_v<T, Addend>;
    Bits bits[32];

    Row() = default;
    __attribute__((noinline)) Row(const Warp& w, const Operand& o) {
        if (o.kind == o.PREDICATE) {
            const u32 truth = w.truth(o);
            LANES bits[l] = (truth & LANE_BITS.of[l]) != 0;
            return;
        }
        if (o.kind == o.REGISTER) {
            LANES bits[l] = w.registers[o.index][l] | (PAIR ? u64(w.registers[o.index + 1][l]) << 32 : 0);
        } else {
            const Bits value = PAIR ? scalar(w, o) : u32(scalar(w, o));
            LANES bits[l] = value;
        }
        if (o.sign_only) LANES bits[l] = (bits[l] >> 31) ^ o.inverted;
        else if (o.inverted) LANES bits[l] ^= PAIR ? ~Bits(0) : ~0u;
        if (o.skipped_bits) LANES bits[l] >>= o.skipped_bits;
        if (o.halves) LANES bits[l] = (bits[l] >> (o.halves == o.HIGH_TWICE ? 16 : 0) & 0xffff) * 0x10001;
        constexpr Bits SIGNS = std::is_same_v<T, Halves> ? 0x80008000 : Bits(1) << (8 * sizeof(T) - 1);
        if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, Halves>) {
            if (o.absolute) LANES bits[l] &= ~SIGNS;
            if (o.negated) LANES bits[l] ^= SIGNS;
        } else if (o.negated) {
            LANES bits[l] = (bits[l] ^ (PAIR ? ~Bits(0) : ~0u)) + 1;
        }
    }

    static u64 scalar(const Warp& w, const Operand& o) {
        u64 value = o.kind == o.FLOAT && PAIR ? o.value << 32 : o.value;
        if (o.kind == o.UNIFORM) memcpy(&value, w.uniforms + o.index, 8);
        if (o.kind == o.CONSTANT) memcpy(&value, w.constants[o.bank] + o.value, 8);
        return value;
    }

    T operator[](int l) const { return bit_cast<T>(bits[l]); }

    __attribute__((noinline)) void write(Warp& w, const Operand& o, u32 mask) const {
        if (o.kind == o.PREDICATE) {
            u32 truth = 0;
            LANES truth |= -u32(bits[l] != 0) & LANE_BITS.of[l];
            return w.set_truth(o, truth, mask);
        }
        if (o.index == (o.kind == o.UNIFORM ? URZ : RZ)) return;
        for (int word = 0; word <= PAIR; ++word) {
            u32* __restrict to = w.registers[o.index + word];
            if (o.kind == o.UNIFORM) w.uniforms[o.index + word] = u64(bits[__builtin_ctz(mask)]) >> 32 * word;
            else if (!~mask) LANES to[l] = u64(bits[l]) >> 32 * word;
            else LANES_OF(mask) to[l] = u64(bits[l]) >> 32 * word;
        }
    }
};

// A result with two predicates beside it, such as carries.
template <class T> struct Flagged {
    T value;
    u32 first, second;
};
struct Targets {
    Operand value, first = constant_truth(true), second = constant_truth(true);
};

template <class T> struct Results {
    Row<T> values;
    void set(int l, T value) { values.bits[l] = bit_cast<typename Row<T>::Bits>(value); }
    void write(Warp& w, const Targets& to, u32 mask) const { values.write(w, to.value, mask); }
};
template <class T> struct Results<Flagged<T>> : Results<T> {
    Row<u32> first, second;
    void set(int l, Flagged<T> f) { Results<T>::set(l, f.value), first.bits[l] = f.first, second.bits[l] = f.second; }
    void write(Warp& w, const Targets& to, u32 mask) const {
        Results<T>::write(w, to, mask);
        if (to.first.index != PT) first.write(w, to.first, mask);
        if (to.second.index != PT) second.write(w, to.second, mask);
    }
};

template <class F, class R, class... A, size_t... I>
Action in_each_lane(const Targets& to, const std::vector<Operand>& from, F f, R (F::*)(A...) const,
                    std::index_sequence<I...>) {
    return [=](Warp& w, u32 mask) {
        Results<R> results;
        [&, f](const Row<A>&... rows) { LANES results.set(l, f(rows[l]...)); }(Row<A>(w, from[I])...);
        results.write(w, to, mask);
    };
}

template <class F, class R, class... A> constexpr size_t arity(R (F::*)(A...) const) { return sizeof...(A); }

// The instruction that does f(from…) in each lane. The types of f's parameters say how its operands are read.
template <class F> Action each(const Targets& to, const std::vector<Operand>& from, F f) {
    return in_each_lane(to, from, f, &F::operator(), std::make_index_sequence<arity(&F::operator())>());
}

// The same, for an instruction whose operands are its result and then f's.
template <class F> Action each(Text& t, F f) {
    const Targets to = {t.next()};
    std::vector<Operand> from;
    while (from.size() < arity(&F::operator())) from.push_back(t.next());
    return each(to, from, f);
}

// A comparison, as the set of outcomes for which it holds, and how it is joined to a predicate.
struct Comparison {
    enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
    int outcomes, join;

    explicit Comparison(Text& t)
        : outcomes(t.which("F LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU T", 0)), join(t.which("AND OR XOR")) {}

    template <class T> u32 holds(T a, T b) const {
        return (outcomes & ((a < b) * LESS | (a == b) * EQUAL | (a > b) * GREATER | (a != a | b != b) * UNORDERED)) !=
               0;
    }
    u32 joined(u32 holds, u32 with) const { return (holds & with & -(join != 2)) | ((holds ^ with) & -(join != 0)); }
    Flagged<u32> both_ways(u32 holds, u32 with) const { return {0, joined(holds, with), joined(!holds, with)}; }
};
