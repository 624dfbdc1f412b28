// One pass of a merge sort: pairs of sorted runs become runs twice as long, of which at most k keys are kept.
// A block makes one tile of a merged run.
#include "collective/select.cuh"
#include "topk/rows.cuh"

struct Run {
    const Key* keys;
    Index count;
};

// How many of the greatest `count` keys of two runs are in the first. A warp tries 32 answers at a time.
INLINE Index count_from_first(Run first, Run second, Index count) {
    Index low = count - min(count, second.count), high = min(count, first.count);
    while (low < high) {
        const Index step = (high - low + WARP - 1) / WARP, tried = low + (lane_in_warp() + 1) * step - 1;
        low += step * __popc(ballot(tried < high && first.keys[tried] > second.keys[count - 1 - tried]));
        high = min(high, low + step - 1);
    }
    return low;
}

TOPK_KERNEL {
    __shared__ Index cuts[2];
    const Index merged = p.tiles.quotient(blockIdx.x), start = (blockIdx.x - merged * p.tiles.value) * TILE;
    const Piece piece(merged, p);
    const Index in_row = p.is_counted ? counts_in(scratch, p)[piece.row] : p.length;
    const auto run = [&](Index number) -> Run {
        const Index covered = min(in_row - min(in_row, number * p.per_piece), p.per_piece);
        return {scratch + p.from + (piece.row * p.runs + number) * p.run_length, min(covered, p.run_length)};
    };
    const Run first = run(2 * piece.number), second = run(2 * piece.number + 1);
    const Index end = min(min(first.count + second.count, p.k), start + TILE);
    if (start >= end) return;

    if (threadIdx.x < 2 * WARP) {
        const Index cut = count_from_first(first, second, threadIdx.x < WARP ? start : end);
        if (lane_in_warp() == 0) cuts[threadIdx.x / WARP] = cut;
    }
    __syncthreads();
    const u32 count = end - start, of_first = cuts[1] - cuts[0];
    Key *apart = shared_memory<Key>(), *together = apart + TILE;
    _Pragma("unroll 4")
    for (u32 at = threadIdx.x; at < count; at += blockDim.x)
        apart[at] = *(at < of_first ? first.keys + cuts[0] + at : second.keys + (start - cuts[0]) + (at - of_first));
    __syncthreads();
    NO_UNROLL
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
        const bool is_first = at < of_first;
        const Key* others = is_first ? apart + of_first : apart;
        const u32 above = count_above(apart[at], others, is_first ? count - of_first : of_first, TILE);
        together[(is_first ? at : at - of_first) + above] = apart[at];
    }
    __syncthreads();
    const Results results{x, values, indices, scratch, p};
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) results.write(piece, start + at, together[at]);
}
