// Loads, stores and atomics: whether they may, and what they cost.
#pragma once
#include "arrays.h"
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
    Request::Kind kind;
    Operand address;
    u32 bytes;
    bool skips_l1 = false, swaps = false, merges_lanes = false;
    bool is_strong = false, is_read_only = false, is_in_flight = false, feeds_swap = false;  // for the race check
};

// Fixed sizes, so that the host's compiler makes each a plain move.
inline void move(void* to, const void* from, u32 bytes) {
    bytes == 4    ? memcpy(to, from, 4)
    : bytes == 16 ? memcpy(to, from, 16)
    : bytes == 8  ? memcpy(to, from, 8)
    : bytes == 2  ? memcpy(to, from, 2)
                  : memcpy(to, from, 1);
}

struct Memory {
    Arrays arrays;
    Races races;
    std::vector<u8> shared, local;
    u32 local_bytes = 0, l1_sectors = 0;
    bool samples = false, finds_races = false, is_last_sample = false;
    u32 block = 0, block_number = 0, barriers = 0, sectors_moved = 0, thread = 0, instruction = 0, last_array = 0;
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
        if (access.kind == Request::ATOMIC) counts->atomics += __builtin_popcount(mask);
        record(w, mask, {access.kind, access.is_strong, access.is_read_only, access.is_in_flight});
        if (in[Access::GLOBAL]) in_global(w, in[Access::GLOBAL], access, addresses, use);
        if (in[Access::SHARED]) in_shared(w, in[Access::SHARED], access, addresses, use);
        if (in[Access::LOCAL]) counts->wavefronts += (access.bytes + 3) / 4;
        LANES_OF(in[Access::LOCAL]) {
            if (u32(addresses[l]) > local_bytes - access.bytes) refuse(w, l, access, "outside its local arrays");
            else use(l, &local[u64(w.first_thread + l) * local_bytes + u32(addresses[l])]);
        }
    }

    void record(const Warp& w, u32 mask, Request request) {
        if (!finds_races) return;
        request.instruction = instruction, request.lanes = mask, request.first_thread = w.first_thread;
        request.block = block_number, request.barriers = barriers, request.warp_syncs = w.syncs;
        races.add(request);
    }

    void end_block() {
        for (Array& array : arrays.all) {
            if (array.highest)
                array.footprint.span += (array.highest - array.lowest) / BURST + 1, ++array.footprint.blocks;
            array.lowest = -1, array.highest = 0;
        }
    }

   private:
    static constexpr const char* DOES[] = {"it reads ", "it writes ", "it updates "};
    struct Wanted {  // by one request, of one line
        Line* line;
        u32 array, sectors, changed;  // the last two have a bit for each sector
    };

    void refuse(const Warp& w, u32 lane, const Access& access, const std::string& where) {
        if (arrays.guessed) return;
        thread = w.first_thread + lane;
        throw Fault{DOES[access.kind] + std::to_string(access.bytes) + " bytes " + where};
    }

    // `array` is null in shared memory.
    template <class Use>
    void use_checked(Warp& w, u32 lane, const Access& access, const Array* array, u8* bytes, Use use) {
        if (!finds_races || access.feeds_swap) return void(use(lane, bytes));
        u8 before[16];
        u32 changed = 0;
        if (access.kind != Request::READ) move(before, bytes, access.bytes);
        if (use(lane, bytes))
            for (u32 i = 0; i < access.bytes; ++i) changed |= u32(before[i] != bytes[i]) << i;
        const u64 place = array ? u64(bytes) : bytes - shared.data();
        try {
            races.touch(array, place, access.bytes, lane, changed);
        } catch (const Race& race) {
            thread = w.first_thread + lane;
            throw Fault{std::string("race in ") + (array ? "global" : "shared") + " memory: " + DOES[access.kind] +
                            (array ? byte_of(*array, place) : "byte " + std::to_string(place)) + race.what,
                        int(race.instruction)};
        }
    }

    static std::string byte_of(const Array& array, u64 address) {
        return "byte " + std::to_string(i64(address - array.begin)) + " of an array of " +
               std::to_string(array.end - array.begin);
    }

    // An atomic on a narrow item takes its whole word, and gives the other bytes back unchanged.
    bool is_within(const Array& array, u64 address, const Access& access) const {
        const u64 slack = access.kind != Request::WRITE && access.skips_l1 && access.bytes == 4 ? 3 : 0;
        return address + slack >= array.begin && address < array.end && address + access.bytes <= array.end + slack;
    }

    std::string whereabouts(u64 address) const {
        u64 least = 1 << 20;
        std::string where = "out of bounds, far from every array";
        for (const Array& array : arrays.all) {
            const u64 gap = address < array.begin ? array.begin - address : address - std::min(address, array.end);
            if (gap >= least) continue;
            least = gap, where = "out of bounds, at " + byte_of(array, address);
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
                use_checked(w, l, access, array, (u8*)address, use);
                continue;
            }
            const u32 offset = (address - array->origin) % LINE;
            if (address - offset != current_start) {
                current_start = address - offset;
                Array& owner = arrays.all[last_array];
                owner.lowest = std::min(owner.lowest, address), owner.highest = std::max(owner.highest, address);
                if (access.kind == Request::ATOMIC) {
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
            u8* bytes = access.kind == Request::READ ? const_cast<u8*>(line.data) : arrays.writable(line);
            wanted[current].changed |= use(l, bytes + offset) << offset / SECTOR;
            if (access.kind == Request::READ) continue;
            for (u32 word = 0; array->blank && 4 * word < access.bytes; ++word) {
                line.use.written_words |= 1u << (offset / 4 + word);
                Stores& stores = arrays.all[last_array].stores[4 * instruction + word];
                stores.places.push_back((address - array->origin) / 4 + word);
                stores.are_atomic = access.kind == Request::ATOMIC;
            }
        }
        Path done = w.now + Path{30. + count};
        for (u32 i = 0; i < count; ++i) charge(wanted[i], access, w.now, done);
        counts->lines += count;
        if (access.kind == Request::WRITE) return;
        w.last_load.wait_for(done);  // loads return in order
        w.result_ready = w.last_load;
    }

    void charge(const Wanted& wanted, const Access& access, Path now, Path& done) {
        auto& use = wanted.line->use;
        Footprint& footprint = arrays.all[wanted.array].footprint;
        auto& moved = access.kind == Request::ATOMIC
        ? footprint.by_atomics : footprint.plain;
        const bool reads = access.kind != Request::WRITE, writes = access.kind != Request::READ;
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
            if (access.kind == Request::ATOMIC) {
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
        const bool queues = access.kind == Request::ATOMIC
        &&!access.merges_lanes;
        LANES_OF(mask) {
            const u32 offset = u32(addresses[l]) - SHARED_START, word = offset / 4, bank = word % 32;
            if (u64(offset) + access.bytes > (queues ? (shared.size() + 3) / 4 * 4 : shared.size())) {
                refuse(w, l, access,
                       "out of bounds, at byte " + std::to_string(i32(offset)) + " of " +
                           std::to_string(shared.size()) + " in shared memory");
                continue;
            }
            use_checked(w, l, access, nullptr, &shared[offset], use);
            if (queues || std::find(words[bank], words[bank] + depths[bank], word) == words[bank] + depths[bank])
                words[bank][depths[bank]] = word, deepest = std::max(deepest, ++depths[bank]), ++distinct;
        }
        counts->wavefronts += deepest,
            counts->conflicts += deepest - (distinct * std::max(access.bytes, 4u) + LINE - 1) / LINE;
        w.result_ready.wait_for(w.now + Path{24. + 2 * deepest});
    }
};
