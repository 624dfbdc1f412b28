// A stage: instructions over each set, then maps over the same values. Either half may be missing.
//
// Where sets are too few to fill the device, blocks split them. One launch of this kernel then LEAVES_PARTS, and the
// next FUSES_PARTS in place of reducing: to map with them, or if they are many, to store statistics for a third.
#include "map/set.cuh"

template <class F> struct Adding {
    using Accumulator = F;
    static INLINE F fuse_accumulators(F a, F b) { return a + b; }
};

INLINE void reduce_and_map(Set& set, const Arrays& arrays, Index split, Accumulator* parts, Sums& sums, Faults faults,
                           const Params& p) {
    UNROLL
    for (int e = 0; e < SETS; ++e) {
        name_numbers(set.known[e], p);
        set.constants.name_values<PER_SET>(set.known[e], e);
    }
    if constexpr (REDUCES) {
        Accumulator states[SETS];
        UNROLL
        for (Accumulator& state : states) state = Op::null_accumulator();
        if constexpr (FUSES_PARTS) {
            walk<LOADS>(
                {own_lane(), LANES, LOADS * LANES, p.parts.count},
                [&](Index number) { return parts[set.number * p.parts_per_set + p.parts(number)[0]]; },
                [&](const auto& batch) {
                    UNROLL
                    for (const Accumulator& part : batch.items) states[0] = Op::fuse_accumulators(states[0], part);
                });
        } else {
            set.reduce(states, arrays, p);
        }
        if constexpr (COLUMNS) block_all_reduce<Op>(states, own_lane(), LANES, SLOTS);
        else states[0] = group_all_reduce<Op>(states[0], Group(LOG2_LANES));
        UNROLL
        for (int e = 0; e < SETS; ++e) {
            if (!LEAVES_PARTS) Op::name_results(set.known[e], states[e], p);
            else if (set.live && own_lane() == 0) parts[split * p.sets.count + set.number + e] = states[e];
        }
    }
    if (LEAVES_PARTS || !set.live) return;
    UNROLL
    for (Values& values : set.known) derive(values);
    if constexpr (MAPS_ELEMENTS) set.map_elements(arrays, sums, p);
    if (own_lane() == 0 && split == 0) set.map_sets(arrays, sums, faults, p);
}

// Adds up the slots' sums, and leaves them as this block's row of parts. `set` tells which elements they are of.
template <Extent Which, class F, int Held, int N, int Edges>
INLINE void leave_sums(F (&held)[Held][N], F (&edges)[Edges][1], F (&of_sets)[1], F* parts, int operand, const Set& set,
                       const Params& p) {
    const auto leave = [&](auto& sums, bool exists, auto offset_of) {
        block_all_reduce<Adding<F>>(sums, own_slot(), SLOTS, COLUMNS ? 1 : LANES);
        UNROLL
        for (int e = 0; e < sizeof(sums) / sizeof(F); ++e)
            if (exists && own_slot() == 0)
                parts[blockIdx.x * (Which == SET_SUM ? 1 : p.count) + offset_of(e)] = sums[e];
    };
    if constexpr (Which == SET_SUM) {
        leave(of_sets, own_lane() == 0, [](int) { return 0; });
    } else {
        UNROLL
        for (int j = 0; j < HELD; ++j)
            leave(held[j], set.has_item(j), [&](int e) { return set.item_at(j, p)(operand, e); });
        UNROLL
        for (int j = 0; j < EDGES; ++j)
            leave(edges[j], set.has_edge(j), [&](int) { return set.edge_at(j, p)(operand, 0); });
    }
}

// Short sets that are not aligned pass through shared memory, so that both their loads and their stores are wide.
struct Tile {
    Index first;
    u32 count;
    const Params& p;

