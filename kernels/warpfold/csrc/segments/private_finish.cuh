// Fuses the parts of the buckets that several chunks met, in a fixed order.
#include "segments/shares.cuh"

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    if (FAULTS.seen_before_launch()) return;
    Share share;
    Index sharer, sharers;  // blocks, of the bucket's sets
    if constexpr (DEALT) {
        // A block stands for the cut after a chunk, so the more parts a bucket has, the more blocks share it.
        share = Share::of(Share::bucket_at((blockIdx.x + 1) * p.chunk.value - 1, scratch, p), 0, scratch, p);
        sharer = blockIdx.x - share.first_chunk, sharers = share.chunks - 1;
    } else {
        share = Share::of(blockIdx.x % u32(p.buckets), 0, scratch, p);
        sharer = blockIdx.x / u32(p.buckets), sharers = gridDim.x / u32(p.buckets);
    }
    if (sharer >= sharers) return;
    const u32 cells = share.cells(p), sets = cells * p.width, each = (sets + u32(sharers) - 1) / u32(sharers);
    const u32 start = min(sharer * each, Index(sets)), end = min(start + each, sets);

    // Each set has the threads that are `step` apart. First they fuse within warps, and then the first warp does.
    __shared__ __align__(16) u8 storage[MAX_THREADS * sizeof(Sets<1>)];
    Sets<1>* of_threads = reinterpret_cast<Sets<1>*>(storage);
    const u32 warp = threadIdx.x / WARP, warps = MAX_THREADS / WARP;
    u32 step = MAX_THREADS;
    while (step > 1 && step >= 2 * each) step /= 2;
    const u32 teams = step > WARP ? 1 : warps, apart = min(step, u32(WARP));
    if (teams == 1) step = MAX_THREADS;
    NO_UNROLL
    for (u32 first = start; first < end; first += step) {
        const u32 own = first + threadIdx.x % step, team = warp % teams;
        Sets<1> set = fuse_parts(WARP / apart, apart, (share.chunks + teams - 1 - team) / teams, [&](Index part) {
            return share.parts(share.first_chunk + part * teams + team, scratch, p).get(min(own, end - 1));
        });
        if (teams > 1) {  // and so there is one round
            of_threads[threadIdx.x] = set;
            __syncthreads();
            if (warp) return;
            NO_UNROLL
            for (u32 from = 1; from < warps; ++from)
                set = Sets<1>::fuse_accumulators(set, of_threads[from * WARP + threadIdx.x]);
        }
        if (own < end && threadIdx.x < step) share.write(own % cells, own / cells, set, OUTPUTS, p);
    }
}
