// The instructions that load, store and update memory.
#pragma once
#include "floats.h"
#include "memory.h"

inline Access::Space space_of(const Text& t) {
    return t.is("LDG STG ATOMG REDG LDGSTS") ? Access::GLOBAL
           : t.is("LDS STS ATOMS")           ? Access::SHARED
           : t.is("LDL STL")                 ? Access::LOCAL
                                             : Access::GENERIC;
}

inline bool store_bytes(u8* to, const void* from, u32 bytes) {
    u64 before[2] = {}, after[2] = {};
    move(before, to, bytes), move(after, from, bytes), move(to, from, bytes);
    return before[0] != after[0] || before[1] != after[1];
}

inline Action decode_atomic(Text& t, Memory& memory) {
    enum { ADD, AND, OR, XOR, MIN, MAX, EXCH, INC, DEC, CAS, CAST };
    enum { U32, S32, U64, S64, F32, F64, F16X2, BF16X2 };
    t.ignore("SPIN RN FTZ 32");
    const bool counts_lanes = t.has("POPC");
    const int op = t.which("ADD AND OR XOR MIN MAX EXCH INC DEC CAS CAST"),
              type = t.which("U32 S32 64 S64 F32 F64 F16x2 BF16x2", U32);
    const Operand done = t.predicate(), to = t.next_is(Operand::ADDRESS) ? Operand{} : t.next();
    const Access access = {
        space_of(t), Request::ATOMIC, t.next(),     type == U64 || type == S64 || type == F64 ? 8u : 4u,
        true,        op >= CAS,       counts_lanes, true};
    const Operand first = counts_lanes ? Operand{} : t.next(), second = op >= CAS ? t.next() : Operand{};
    const bool in_global = access.space != Access::SHARED;  // where floats are flushed
    const u64 bias = type == S32 ? 1u << 31 : type == S64 ? u64(1) << 63 : 0, kept = access.bytes == 8 ? ~u64(0) : ~0u;
    const auto updated = [=](u64 old, u64 a, u64 b) -> u64 {
        const auto real = [=](u64 bits) { return flushed(bit_cast<float>(u32(bits)), in_global); };
        const Narrow f = type == F16X2 ? HALF : BFLOAT;
        if (counts_lanes) return old + 1;
        if (type == F32) return bit_cast<u32>(flushed(real(old) + real(a), in_global));
        if (type == F64) return bit_cast<u64>(bit_cast<double>(old) + bit_cast<double>(a));
        if (type >= F16X2) return f.in_pairs([&](int at) { return f.widen(old >> at) + f.widen(a >> at); });
        const bool less = (old ^ bias) < (a ^ bias);
        const u64 outcomes[] = {old + a,
                                old & a,
                                old | a,
                                old ^ a,
                                less ? old : a,
                                less ? a : old,
                                a,
                                less ? old + 1 : 0,
                                !old || old > a ? a : old - 1,
                                old == a ? b : old};
        return outcomes[std::min<int>(op, CAS)];
    };
    if (op < 0 || type >= F32 && op != ADD) throw Unknown{};
    return [=, &memory](Warp& w, u32 mask) {
        const Row<u64> a(w, first), b(w, second);
        Row<u64> wide = {};
        Row<u32> narrow = {};
        bool arrives_last = false;
        memory.perform(w, mask, access, [&](u32 l, u8* cell) {
            u64 old = 0;
            move(&old, cell, access.bytes);
            // The blocks outside a sample have all arrived before its last.
            if (op == INC && in_global && memory.is_last_sample) old = a[l] & kept;
            arrives_last |= op == INC && in_global && old == (a[l] & kept);
            const u64 value = updated(old, a[l] & kept, b[l] & kept);
            narrow.bits[l] = wide.bits[l] = op == CAST ? old == (a[l] & kept) : old;
            return store_bytes(cell, &value, access.bytes);
        });
        access.bytes == 8 ? wide.write(w, to, mask) : narrow.write(w, to, mask);
        w.set_truth(done, ~0u, mask);
        if (arrives_last) memory.arrived_last = true, memory.arrival = w.result_ready;
    };
}

// `feeds_swap`: this load only gives a compare-and-swap its first guess, so it may overlap other atomics.
inline Action decode_memory(Text& t, Memory& memory, bool feeds_swap) {
    if (!t.is("LDG LDS LDL LD LDC STG STS STL ST LDGSTS ATOM ATOMG ATOMS RED REDG")) return nullptr;
    t.ignore("E GPU SYS CTA SM EF EL LU EU NA LTC64B LTC128B LTC256B");
    const bool is_strong = t.has("STRONG"), skips_l1 = t.has("BYPASS") || is_strong, is_read_only = t.has("CONSTANT");
    if (t.is("ATOM ATOMG ATOMS RED REDG")) return decode_atomic(t, memory);
    const int type = t.which("U8 S8 U16 S16 32 - 64 - 128", 4);
    const u32 bytes = 1 << type / 2, words = (bytes + 3) / 4, spare = type % 2 ? 32 - 8 * bytes : 0;
    const Operand first = t.next(), second = t.next();
    const auto receive = [=](Warp& w, u32 l, const u8* from) {
        u32 got[4] = {};
        move(got, from, bytes);
        got[0] = i32(got[0] << spare) >> spare;
        if (first.kind == Operand::UNIFORM) memcpy(w.uniforms + first.index, got, 4 * words);
        else if (first.index != RZ)
            for (u32 i = 0; i < words; ++i) w.registers[first.index + i][l] = got[i];
        return false;
    };
    if (t.is("LDC"))
        return [=](Warp& w, u32 mask) {
            LANES_OF(first.kind == Operand::UNIFORM ? 1 : mask) {
                const u32 at = w.registers[second.index][l] + w.uniforms[second.uniform] + second.value;
                receive(w, l, w.constants[second.bank] + std::min(at, BANK_BYTES - bytes));
            }
        };
    if (t.is("LDGSTS")) {
        const Access read = {Access::GLOBAL, Request::READ, second, bytes, skips_l1};
        Access write = {Access::SHARED, Request::WRITE, first, bytes};
        write.is_in_flight = true;
        return [=, &memory, wanted = t.predicate()](Warp& w, u32 mask) {
            u8 held[32][16] = {};
            memory.perform(w, mask & w.truth(wanted), read,
                           [&](u32 l, u8* from) { return move(held[l], from, bytes), false; });
            memory.perform(w, mask, write, [&](u32 l, u8* to) { return store_bytes(to, held[l], bytes); });
            --memory.counts->requests, memory.counts->bytes -= bytes * __builtin_popcount(mask);  // the two are one
        };
    }
    if (t.opcode[0] == 'L') {
        Access access = {space_of(t), Request::READ, second, bytes, skips_l1};
        access.is_strong = is_strong, access.is_read_only = is_read_only, access.feeds_swap = feeds_swap;
        return [=, &memory](Warp& w, u32 mask) {
            memory.perform(w, mask, access, [&](u32 l, u8* from) { return receive(w, l, from); });
        };
    }
    Access access = {space_of(t), Request::WRITE, first, bytes};
    access.is_strong = is_strong;
    return [=, &memory](Warp& w, u32 mask) {
        memory.perform(w, mask, access, [&](u32 l, u8* to) {
            u32 given[4];
            for (u32 i = 0; i < words; ++i) given[i] = w.registers[second.index + i][l];
            return store_bytes(to, given, bytes);
        });
    };
}
