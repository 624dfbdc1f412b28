// Runs sm_90 machine code a warp at a time: branches and barriers, and the functions that machine.py calls.
// Blocks run one after another. A block's warps take turns, each until it waits for memory or for the others.
#include "accesses.h"
#include "integers.h"

namespace {

constexpr u32 WARPSYNC = CONVERGENCE_BARRIERS, INSTRUCTION_BYTES = 16, TURN = 512, PATIENCE = 64, COPIES_SCOREBOARD = 0;
// A block that runs longer than this without ending waits for another, which cannot run meanwhile, or never ends.
constexpr u64 MOST_INSTRUCTIONS = u64(1) << 26;

struct Instruction {
    std::string text;
    u32 float_bits, stall, result_scoreboard, operand_scoreboard, waits;
    Operand guard;
    Action action;
};

struct Launch {  // as in machine.py
    const char* listing;
    u32 grid[3], block[3], shared_bytes, local_bytes, l1_sectors;
    const u8* constants;
    Counts* counts;
};

struct Totals {  // as in machine.py
    Path path, longest, closing;
    double busiest_atomics, busiest_swaps;
};

struct Machine {
    Memory memory;
    Launch launch;
    std::vector<Instruction> code;
    std::vector<Warp> warps;
    u32 block_index[3], votes, voters, verdict, verdict_holds;
    int vote_mode;
    u64 executed, first_executed;
    Totals totals;
    std::string report;

    static void part(Warp& w, u32 lanes, u32 pc) { LANES_OF(lanes) w.pcs[l] = pc; }

    // Lets through the lanes whose company is complete, and runs those furthest behind, from `least` on if there are
    // any.
    static void regroup(Warp& w, u32 least = 0) {
        for (u32 left = w.converging; left;) {
            const u32 lane = __builtin_ctz(left), barrier = w.awaited_barrier[lane],
                      expected = w.expected[barrier][lane];
            u32 arrived = 0;
            LANES_OF(w.converging) arrived |= u32(w.awaited_barrier[l] == barrier) << l;
            if (!(expected & w.live & ~arrived)) w.converging &= ~(expected | 1u << lane);
            left &= ~(arrived & expected | 1u << lane) & w.converging;
        }
        const u32 ready = w.live & ~w.converging & ~w.at_block_barrier;
        u32 nearest = -1;
        w.group = 0;
        LANES_OF(ready) nearest = std::min(nearest, w.pcs[l] - least);
        LANES_OF(ready) w.group |= u32(w.pcs[l] - least == nearest) << l;
        w.pc = nearest + least;
    }

    static void jump(Warp& w, u32 lanes, u32 pc) {
        if (lanes == w.group) w.pc = pc;
        else if (lanes) part(w, w.group, w.pc), part(w, lanes, pc), regroup(w);
    }

    static void converge(Warp& w, u32 mask, u32 barrier) {
        if (mask == w.group && !(w.expected[barrier][__builtin_ctz(mask)] & w.live & ~mask)) return;
        part(w, w.group, w.pc);
        LANES_OF(mask) w.awaited_barrier[l] = barrier;
        w.converging |= mask, regroup(w);
    }

    // Lanes that spin may be waiting for one that waits for them to converge. After a while, that one goes on alone.
    static void yield(Warp& w) {
        w.yields = w.converging ? w.yields + 1 : 0;
        if (w.yields > PATIENCE) LANES_OF(w.converging) {
                const u32 barrier = w.awaited_barrier[l], lane = 1u << l;
                if (barrier == WARPSYNC) continue;
                w.converging &= ~lane;
                for (u32& expected : w.expected[barrier]) expected &= ~lane;
            }
        part(w, w.group, w.pc), regroup(w, w.pc + 1);
    }

