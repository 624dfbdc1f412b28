// Updates whose cells never fall, as with sorted indices, need neither atomics nor a sort. `ascending_survey` finds out
// whether that is so. If it is, `ascending_write` is the whole write, and the strategy's own launches do nothing.
//
// Each warp takes a *chunk* of the updates. A run of one cell is written by the chunk in which it ends. What earlier
// chunks have of it are their *tails*, which the survey totals.
#pragma once
#include "core/warp.cuh"
#include "index/totals.cuh"

constexpr u32 WARPS = MAX_THREADS / WARP;
constexpr u32 DOWN = WARP / ACROSS;  // updates that a warp takes at once, with ACROSS lanes for the row of each

struct Chunk {
    Index first_cell, cell_after, tail_length;
    Index has_steps;  // whether each of them fits its byte
};

// What the survey leaves.
struct Findings {
    u32* verdicts;  // of each block
    Chunk* chunks;
    Totals* tails;  // each with those of the same run in its block's earlier chunks
    u8* steps;  // from each update's cell to the next one's, which spare reading the indices again

    INLINE Findings(u8* scratch, const Params& p)
        : verdicts(in_scratch<u32>(scratch, p.verdicts_at)),
          chunks(in_scratch<Chunk>(scratch, p.chunks_at)),
          tails(in_scratch<Totals>(scratch, p.tails_at)),
          steps(in_scratch<u8>(scratch, p.steps_at)) {}
};

struct Walker {
    const Params& p;
    u32 chunk, down, across;  // a lane whose `down` is DOWN has nothing to do
    Index first, end;

    INLINE Walker(const Params& p)
        : p(p),
          chunk(blockIdx.x * WARPS + threadIdx.x / WARP),
          down(lane_in_warp() / ACROSS),
          across(lane_in_warp() % ACROSS),
          first(min(Index(chunk) * p.chunk, p.items.count)),
          end(min(first + p.chunk, p.items.count)) {}

    // The cells of the updates number_of(i). One that is dropped, or past the last, gets NOWHERE.
    template <class NumberOf> INLINE void find(Index (&cells)[LOADS], const Indexer& indexer, NumberOf number_of) const {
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

    INLINE Vector<Value, WIDTH> given(const Value* values, Index number) const {
        return load<WIDTH>(values + (p.items(within(number, p.items.count))[VALUES] + p.row(across)[VALUES]));
    }

    // `own`, joined with what the lanes of up to `reach` earlier updates have. No reach is over `farthest`.
    template <class X, class Join> INLINE X scan(X own, u32 reach, u32 farthest, Join join) const {
        UNROLL
        for (u32 distance = 1; distance < DOWN; distance *= 2) {
            if (distance > farthest) break;
            const X earlier = from_earlier(own, distance);
            if (distance <= reach) join(own, earlier);
        }
        return own;
    }
    INLINE Totals sum_back(Totals own, u32 reach, u32 farthest = DOWN) const {
        return scan(own, reach, farthest, [](Totals& sum, const Totals& more) { sum.add(more); });
    }
    INLINE u32 count_so_far(u32 own) const {
        return scan(own, down, DOWN, [](u32& sum, u32 more) { sum += more; });
    }

    template <class X> INLINE X from_earlier(X own, u32 distance = 1) const {
        return shuffle_from(own, lane_in_warp() - distance * ACROSS);
    }
    template <class X> INLINE X from_last(X own) const { return shuffle_from(own, (DOWN - 1) * ACROSS + across); }
};
