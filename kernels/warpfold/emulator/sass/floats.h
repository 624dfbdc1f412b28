// Floating-point arithmetic and conversions. The special functions are exact here, and within an ulp or two on a GPU.
#pragma once
#include <cfenv>
#include <cmath>

#include "warp.h"

// A format of 16 bits or fewer.
struct Narrow {
    int exponent_bits, fraction_bits;
    bool has_infinity = true;

    int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
    u32 sign() const { return 1u << (exponent_bits + fraction_bits); }
    u32 overflow() const { return sign() - (has_infinity ? 1u << fraction_bits : 1); }

    double widen(u32 bits) const {
        const u32 magnitude = bits & (sign() - 1), exponent = std::max(magnitude >> fraction_bits, 1u) - 1;
        const double unit = bit_cast<double>(u64(1023 + exponent + least_exponent() - fraction_bits) << 52);
        const double value = magnitude < overflow() ? (magnitude - (exponent << fraction_bits)) * unit
                             : magnitude == overflow() && has_infinity ? INFINITY
                                                                       : NAN;
        return bits & sign() ? -value : value;
    }

    u32 narrow(double value, bool saturates = false) const {
        if (value != value) return sign() - 1;
        const int exponent = std::clamp(int(bit_cast<u64>(value) >> 52 & 2047) - 1023, least_exponent(), 200);
        const double steps = std::fabs(std::rint(value * bit_cast<double>(u64(1023 + fraction_bits - exponent) << 52)));
        // A significand that rounds up carries into the exponent, as it should.
        const double magnitude = ((exponent - least_exponent()) << fraction_bits) + steps;
        return u32(std::min<double>(magnitude, overflow() - saturates)) | (std::signbit(value) ? sign() : 0);
    }

    template <class F> Halves in_pairs(F f) const { return Halves(narrow(f(0)) | narrow(f(16)) << 16); }
};
constexpr Narrow HALF = {5, 10}, BFLOAT = {8, 7}, E4M3 = {4, 3, false}, E5M2 = {5, 2};

inline float flushed(float x, bool flush = true) {
    const u32 bits = bit_cast<u32>(x);
    return bit_cast<float>(flush & !(bits & 0x7f800000) ? bits & 1u << 31 : bits);
}

template <class F> F extreme(F a, F b, bool least) {
    return a != a ? b : b != b ? a : (a == b ? std::signbit(a) : a < b) == least ? a : b;
}

inline Action rounding(Text& t, Action action) {
    const int choice = t.which("RN RM RP RZ", 0), modes[] = {FE_TONEAREST, FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};
    if (!choice) return action;
    return
        [=, mode = modes[choice]](Warp& w, u32 mask) { fesetround(mode), action(w, mask), fesetround(FE_TONEAREST); };
}

inline Action decode_special(Text& t) {
    constexpr double TURN = 6.283185307179586;
    double (*const functions[])(double) = {
        [](double x) { return 1 / x; },
        [](double x) { return 1 / std::sqrt(x); },
        [](double x) { return std::sqrt(x); },
        [](double x) { return std::exp2(x); },
        [](double x) { return std::log2(x); },
        [](double x) { return std::sin(x * TURN); },
        [](double x) { return std::cos(x * TURN); },
        [](double x) { return std::tanh(x); },
    };
    if (const int upper = t.which("RCP64H RSQ64H"); upper >= 0)
        return each(t, [f = functions[upper]](float word) {
            const auto normal = [](u32 bits) { return bits & 0x7ff00000 ? bits : bits & 1u << 31; };
            return normal(bit_cast<u64>(f(bit_cast<double>(u64(normal(bit_cast<u32>(word))) << 32))) >> 32);
        });
    const auto f = functions[t.which("RCP RSQ SQRT EX2 LG2 SIN COS TANH", 0)];
    return each(t, [=](float x) { return flushed(f(flushed(x))); });
}