    Action decode_branch(Text& t) {
        if (t.is("BRA") && t.has("DIV")) {
            const Operand lanes = t.next();
            return [=, to = t.next().value / INSTRUCTION_BYTES](Warp& w, u32 mask) {
                const Row<u32> expected(w, lanes);
                if (expected[__builtin_ctz(mask)] & w.live & ~mask) jump(w, mask, to);
            };
        }
        if (t.is("BRA") && t.has("U")) {  // it skips predicated code, and only if no lane needs that
            const Operand also = t.predicate();
            return [=, to = t.next().value / INSTRUCTION_BYTES](Warp& w, u32 mask) {
                if ((mask & w.truth(also)) == w.group) jump(w, w.group, to);
            };
        }
        const bool calls = t.is("CALL RET") && t.has("REL") && t.which("NOINC NODEC") >= 0;
        if (t.is("BRA") || calls && t.operands.size() == 1) {
            const Operand also = t.predicate();
            return
                [=, to = t.next().value / INSTRUCTION_BYTES](Warp& w, u32 mask) { jump(w, mask & w.truth(also), to); };
        }
        if (t.is("BRX") || calls) {
            const Operand also = t.predicate(), from = t.next();
            return [=, relative = t.is("BRX"), offset = t.next().value](Warp& w, u32 mask) {
                const Row<u32> targets(w, from);
                part(w, w.group, w.pc);
                LANES_OF(mask & w.truth(also))
                w.pcs[l] = u32(targets[l] + offset + relative * w.pc * INSTRUCTION_BYTES) / INSTRUCTION_BYTES;
                regroup(w);
            };
        }
        if (t.is("EXIT"))
            return [also = t.predicate()](Warp& w, u32 mask) {
                part(w, w.group, w.pc), w.live &= ~(mask & w.truth(also)), regroup(w);
            };
        if (t.is("YIELD NANOSLEEP")) return t.operands.clear(), [](Warp& w, u32) { yield(w); };
        if (t.is("BPT")) throw Fault{"it reached a trap"};
        return nullptr;
    }

    Action decode_barrier(Text& t) {
        if (t.is("BSSY")) {
            const u32 barrier = t.next().index;
            return t.next(), [=](Warp& w, u32 mask) { LANES_OF(mask) w.expected[barrier][l] = mask; };
        }
        if (t.is("BSYNC")) return [barrier = t.next().index](Warp& w, u32 mask) { converge(w, mask, barrier); };
        if (t.is("BMOV") && t.has("32")) {  // a function saves and restores its caller's convergence barriers
            const Operand to = t.next(), from = t.next();
            return t.ignore("CLEAR"), [=](Warp& w, u32 mask) {
                Row<u32> row(w, from);
                if (to.kind == Operand::NAME) LANES_OF(mask) w.expected[to.index][l] = row[l];
                else memcpy(row.bits, w.expected[from.index], sizeof row.bits), row.write(w, to, mask);
            };
        }
        if (t.is("BREAK")) {
            const Operand also = t.predicate();
            return [=, barrier = t.next().index](Warp& w, u32 mask) {
                LANES w.expected[barrier][l] &= ~(mask & w.truth(also));
            };
        }
        if (t.is("WARPSYNC")) {
            const Operand lanes = t.next_is(Operand::REGISTER) || !t.has("ALL") ? t.next() : parse_operand("-0x1", 0);
            if (t.has("COLLECTIVE")) t.ignore("ALL"), t.next();
            return [=](Warp& w, u32 mask) {
                const Row<u32> expected(w, lanes);
                LANES_OF(mask) w.expected[WARPSYNC][l] = expected[l];
                ++w.syncs, converge(w, mask, WARPSYNC);
            };
        }
        if (t.is("BAR") && t.which("SYNC RED") >= 0) {
            t.ignore("DEFER_BLOCKING"), t.next();
            return [this, mode = t.which("POPC OR AND"), vote = t.predicate()](Warp& w, u32 mask) {
                votes += __builtin_popcount(mask & w.truth(vote)), voters += __builtin_popcount(mask), vote_mode = mode;
                part(w, w.group, w.pc), w.at_block_barrier |= mask, regroup(w);
            };
        }
        if (t.is("B2R") && t.has("RESULT")) {
            const Targets to = {t.next(), t.predicate()};
            return each(to, {}, [this]() { return Flagged<u32>{verdict, verdict_holds}; });
        }
        // __syncwarp() leaves a NOP where the compiler knows that the warp is together.
        if (t.is("NOP")) return [](Warp& w, u32) { ++w.syncs; };
        if (t.is("LDGDEPBAR"))
            return [this](Warp& w, u32) { w.result_ready = w.last_load, memory.races.close_copies(w); };
        if (t.is("DEPBAR") && t.has("LE")) {
            const u32 scoreboard = t.next().index, allowed = t.next().value;
            return t.operands.clear(), [=](Warp& w, u32) {
                if (!allowed) w.now.wait_for(w.scoreboards[scoreboard]);
                if (scoreboard == COPIES_SCOREBOARD) memory.races.finish_copies(w, allowed, memory.barriers);
            };
        }
        if (!t.is("MEMBAR ERRBAR CGAERRBAR CCTL ENDCOLLECTIVE")) return nullptr;
        const bool is_fence = t.is("MEMBAR"), is_wide = is_fence && !t.has("CTA");
        return t.modifiers.clear(), t.operands.clear(), [=](Warp& w, u32 mask) {
            w.now.l2_trips += is_wide;
            if (is_fence) memory.record(w, mask, {is_wide ? Request::FENCE : Request::BLOCK_FENCE});
        };
    }

