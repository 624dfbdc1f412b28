// Gives every group the result of an empty set. Here `row` is the whole result.
#include "segments/sets.cuh"

SEGMENT_KERNEL {
    if (p.checked_before && FAULTS.seen_before_launch()) return;
    for (Index n = Index(blockIdx.x) * blockDim.x + threadIdx.x; n < p.row.count; n += Index(gridDim.x) * blockDim.x)
        OUTPUTS.write(0, p.row(n)[OUTPUT], Sets<1>::null_accumulator());
}
