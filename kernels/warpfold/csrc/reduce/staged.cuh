// The staged traversal, for short rows and small slabs. Read in place, they would need narrow loads or
// leave lanes idle, so a block copies a tile of them to shared memory in 16-byte pieces and reduces there.
#include "reduce/engine.cuh"

REDUCTION_KERNEL {
    constexpr int FIRST_SLAB = 2;
    const auto origin = p.tiles(blockIdx.x);
    const u32 slabs = min(p.slabs - Index(origin[FIRST_SLAB]), p.slabs_per_tile);
    const T* tile = start_staging(input + origin[INPUT], (slabs - 1) * p.slab_pitch + p.slab_span);
    const u32 outputs = slabs * p.outputs_per_slab;
    const Group group(EXACT ? 0 : p.log2_lanes);
    finish_copies();

    constexpr int UNROLLED = EXACT ? 4 : 1;
    _Pragma("unroll UNROLLED") for (u32 first = 0; first < outputs; first += group.per_block) {
        // Groups past the end repeat the last output, which spares the loop a mask.
        const u32 output = first + group.number;
        const auto at = p.kept(min(output, outputs - 1));
        Accumulator accumulator = Op::null_accumulator();
        const Share share = {group.lane, group.lanes, group.lanes * LOADS, p.reduced.count};
        reduce_vectors<WIDTH, LOADS, ASCENDING, EXACT>(accumulator, share, p.position_step, [&](Index number) {
            const auto within = p.reduced(number);
            return Place{tile + i32(at[INPUT] + within[INPUT]), Index(within[POSITION])};
        });
        accumulator = fuse_in_warp(accumulator, group.lanes);
        if (output < outputs && group.lane == 0) write_output({OUTPUT_POINTERS}, origin[OUTPUT] + at[OUTPUT], accumulator, p);
    }
}
