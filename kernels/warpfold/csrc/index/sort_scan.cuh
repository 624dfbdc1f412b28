// Gives places to the runs of a few neighbouring digits of one bucket. A digit starts after as many records as lie
// before it in all of the bucket's tiles, so no block needs another's sums.
#include "index/sort.cuh"
#include "index/sort_runs.cuh"

constexpr u32 ACROSS = 4, DOWN = WARP / ACROSS;  // digits and tiles that a warp takes at once

// Over this lane and the earlier ones of its digit.
INLINE Index sum_to_here(Index value) {
    UNROLL
    for (u32 distance = ACROSS; distance < WARP; distance *= 2) {
        const Index earlier = shuffle_from(value, lane_in_warp() - distance);
        if (lane_in_warp() >= distance) value += earlier;
    }
    return value;
}

INLINE Index sum_of_digit(Index to_here) { return shuffle_from(to_here, WARP - ACROSS + lane_in_warp() % ACROSS); }

template <class P> INLINE void scan(u8* scratch, const P& p) {
    __shared__ Index firsts[MAX_THREADS / WARP][ACROSS], lengths[MAX_THREADS / WARP][ACROSS];
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP, down = lane / ACROSS;
    const Index bucket = p.blocks_per_bucket.quotient(blockIdx.x);
    const u32 digit = p.blocks_per_bucket.remainder(blockIdx.x) * ACROSS + lane % ACROSS;
    Index bucket_start = 0, first_tile = 0, tiles = p.tiles;
    if constexpr (!FIRST_PASS) {
        const Dealt<P> dealt{scratch, p};
        bucket_start = dealt.start_of(bucket), first_tile = dealt.first_task(bucket);
        tiles = (bucket + 1 == p.buckets ? p.tiles : dealt.first_task(bucket + 1)) - first_tile;
    }
    const RunInTile* table = in_scratch<const RunInTile>(scratch, p.table_at) + u64(first_tile) * p.digits + digit;
    const u32 share = (u32(tiles) + warps * DOWN - 1) / (warps * DOWN) * DOWN;
    const Index start = warp * share, end = min(start + share, tiles);
    const auto fetch = [&](RunInTile(&runs)[LOADS], Index first) {
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index tile = first + i * DOWN + down;
            runs[i] = bit_cast<RunInTile>(tile < end ? *reinterpret_cast<const u32*>(table + u64(tile) * p.digits) : 0);
        }
    };

    Index before = 0, length = 0;
    RunInTile runs[LOADS];
    NO_UNROLL
    for (Index first = start; first < end; first += LOADS * DOWN) {
        fetch(runs, first);
        UNROLL
        for (const RunInTile run : runs) before += run.first, length += run.length;
    }
    before = sum_to_here(before), length = sum_to_here(length);
    if (down == DOWN - 1) firsts[warp][lane % ACROSS] = before, lengths[warp][lane % ACROSS] = length;
    __syncthreads();
    before = 0;
    for (u32 from = down; from < warps; from += DOWN)
        before += firsts[from][lane % ACROSS] + (from < warp ? lengths[from][lane % ACROSS] : 0);
    Index place = bucket_start + sum_of_digit(sum_to_here(before));
    Index* starts = in_scratch<Index>(scratch, p.new_starts_at) + bucket * p.digits + digit;
    if (threadIdx.x < ACROSS) *starts = place;

    const Index first_run = first_tile * p.digits + digit * tiles;
    NO_UNROLL
    for (Index first = start; first < end; first += LOADS * DOWN) {
        fetch(runs, first);
        // One store for all of them, and little code.
        NO_UNROLL
        for (Index tile = first + down; tile - down < min(first + LOADS * DOWN, end); tile += DOWN) {
            const RunInTile run = runs[0];
            UNROLL
            for (int i = 1; i < LOADS; ++i) runs[i - 1] = runs[i];
            const Index to_here = sum_to_here(run.length), own_end = place + to_here, own_place = own_end - run.length;
            place += sum_of_digit(to_here);
            if (tile >= end) continue;
            in_scratch<Run>(scratch, p.new_runs_at)[first_run + tile] = {own_place,
                                                                         (first_tile + tile) * p.pitch + run.first};
            NO_UNROLL
            for (Index mark = (own_place + LANDMARK - 1) / LANDMARK; mark * LANDMARK < own_end; ++mark)
                in_scratch<Index>(scratch, p.new_landmarks_at)[mark] = first_run + tile;
        }
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1) starts[1] = place;
}

INDEXING_KERNEL {
    if (!IS_SKIPPED) scan(scratch, p);
}