    INLINE Arrays start(Arrays arrays) const {
        u32 at_byte = p.stash_start;
#define STAGE_INPUT(k, name, T, access, life)                                                                   \
    if constexpr (life == STREAMED) {                                                                           \
        arrays.array##k = start_staging(arrays.array##k + p.sets(first)[k], count, at_byte) - p.sets(first)[k]; \
        at_byte += p.tile_elements * sizeof(T) + 16;                                                            \
    }
#define STAGE_OUTPUT(k, T, access, extent)                                                               \
    if constexpr (extent == ELEMENT) {                                                                   \
        arrays.array##k = staging_place(arrays.array##k + p.sets(first)[k], at_byte) - p.sets(first)[k]; \
        at_byte += p.tile_elements * sizeof(T) + 16;                                                     \
    }
        FOR_EACH_INPUT(STAGE_INPUT)
        FOR_EACH_OUTPUT(STAGE_OUTPUT)
        finish_copies();
        return arrays;
    }

    INLINE void finish(const Arrays& staged, const Arrays& arrays) const {
        __syncthreads();
#define UNSTAGE(k, T, access, extent) \
    if constexpr (extent == ELEMENT)  \
        unstage(arrays.array##k + p.sets(first)[k], staged.array##k + p.sets(first)[k], count);
        FOR_EACH_OUTPUT(UNSTAGE)
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS)
    KERNEL_NAME(FOR_EACH_INPUT(INPUT_PARAMETER) FOR_EACH_OUTPUT(OUTPUT_PARAMETER) FAULT_PARAMETERS, u8* scratch, u32*,
                const __grid_constant__ Params p) {
    const Arrays arrays = {FOR_EACH_INPUT(ARGUMENT) FOR_EACH_OUTPUT(ARGUMENT)};
    Accumulator* parts = reinterpret_cast<Accumulator*>(scratch + u64(p.parts_start) * 16);
    // A second pass starts with what the first read last.
    const Index block = (REDUCES && !FUSES_PARTS) || LOOPS ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    const Index split = p.tiles.quotient(block), tile = block - split * p.tiles.value;
    // Sums need all of a block's sets to be aligned alike, so those are taken APART.
    constexpr u32 APART = LOOPS && EDGES ? WIDTH : 1;
    const Index turns = STAGED ? p.turns : TURNS, per_tile = SLOTS * turns;
    const Index start = tile / APART * APART * per_tile + tile % APART;

    Sums sums = {};
    NO_UNROLL
    for (Index first = start; first < p.groups; first += p.tiles.value * per_tile) {
        if constexpr (STAGED) {
            const Tile staging = {first, u32(min(per_tile, p.groups - first) * p.count), p};
            const Arrays staged = staging.start(arrays);
            NO_UNROLL
            for (Index turn = first; turn < min(first + per_tile, p.groups); turn += SLOTS) {
                Set set;
                set.locate(staged, turn + own_slot(), 0, p);
                set.start_loads(staged, p);
                reduce_and_map(set, staged, 0, parts, sums, FAULTS, p);
            }
            staging.finish(staged, arrays);
        } else {
            Set sets[TURNS];
            for_each_constant<TURNS>([&](auto turn) {
                sets[turn.VALUE].locate(arrays, first + (turn.VALUE * SLOTS + own_slot()) * APART, split, p);
                sets[turn.VALUE].start_loads(arrays, p);
            });
            for_each_constant<TURNS>(
                [&](auto turn) { reduce_and_map(sets[turn.VALUE], arrays, split, parts, sums, FAULTS, p); });
        }
        if (!LOOPS) break;
    }

    if constexpr (LOOPS) {
        Set set;
        set.locate(arrays, start, 0, p);
#define LEAVE_SUMS(k, T, access, extent)                      \
    if constexpr (extent == ELEMENT_SUM || extent == SET_SUM) \
        leave_sums<extent>(sums.held##k, sums.edges##k, sums.of_sets##k, arrays.array##k, k, set, p);
        FOR_EACH_OUTPUT(LEAVE_SUMS)
    }
}