// Every conversion goes through long double, which holds any of these types exactly.
inline Action decode_conversion(Text& t) {
    enum { F16, BF16, F32, F64, U8, S8, U16, S16, U32, S32, U64, S64 };
    const char *floats = "F16 BF16 F32 F64", *integers = "U8 S8 U16 S16 U32 S32 U64 S64";
    const int to = t.is("F2I") ? U8 + t.which(integers, S32 - U8) : t.which(floats, F32);
    const int from = t.is("I2F I2FP") ? U8 + t.which(integers, S32 - U8) : t.is("FRND") ? to : t.which(floats, F32);
    const int whole = t.is("F2I FRND") ? t.which("ROUND FLOOR CEIL TRUNC", 0) : -1;
    const bool flush = t.has("FTZ"), nan_to_zero = t.has("NTZ");
    const auto bits_of = [](int type) { return 8 << (type - U8) / 2; };
    const auto value_of = [=](u64 bits) -> long double {
        if (from >= U8) {
            const int spare = 64 - bits_of(from);
            return from % 2 ? (long double)(i64(bits << spare) >> spare) : bits << spare >> spare;
        }
        const double x = from == F64   ? bit_cast<double>(bits)
                         : from == F32 ? flushed(bit_cast<float>(u32(bits)), flush)
                                       : (from == F16 ? HALF : BFLOAT).widen(bits);
        return whole < 0    ? x
               : whole == 0 ? std::rint(x)
               : whole == 1 ? std::floor(x)
               : whole == 2 ? std::ceil(x)
                            : std::trunc(x);
    };
    const auto converted = [=](u64 bits) -> u64 {
        const long double x = value_of(bits);
        if (to < U8)
            return to == F64   ? bit_cast<u64>(double(x))
                   : to == F32 ? bit_cast<u32>(flushed(x, flush))
                               : (to == F16 ? HALF : BFLOAT).narrow(x);
        const u64 top = u64(1) << (bits_of(to) - 1);
        if (x != x) return nan_to_zero ? 0 : top;
        if (to % 2) return i64(std::clamp<long double>(x, -(long double)top, top - 1));
        return u64(std::clamp<long double>(x, 0, 2 * top - 1));
    };
    const Operand target = t.next(), source = t.next();
    return rounding(t, [=](Warp& w, u32 mask) {
        Row<u64> wide;
        Row<u32> narrow;
        const auto convert = [&](const auto& row) { LANES narrow.bits[l] = wide.bits[l] = converted(row.bits[l]); };
        if (from == F64 || from >= U64) convert(Row<double>(w, source));
        else if (from < F32) convert(Row<Halves>(w, source));
        else convert(Row<float>(w, source));
        to == F64 || to >= U64 ? wide.write(w, target, mask) : narrow.write(w, target, mask);
    });
}

inline Action decode_packing(Text& t) {
    const Narrow formats[] = {HALF, BFLOAT, E4M3, E5M2};
    const Narrow to = formats[t.which("F16 BF16 E4M3 E5M2", 0)];
    const bool saturates = t.has("SATFINITE");
    if (t.has("UNPACK_B")) {
        const Narrow from = formats[t.which("F16 BF16 E4M3 E5M2", 0)];
        return each(t, [=](u32 a) { return to.in_pairs([&](int at) { return from.widen(a >> at / 2); }); });
    }
    t.ignore("F32");
    const bool rectifies = t.has("RELU");
    const auto narrow = [=](float a) { return to.narrow(rectifies && a <= 0 ? 0 : a, saturates); };
    if (t.has("PACK_AB_MERGE_C"))
        return each(t, [=](float a, float b, u32 c) { return c << 16 | narrow(a) << 8 | narrow(b); });
    t.ignore("PACK_AB");
    return rounding(t, each(t, [=](float a, float b) { return narrow(a) << 16 | narrow(b); }));
}

inline Action decode_halves(Text& t) {
    t.ignore("MMA");
    const Narrow f = t.has("BF16_V2") ? BFLOAT : HALF;
    if (t.is("HADD2") && t.has("F32"))
        return each(t, [=](Halves a, Halves b) { return float(f.widen(a) + f.widen(b)); });
    if (t.is("HSET2 HSETP2")) {
        const Comparison comparison(t);
        const u32 yes = t.has("BF") ? f.narrow(1) : 0xffff;
        const Targets to = t.is("HSET2") ? Targets{t.next()} : Targets{{}, t.next(), t.next()};
        return each(to, {t.next(), t.next(), t.next()}, [=](Halves a, Halves b, Truth with) {
            const auto at = [&](int i) {
                return comparison.joined(comparison.holds(f.widen(a >> i), f.widen(b >> i)), with);
            };
            return Flagged<u32>{at(0) * yes | at(16) * yes << 16, at(0), at(16)};
        });
    }
    if (t.is("HMNMX2 VHMNMX")) {
        const auto pick = [keeps_nan = t.has("NAN")](double x, double y, bool least) {
            return keeps_nan && std::isunordered(x, y) ? NAN : extreme(x, y, least);
        };
        const Operand to = t.next(), a = t.next(), b = t.next(), c = t.is("VHMNMX") ? t.next() : b;
        return each({to}, {a, b, c, t.next()}, [=](Halves a, Halves b, Halves c, Truth least) {
            return f.in_pairs(
                [&](int at) { return pick(pick(f.widen(a >> at), f.widen(b >> at), least), f.widen(c >> at), least); });
        });
    }
    const bool saturates = t.has("SAT"), rectifies = t.has("RELU");
    const bool multiplies = !t.is("HADD2"), adds = !t.is("HMUL2");
    const Operand to = t.next(), a = t.next(), b = multiplies ? t.next() : a, c = adds ? t.next() : a;
    return each({to}, {a, b, c}, [=](Halves a, Halves b, Halves c) {
        return f.in_pairs([&](int at) {
            const double x = f.widen(a >> at) * (multiplies ? f.widen(b >> at) : 1) + (adds ? f.widen(c >> at) : -0.);
            return saturates ? (x > 0 ? std::min(x, 1.) : 0) : rectifies && x <= 0 ? 0 : x;
        });
    });
}

