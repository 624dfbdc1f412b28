// One thread's share of a set: it is loaded, reduced with the other lanes' shares, and then mapped.
//
// The first HELD vectors stay in registers and the next `stashed` in shared memory. Any others are read again,
// last first, since the last are the likeliest to be in L2 still.
#pragma once
#include "collective/block.cuh"
#include "core/faults.cuh"
#include "map/operands.cuh"
#include "reduce/walk.cuh"

constexpr int SETS = COLUMNS ? WIDTH : 1;  // that a thread works on at once

// All of the stage's instructions as one.
struct Op {
#define STATE(i, Instruction, T) Instruction::Accumulator of##i;
    struct Accumulator {
        FOR_EACH_STATISTIC(STATE)
    };

#define NULL_STATE(i, Instruction, T) Instruction::null_accumulator(),
    static INLINE Accumulator null_accumulator() { return {FOR_EACH_STATISTIC(NULL_STATE)}; }

#define FUSED(i, Instruction, T) Instruction::fuse_accumulators(a.of##i, b.of##i),
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return {FOR_EACH_STATISTIC(FUSED)}; }

    template <int N, bool OnlyBatch, class At> static INLINE void reduce(Accumulator& state, At values_at) {
#define REDUCE(i, Instruction, T)                                                                       \
    {                                                                                                   \
        T batch[N];                                                                                     \
        UNROLL                                                                                          \
        for (int k = 0; k < N; ++k) batch[k] = term##i(values_at(k));                                   \
        Instruction::reduce(state.of##i, batch,                                                         \
                            positions<false, OnlyBatch>([&](int k) { return values_at(k).position; })); \
    }
        FOR_EACH_STATISTIC(REDUCE)
    }

    static INLINE void name_results(Values& values, Accumulator state, const Params& p) {
#define NAME_RESULT(i, Instruction, T) \
    name_statistic##i(values, Instruction::to_output(state.of##i, Context{p.count, p.parameter##i}));
        FOR_EACH_STATISTIC(NAME_RESULT)
    }
};
using Accumulator = Op::Accumulator;
static_assert(sizeof(Accumulator) <= ACCUMULATOR_BYTES,
              "the Accumulator is larger than the instruction's accumulator_size says");

// A block is `slots` × `lanes` threads. The lanes of a slot share its sets; whichever runs along memory is inner.
struct Thread {
    u32 slots, slot, lanes, lane;

    INLINE Thread(const Params& p)
        : slots(1 << p.log2_slots),
          slot(COLUMNS ? threadIdx.x & (slots - 1) : threadIdx.x >> p.log2_lanes),
          lanes(1 << p.log2_lanes),
          lane(COLUMNS ? threadIdx.x >> p.log2_slots : threadIdx.x & (lanes - 1)) {}
};

// What a thread has added up for the outputs that are sums. Its elements are the same in every set.
struct Sums {
#define SUM(k, T, access, extent) T held##k[HELD + 1][COLUMNS ? 1 : WIDTH], edges##k[EDGES + 1][1], of_sets##k[1];
    FOR_EACH_OUTPUT(SUM)
};

struct Set {
    bool live;
    Index number, first, items;  // the thread has `items` vectors, from vector `first` on
    u32 head, lanes, lane, edge_count;
    decltype(Params::sets.origin) origin;
    Pieces<SETS> constants;
    Pieces<WIDTH> held[HELD + 1];
    Pieces<1> edges[EDGES + 1];
    Values known[SETS];

    INLINE Spot at(Index element, const Params& p) const { return {p, number, element, origin + p.reduced(element)}; }
    INLINE Spot item_at(Index j, const Params& p) const {
        return at(head + (first + j * lanes) * (COLUMNS ? 1 : WIDTH), p);
    }
    INLINE bool has_item(int j) const { return j < FULL || Index(j) < items; }

    // A run that starts at any address is aligned vectors, and a few elements at either end.
    INLINE bool has_edge(int j) const { return lane + j * lanes < edge_count; }
    INLINE Spot edge_at(int j, const Params& p) const {
        const u32 edge = lane + j * lanes;
        return at(edge < head ? edge : edge + p.vectors * WIDTH, p);
    }

    // Slots past the end repeat the last set, which spares their loads a mask.
    INLINE void locate(const Arrays& arrays, Thread thread, Index group, Index split, const Params& p) {
        live = group < p.groups;
        number = min(group, p.groups - 1) * SETS;
        origin = p.sets(number);
        lanes = thread.lanes;
        lane = thread.lane;
        head = EDGES ? elements_to_boundary<WIDTH>(LEAD_ARRAY + at(0, p)(LEAD, 0)) : 0;
        edge_count = split == 0 ? p.reduced.count - p.vectors * WIDTH : 0;
        first = split * p.per_split + lane;
        items = (min((split + 1) * p.per_split, p.vectors) + lanes - 1 - first) >> p.log2_lanes;
    }

    INLINE void start_loads(const Arrays& arrays, const Params& p) {
        UNROLL
        for (int j = 0; j < HELD; ++j)
            if (has_item(j)) held[j].fetch<STREAMED>(arrays, item_at(j, p));
        UNROLL
        for (int j = 0; j < EDGES; ++j)
            if (has_edge(j)) edges[j].fetch<STREAMED>(arrays, edge_at(j, p));
        constants.fetch<PER_SET>(arrays, at(0, p));
        if constexpr (STASHES) {
            _Pragma("unroll 4")
            for (u32 j = 0; j < min(items - HELD, p.stashed); ++j)
                held[HELD].start_stashing(arrays, item_at(HELD + j, p), j);
        }
    }

