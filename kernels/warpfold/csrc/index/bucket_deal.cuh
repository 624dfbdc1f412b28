// Writes a tile's updates to scratch in the order of their buckets, and checks the indices on the way.
#include "index/buckets.cuh"
#include "index/runs.cuh"

template <class X> INLINE void copy_out(X* to, const X* from, u32 count) {
    constexpr int CHUNK = 16 / sizeof(X);
    NO_UNROLL
    for (u32 at = threadIdx.x * CHUNK; at < count; at += blockDim.x * CHUNK) store(to + at, load<CHUNK>(from + at));
}

// Lanes of one bucket take their ranks by one atomic, where ordered indices would have them all queue at its tally.
INLINE u32 rank_together(u32* tallies, u32 bucket, bool is_wanted) {
    if (!ballot(is_wanted)) return 0;
    const u32 peers = __match_any_sync(WHOLE_WARP, is_wanted ? bucket : ~0u), before = __popc(peers & lanes_below());
    const u32 first = is_wanted && !before ? ::atomicAdd(tallies + bucket, u32(__popc(peers))) : 0;
    return shuffle_from(first, __ffs(peers) - 1) + before;
}

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    const Buckets buckets{p, scratch, p.tiles.quotient(blockIdx.x)};
    const Index tile = p.tiles.remainder(blockIdx.x), first_item = buckets.section * p.section_items;
    __shared__ u32 in_all;
    u32* tallies = shared_memory<u32>();  // of each bucket, then where its run starts
    // The rest of shared memory first holds the hosts, and then the tile.
    Accumulator* hosted = reinterpret_cast<Accumulator*>(tallies + buckets.count());
    Index* hosts = reinterpret_cast<Index*>(hosted + (1u << p.host_bits));
    Dealt* dealt = reinterpret_cast<Dealt*>(hosted);
    Place* places = reinterpret_cast<Place*>(dealt + p.dealt);
    if (threadIdx.x == 0) in_all = 0;
    NO_UNROLL
    for (u32 bucket = threadIdx.x; bucket < buckets.count(); bucket += blockDim.x) tallies[bucket] = 0;
    UNROLL
    for (int i = 0; i < HOSTS_PER_THREAD; ++i) hosts[i * blockDim.x + threadIdx.x] = NOWHERE;

    Index cells[LOADS];
    Accumulator amounts[LOADS];
    const Indexer indexer = INDEXER;
    const Index end = min(first_item + p.section_items, p.items.count);
    const Items updates(first_item + tile * p.dealt, end, indexer, values, p, buckets.first_cell());
    updates.resolve(cells);
    updates.amounts(amounts);
    const bool share_buckets = __popc(links_of(cells[0] / PIECE)) >= WARP / 2;
    Runs(cells).merge(cells, amounts);
    __syncthreads();

    // Each thread's first update offers to host the others of its cell. A busy cell is sure to be among them, so it
    // leaves a tile about once, and does not swamp its bucket.
    const u32 own = blocks_hash(cells[0], p.host_bits);
    const bool is_host = cells[0] != NOWHERE && atomicCAS(hosts + own, NOWHERE, cells[0]) == NOWHERE;
    if (is_host) hosted[own] = amounts[0];
    __syncthreads();
    u32 ranks[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const u32 entry = blocks_hash(cells[i], p.host_bits);
        if (hosts[entry] == cells[i] && cells[i] != NOWHERE && !(i == 0 && is_host)) {
            Op::fuse_atomically(hosted + entry, amounts[i]);
            cells[i] = NOWHERE;
        }
    }
    if (share_buckets) {
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            ranks[i] = rank_together(tallies, buckets.bucket_of(cells[i]), cells[i] != NOWHERE);
    } else {
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (cells[i] != NOWHERE) ranks[i] = ::atomicAdd(tallies + buckets.bucket_of(cells[i]), 1u);
    }
    __syncthreads();

    if (is_host) amounts[0] = hosted[own];
    NO_UNROLL
    for (u32 bucket = threadIdx.x; bucket < buckets.count(); bucket += blockDim.x) {
        const u32 length = tallies[bucket], from_here = sum_from_here(length);
        const u32 warps_end = lane_in_warp() == 0 ? ::atomicAdd(&in_all, from_here) + from_here : 0;
        const u32 first = tallies[bucket] = shuffle_from(warps_end, 0) - from_here;
        buckets.runs_of(tile)[bucket] = {u16(first), u16(first + length)};
    }
    __syncthreads();
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (cells[i] == NOWHERE) continue;
        const u32 at = tallies[buckets.bucket_of(cells[i])] + ranks[i];
        places[at] = buckets.place_of(cells[i]);
        dealt[at] = convert<Dealt>(amounts[i]);
    }
    __syncthreads();
    const u32 count = (in_all + QUAD - 1) / QUAD * QUAD;
    copy_out(buckets.places_of(tile), places, count);
    copy_out(buckets.amounts_of(tile), dealt, count);
}
