// Updates whose cells never fall need neither atomics nor a sort. If `survey_tails` finds them so, `ascending_runs` is
// the whole write.
//
// A run of one cell is written by the chunk in which it ends. What earlier chunks have of it are their *tails*, which
// the survey totals.
#pragma once
#include "index/survey.cuh"
#include "index/totals.cuh"

constexpr u32 DOWN = WARP / ACROSS;  // updates that a warp takes at once, with ACROSS lanes for the row of each

struct Summary {
    Index first_cell, cell_after, tail_length;
    Index has_steps;  // whether each of them fits its byte
};

// What the survey leaves.
struct Findings {
    Summary* chunks;
    Totals* tails;  // each with those of the same run in its block's earlier chunks
    u8* steps;      // from each update's cell to the next one's, which spare reading the indices again

    INLINE Findings(u8* scratch, const Params& p)
        : chunks(in_scratch<Summary>(scratch, p.chunks_at)),
          tails(in_scratch<Totals>(scratch, p.tails_at)),
          steps(in_scratch<u8>(scratch, p.steps_at)) {}
};

// A lane's share of the values of its warp's chunk.
struct Walker : Chunk {
    u32 down, across;  // a lane whose `down` is DOWN has nothing to do

    INLINE Walker(const Params& p)
        : Chunk(p, p.items.count), down(lane_in_warp() / ACROSS), across(lane_in_warp() % ACROSS) {}

    INLINE Vector<Value, WIDTH> given(const Value* values, Index update) const {
        return load<WIDTH>(values + (p.items(within(update, p.items.count))[VALUES] + p.row(across)[VALUES]));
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
