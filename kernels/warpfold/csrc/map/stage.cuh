// A stage: instructions over each set, then maps over the same values. Either half may be missing.
//
// Where sets are too few to fill the device, blocks split them. One launch of this kernel then LEAVES_PARTS, and the
// next FUSES_PARTS in place of reducing: to map with them, or if they are many, to store statistics for a third.
#include "map/set.cuh"

template <class F> struct Adding {
    using Accumulator = F;
    static INLINE F null_accumulator() { return 0; }
    static INLINE F fuse_accumulators(F a, F b) { return a + b; }
};

// Parts move in the widest pieces that their size allows, and not a member at a time.
template <int N> using Parts = Vector<u8, N * sizeof(Accumulator)>;

INLINE void put_parts(Accumulator* to, const Accumulator (&states)[SETS]) {
    Parts<SETS> bytes;
    memcpy(&bytes, states, sizeof(bytes));
    store(reinterpret_cast<u8*>(to), bytes);
}

INLINE Accumulator get_part(const Accumulator* from) {
    return bit_cast<Accumulator>(load<sizeof(Accumulator)>(reinterpret_cast<const u8*>(from)));
}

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
                [&](Index number) { return get_part(parts + (p.first_parts(set.number)[0] + p.parts(number)[0])); },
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
        for (int e = 0; e < SETS && !LEAVES_PARTS; ++e) Op::name_results(set.known[e], states[e], p);
        if (LEAVES_PARTS && set.live && own_lane() == 0) put_parts(parts + (split * p.sets.count + set.number), states);
    }
    if (LEAVES_PARTS || !set.live) return;
    UNROLL
    for (int e = 0; e < SETS && !DERIVES_EACH; ++e) derive(set.known[e]);
    if constexpr (MAPS_ELEMENTS) set.map_elements(arrays, sums, p);
    if (own_lane() == 0 && split == 0) set.map_sets(arrays, sums, faults, p);
}

// Adds up the slots' sums, and leaves them as this block's row of parts. `set` tells which elements they are of.
template <Extent Which, class F, int Held, int N, int Edges>
INLINE void leave_sums(F (&held)[Held][N], F (&edges)[Edges][1], F (&of_sets)[1], F* parts, int operand, const Set& set,
                       const Params& p) {
    if constexpr (Which == SET_SUM) {
        __syncthreads();  // an earlier sum's warps have been read
        const F sum = group_reduce<Adding<F>>(of_sets[0], Group(LOG2_LANES + LOG2_SLOTS));
        if (threadIdx.x == 0) parts[blockIdx.x] = sum;
    } else {
        const auto leave = [&](auto& sums, bool exists, auto offset_of) {
            block_all_reduce<Adding<F>>(sums, own_slot(), SLOTS, COLUMNS ? 1 : LANES);
            UNROLL
            for (int e = 0; e < sizeof(sums) / sizeof(F); ++e)
                if (exists && own_slot() == 0) parts[blockIdx.x * p.count + offset_of(e)] = sums[e];
        };
        UNROLL
        for (int j = 0; j < HELD; ++j)
            leave(held[j], set.has_item(j), [&](int e) { return set.item_at(j, p)(operand, e); });
        UNROLL
        for (int j = 0; j < EDGES; ++j)
            leave(edges[j], set.has_edge(j), [&](int) { return set.edge_at(j, p)(operand, 0); });
    }
}

// Short sets pass through shared memory, so that their loads and stores are wide, and few lanes share each. A tile is
// whole slabs of one run, as staging.py has them. An input's gaps are copied too.
struct Tile {
    Index first, end;
    const Params& p;

    INLINE Tile(Index number, const Params& p) : p(p) {
        const Index run = p.tiles_per_run.quotient(number);
        first = run * p.sets_per_run + (number - run * p.tiles_per_run.value) * p.sets_per_tile;
        end = min(first + p.sets_per_tile, (run + 1) * p.sets_per_run);
    }

    INLINE Offset to_last(int k) const { return p.sets(end - p.sets_per_slab)[k] - p.sets(first)[k]; }
    INLINE Offset lowest(int k) const { return p.sets(first)[k] + min(to_last(k), Offset(0)) + p.slab_lows[k]; }
    INLINE u32 span(int k) const { return max(to_last(k), -to_last(k)) + p.slab_spans[k]; }

    INLINE Arrays start(Arrays arrays) const {
#define STAGE_INPUT(k, name, T, access, life) \
    if constexpr (life == STREAMED)           \
        arrays.array##k = start_staging(arrays.array##k + lowest(k), span(k), p.tile_offsets[k]) - lowest(k);
#define STAGE_OUTPUT(k, T, access, extent) \
    if constexpr (extent == ELEMENT)       \
        arrays.array##k = staging_place(arrays.array##k + lowest(k), p.tile_offsets[k]) - lowest(k);
        FOR_EACH_INPUT(STAGE_INPUT)
        FOR_EACH_OUTPUT(STAGE_OUTPUT)
        finish_copies();
        return arrays;
    }

    INLINE void finish(const Arrays& staged, const Arrays& arrays) const {
        __syncthreads();
#define UNSTAGE(k, T, access, extent) \
    if constexpr (extent == ELEMENT) unstage(arrays.array##k + lowest(k), staged.array##k + lowest(k), span(k));
        FOR_EACH_OUTPUT(UNSTAGE)
    }
};

INLINE void take_tiles(Index first_tile, const Arrays& arrays, Sums& sums, Faults faults, const Params& p) {
    NO_UNROLL
    for (Index number = first_tile; number < p.staged_tiles; number += p.tiles.value) {
        const Tile tile(number, p);
        const Arrays staged = tile.start(arrays);
        NO_UNROLL
        for (Index turn = tile.first; turn < tile.end; turn += SLOTS) {
            Set set;
            set.locate(staged, turn + own_slot(), tile.end, 0, p);
            set.start_loads(staged, p);
            reduce_and_map(set, staged, 0, nullptr, sums, faults, p);
        }
        tile.finish(staged, arrays);
        if (!LOOPS) break;
    }
}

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
    constexpr Index PER_TILE = SLOTS * TURNS;
    const Index start = tile / APART * APART * PER_TILE + tile % APART;

    Sums sums = {};
    if constexpr (STAGED) take_tiles(tile, arrays, sums, FAULTS, p);
    NO_UNROLL
    for (Index first = start; !STAGED && first < p.groups; first += p.tiles.value * PER_TILE) {
        Set sets[TURNS];
        for_each_constant<TURNS>([&](auto turn) {
            sets[turn.VALUE].locate(arrays, first + (turn.VALUE * SLOTS + own_slot()) * APART, p.groups, split, p);
            sets[turn.VALUE].start_loads(arrays, p);
        });
        for_each_constant<TURNS>(
            [&](auto turn) { reduce_and_map(sets[turn.VALUE], arrays, split, parts, sums, FAULTS, p); });
        if (!LOOPS) break;
    }

    if constexpr (LOOPS) {
        Set set;
        set.locate(arrays, start, p.groups, 0, p);
#define LEAVE_SUMS(k, T, access, extent)                      \
    if constexpr (extent == ELEMENT_SUM || extent == SET_SUM) \
        leave_sums<extent>(sums.held##k, sums.edges##k, sums.of_sets##k, arrays.array##k, k, set, p);
        FOR_EACH_OUTPUT(LEAVE_SUMS)
    }
}
