// Writes a tile's updates to scratch in the order of their buckets, and checks the indices on the way.
#include "index/buckets.cuh"
#include "index/runs.cuh"

INDEXING_KERNEL {
    const Buckets buckets{p, scratch};
    const u32 tile = blockDim.x * LOADS;
    Accumulator* held_amounts = shared_memory<Accumulator>();
    u32* held_cells = reinterpret_cast<u32*>(held_amounts + tile);
    u32* chosen = held_cells + tile;  // first an item for each hash of a cell, then the items in their new order
    u32* tallies = chosen + tile;     // of each bucket, then where its run starts
    u32* in_all = tallies + buckets.count();
    for (u32 bucket = threadIdx.x; bucket <= buckets.count(); bucket += blockDim.x) tallies[bucket] = 0;

    const Index start = Index(blockIdx.x) * tile;
    const BatchNumbers items = batch_at(0);
    Index cells[LOADS];
    Accumulator amounts[LOADS];
    merged_amounts(cells, updates_at(batch_at(start), cells, INDEXER, values, p), amounts);

    // The last item to come to a hash takes in the others of its cell. A busy cell is likely to be that last, so it
    // leaves a tile about once, and does not swamp its bucket.
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (cells[i] == NOWHERE) continue;
        held_cells[items[i]] = cells[i];
        held_amounts[items[i]] = amounts[i];
        atomicExch(chosen + blocks_hash(cells[i], p.tile_bits), u32(items[i]));
    }
    __syncthreads();
    u32 ranks[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (cells[i] == NOWHERE) continue;
        const u32 last = chosen[blocks_hash(cells[i], p.tile_bits)];
        if (last != items[i] && held_cells[last] == cells[i]) {
            Operator::apply_atomically(held_amounts + last, amounts[i]);
            cells[i] = NOWHERE;
        } else {
            cells[i] = buckets.bucket_of(cells[i]);
            ranks[i] = ::atomicAdd(tallies + cells[i], 1u);
        }
    }
    __syncthreads();

    for (u32 bucket = threadIdx.x; bucket < buckets.count(); bucket += blockDim.x) {
        const u32 length = tallies[bucket], from_here = sum_from_here(length);
        const u32 warps_end = lane_in_warp() == 0 ? ::atomicAdd(in_all, from_here) + from_here : 0;
        tallies[bucket] = shuffle_from(warps_end, 0) - from_here;
        buckets.runs_of(blockIdx.x)[bucket] = {u16(tallies[bucket]), u16(length)};
    }
    __syncthreads();
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (cells[i] != NOWHERE) chosen[tallies[cells[i]] + ranks[i]] = items[i];
    __syncthreads();
    const u32 kept = *in_all;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const u32 at = items[i];
        if (at >= kept) break;
        buckets.places()[start + at] = buckets.place_of(held_cells[chosen[at]]);
        buckets.amounts()[start + at] = held_amounts[chosen[at]];
    }
}
