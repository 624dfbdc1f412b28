// What all indexing kernels share: their parameters, and turning indices into slots.
//
// A table is lines of slots. An index picks a slot; its line follows from its own coordinates. A cell is a
// slot of a line, numbered as scratch memory lays them out. `values` is the source of a write, or the
// result of a read.
#pragma once
#include "core/faults.cuh"
#include "core/memory.cuh"
#include "core/modes.cuh"
#include "core/verdict.cuh"

// The operands of every Space here. TABLE and CELL locate the line; index array k is INDICES + k.
constexpr int VALUES = 0, TABLE = 1, CELL = 2, UPDATE = 3, INDICES = 4;

#define INDEX_PARAMETER(k, I) const I* __restrict__ index##k,
#define INDEX_ARGUMENT(k, I) index##k,
#define INDEXING_KERNEL                                                                                      \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS) KERNEL_NAME(                       \
        T* __restrict__ table, FOR_EACH_INDEX(INDEX_PARAMETER) Value* __restrict__ values, FAULT_PARAMETERS, \
        VERDICT_PARAMETER u8* __restrict__ scratch, u32* counters, const __grid_constant__ Params p)
#define INDEXER                        \
    Indexer {                          \
        FOR_EACH_INDEX(INDEX_ARGUMENT) \
        FAULTS, p                      \
    }

struct Indexer {
#define INDEX_POINTER(k, I) const I* index##k;
    FOR_EACH_INDEX(INDEX_POINTER)
    Faults faults;
    const Params& p;

#define INDEX_VALUE(k, I) I index##k;
    struct Fetched {
        FOR_EACH_INDEX(INDEX_VALUE)
    };

    template <class At> INLINE Fetched fetch(const At& at) const {
#define INDEX_FETCH(k, I) index##k[at[INDICES + k]],
        return { FOR_EACH_INDEX(INDEX_FETCH) };
    }

    // Width neighbours of arrays that are contiguous, from `further` on. A constant there becomes part of the load.
    template <int Width, class At> INLINE void fetch(Fetched* fetched, const At& at, int further) const {
#define INDEX_FETCH_SOME(k, I)                                                          \
    const Vector<I, Width> some##k = load<Width>(index##k + at[INDICES + k] + further); \
    UNROLL                                                                              \
    for (int i = 0; i < Width; ++i) fetched[i].index##k = some##k[i];
        FOR_EACH_INDEX(INDEX_FETCH_SOME)
    }

    // Gives NOWHERE for items that are to be left out, and says whether there are none. One test serves a whole
    // batch of ordinary indices.
    INLINE bool resolve(const Fetched (&fetched)[LOADS], Index (&slots)[LOADS]) const {
        bool ordinary = true;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            slots[i] = 0;
#define INDEX_AS_GIVEN(k, I)                                      \
    ordinary &= unsigned_index(fetched[i].index##k) < p.bound##k; \
    slots[i] = slots[i] * p.bound##k + Index(fetched[i].index##k);
            FOR_EACH_INDEX(INDEX_AS_GIVEN)
        }
        if (ordinary) return true;
        bool all_found = true;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            Index slot = 0;
            bool found = true;
#define INDEX_ADJUSTED(k, I) slot = slot * p.bound##k + adjust(fetched[i].index##k, p.bound##k, found);
            FOR_EACH_INDEX(INDEX_ADJUSTED)
            slots[i] = found ? slot : NOWHERE;
            all_found &= found;
        }
        if (!all_found) faults.report();
        return all_found;
    }

    template <class I> INLINE Index adjust(I given, Index bound, bool& found) const {
        const Index slot = slot_of(given, bound, p.mode, p.counts_from_end);
        found &= slot != NOWHERE;
        return slot;
    }
};

// The numbers of a thread's batch of items. Lanes take neighbours, so that each load of a warp is contiguous.
struct BatchNumbers {
    Index first;
    u32 step;

    INLINE Index operator[](int i) const { return first + i * step; }
};

INLINE BatchNumbers batch_at(Index block_first) {
    return {block_first + threadIdx.x / WARP * (WARP * LOADS) + threadIdx.x % WARP, WARP};
}

// Items past the end are given the last one's number, so that only their effects need a mask, not their loads.
INLINE Index within(Index number, Index count) { return min(number, count - 1); }