    u32 special(const std::string& name, const Warp& w, u32 lane) const {
        const u32 thread = w.first_thread + lane, axis = name.back() - 'X', *size = launch.block, own = 1u << lane;
        if (name.rfind("SR_TID.", 0) == 0)
            return thread / (axis == 0 ? 1 : axis == 1 ? size[0] : size[0] * size[1]) % size[axis];
        if (name.rfind("SR_CTAID.", 0) == 0) return block_index[axis];
        const std::pair<const char*, u32> others[] = {
            {"SRZ", 0},         {"SR_CgaCtaId", 0},     {"SR_SWINHI", SHARED_WINDOW}, {"SR_LANEID", lane},
            {"SR_EQMASK", own}, {"SR_LTMASK", own - 1}, {"SR_LEMASK", 2 * own - 1},   {"SR_GTMASK", ~(2 * own - 1)},
            {"SR_GEMASK", -own}};
        for (const auto& [known, value] : others)
            if (name == known) return value;
        throw Unknown{};
    }

    Action decode_query(Text& t) {
        if (t.is("S2R S2UR CS2R")) {
            const Operand to = t.next();
            return [=, name = t.next().name, pair = t.is("CS2R") && !t.has("32")](Warp& w, u32 mask) {
                Row<u32> row;
                if (name == "SRZ") row = {};
                else LANES row.bits[l] = special(name, w, l);
                pair ? Row<u64>{}.write(w, to, mask) : row.write(w, to, mask);
            };
        }
        if (!t.is("QSPC") || !t.has("E")) return nullptr;
        const int space = t.which("G S L");
        const Operand to = t.next();
        t.next();
        Operand address = t.next();
        address.kind = Operand::REGISTER;
        return each({to}, {address},
                    [=](u64 at) { return u32(space == (at >> 32 == SHARED_WINDOW) + 2 * (at >> 32 == LOCAL_WINDOW)); });
    }

    bool feeds_swap(u32 pc) const {
        while (++pc < code.size())
            for (const char* opcode : {"ATOMS", "LDS", "STS", "BAR"})
                if (code[pc].text.find(opcode) != std::string::npos)
                    return code[pc].text.find("ATOMS.CAS") != std::string::npos;
        return false;
    }

    // Done when an instruction is first reached, so that one which never runs costs nothing and need not be known.
    void decode(u32 pc) {
        Instruction& instruction = code[pc];
        Text t(instruction.text, instruction.float_bits);
        if (t.opcode[0] == 'U') t.opcode.erase(0, 1);  // the uniform datapath has the same meanings
        Action& action = instruction.action;
        (action = decode_integer(t)) || (action = decode_float(t)) || (action = decode_exchange(t)) ||
            (action = decode_memory(t, memory, t.is("LDS") && feeds_swap(pc))) || (action = decode_branch(t)) ||
            (action = decode_barrier(t)) || (action = decode_query(t));
        if (!action || !t.modifiers.empty() || !t.operands.empty()) throw Unknown{};
        instruction.guard = t.guard;
    }

