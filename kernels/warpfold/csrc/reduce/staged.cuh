// The staged traversal, for short rows and small slabs. Read in place, they would need narrow loads or
// leave lanes idle, so a block copies a tile of them to shared memory in 16-byte pieces and reduces there.
// If axes outside the slabs are reduced too, the tile has a layer for each of their steps, staged in turn.
#include "reduce/runs.cuh"

// Each input with a bit in STAGED is copied; the others, such as broadcast ones, are read where they lie.
template <int K> INLINE Cursor<K> stage_inputs(Cursor<K> from, u32 slabs, const Params& p) {
    if constexpr (K < INPUTS) {
        if constexpr (STAGED >> K & 1) {
            const u32 count = (slabs - 1) * Index(p.slab_pitches[K]) + Index(p.slab_spans[K]);
            from.address = start_staging(from.address, count, K ? p.tile_offsets[K] : 0);
        }
        from.rest = stage_inputs(from.rest, slabs, p);
    }
    return from;
}

// Rows of narrow items that fill no whole words: a thread takes TOGETHER neighbours, whose loads and results do.
template <class Narrow>
INLINE void reduce_together(const Narrow* tile, u32 rows, Destination<Op::Output> outputs, Offset at, const Params& p) {
    NO_UNROLL
    for (u32 first = threadIdx.x * TOGETHER; first < rows; first += blockDim.x * TOGETHER) {
        const auto items = load<TOGETHER * LOADS>(tile + first * LOADS);
        Op::Output results[TOGETHER];
        UNROLL
        for (int row = 0; row < TOGETHER; ++row) {
            Accumulator accumulator = Op::null_accumulator();
            const auto item = [&](int k) { return Item<T>{bit_cast<T>(items[row * LOADS + k])}; };
            const auto position = [&](int k) { return Index(p.reduced(k)[POSITION]); };
            reduce_items<Op, LOADS, 1>(accumulator, item, positions<ASCENDING, true>(position), p);
            results[row] = to_output(accumulator, p);
        }
        outputs.write<TOGETHER>(at + first, 1, [&](int row) { return results[row]; });
    }
}

// N narrow items, at any address in the tile, as words that are shifted out of aligned ones.
template <int N, bool OnlyBatch, class Narrow>
INLINE void reduce_shifted(Accumulator& accumulator, const Narrow* from, Index position, const Params& p) {
    constexpr int PER_WORD = 4 / sizeof(Narrow), WORDS = (N + PER_WORD - 1) / PER_WORD;
    const u32 byte = reinterpret_cast<const u8*>(from) - shared_memory<u8>();
    const u32* aligned = shared_memory<u32>() + byte / 4;
    Vector<Narrow, PER_WORD> words[WORDS];
    UNROLL
    for (int w = 0; w < WORDS; ++w) words[w] = {{__funnelshift_r(aligned[w], aligned[w + 1], 8 * byte)}};
    const auto item = [&](int k) { return map_inputs(words[k / PER_WORD][k % PER_WORD]); };
    reduce_words<Op, N, ASCENDING, OnlyBatch, true>(
        accumulator, item, [&](int k) { return position + k * p.position_step; }, p);
}

// Short runs that are not aligned. A lane takes whole ones: HEAD items, and then batches of LOADS.
template <class Set>
INLINE void reduce_set(Accumulator& accumulator, Set set, Index position, Group group, const Params& p) {
    if constexpr (SHIFTS) {
        NO_UNROLL
        for (Index run = ONE_RUN ? 0 : group.lane; run < (ONE_RUN ? 1 : p.reduced.count);
             run += ONE_RUN ? 1 : group.lanes) {
            const auto at = p.reduced(run);
            const auto* from = set.address + at[INPUT];
            const Index first = position + at[POSITION];
            reduce_shifted<HEAD, (ONE_RUN && !LAYERED)>(accumulator, from, first, p);
            NO_UNROLL
            for (u32 done = HEAD; done < p.run; done += LOADS)
                reduce_shifted<LOADS, false>(accumulator, from + done, first + done * p.position_step, p);
        }
    } else {
        reduce_runs<EXACT>(accumulator, set, position, {group.lane, group.lanes, 0, 1, true}, p);
    }
}

REDUCTION_KERNEL {
    fill_tables();
    constexpr int FIRST_SLAB = ADDED;
    const auto origin = p.tiles(blockIdx.x);
    const u32 slabs = min(p.slabs - Index(origin[FIRST_SLAB]), p.slabs_per_tile);
    const auto stage = [&](auto first) {
        const Cursor<> staged = stage_inputs(Cursor<>::of(p.strides, INPUT_POINTERS) + first, slabs, p);
        finish_copies();
        return staged;
    };
    Cursor<> tile = LAYERED ? Cursor<>{} : stage(origin);
    const u32 outputs = slabs * p.outputs_per_slab;
    if constexpr (TOGETHER > 1) return reduce_together(tile.address, outputs, {OUTPUT_POINTERS}, origin[OUTPUT], p);
    const Group group(EXACT || ONE_RUN ? LOG2_LANES : p.log2_lanes);

    // Groups past the end repeat the last output, which spares the loop a mask.
    constexpr int UNROLLED = EXACT ? 4 : 1;
    _Pragma("unroll UNROLLED")
    for (u32 pass = 0; pass < p.passes; ++pass) {
        const u32 output = pass * group.per_block + group.number;
        const auto at = p.kept(min(output, outputs - 1));
        Accumulator accumulator = Op::null_accumulator();
        NO_UNROLL
        for (Index number = 0; number < (LAYERED ? p.layers.count : 1); ++number) {
            const auto layer = p.layers(number);
            if constexpr (LAYERED) {
                __syncthreads();  // the last layer has been read
                tile = stage(layer + origin);
            }
            // An exact batch must be its accumulator's only one.
            Accumulator own = accumulator;
            if constexpr (EXACT) own = Op::null_accumulator();
            reduce_set(own, tile + at, layer[POSITION], group, p);
            if constexpr (EXACT && LAYERED) accumulator = Op::fuse_accumulators(accumulator, own);
            else accumulator = own;
        }
        accumulator = warp_reduce<Op>(accumulator, group.lanes);
        if (group.lane == 0) write_output({OUTPUT_POINTERS}, origin[OUTPUT] + at[OUTPUT], accumulator, p);
    }
}
