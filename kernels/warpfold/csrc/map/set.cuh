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
#define STATE(i, Instruction, T, only_marked) Instruction::Accumulator of##i;
    struct Accumulator {
        FOR_EACH_STATISTIC(STATE)
    };

#define NULL_STATE(i, Instruction, T, only_marked) Instruction::null_accumulator(),
    static INLINE Accumulator null_accumulator() { return {FOR_EACH_STATISTIC(NULL_STATE)}; }

#define FUSED(i, Instruction, T, only_marked) Instruction::fuse_accumulators(a.of##i, b.of##i),
    static INLINE Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return {FOR_EACH_STATISTIC(FUSED)}; }

    static INLINE void name_results(Values& values, Accumulator state, const Params& p) {
#define NAME_RESULT(i, Instruction, T, only_marked) \
    name_statistic##i(values, Instruction::to_output(state.of##i, Context{p.count, p.parameter##i}));
        FOR_EACH_STATISTIC(NAME_RESULT)
    }
};
using Accumulator = Op::Accumulator;
static_assert(sizeof(Accumulator) <= ACCUMULATOR_BYTES,
              "the Accumulator is larger than the instruction's accumulator_size says");

// What N elements give to each instruction.
template <int N> struct Terms {
#define TERMS(i, Instruction, T, only_marked) T of##i[N];
    FOR_EACH_STATISTIC(TERMS)
    Index places[N];

    // Instructions that want only the marked element are not troubled with vectors that cannot hold it.
    INLINE void put(int k, const Values& values, bool may_be_marked, Accumulator& state) {
        places[k] = values.position;
#define PUT_TERM(i, Instruction, T, only_marked)                                                              \
    of##i[k] = term##i(values);                                                                               \
    if (only_marked && may_be_marked) {                                                                       \
        const T one[] = {of##i[k]};                                                                           \
        Instruction::reduce(state.of##i, one, positions<false, false>([&](int) { return values.position; })); \
    }
        FOR_EACH_STATISTIC(PUT_TERM)
    }

    template <bool OnlyBatch> INLINE void reduce(Accumulator& state) const {
#define REDUCE(i, Instruction, T, only_marked) \
    if constexpr (!only_marked)                \
        Instruction::reduce(state.of##i, of##i, positions<false, OnlyBatch>([&](int k) { return places[k]; }));
        FOR_EACH_STATISTIC(REDUCE)
    }
};

// A block is SLOTS × LANES threads. The lanes of a slot share its sets; whichever runs along memory is inner.
constexpr u32 LANES = 1 << LOG2_LANES, SLOTS = 1 << LOG2_SLOTS;
INLINE u32 own_slot() { return COLUMNS ? threadIdx.x % SLOTS : threadIdx.x / LANES; }
INLINE u32 own_lane() { return COLUMNS ? threadIdx.x / SLOTS : threadIdx.x % LANES; }

// What a thread has added up for the outputs that are sums. Its elements are the same in every set.
struct Sums {
#define SUM(k, T, access, extent) T held##k[HELD + 1][COLUMNS ? 1 : WIDTH], edges##k[EDGES + 1][1], of_sets##k[1];
    FOR_EACH_OUTPUT(SUM)
};

struct Set {
    bool live;
    Index number, first, items;  // the thread has `items` vectors, from vector `first` on
    u32 head, edge_count;
    decltype(Params::sets.origin) origin;
    Pieces<SETS> constants;
    Pieces<WIDTH> held[HELD + 1];
    Pieces<1> edges[EDGES + 1];
    Values known[SETS];

    // Unit strides are part of the kernel, so that a thread's addresses differ by constants.
    INLINE Spot at(Index element, const Params& p) const {
        auto within = p.reduced(element);
        UNROLL
        for (int k = 0; k < EXTRA; ++k)
            if (IN_ORDER >> k & 1) within.of[k] = element;
        return {p, number, element, origin + within};
    }
    INLINE Spot item_at(Index j, const Params& p) const {
        return at(head + (first + j * LANES) * (COLUMNS ? 1 : WIDTH), p);
    }
    INLINE bool has_item(int j) const { return j < FULL || Index(j) < items; }

    // A run that starts at any address is aligned vectors, and a few elements at either end.
    INLINE bool has_edge(int j) const { return own_lane() + j * LANES < edge_count; }
    INLINE Spot edge_at(int j, const Params& p) const {
        const u32 edge = own_lane() + j * LANES;
        return at(edge < head ? edge : edge + p.vectors * WIDTH, p);
    }

    // Slots past the `end` repeat the last set, which spares their loads a mask.
    INLINE void locate(const Arrays& arrays, Index group, Index end, Index split, const Params& p) {
        live = group < end;
        number = min(group, end - 1) * SETS;
        origin = p.sets(number);
        head = EDGES ? elements_to_boundary<WIDTH>(LEAD_ARRAY + at(0, p)(LEAD, 0)) : 0;
        edge_count = split == 0 ? p.reduced.count - p.vectors * WIDTH : 0;
        first = split * p.per_split + own_lane();
        items = (min((split + 1) * p.per_split, p.vectors) + LANES - 1 - first) / LANES;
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

    template <int N>
    INLINE Values values_of(const Pieces<N>& item, const Spot& spot, int e, bool may_be_marked = true) const {
        Values values = known[COLUMNS ? e : 0];
        item.template name_values<STREAMED>(values, e);
        item.template name_values<FRESH>(values, e);
        if constexpr (DERIVES_EACH) derive(values);  // a launch that only maps has taken all sets as one
        values.position = spot.position(e);
        values.marked_ = {may_be_marked && values.position == mark_of(values)};
        return values;
    }

    template <int Count, bool IsFirst, int N, class Where>
    INLINE void take(Accumulator (&states)[SETS], const Arrays& arrays, const Pieces<N>* given, Where spot_of) const {
        constexpr int ALONG = COLUMNS ? 1 : N;
        for_each_constant<SETS>([&](auto set) {
            Terms<Count * ALONG> terms;
            UNROLL
            for (int j = 0; j < Count; ++j) {
                const Spot spot = spot_of(j);
                Pieces<N> item = given[j];
                if constexpr (TERMS_USE_FRESH) item.template fetch<FRESH>(arrays, spot);
                const auto put = [&](bool may_be_marked) {
                    UNROLL
                    for (int e = 0; e < ALONG; ++e)
                        terms.put(j * ALONG + e, values_of(item, spot, set.VALUE + e, may_be_marked), may_be_marked,
                                  states[set.VALUE]);
                };
                if constexpr (!HAS_MARK || ALONG == 1 || !POSITION_IS_ELEMENT) put(HAS_MARK);
                else if (__builtin_expect(mark_of(known[0]) - spot.element < ALONG, false)) put(true);
                else put(false);
            }
            terms.template reduce<IsFirst>(states[set.VALUE]);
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

    INLINE void map_elements(const Arrays& arrays, Sums& sums, const Params& p) {
        // Widening the values again takes fewer registers than keeping what the instructions made of them.
        UNROLL
        for (int j = 0; j < HELD; ++j) held[j].forget_origin();
        if constexpr (STASHES || REREADS) {
            const Index last = items - HELD - 1;
            walk<LOADS>(
                {0, 1, LOADS, items - HELD}, [&](Index j) { return later_item(arrays, last - j, p); },
                [&](const auto& batch) {
                    UNROLL
                    for (int i = 0; i < sizeof(batch.items) / sizeof(Pieces<WIDTH>); ++i)
                        map<false>(arrays, batch.items[i], item_at(HELD + last - batch.number(i), p), sums, 0);
                });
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
