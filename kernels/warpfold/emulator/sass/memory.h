// Loads, stores and atomics: what they do, whether they may, and what they cost.
#pragma once
#include "arrays.h"
#include "floats.h"
#include "races.h"

// A block's own shared memory starts after 1 KiB that the driver keeps.
constexpr u32 SHARED_START = 1024;
// The upper words of generic addresses that lie in shared or in local memory.
constexpr u32 SHARED_WINDOW = 0xffff0001, LOCAL_WINDOW = 0xffff0002;

// What one instruction did, over all warps. machine.py names these in the same order.
struct Counts {
    double executions, requests, bytes, lines, sectors, l2_sectors, wavefronts, conflicts, atomics;
};

struct Access {
    enum Space { GLOBAL, SHARED, LOCAL, GENERIC } space;
    Touch::Kind kind;
    Operand address;
    u32 bytes;
    bool skips_l1 = false, swaps = false, merges_lanes = false, unchecked = false;
};

struct Memory {
    Arrays arrays;
    Races races;
    std::vector<u8> shared, local;
    u32 local_bytes = 0, l1_sectors = 0;
    bool samples = false, is_last_sample = false;
    u32 block = 0, barriers = 0, sectors_moved = 0, thread = 0, instruction = 0, last_array = 0;
    Counts* counts = nullptr;
    Path arrival;  // when this block found that it was the last to arrive at a counter
    bool arrived_last = false;

    // Calls use(lane, its bytes) for each lane. `use` returns whether it changed them.
    template <class Use> void perform(Warp& w, u32 mask, const Access& access, Use use) {
        const Operand& at = access.address;
        const bool wide = access.space == Access::GLOBAL || access.space == Access::GENERIC;
        u64 addresses[32];
        u32 in[3] = {};
        if (at.uniform != URZ && wide) throw Fault{"the emulator cannot run this form of address"};
        LANES_OF(mask) {
            const u64 base = w.registers[at.index][l] | u64(wide ? w.registers[at.index + 1][l] : 0) << 32;
            addresses[l] = wide ? base + at.value : u32(base + w.uniforms[at.uniform] + at.value);
            const u32 window = addresses[l] >> 32;
            const int space = access.space != Access::GENERIC ? access.space
                              : window == SHARED_WINDOW       ? Access::SHARED
                              : window == LOCAL_WINDOW        ? Access::LOCAL
                                                              : Access::GLOBAL;
            if (addresses[l] & (access.bytes - 1)) refuse(w, l, access, "at a misaligned address");
            else in[space] |= 1u << l;
        }
        ++counts->requests, counts->bytes += access.bytes * __builtin_popcount(mask);
        if (access.kind == Touch::ATOMIC) counts->atomics += __builtin_popcount(mask);
        if (in[Access::GLOBAL]) in_global(w, in[Access::GLOBAL], access, addresses, use);
        if (in[Access::SHARED]) in_shared(w, in[Access::SHARED], access, addresses, use);
        if (in[Access::LOCAL]) counts->wavefronts += (access.bytes + 3) / 4;
        LANES_OF(in[Access::LOCAL]) {
            if (u32(addresses[l]) > local_bytes - access.bytes) refuse(w, l, access, "outside its local arrays");
            else use(l, &local[u64(w.first_thread + l) * local_bytes + u32(addresses[l])]);
        }
    }

    void end_block() {
        for (Array& array : arrays.all) {
            if (array.highest)
                array.footprint.span += (array.highest - array.lowest) / BURST + 1, ++array.footprint.blocks;
            array.lowest = -1, array.highest = 0;
        }
    }

   private:
    struct Wanted {  // by one request, of one line
        Line* line;
        u32 array, sectors, changed;  // the last two have a bit for each sector
    };

    void refuse(const Warp& w, u32 lane, const Access& access, const std::string& where) {
        if (arrays.guessed) return;
        thread = w.first_thread + lane;
        const char* does[] = {"reads ", "writes ", "updates "};
        throw Fault{std::string("it ") + does[access.kind] + std::to_string(access.bytes) + " bytes " + where};
    }

    // An atomic on a narrow item takes its whole word, and gives the other bytes back unchanged.
    bool is_within(const Array& array, u64 address, const Access& access) const {
        const u64 slack = access.kind != Touch::WRITE && access.skips_l1 && access.bytes == 4 ? 3 : 0;
        return address + slack >= array.begin && address < array.end && address + access.bytes <= array.end + slack;
    }

