// The staged traversal, for short rows and small slabs. Read in place, they would need narrow loads or
// leave lanes idle, so a block copies a tile of them to shared memory in 16-byte pieces and reduces there.
// If axes outside the slabs are reduced too, the tile has a layer for each of their steps, staged in turn.
#include "reduce/engine.cuh"

REDUCTION_KERNEL {
    constexpr int FIRST_SLAB = 2;
    const auto origin = p.tiles(blockIdx.x);
    const u32 slabs = min(p.slabs - Index(origin[FIRST_SLAB]), p.slabs_per_tile);
    const auto stage = [&](Offset layer) {
        const T* staged = start_staging(input + (origin[INPUT] + layer), (slabs - 1) * p.slab_pitch + p.slab_span);
        finish_copies();
        return staged;
    };
    const T* tile = LAYERED ? nullptr : stage(0);
    const u32 outputs = slabs * p.outputs_per_slab;
    const Group group(EXACT ? 0 : p.log2_lanes);

    constexpr int UNROLLED = EXACT ? 4 : 1;
    _Pragma("unroll UNROLLED")
    for (u32 first = 0; first < outputs; first += group.per_block) {
        // Groups past the end repeat the last output, which spares the loop a mask.
        const u32 output = first + group.number;
        const auto at = p.kept(min(output, outputs - 1));
        Accumulator accumulator = Op::null_accumulator();
        NO_UNROLL
        for (Index number = 0; number < (LAYERED ? p.layers.count : 1); ++number) {
            const auto layer = p.layers(number);
            if constexpr (LAYERED) {
                __syncthreads();  // the last layer has been read
                tile = stage(layer[INPUT]);
            }
            const Share share = {group.lane, group.lanes, group.lanes * LOADS, p.reduced.count};
            reduce_vectors<WIDTH, LOADS, ASCENDING, EXACT>(accumulator, share, p.position_step, [&](Index vector) {
                const auto within = p.reduced(vector);
                return Place{tile + i32(at[INPUT] + within[INPUT]), Index(layer[POSITION] + within[POSITION])};
            });
        }
        accumulator = warp_reduce<Op>(accumulator, group.lanes);
        if (output < outputs && group.lane == 0)
            write_output({OUTPUT_POINTERS}, origin[OUTPUT] + at[OUTPUT], accumulator, p);
    }
}