    void take_turn(Warp& w) {
        const double trips = w.now.dram_trips + w.now.l2_trips;
        for (u32 step = 0; w.group && step < TURN; ++step) {
            if (w.pc >= code.size()) throw Fault{"it jumped out of its code"};
            Instruction& instruction = code[w.pc];
            LANES_OF(instruction.waits) w.now.wait_for(w.scoreboards[l]);
            if (step && w.now.dram_trips + w.now.l2_trips != trips) return;
            memory.instruction = w.pc, memory.thread = w.first_thread + __builtin_ctz(w.group);
            memory.counts = launch.counts + w.pc;
            if (!instruction.action) decode(w.pc);
            ++w.pc, ++executed, ++memory.counts->executions;
            w.result_ready = w.now + Path{24};
            if (const u32 mask = w.group & w.truth(instruction.guard)) instruction.action(w, mask);
            if (instruction.result_scoreboard < SCOREBOARDS)
                w.scoreboards[instruction.result_scoreboard].wait_for(w.result_ready);
            if (instruction.operand_scoreboard < SCOREBOARDS)
                w.scoreboards[instruction.operand_scoreboard].wait_for(w.now + Path{10});
            w.now.cycles += instruction.stall;
        }
    }

    void start_block(u64 number) {
        memory.block_number = number;
        memory.races.start_block(memory.finds_races ? launch.shared_bytes + 4 : 0);
        for (int axis = 0; axis < 3; ++axis)
            block_index[axis] = number % launch.grid[axis], number /= launch.grid[axis];
        std::fill(memory.shared.begin(), memory.shared.end(), 0xf5);
        ++memory.block, ++memory.barriers, memory.arrived_last = false, votes = voters = 0, executed = 0;
        const u32 threads = launch.block[0] * launch.block[1] * launch.block[2];
        for (Warp& w : warps) {
            w.group = w.live = ~0u >> (32 - std::min(threads - w.first_thread, 32u));
            w.pc = w.converging = w.at_block_barrier = 0;
            w.now = w.last_load = {}, std::fill_n(w.scoreboards, SCOREBOARDS, Path{});
        }
    }

    // A guessed value may send a block round a loop for ever. One that far outlasts the first is left out.
    void run_block(u64 number) {
        if (!memory.arrays.guessed || !number) return run_within(number, -1), void(first_executed = executed);
        const std::vector<Counts> before(launch.counts, launch.counts + code.size());
        if (!run_within(number, 64 * first_executed + (1 << 18)))
            std::copy(before.begin(), before.end(), launch.counts);
    }

