// Combines one bucket's updates in shared memory and writes its cells, unless a bad index was seen.
// A bucket that does not fit is cut into windows, whose blocks are neighbours, so that they meet in L2.
#include "index/buckets.cuh"

// The lane whose run holds a warp's quad `number`. They are counted down the lanes, as `from_here` is.
INLINE u32 lane_holding(u32 number, u32 from_here) {
    u32 lane = 0;
    UNROLL
    for (u32 step = WARP / 2; step; step /= 2)
        if (shuffle_from(from_here, lane + step) > number) lane += step;
    return lane;
}

// Calls take(place, amount) for each update of a bucket. Each lane brings a run, and the warp shares out
// the aligned quads of updates that they touch, however uneven the runs are.
template <class Take> INLINE void for_each_update(const Buckets& buckets, u32 bucket, Index tiles, Take take) {
    const auto tile_of = [&](u32 lane) { return lane * (blockDim.x / WARP) + threadIdx.x / WARP; };
    const auto run_in = [&](Index tile) { return tile < tiles ? buckets.runs_of(tile)[bucket] : Buckets::Run{}; };
    const auto end_quad = [](Buckets::Run run) { return (run.end + QUAD - 1u) / QUAD; };
    Buckets::Run ahead = run_in(tile_of(lane_in_warp()));
    NO_UNROLL
    for (Index first_tile = 0; first_tile < tiles; first_tile += blockDim.x) {
        const Buckets::Run own = ahead;
        ahead = run_in(first_tile + blockDim.x + tile_of(lane_in_warp()));
        const u32 from_here = sum_from_here(own.first < own.end ? end_quad(own) - own.first / QUAD : 0);
        const u32 count = shuffle_from(from_here, 0);
        NO_UNROLL
        for (u32 first = 0; first < count; first += WARP * LOADS) {
            Vector<Place, QUAD> places[LOADS];
            Vector<Dealt, QUAD> amounts[LOADS];
            u32 wanted[LOADS] = {};  // a bit for each update of a quad
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                if (first + i * WARP >= count) break;
                const u32 number = first + i * WARP + lane_in_warp(), lane = lane_holding(number, from_here);
                const Buckets::Run run = shuffle_from(own, lane);
                const u32 at = (end_quad(run) - shuffle_from(from_here, lane) + number) * QUAD;
                if (number >= count) continue;
                places[i] = load<QUAD>(buckets.places_of(first_tile + tile_of(lane)) + at);
                amounts[i] = load<QUAD>(buckets.amounts_of(first_tile + tile_of(lane)) + at);
                wanted[i] = (1u << min(run.end - at, u32(QUAD))) - (1u << (max(u32(run.first), at) - at));
            }
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                if (first + i * WARP >= count) break;
                UNROLL
                for (int k = 0; k < QUAD; ++k)
                    if (wanted[i] >> k & 1) take(places[i][k], convert<Accumulator>(amounts[i][k]));
            }
        }
    }
}

INDEXING_KERNEL {
    if (IS_SKIPPED || FAULTS.seen_before_launch()) return;
    const Buckets buckets{p, scratch, p.windows.quotient(blockIdx.x) >> p.bucket_bits};
    const Store cells(shared_memory<u8>(), p);
    const u32 bucket = p.windows.quotient(blockIdx.x) % buckets.count(),
              end = (p.windows.remainder(blockIdx.x) + 1) * p.pieces;
    NO_UNROLL
    for (u32 first = end - p.pieces, pieces = p.pieces; first < end;) {
        const auto cell_of = [&](u32 entry) { return buckets.cell_at(bucket, first, cells.cell_of(entry)); };
        cells.clear_in_block();
        __syncthreads();
        bool is_crowded = false;
        for_each_update(buckets, bucket, p.tiles.value, [&](u32 place, Accumulator amount) {
            place -= first * PIECE;
            if (place >= pieces * PIECE) return;
            Accumulator* total = cells.claim(place, p.hash_bits, PIECE);
            if (HASHED && !total) is_crowded = true;
            else Op::fuse_atomically(total, amount);
        });
        // The indices may name more cells than a hash table holds. Half the window has fewer, and one piece must fit.
        if (__syncthreads_or(is_crowded)) {
            pieces /= 2;
            continue;
        }
        const auto locate = [&](u32 entry) { return p.cells(buckets.first_cell() + cell_of(entry)); };
        commit_own(cells.size, [&](u32 entry) { return cells.totals[entry]; }, locate, table, values, p);
        first += pieces;
        pieces = min(pieces, end - first);
        if (pieces) __syncthreads();
    }
}
