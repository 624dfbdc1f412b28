// Moves a block's entries to their places for this digit. Each tile is first put in order in shared memory,
// so that entries leave in runs and not one sector each.
#include "index/sort.cuh"

constexpr int TILE = SORT_THREADS * LOADS, OWNED = MAX_DIGITS / SORT_THREADS;

// The lanes that hold an entry with this digit. Ballots take a fixed time; match.any is slow when digits differ.
INLINE u32 lanes_with(u32 digit, bool exists, u32 digits) {
    u32 lanes = ballot(exists);
    UNROLL
    for (u32 bit = 1; bit < MAX_DIGITS; bit *= 2) {
        if (bit >= digits) break;
        const u32 set = ballot(digit & bit);
        lanes &= digit & bit ? set : ~set;
    }
    return lanes;
}

INDEXING_KERNEL {
    __shared__ u16 of_warps[SORT_WARPS][MAX_DIGITS];  // first each warp's tallies, then where its entries start
    __shared__ Index tile_to_global[MAX_DIGITS];
    __shared__ Entry ordered[TILE];
    const Entry* from = reinterpret_cast<const Entry*>(scratch) + p.from;
    Entry* to = reinterpret_cast<Entry*>(scratch) + p.to;
    const u32 own_digit = threadIdx.x * OWNED;
    u16* own_warp = of_warps[threadIdx.x / WARP];
    Index ignored;

    // A lone tile needs no tallies from earlier launches: its own order is the result.
    const bool alone = p.count <= TILE;
    Index next_place[OWNED] = {};
    if (!alone) {
        Index in_all = 0;
        UNROLL
        for (int j = 0; j < OWNED; ++j) {
            if (own_digit + j >= p.digits) break;
            const Index* counts =
                reinterpret_cast<const Index*>(scratch) + p.counts + (own_digit + j) * (gridDim.x + 1);
            next_place[j] = in_all + counts[blockIdx.x];
            in_all += counts[gridDim.x];
        }
        const Index of_lower_digits = sum_before(in_all, ignored);
        UNROLL
        for (int j = 0; j < OWNED; ++j) next_place[j] += of_lower_digits;
    }

    const Index start = blockIdx.x * p.per_block, end = min(start + p.per_block, p.count);
    NO_UNROLL
    for (Index first = start; first < end; first += TILE) {
        const BatchNumbers numbers = batch_at(first);
        Entry entries[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) entries[i] = from[within(numbers[i], end)];
        UNROLL
        for (int i = 0; i < SORT_WARPS * OWNED; ++i) of_warps[i / OWNED][own_digit + i % OWNED] = 0;
        __syncthreads();

        u32 ranks[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 digit = digit_of(entries[i], p), peers = lanes_with(digit, numbers[i] < end, p.digits);
            ranks[i] = own_warp[digit] + __popc(peers & ((1u << lane_in_warp()) - 1));
            __syncwarp();
            if (peers >> lane_in_warp() == 1) own_warp[digit] = ranks[i] + 1;  // the last of them
            __syncwarp();
        }
        __syncthreads();

        Index owned = 0;
        UNROLL
        for (int i = 0; i < SORT_WARPS * OWNED; ++i) owned += of_warps[i / OWNED][own_digit + i % OWNED];
        u32 place = sum_before(owned, ignored);
        UNROLL
        for (int j = 0; j < OWNED; ++j) {
            tile_to_global[own_digit + j] = alone ? 0 : next_place[j] - place;
            UNROLL
            for (int warp = 0; warp < SORT_WARPS; ++warp) {
                const u32 tally = of_warps[warp][own_digit + j];
                of_warps[warp][own_digit + j] = place;
                place += tally;
                next_place[j] += tally;
            }
        }
        __syncthreads();

        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (numbers[i] < end) ordered[own_warp[digit_of(entries[i], p)] + ranks[i]] = entries[i];
        __syncthreads();
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 at = i * SORT_THREADS + threadIdx.x;
            if (first + at < end) to[tile_to_global[digit_of(ordered[at], p)] + at] = ordered[at];
        }
    }
}