inline Action decode_double(Text& t) {
    if (t.is("DADD")) return rounding(t, each(t, [](double a, double b) { return a + b; }));
    if (t.is("DMUL")) return rounding(t, each(t, [](double a, double b) { return a * b; }));
    if (t.is("DFMA")) return rounding(t, each(t, [](double a, double b, double c) { return std::fma(a, b, c); }));
    const int picks = t.which("MAX MIN");
    const Comparison comparison(t);
    const Targets to = {{}, t.next(), t.next()};
    return each(to, {t.next(), t.next(), t.next()}, [=](double a, double b, Truth with) {
        if (picks < 0) return comparison.both_ways(comparison.holds(a, b), with);
        return Flagged<u32>{0, bit_cast<u64>(extreme(a, b, picks)) == bit_cast<u64>(a), a != a && b != b};
    });
}

inline Action decode_float(Text& t) {
    if (t.is("MUFU")) return decode_special(t);
    if (t.is("F2F F2I I2F I2FP FRND")) return decode_conversion(t);
    if (t.is("F2FP")) return decode_packing(t);
    if (t.is("HADD2 HMUL2 HFMA2 HMNMX2 VHMNMX HSET2 HSETP2")) return decode_halves(t);
    if (t.is("DADD DMUL DFMA DSETP")) return decode_double(t);
    if (t.opcode[0] != 'F') return nullptr;
    const bool flush = t.has("FTZ"), saturates = t.has("SAT");
    const auto in = [=](float x) { return flushed(x, flush); };
    const auto out = [=](float x) {
        return saturates ? (x > 0 ? std::min(in(x), 1.f) : 0) : x != x ? bit_cast<float>(0x7fffffff) : in(x);
    };
    if (t.is("FADD")) return rounding(t, each(t, [=](float a, float b) { return out(in(a) + in(b)); }));
    if (t.is("FMUL")) {
        const double scale = std::ldexp(1, t.which("D8 D4 D2 M1 M2 M4 M8", 3) - 3);
        return rounding(t, each(t, [=](float a, float b) { return out(scale * in(a) * in(b)); }));
    }
    if (t.is("FFMA"))
        return rounding(t, each(t, [=](float a, float b, float c) { return out(std::fma(in(a), in(b), in(c))); }));
    if (t.is("FSEL")) return each(t, [](float a, float b, Truth first) { return first ? a : b; });
    if (t.is("FMNMX"))
        return each(t, [=, keeps_nan = t.has("NAN")](float a, float b, Truth least) {
            return out(keeps_nan && std::isunordered(a, b) ? NAN : extreme(in(a), in(b), least));
        });
    if (t.is("FSET FSETP")) {
        const Comparison comparison(t);
        const u32 yes = t.has("BF") ? bit_cast<u32>(1.f) : ~0u;
        const Targets to = t.is("FSET") ? Targets{t.next()} : Targets{{}, t.next(), t.next()};
        return each(to, {t.next(), t.next(), t.next()}, [=](float a, float b, Truth with) {
            const auto ways = comparison.both_ways(comparison.holds(in(a), in(b)), with);
            return Flagged<u32>{ways.first * yes, ways.first, ways.second};
        });
    }
    if (t.is("FCHK"))  // whether a ÷ b needs the careful routine
        return each(t, [](float a, float b) {
            const int top = (bit_cast<u32>(a) >> 23 & 255) - 127, bottom = (bit_cast<u32>(b) >> 23 & 255) - 127;
            return u32(top <= -103 || top >= 128 || std::abs(bottom) >= 125 || std::abs(top - bottom) >= 125);
        });
    return nullptr;
}
