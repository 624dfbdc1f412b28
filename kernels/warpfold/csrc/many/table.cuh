// What the two launches over a list of arrays share. Its table holds the arrays' addresses, and then the arrays
// of records that the planner adds.
#pragma once
#include "reduce/engine.cuh"

#define LIST_KERNEL                                                                    \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS) KERNEL_NAME( \
        const u8* __restrict__ table, OUTPUT_PARAMETERS, Accumulator* parts, u32*, const __grid_constant__ Params p)

template <class Record> INLINE Record record(const u8* table, Index start, Index number) {
    return reinterpret_cast<const Record*>(table + start)[number];
}
