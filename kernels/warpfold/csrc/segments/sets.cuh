// What all segment and group kernels share: their parameters, a set's state, and writing its outputs.
//
// The *items* along the axis are *rows*, and each column of a row belongs to a set of its own. `Element` is the type
// of x, and T the type that the instruction takes.
#pragma once
#include "collective/warp.cuh"
#include "core/faults.cuh"
#include "core/memory.cuh"
#include "core/modes.cuh"
#include "core/verdict.cuh"
#include "instructions/compose.cuh"

using Accumulator = Op::Accumulator;
static_assert(sizeof(Accumulator) <= ACCUMULATOR_BYTES,
              "the Accumulator is larger than the instruction's accumulator_size says");

// The operands of every Space here.
constexpr int INPUT = 0, OUTPUT = 1;

// An input that a call lacks is no parameter, and these stand in for it.
constexpr const Bound* offsets = nullptr;
constexpr const Pick* picks = nullptr;  // the index, or the groups
constexpr const Weight* weights = nullptr;

#define RESULT_PARAMETER(k, ...) void *result##k,
#define SEGMENT_KERNEL                                                                    \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS)                 \
        KERNEL_NAME(GIVEN_PARAMETERS, FOR_EACH_RESULT(RESULT_PARAMETER) FAULT_PARAMETERS, \
                    VERDICT_PARAMETER u8* __restrict__ scratch, u32*, const __grid_constant__ Params p)

// Offsets and indices, as they may be used: within their arrays, whatever they hold.
struct Cuts {
    const Bound* offsets;
    const Pick* picks;
    Faults faults;
    const Params& p;

    INLINE Offset bound_stride() const { return PACKED_OFFSETS ? 1 : p.bound_stride; }
    INLINE const Bound* address_of(Index segment) const { return offsets + Offset(segment) * bound_stride(); }
    INLINE Bound fetch_bound(Index segment) const { return *address_of(segment); }
    INLINE bool is_inside(Bound given) const { return unsigned_index(given) <= p.items; }
    INLINE Index inside(Bound given) const {
        return is_inside(given) ? Index(given) : is_signed_integer<Bound> && i64(given) < 0 ? 0 : p.items;
    }
    INLINE Index bound(Index segment) const { return inside(fetch_bound(segment)); }

    INLINE Pick fetch_pick(Index item) const { return picks[Offset(item) * Offset(p.pick_stride)]; }
    // A row of x or a group, or NOWHERE.
    INLINE Index resolve(Pick given) const {
        if (unsigned_index(given) < p.pick_limit) return Index(given);
        const Index slot = slot_of(given, p.pick_limit, p.mode, p.counts_from_end);
        if (slot == NOWHERE) faults.report();
        return slot;
    }
};

#define CUTS \
    Cuts { offsets, picks, FAULTS, p }

// The sets of Width neighbouring columns, which always hold equally many values.
template <int Width> struct Sets {
    Op::Accumulator of[Width];
    Index count;

    using Accumulator = Sets;

    static INLINE Sets null_accumulator() {
        Sets sets;
        UNROLL
        for (int e = 0; e < Width; ++e) sets.of[e] = Op::null_accumulator();
        sets.count = 0;
        return sets;
    }

    // Takes in value(k, column) for N rising items. It counts them only if it Drops, since else the offsets tell.
    template <int N, bool Ragged, bool Drops, bool OnlyBatch, class Value, class Keeps, class Position>
    INLINE void take(Value value, Keeps keeps, Position position) {
        using At = decltype(positions<true, OnlyBatch>(position));
        const Keeping<Ragged || Drops, At, Keeps> at{{position}, keeps};
        for_each_constant<Width>([&](auto column) {
            constexpr int e = decltype(column)::VALUE;
            T batch[N];
            UNROLL
            for (int k = 0; k < N; ++k) batch[k] = value(k, e);
            Op::reduce(of[e], batch, at);
        });
        if (Drops) count += u32(count_kept<N>(at));
    }

    static INLINE Sets fuse_accumulators(Sets a, Sets b) {
        UNROLL
        for (int e = 0; e < Width; ++e) a.of[e] = Op::fuse_accumulators(a.of[e], b.of[e]);
        a.count += b.count;
        return a;
    }
};

// The fusion of every `members`-th of `count` parts, from the `member`-th on.
template <class Part> INLINE Sets<1> fuse_own_parts(u32 member, u32 members, Index count, Part part) {
    constexpr int IN_FLIGHT = sizeof(Sets<1>) <= 16 ? 4 : 2;
    Sets<1> fused = Sets<1>::null_accumulator();
    NO_UNROLL
    for (Index first = member; first < count; first += IN_FLIGHT * members) {
        Sets<1> parts[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i)
            if (first + i * members < count) parts[i] = part(first + i * members);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; ++i)
            if (first + i * members < count) fused = Sets<1>::fuse_accumulators(fused, parts[i]);
    }
    return fused;
}

// The first `lanes` of the lanes that are `step` apart share `count` parts, and all get their fusion.
template <class Part> INLINE Sets<1> fuse_parts(u32 lanes, u32 step, Index count, Part part) {
    return warp_all_reduce<Sets<1>>(fuse_own_parts(lane_in_warp() / step, lanes, count, part), lanes, step);
}

// A result's array, and the bits that it gets for a set with nothing to reduce.
struct ResultArray {
    void* base;
    u32 fill[4];
};

template <class Output> struct Results {
    ResultArray array;

    template <int N, class Result, class Use> INLINE void for_each(bool is_empty, Result result, Use use) const {
        Output fill;
        memcpy(&fill, array.fill, sizeof(Output));
        use(static_cast<Output*>(array.base),
            Vector<Output, N>::of([&](int i) { return is_empty ? fill : result(i); }));
    }
};

template <class First, class Second> struct Results<Pair<First, Second>> {
    Results<First> first;
    Results<Second> second;

    template <int N, class Result, class Use> INLINE void for_each(bool is_empty, Result result, Use use) const {
        first.template for_each<N>(is_empty, [&](int i) { return result(i).first; }, use);
        second.template for_each<N>(is_empty, [&](int i) { return result(i).second; }, use);
    }
};

struct Outputs {
    Results<Op::Output> results;
    const Params& p;

    // Calls use(a result's array, a Vector of what the sets give it).
    template <int Width, class Use> INLINE void for_each_result(const Sets<Width>& sets, Use use) const {
        const double settings[] = {SETTINGS};
        Op::Output outputs[Width] = {};
        if (sets.count || (DRAFTS && is_half<T>)) {  // which costs less than the branch
            UNROLL
            for (int e = 0; e < Width; ++e) outputs[e] = Op::to_output(sets.of[e], sets.count, settings);
        }
        results.template for_each<Width>(sets.count == 0, [&](int e) { return outputs[e]; }, use);
    }

    // `at` locates the column in the result's first row.
    INLINE void write(Index set, Offset at, const Sets<1>& sets) const {
        for_each_result(
            sets, [&](auto* result, auto values) { result[at + Offset(set) * Offset(p.output_stride)] = values[0]; });
    }
};

#define RESULT_ARRAY(k, ...) const ResultArray output##k = {result##k, {__VA_ARGS__}};
#define OUTPUTS                               \
    [&] {                                     \
        FOR_EACH_RESULT(RESULT_ARRAY)         \
        return Outputs{{OUTPUT_POINTERS}, p}; \
    }()
