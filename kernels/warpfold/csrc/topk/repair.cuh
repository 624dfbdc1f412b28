// Where a sample misled the filter, which then found too few keys or too many, one block selects the row's keys
// again. That is slow and very rare; it is what makes the result exact.
#include "collective/select.cuh"
#include "topk/rows.cuh"

TOPK_KERNEL {
    Index* count = counts_in(scratch, p) + blockIdx.x;
    if (p.k <= *count && *count <= p.room) return;
    const Group team(p.log2_lanes);
    const Row row(x, blockIdx.x, p);
    const auto source = row.keys(team.lane, team.lanes, row.vectors(), row.vectors(), [](Index i) { return i; });
    Key floor = 1;
    Key* kept = scratch + p.to + blockIdx.x * p.room;
    const Index found = select(source, floor, true, p.k, kept, p.room, shared_memory<Tallies>(), team, row.vectors());
    if (team.lane == 0) *count = found;
}
