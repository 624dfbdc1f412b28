// A lane's share of a segment in a tile, and the batches that it is taken in.
//
// A load brings a *run* of rows from an aligned place, wherever the segment starts. The rows of a run that lie outside
// the segment are dropped, as by a mask, so lanes with unlike lengths still take the same path.
#pragma once
#include "segments/tile.cuh"

// With one team to a warp, its lanes agree.
INLINE bool in_any_team(bool holds) { return DOWN == 1 ? holds : ballot(holds) != 0; }

// N rows, in runs that are `step` apart. If it is Ragged, it lacks its first `skip`, and all from `first + left` on.
// Runs that are Adjacent have no gaps between them.
template <int N, int Run, bool Ragged, bool Adjacent = false> struct Batch {
    u32 first, step, skip;
    int left;

    static constexpr int RUN_ROWS = Run, RUNS = N / Run;
    static constexpr bool IS_RAGGED = Ragged;
    using Values = Columns<Run>;

    INLINE u32 row(u32 k) const { return first + k / Run * step + k % Run; }
    INLINE bool reaches(int k) const { return !Ragged || k % Run < left - int(k / Run * step); }
    INLINE bool holds(int k) const { return reaches(k) && (!Ragged || k >= Run - 1 || k >= skip); }
    INLINE Element* place(const Tile& tile, int run) const { return tile.own(first, run * step); }

    INLINE void fetch(const Tile& tile, Values (&runs)[RUNS]) const {
        UNROLL
        for (int run = 0; run < RUNS; ++run) {
            const bool is_in_room = reaches(run * Run) || (Adjacent && SPARE_ROWS);
            runs[run] = tile.columns_at<Run>(is_in_room ? place(tile, run) : tile.own(0));
        }
    }

    INLINE T value(const Tile& tile, const Values (&runs)[RUNS], int k, int column) const {
        return tile.weighted(runs[k / Run][k % Run * WIDTH + column], row(k), holds(k));
    }

    template <bool OnlyBatch> INLINE void reduce(const Tile& tile, Sets<WIDTH>& sets) const {
        Values runs[RUNS];
        fetch(tile, runs);
        const auto keeps = [&](int k) { return holds(k) && (!DROPS || tile.room.sources[row(k)] != NOWHERE); };
        const auto position = [&](u32 k) { return tile.position(row(k)); };
        const auto value_at = [&](int k, int e) { return value(tile, runs, k, e); };
        sets.template take<N, Ragged, DROPS, OnlyBatch>(value_at, keeps, position);
    }
};

// A segment that one batch holds, for one team.
struct Short {
    u32 start, length;
    u32 most_places;  // that any team's takes in a batch
    static constexpr u32 member = 0, members = 1;

    // Shorter runs waste fewer places.
    static constexpr int SHORT_RUN = RUN < FEW ? RUN : FEW;
    INLINE u32 skip() const { return start % SHORT_RUN; }
    INLINE u32 places() const { return length > FEW ? skip() + length : length; }
    INLINE void agree() { most_places = DOWN == 1 ? places() : warp_max(places()); }

    // Calls visit(batch) with the smallest kind of batch that suits all teams.
    template <int N = 2 * FEW, class Visit> INLINE void cover(Visit visit) const {
        if constexpr (N < MOST_SHORT) {
            if (most_places > N) return cover<2 * N>(visit);
        }
        visit(Batch<N, SHORT_RUN, true, true>{start - skip(), SHORT_RUN, skip(), length ? int(skip() + length) : 0});
    }
};

// Where no team has more than FEW rows. They are loaded one by one, and so need no aligned place.
struct Few : Short {
    template <class Visit> INLINE void cover(Visit visit) const {
        // Lanes that are all full need no mask, though a draft of one column gains less than the vote costs.
        if (WIDTH > 1 && most_places <= FEW / 2) visit(Batch<FEW / 2, 1, true, true>{start, 1, 0, int(length)});
        else if ((DRAFTS && WIDTH == 1) || in_any_team(length != FEW))
            visit(Batch<FEW, 1, true, true>{start, 1, 0, int(length)});
        else visit(Batch<FEW, 1, false>{start, 1});
    }
};

// Some rows of a tile, whose runs the `members` of a crew of teams take in turn.
struct Shared {
    u32 start, length, member, members;

    INLINE Sets<WIDTH> of_leader(Sets<WIDTH> sets) const {
        return DOWN == 1 ? sets : shuffle_from(sets, lane_in_warp() - member * ACROSS);
    }

    // Calls visit(batch) for each of this team's batches. The whole warp makes the calls for the ragged ones.
    template <bool AllRagged = false, class Visit> INLINE void cover(Visit visit) const {
        const u32 step = members * RUN, end = start + length;
        u32 first = start / RUN * RUN + member * RUN, skip = member ? 0 : start % RUN;
        NO_UNROLL
        for (bool is_head = !AllRagged && RUN > 1 && in_any_team(skip);; is_head = false) {
            if (!is_head) {
                NO_UNROLL
                for (; !AllRagged && int(end - first) >= int((BATCH / RUN - 1) * step + RUN);
                     first += BATCH / RUN * step)
                    visit(Batch<BATCH, RUN, false>{first, step});
                if (!in_any_team(first < end)) return;
            }
            visit(Batch<EDGE, RUN, true>{first, step, skip, int(end - first)});
            first += EDGE / RUN * step, skip = 0;
            if (!AllRagged && EDGE == BATCH && !is_head) return;
        }
    }
};

INLINE Shared by_whole_warp(const Tile& tile) { return {tile.skew, tile.rows - tile.skew, own_team(), DOWN}; }
