// Merges updates to one cell before they reach an atomic, so that sorted and constant indices do not queue on it.
#pragma once
#include "core/warp.cuh"
#include "index/update.cuh"

// One update: first its loads, and then, once they have arrived, its cell.
struct Update {
    Indexer::Fetched fetched;
    If<OVERWRITES, Accumulator, Value> given;

    template <class At> static INLINE Update fetch(const Indexer& indexer, const Value* values, const At& at) {
        return {indexer.fetch(at), given_at<OVERWRITES>(values, at)};
    }

    template <bool Numbered, class At> static INLINE auto given_at(const Value* values, const At& at) {
        if constexpr (Numbered) return Accumulator(at[UPDATE] + 1);
        else return values[at[VALUES]];
    }

    template <bool Numbered = OVERWRITES> INLINE Accumulator amount() const {
        if constexpr (Numbered) return convert<Accumulator>(given);
        else return widen_update(convert<Value>(given));
    }
};

// Calls deposit(cell, amount) once for each run of equal cells. The whole warp must call this.
template <class Deposit> INLINE void merge_runs(Index (&cells)[LOADS], Accumulator (&amounts)[LOADS], Deposit deposit) {
    UNROLL for (int i = 0; i + 1 < LOADS; ++i) {
        if (cells[i] != cells[i + 1]) continue;
        amounts[i + 1] = Operator::apply(amounts[i], amounts[i + 1]);
        cells[i] = NOWHERE;
    }
    const u32 lane = lane_in_warp();
    UNROLL for (int i = 0; i < LOADS; ++i) {
        const bool continues = shuffle_down(cells[i], 1) == cells[i] && cells[i] != NOWHERE && lane != WARP - 1;
        const u32 links = ballot(continues);
        // A stray pair is cheaper as two atomics than as five rounds of shuffles.
        const bool merges = links & links >> 1;
        if (merges) {
            const u32 run = __ffs(~(links >> lane));
            NO_UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
                const Accumulator further = shuffle_down(amounts[i], distance);
                if (distance < run) amounts[i] = Operator::apply(amounts[i], further);
            }
        }
        const bool merged_away = merges && (links << 1 >> lane & 1);
        if (cells[i] != NOWHERE && !merged_away) deposit(cells[i], amounts[i]);
    }
}
