// Fuses each output's parts in a fixed order.
#include "many/table.cuh"

LIST_KERNEL {
    const Group group(p.log2_lanes);
    const Index output = Index(blockIdx.x) * group.per_block + group.number;
    const bool live = output < p.outputs;
    const Total total = live ? record<Total>(table, p.totals, output) : Total{};
    const auto part = [&](Index number) { return parts[total.first_part + number]; };
    const Accumulator fused = group_reduce<Op>(fuse_parts(group, total.parts, part), group);
    Params own = p;
    own.count = total.count;
    if (live && group.lane == 0) write_output({OUTPUT_POINTERS}, Offset(output * p.output_step), fused, own);
}