    std::string whereabouts(u64 address) const {
        u64 least = 1 << 20;
        std::string where = "out of bounds, far from every array";
        for (const Array& array : arrays.all) {
            const u64 gap = address < array.begin ? array.begin - address : address - std::min(address, array.end);
            if (gap >= least) continue;
            least = gap;
            where = "out of bounds, at byte " + std::to_string(i64(address - array.begin)) + " of an array of " +
                    std::to_string(array.end - array.begin);
        }
        return where;
    }

    template <class Use> void in_global(Warp& w, u32 mask, const Access& access, const u64* addresses, Use use) {
        Wanted wanted[32];
        u32 count = 0, current = 0;
        u64 current_start = 0;
        const Array* array = arrays.all.empty() ? nullptr : &arrays.all[last_array];
        LANES_OF(mask) {
            const u64 address = addresses[l];
            if (!array || !is_within(*array, address, access)) {
                const auto found = std::find_if(arrays.all.begin(), arrays.all.end(),
                                                [&](const Array& one) { return is_within(one, address, access); });
                if (found == arrays.all.end()) {
                    if (!arrays.guessed) refuse(w, l, access, whereabouts(address));
                    continue;
                }
                array = &*found, last_array = found - arrays.all.begin(), current_start = 0;
            }
            if (!samples) {
                use(l, (u8*)address);
                continue;
            }
            const u32 offset = (address - array->origin) % LINE;
            if (address - offset != current_start) {
                current_start = address - offset;
                Array& owner = arrays.all[last_array];
                owner.lowest = std::min(owner.lowest, address), owner.highest = std::max(owner.highest, address);
                if (access.kind == Touch::ATOMIC) {
                    owner.lowest_atomic = std::min(owner.lowest_atomic, address);
                    owner.highest_atomic = std::max(owner.highest_atomic, address);
                    owner.footprint.atomics_span = (owner.highest_atomic - owner.lowest_atomic) / BURST + 1;
                }
                Line* line = &arrays.line(last_array, address);
                for (current = 0; current < count && wanted[current].line != line;) ++current;
                if (current == count) wanted[count++] = {line, last_array, 0, 0};
            }
            Line& line = *wanted[current].line;
            wanted[current].sectors |= 1 << offset / SECTOR;
            u8* bytes = access.kind == Touch::READ ? const_cast<u8*>(line.data) : arrays.writable(line);
            wanted[current].changed |= use(l, bytes + offset) << offset / SECTOR;
            if (access.kind == Touch::READ) continue;
            for (u32 word = 0; array->blank && 4 * word < access.bytes; ++word) {
                line.use.written_words |= 1u << (offset / 4 + word);
                Stores& stores = arrays.all[last_array].stores[4 * instruction + word];
                stores.places.push_back((address - array->origin) / 4 + word);
                stores.are_atomic = access.kind == Touch::ATOMIC;
            }
        }
        Path done = w.now + Path{30. + count};
        for (u32 i = 0; i < count; ++i) charge(wanted[i], access, w.now, done);
        counts->lines += count;
        if (access.kind == Touch::WRITE) return;
        w.last_load.wait_for(done);  // loads return in order
        w.result_ready = w.last_load;
    }

    void charge(const Wanted& wanted, const Access& access, Path now, Path& done) {
        auto& use = wanted.line->use;
        Footprint& footprint = arrays.all[wanted.array].footprint;
        auto& moved = access.kind == Touch::ATOMIC
        ? footprint.by_atomics : footprint.plain;
        const bool reads = access.kind != Touch::WRITE, writes = access.kind != Touch::READ;
        if (use.burst_blocks[0] != block && use.burst_blocks[1] != block) use.arrives = {};
        LANES_OF(wanted.sectors) {
            auto& sector = use.sectors[l];
            const u32 burst = l / 2, distance = sectors_moved - sector.stamp;
            const bool again = sector.block == block;
            ++counts->sectors;
            if (again && sector.in_l1 && !writes && !access.skips_l1 && distance < l1_sectors) continue;
            ++counts->l2_sectors, ++sectors_moved;
            if (again && reads) moved.rereads[31 - __builtin_clz(distance | 1)] += double(SECTOR) / BURST;
            if (use.burst_blocks[burst] != block) {
                ++footprint.per_block, footprint.shared_with_last += use.burst_blocks[burst] == block - 1;
                use.burst_blocks[burst] = block;
            }
            const bool cold = reads && !((use.read | use.written) >> burst & 1);
            moved.first_reads += cold, moved.first_writes += writes && !(use.written >> burst & 1);
            use.read |= reads << burst, use.written |= writes << burst;
            if (reads) use.arrives.wait_for(now + (cold ? Path{0, 1, 0} : Path{0, 0, 1}));
            if (access.kind == Touch::ATOMIC) {
                sector.atomics_of_many |= sector.atomics + sector.swaps && !again;
                ++(access.swaps && wanted.changed >> l & 1 ? sector.swaps : sector.atomics);
            }
            sector.in_l1 = again && sector.in_l1 || !writes, sector.block = block, sector.stamp = sectors_moved;
        }
        done.wait_for(use.arrives);
    }

