// Combines one bucket's updates in shared memory and writes its cells, unless a bad index was seen.
#include "index/buckets.cuh"

// The lane whose run holds a warp's update `number`. They are counted down the lanes, as `from_here` is.
INLINE u32 lane_holding(u32 number, u32 from_here) {
    u32 lane = 0;
    UNROLL
    for (u32 step = WARP / 2; step; step /= 2)
        if (shuffle_from(from_here, lane + step) > number) lane += step;
    return lane;
}

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const Buckets buckets{p, scratch};
    const auto run_in = [&](Index tile) { return tile < p.tiles ? buckets.runs_of(tile)[blockIdx.x] : Buckets::Run{}; };
    const u32 own_tile = lane_in_warp() * (blockDim.x / WARP) + threadIdx.x / WARP;
    Buckets::Run ahead = run_in(own_tile);
    Accumulator* totals = shared_memory<Accumulator>();
    for (u32 place = threadIdx.x; place < p.entries; place += blockDim.x) totals[place] = Operator::identity();
    __syncthreads();

    // Each lane brings a run, and the warp shares out their updates, however uneven the runs are.
    NO_UNROLL
    for (Index first_tile = 0; first_tile < p.tiles; first_tile += blockDim.x) {
        const Buckets::Run run = ahead;
        ahead = run_in(first_tile + blockDim.x + own_tile);
        const u32 from_here = sum_from_here(u32(run.length)), count = shuffle_from(from_here, 0);
        const Index origin = ((first_tile + own_tile) << p.tile_bits) + run.first + run.length - from_here;
        NO_UNROLL
        for (u32 first = 0; first < count; first += WARP * LOADS) {
            u32 places[LOADS];
            Accumulator amounts[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                if (first + i * WARP >= count) break;
                const u32 number = min(first + i * WARP + lane_in_warp(), count - 1);
                const Index at = shuffle_from(origin, lane_holding(number, from_here)) + number;
                places[i] = buckets.places()[at];
                amounts[i] = buckets.amounts()[at];
            }
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (first + i * WARP + lane_in_warp() < count)
                    Operator::apply_atomically(totals + places[i], amounts[i]);
        }
    }
    __syncthreads();
    const auto locate = [&](u32 place) { return p.cells(buckets.cell_at(blockIdx.x, place)); };
    commit_own(p.entries, [&](u32 place) { return totals[place]; }, locate, table, values, p);
}
