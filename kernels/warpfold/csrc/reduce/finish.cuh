// The small second launch of a perpendicular traversal: fuses each output's parts in a fixed order.
#include "reduce/engine.cuh"

REDUCTION_KERNEL {
    constexpr int PART = ADDED;
    const Group group(p.log2_lanes);
    const Index output = Index(blockIdx.x) * group.per_block + group.number;
    const bool live = output < p.kept.count;
    const auto origin = p.kept(output);
    Accumulator accumulator = fuse_parts<4>(group, live ? p.parts.count : 0,
                                            [&](Index number) { return parts[origin[PART] + p.parts(number)[0]]; });

    // Folding takes whole, aligned groups of rows. The few before and after them are read here.
    if constexpr (FOLDS) {
        const Share share = {group.lane, group.lanes, group.lanes, live ? p.loose_rows.count : 0};
        reduce_vectors<1, 1, false>(accumulator, share, 0, p, [&](Index number) {
            const auto at = p.loose_rows(number < p.rows_before ? number : number + p.rows_folded);
            return Place{Cursor<>::of(p.strides, INPUT_POINTERS) + origin + at, Index(at[POSITION])};
        });
    }
    accumulator = group_reduce<Op>(accumulator, group);
    if (live && group.lane == 0) write_output({OUTPUT_POINTERS}, origin[OUTPUT], accumulator, p);
}