    template <class Use> void in_shared(Warp& w, u32 mask, const Access& access, const u64* addresses, Use use) {
        // A wavefront serves one word of each bank. Lanes share a word, except those that update it.
        u32 words[32][32], depths[32] = {}, deepest = 0, distinct = 0;
        const bool queues = access.kind == Touch::ATOMIC
        &&!access.merges_lanes;
        LANES_OF(mask) {
            const u32 offset = u32(addresses[l]) - SHARED_START, word = offset / 4, bank = word % 32;
            if (u64(offset) + access.bytes > (queues ? (shared.size() + 3) / 4 * 4 : shared.size())) {
                refuse(w, l, access,
                       "out of bounds, at byte " + std::to_string(i32(offset)) + " of " +
                           std::to_string(shared.size()) + " in shared memory");
                continue;
            }
            const bool changed = use(l, &shared[offset]);
            if (queues || std::find(words[bank], words[bank] + depths[bank], word) == words[bank] + depths[bank])
                words[bank][depths[bank]] = word, deepest = std::max(deepest, ++depths[bank]), ++distinct;
            if (samples || access.unchecked) continue;
            thread = w.first_thread + l;
            for (u32 byte = offset; byte < offset + access.bytes; ++byte)
                races.touch(byte, {barriers, w.syncs, thread, instruction, access.kind}, changed);
        }
        counts->wavefronts += deepest,
            counts->conflicts += deepest - (distinct * std::max(access.bytes, 4u) + LINE - 1) / LINE;
        w.result_ready.wait_for(w.now + Path{24. + 2 * deepest});
    }
};

inline Access::Space space_of(const Text& t) {
    return t.is("LDG STG ATOMG REDG LDGSTS") ? Access::GLOBAL
           : t.is("LDS STS ATOMS")           ? Access::SHARED
           : t.is("LDL STL")                 ? Access::LOCAL
                                             : Access::GENERIC;
}

// Fixed sizes, so that the host's compiler makes each a plain move.
inline void move(void* to, const void* from, u32 bytes) {
    bytes == 4    ? memcpy(to, from, 4)
    : bytes == 16 ? memcpy(to, from, 16)
    : bytes == 8  ? memcpy(to, from, 8)
    : bytes == 2  ? memcpy(to, from, 2)
                  : memcpy(to, from, 1);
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
    const Access access = {space_of(t), Touch::ATOMIC, t.next(),    type == U64 || type == S64 || type == F64 ? 8u : 4u,
                           true,        op >= CAS,     counts_lanes};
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
    t.ignore("E CONSTANT GPU SYS CTA SM EF EL LU EU NA LTC64B LTC128B LTC256B");
    const bool skips_l1 = t.which("STRONG BYPASS") >= 0;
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
        const Access read = {Access::GLOBAL, Touch::READ, second, bytes, skips_l1},
                     write = {Access::SHARED, Touch::WRITE, first, bytes};
        return [=, &memory, wanted = t.predicate()](Warp& w, u32 mask) {
            u8 held[32][16] = {};
            memory.perform(w, mask & w.truth(wanted), read,
                           [&](u32 l, u8* from) { return move(held[l], from, bytes), false; });
            memory.perform(w, mask, write, [&](u32 l, u8* to) { return store_bytes(to, held[l], bytes); });
            --memory.counts->requests, memory.counts->bytes -= bytes * __builtin_popcount(mask);  // the two are one
        };
    }
    if (t.opcode[0] == 'L') {
        Access access = {space_of(t), Touch::READ, second, bytes, skips_l1};
        access.unchecked = feeds_swap;
        return [=, &memory](Warp& w, u32 mask) {
            memory.perform(w, mask, access, [&](u32 l, u8* from) { return receive(w, l, from); });
        };
    }
    const Access access = {space_of(t), Touch::WRITE, first, bytes};
    return [=, &memory](Warp& w, u32 mask) {
        memory.perform(w, mask, access, [&](u32 l, u8* to) {
            u32 given[4];
            for (u32 i = 0; i < words; ++i) given[i] = w.registers[second.index + i][l];
            return store_bytes(to, given, bytes);
        });
    };
}
