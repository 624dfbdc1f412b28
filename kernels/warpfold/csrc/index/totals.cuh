// The accumulators of one vector of a row.
#pragma once
#include "index/update.cuh"

constexpr int TOTALS_BYTES = sizeof(Accumulator) * WIDTH;
struct alignas(TOTALS_BYTES % 16 == 0 ? 16 : TOTALS_BYTES % 8 == 0 ? 8 : 4) Totals {
    Accumulator of[WIDTH];

    INLINE void clear() {
        UNROLL
        for (Accumulator& total : of) total = Op::null_accumulator();
    }

    INLINE void add(const Totals& later) {
        UNROLL
        for (int e = 0; e < WIDTH; ++e) of[e] = Op::fuse_accumulators(of[e], later.of[e]);
    }

    static INLINE Totals of_values(Vector<Value, WIDTH> given) {
        Totals totals;
        UNROLL
        for (int e = 0; e < WIDTH; ++e) totals.of[e] = accumulator_of(given[e]);
        return totals;
    }

    INLINE Vector<T, WIDTH> applied_to(Vector<T, WIDTH> held) const {
        return Vector<T, WIDTH>::of([&](int e) { return updated(held[e], of[e]); });
    }
};
