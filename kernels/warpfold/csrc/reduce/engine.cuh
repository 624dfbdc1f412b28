// What the traversals share: reading sets and writing outputs. It follows the generated
// definitions of T, Op, Params and the launch constants.
#pragma once
#include "collective/block.cuh"
#include "collective/copies.cuh"
#include "core/memory.cuh"
#include "instructions/compose.cuh"
#include "reduce/inputs.cuh"
#include "reduce/walk.cuh"

using Accumulator = Op::Accumulator;
static_assert(sizeof(Accumulator) <= ACCUMULATOR_BYTES,
              "the Accumulator is larger than the instruction's accumulator_size says");

// Every reduction kernel has these parameters, so that all of a call's launches take the same arguments.
#define REDUCTION_KERNEL                                                               \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS) KERNEL_NAME( \
        INPUT_PARAMETERS, OUTPUT_PARAMETERS, Accumulator* parts, u32* counters, const __grid_constant__ Params p)

template <class Output> struct Destination {
    void* base;

    // Writes result(0 … N − 1), `step` apart: in one instruction, if they are neighbours and aligned.
    template <int N, class Result> INLINE void write(Offset at, Offset step, Result result) const {
        Output* to = static_cast<Output*>(base) + at;
        Output values[N];
        UNROLL
        for (int i = 0; i < N; ++i) values[i] = result(i);
        if (N > 1 && step == 1 && elements_to_boundary<N>(to) == 0) {
            store(to, Vector<Output, N>::of([&](int i) { return values[i]; }));
        } else {
            UNROLL
            for (int i = 0; i < N; ++i) to[i * step] = values[i];
        }
    }
};

template <class First, class Second> struct Destination<Pair<First, Second>> {
    Destination<First> first;
    Destination<Second> second;

    template <int N, class Result> INLINE void write(Offset at, Offset step, Result result) const {
        first.template write<N>(at, step, [&](int i) { return result(i).first; });
        second.template write<N>(at, step, [&](int i) { return result(i).second; });
    }
};

// Broadcast axes are not read again: the accumulator is fused with itself.
INLINE Op::Output to_output(Accumulator accumulator, const Params& p) {
    if constexpr (REPEATS) accumulator = fuse_with_itself<Op>(accumulator, p.repeats);
    const double settings[] = {SETTINGS};
    return Op::to_output(accumulator, p.count, settings);
}

INLINE void write_output(Destination<Op::Output> outputs, Offset at, Accumulator accumulator, const Params& p) {
    const Op::Output result = to_output(accumulator, p);
    outputs.write<1>(at, 0, [&](int) { return result; });
}

// A lane's share of `count` stored accumulators.
template <int MostInFlight = 4, class Part> INLINE Accumulator fuse_parts(Group group, Index count, Part part) {
    constexpr int IN_FLIGHT = sizeof(Accumulator) <= 24 ? MostInFlight : 2;
    return fuse_stored<Op, IN_FLIGHT>(group.lane, group.lanes, count, part);
}

// Where a vector lies, and the position of its first element.
struct Place {
    Cursor<> inputs;
    Index position;
};

// Takes into one accumulator the vectors of Width elements that place_of(number) locates.
template <int Width, int Loads, bool Ascending, bool Exact = false, class Locate, class Stop = NeverStop>
INLINE void reduce_vectors(Accumulator& accumulator, Share share, Index position_step, const Params& p, Locate place_of,
                           Stop stop = {}) {
    const auto fetch = [&](Index number) { return fetch_vector<Width>(place_of(number).inputs); };
    const auto consume = [&](const auto& batch) {
        // Widened, more than 32 values at once would not fit in registers; nor would more than 16 that are mapped.
        constexpr int FETCHED = sizeof(batch.items) / sizeof(batch.items[0]) * Width;
        constexpr int N = MAPS && FETCHED % 16 == 0 ? 16 : FETCHED < 32 ? FETCHED : 32;
        for_each_constant<FETCHED / N>([&](auto piece) {
            constexpr int first = decltype(piece)::VALUE * N;
            const auto item = [&](int k) { return batch.items[(first + k) / Width].item(k % Width); };
            const auto position = [&](u32 k) {
                return place_of(batch.number((first + k) / Width)).position + k % Width * position_step;
            };
            reduce_items<Op, N, Width>(accumulator, item, positions < Ascending, Exact && first == 0 > (position), p);
        });
    };
    walk<Loads, Exact>(share, fetch, consume, stop);
}

// A template, so that only instructions that stop early need a decided().
template <class Instruction = Op> INLINE bool is_decided(const typename Instruction::Accumulator& accumulator) {
    if constexpr (STOPS_EARLY) return Instruction::decided(accumulator);
    else return false;
}
