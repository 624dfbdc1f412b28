// Finds out whether the updates' cells never fall, as with sorted indices, and checks the indices on the way. Each warp
// takes a *chunk* of the updates. Where the cells do fall, the survey mostly ends after one load.
#pragma once
#include "core/atomics.cuh"
#include "core/warp.cuh"
#include "index/indices.cuh"

constexpr u32 WARPS = MAX_THREADS / WARP;

struct Chunk {
    const Params& p;
    u32 number;
    Index first, end;

    INLINE Chunk(const Params& p, Index count)
        : p(p),
          number(blockIdx.x * WARPS + threadIdx.x / WARP),
          first(min(Index(number) * p.chunk, count)),
          end(min(first + p.chunk, count)) {}

    INLINE Index middle() const { return first + (end - first) / 2; }

    // The cells of the updates number_of(i). One that is dropped, or past the last, gets NOWHERE.
    template <class NumberOf>
    INLINE void find(Index (&cells)[LOADS], const Indexer& indexer, NumberOf number_of) const {
        Indexer::Fetched fetched[LOADS];
        Index lines[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const auto at = p.items(within(number_of(i), p.items.count));
            fetched[i] = indexer.fetch(at), lines[i] = at[CELL];
        }
        indexer.resolve(fetched, cells);
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (number_of(i) >= p.items.count) cells[i] = NOWHERE;
            else if (HAS_LINES && cells[i] != NOWHERE) cells[i] = lines[i] + cells[i] * p.slot_cell_step;
        }
    }
};

struct Survey {
    const Chunk& chunk;
    const Indexer& indexer;
    Index first_cell, cell_after;  // of the chunk
    Index lowest, highest;         // of the first and the last of all updates
    bool may_ascend;

    // Every warp takes the same sample of the whole, so that all give up on several sorted lists in a row.
    INLINE Survey(const Chunk& chunk, const Indexer& indexer) : chunk(chunk), indexer(indexer) {
        const Index count = chunk.p.items.count, lane = lane_in_warp();
        const Index sampled = lane == WARP - 1 ? count - 1 : lane * (count / WARP);
        Index cells[LOADS];
        chunk.find(cells, indexer, [&](int i) { return i == 0 ? sampled : i == 1 ? chunk.first : chunk.end; });
        first_cell = cells[1], cell_after = cells[2];
        lowest = shuffle_from(cells[0], 0), highest = shuffle_from(cells[0], WARP - 1);
        may_ascend = !ballot(cells[0] > shuffle_down(cells[0], 1));
    }

    // Whole warps call visit(update, its cell, the next one's), with cells from first_cell to cell_after. Past the
    // chunk's end, both are cell_after.
    template <class Visit> INLINE bool ascends(Visit visit) const {
        const u32 lane = lane_in_warp();
        Index earlier = first_cell;
        NO_UNROLL
        for (Index first = chunk.first; may_ascend && first < chunk.end; first += LOADS * WARP) {
            Index own[LOADS], next[LOADS];
            chunk.find(next, indexer, [&](int i) { return min(first + i * WARP + lane + 1, chunk.end); });
            bool falls = next[LOADS - 1] > cell_after;
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                own[i] = shuffle_from(lane == WARP - 1 ? earlier : next[i], lane - 1);
                falls |= own[i] > next[i], earlier = next[i];
            }
            if (ballot(falls)) return false;
            UNROLL
            for (int i = 0; i < LOADS; ++i) visit(first + i * WARP + lane, own[i], next[i]);
        }
        return may_ascend;
    }

    // Says whether the block's cells ascend. The last block to arrive leaves the verdict, of which this is the first
    // way, and clears the counters.
    INLINE bool conclude(bool ascends, u32* counters, volatile u32* verdict) const {
        if (!may_ascend) {  // which all blocks know
            if (blockIdx.x == 0 && threadIdx.x == 0) *verdict = 1;
            return false;
        }
        volatile u32* has_fallen = counters + 1;
        ascends = __syncthreads_and(ascends);
        if (threadIdx.x) return ascends;
        if (!ascends) *has_fallen = 1;
        if (arrive(counters, gridDim.x)) *verdict = *has_fallen, *has_fallen = 0;
        return ascends;
    }
};