    // One of the vectors after the held ones.
    INLINE Pieces<WIDTH> later_item(const Arrays& arrays, Index j, const Params& p) const {
        Pieces<WIDTH> item;
        if (STASHES && (!REREADS || j < p.stashed)) item.unstash(j, p);
        else item.fetch<STREAMED>(arrays, item_at(HELD + j, p));
        return item;
    }

    template <int N> INLINE Values values_of(const Pieces<N>& item, const Spot& spot, int e) const {
        Values values = known[COLUMNS ? e : 0];
        item.template name_values<STREAMED>(values, e);
        item.template name_values<FRESH>(values, e);
        if constexpr (HAS_POSITIONS) values.position = spot.position(e);
        return values;
    }

    template <int Count, bool IsFirst, int N, class Where>
    INLINE void take(Accumulator (&states)[SETS], const Arrays& arrays, const Pieces<N>* given, Where spot_of) const {
        Pieces<N> batch[Count];
        UNROLL
        for (int j = 0; j < Count; ++j) {
            batch[j] = given[j];
            if constexpr (TERMS_USE_FRESH) batch[j].template fetch<FRESH>(arrays, spot_of(j));
        }
        constexpr int ALONG = COLUMNS ? 1 : N;
        for_each_constant<SETS>([&](auto set) {
            Op::reduce<Count * ALONG, IsFirst>(states[set.VALUE], [&](int k) {
                return values_of(batch[k / ALONG], spot_of(k / ALONG), COLUMNS ? set.VALUE : k % ALONG);
            });
        });
    }

    INLINE void reduce(Accumulator (&states)[SETS], const Arrays& arrays, const Params& p) const {
        // An instruction takes at most 32 values at once.
        constexpr int MOST = COLUMNS ? 32 : 32 / WIDTH;
        for_each_constant<(FULL + MOST - 1) / MOST>([&](auto piece) {
            constexpr int FROM = decltype(piece)::VALUE * MOST, COUNT = FULL - FROM < MOST ? FULL - FROM : MOST;
            take<COUNT, FROM == 0>(states, arrays, held + FROM, [&](int j) { return item_at(FROM + j, p); });
        });
        if constexpr (FULL < HELD)
            if (has_item(FULL)) take<1, FULL == 0>(states, arrays, held + FULL, [&](int) { return item_at(FULL, p); });
        if constexpr (EDGES > 0) {
            UNROLL
            for (int j = 0; j < EDGES; ++j)
                if (has_edge(j)) take<1, false>(states, arrays, edges + j, [&](int) { return edge_at(j, p); });
        }
        if constexpr (STASHES) finish_copies();
        if constexpr (STASHES || REREADS) {
            walk<LOADS>(
                {0, 1, LOADS, items - HELD}, [&](Index j) { return later_item(arrays, j, p); },
                [&](const auto& batch) {
                    take<sizeof(batch.items) / sizeof(Pieces<WIDTH>), false>(
                        states, arrays, batch.items, [&](int j) { return item_at(HELD + batch.number(j), p); });
                });
        }
    }

    template <bool IsEdge, int N>
    INLINE void map(const Arrays& arrays, Pieces<N> item, const Spot& spot, Sums& sums, int j) const {
        item.template fetch<FRESH>(arrays, spot);
#define MAP(k, T, access, extent)                                                                             \
    if constexpr (extent == ELEMENT) {                                                                        \
        put<access, N>(arrays.array##k, k, spot, [&](int e) { return output##k(values_of(item, spot, e)); }); \
    } else if constexpr (extent == ELEMENT_SUM) {                                                             \
        UNROLL                                                                                                \
        for (int e = 0; e < N; ++e)                                                                           \
            add_to(IsEdge ? sums.edges##k[j][0] : sums.held##k[j][COLUMNS ? 0 : e],                           \
                   output##k(values_of(item, spot, e)));                                                      \
    }
        FOR_EACH_OUTPUT(MAP)
    }

    template <class T> static INLINE void add_to(T& sum, T value) {
        if constexpr (is_same<T, Real<T>>) sum += value;
    }

    INLINE void map_elements(const Arrays& arrays, Sums& sums, const Params& p) const {
        if constexpr (STASHES || REREADS) {
            NO_UNROLL
            for (Offset end = items - HELD; end > 0; end -= LOADS) {
                Pieces<WIDTH> batch[LOADS];
                UNROLL
                for (int i = 0; i < LOADS; ++i)
                    if (i < end) batch[i] = later_item(arrays, end - 1 - i, p);
                UNROLL
                for (int i = 0; i < LOADS; ++i)
                    if (i < end) map<false>(arrays, batch[i], item_at(HELD + end - 1 - i, p), sums, 0);
            }
        }
        UNROLL
        for (int j = 0; j < HELD; ++j)
            if (has_item(j)) map<false>(arrays, held[j], item_at(j, p), sums, j);
        if constexpr (EDGES > 0) {
            UNROLL
            for (int j = 0; j < EDGES; ++j)
                if (has_edge(j)) map<true>(arrays, edges[j], edge_at(j, p), sums, j);
        }
    }

    INLINE void map_sets(const Arrays& arrays, Sums& sums, Faults faults, const Params& p) const {
        UNROLL
        for (int e = 0; e < SETS; ++e)
            if (is_refused(known[e])) faults.report();
#define MAP_SET(k, T, access, extent)                                                                                 \
    if constexpr (extent == SET) {                                                                                    \
        put<COLUMNS ? access : EACH, SETS>(arrays.array##k, k, at(0, p), [&](int e) { return output##k(known[e]); }); \
    } else if constexpr (extent == SET_SUM) {                                                                         \
        UNROLL                                                                                                        \
        for (int e = 0; e < SETS; ++e) add_to(sums.of_sets##k[0], output##k(known[e]));                               \
    }
        FOR_EACH_OUTPUT(MAP_SET)
    }
};
