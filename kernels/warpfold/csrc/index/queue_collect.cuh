// Adds a warp's width of queues, from every sheet, to what the store holds of their cells. It then writes those cells,
// unless a bad index was seen.
#include "core/warp.cuh"
#include "index/queues.cuh"

// A lane's share of a few sheets.
struct Quads {
    Vector<Place, QUAD> places[LOADS];
    Vector<Dealt, QUAD> amounts[LOADS];
    u32 exist;  // a bit for each
};

INDEXING_KERNEL {
    if (IS_SKIPPED || FAULTS.seen_before_launch()) return;
    const Sheets sheets{p, scratch};
    const u32 queue = blockIdx.x * WARP + lane_in_warp(), warps = blockDim.x / WARP;
    const auto cell_of = [&](u32 entry) { return cell_at(queue, entry / WARP); };
    Accumulator* totals = shared_memory<Accumulator>();
    _Pragma("unroll 8")
    for (u32 entry = threadIdx.x; entry < p.entries; entry += blockDim.x)
        totals[entry] = cell_of(entry) < p.cells.count ? sheets.store()[cell_of(entry)] : Op::null_accumulator();
    u32 most = 0;
    for (u32 dealer = lane_in_warp(); dealer < p.dealers.value; dealer += WARP)
        most = max(most, sheets.written_by(dealer));
    const Index end = sheets.number(0, warp_max(most));

    // The latest sheets come first, as they may still be in L2.
    const auto fetch = [&](Index first) {
        Quads quads;
        const Index own = first + lane_in_warp() * warps, sheet = end - 1 - own;
        quads.exist = ballot(lane_in_warp() < LOADS && own < end &&
                             p.dealers.quotient(sheet) < sheets.written_by(p.dealers.remainder(sheet)));
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (!(quads.exist >> i & 1)) continue;
            quads.places[i] = load<QUAD>(sheets.places(end - 1 - first - i * warps, queue));
            quads.amounts[i] = load<QUAD>(sheets.amounts(end - 1 - first - i * warps, queue));
        }
        return quads;
    };
    Quads ahead = fetch(threadIdx.x / WARP);
    __syncthreads();
    NO_UNROLL
    for (Index first = threadIdx.x / WARP; first < end; first += warps * LOADS) {
        const Quads quads = ahead;
        ahead = fetch(first + warps * LOADS);
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (!(quads.exist >> i & 1)) continue;
            UNROLL
            for (int k = 0; k < QUAD; ++k)
                collect(totals + quads.places[i][k] * WARP + lane_in_warp(), quads.amounts[i][k]);
        }
    }
    __syncthreads();
    const auto locate = [&](u32 entry) { return p.cells(cell_of(entry)); };
    commit_own(p.entries, [&](u32 entry) { return totals[entry]; }, locate, table, values, p);
}