    bool run_within(u64 number, u64 patience) {
        start_block(number);
        for (Path latest;;) {
            for (bool busy = true; std::exchange(busy, false);) {
                for (Warp& w : warps)
                    if (w.group) take_turn(w), busy = true;
                if (executed > patience) return false;
                if (executed > MOST_INSTRUCTIONS)
                    throw Fault{"it has not ended after 2^26 instructions; blocks cannot wait for each other here"};
            }
            for (const Warp& w : warps) {
                if (w.converging) throw Fault{"only part of a warp reached a barrier, shuffle or vote"};
                latest.wait_for(w.now);
            }
            if (!voters) {
                if (!memory.arrived_last) memory.arrival = latest;
                totals.path = totals.path + memory.arrival, totals.longest.wait_for(memory.arrival);
                totals.closing.wait_for(latest - memory.arrival);
                return memory.end_block(), true;
            }
            verdict = votes, verdict_holds = vote_mode == 1 ? votes != 0 : votes == voters;
            votes = voters = 0, ++memory.barriers;
            for (Warp& w : warps) w.now = latest + Path{20}, w.at_block_barrier = 0, regroup(w);
        }
    }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Machine* create(bool samples, bool finds_races) {
    Machine* machine = new Machine();
    machine->memory.samples = samples, machine->memory.finds_races = finds_races;
    return machine;
}

void destroy(Machine* machine) { delete machine; }

// Adds array `number`, or moves its bounds.
void set_array(Machine* machine, u32 number, u64 origin, u64 begin, u64 end, const u8* pattern, u64 pattern_bytes,
               void (*draw)(u64, u8*), bool blank) {
    auto& all = machine->memory.arrays.all;
    if (number == all.size()) all.push_back({origin, begin, end, pattern, pattern_bytes, draw, blank});
    all[number].begin = begin, all[number].end = end;
}

// The listing has a line for each instruction: its scheduling bits, the bits of its float, and its text.
void begin_launch(Machine* machine, const Launch* launch) {
    Memory& memory = machine->memory;
    machine->launch = *launch, machine->totals = {}, machine->code.clear();
    for (const std::string& line : split(launch->listing, "\n")) {
        char* rest;
        const u32 bits = strtoul(line.c_str(), &rest, 10), float_bits = strtoul(rest, &rest, 10);
        machine->code.push_back({rest + 1, float_bits, bits & 15, bits >> 5 & 7, bits >> 8 & 7, bits >> 11 & 63});
    }
    const u32 threads = launch->block[0] * launch->block[1] * launch->block[2];
    machine->warps.assign((threads + 31) / 32, {});
    for (u32 i = 0; i < machine->warps.size(); ++i)
        machine->warps[i].first_thread = 32 * i,
        machine->warps[i].constants = (const u8(*)[BANK_BYTES])launch->constants;
    memory.shared.reserve(launch->shared_bytes + 4), memory.shared.resize(launch->shared_bytes);
    memory.races.forget();
    memory.local_bytes = launch->local_bytes, memory.local.resize(u64(threads) * launch->local_bytes);
    memory.l1_sectors = launch->l1_sectors;
    ++memory.arrays.launch;
    for (Array& array : memory.arrays.all)
        array.footprint = {}, array.stores.clear(), array.lowest_atomic = -1, array.highest_atomic = 0;
}

// Returns null, or "instruction other-instruction block thread message".
const char* run_blocks(Machine* machine, u64 first, u64 count, bool is_last_sample) {
    Memory& memory = machine->memory;
    memory.is_last_sample = is_last_sample, ++memory.block;  // the block before these is no neighbour
    u64 number = first;
    Fault fault;
    try {
        for (; number < first + count; ++number) machine->run_block(number);
        return nullptr;
    } catch (const Fault& caught) {
        fault = caught;
    } catch (Unknown) {
        fault.message = "the emulator cannot run `" + machine->code[memory.instruction].text + "`";
    }
    machine->report.clear();
    for (const i64 figure : {i64(memory.instruction), i64(fault.other), i64(number), i64(memory.thread)})
        machine->report += std::to_string(figure) + " ";
    return (machine->report += fault.message).c_str();
}

// `scale` is the launch's blocks over those that have run.
void read_totals(Machine* machine, double scale, Totals* totals, Footprint* footprints) {
    Arrays& arrays = machine->memory.arrays;
    arrays.count_lone_bursts();
    *totals = machine->totals;
    for (const Array& array : arrays.all) *footprints++ = array.footprint;
    for (const Line& line : arrays.lines)
        for (const auto& sector : line.use.sectors) {
            if (line.use.launch != arrays.launch) break;
            // Two are not scaled, since some sector or other is hit twice by chance.
            const auto scaled = [&](u32 n) { return sector.atomics_of_many && n > 2 ? (n - 2) * scale + 2 : n; };
            totals->busiest_atomics = std::max(totals->busiest_atomics, scaled(sector.atomics));
            totals->busiest_swaps = std::max(totals->busiest_swaps, scaled(sector.swaps));
        }
}

void spread_writes(Machine* machine, double growth) { machine->memory.arrays.spread_writes(growth); }
}
