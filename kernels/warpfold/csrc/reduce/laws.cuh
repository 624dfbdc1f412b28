// Reduces one row a thread in each of several ways, all of which must agree. testing.py names them, in this order.
#include "reduce/engine.cuh"

template <int Loads, bool Ascending>
INLINE Accumulator reduce_range(const T* row, Index first, Index end, Accumulator accumulator, const Params& p) {
    reduce_vectors<1, Loads, Ascending>(accumulator, {0, 1, Loads, end - first}, 0, p, [&](Index number) {
        const Index at = Ascending ? first + number : end - 1 - number;
        return Place{{row + at}, at};
    });
    return accumulator;
}

REDUCTION_KERNEL {
    const Index trial = blockIdx.x * blockDim.x + threadIdx.x, n = p.count;
    // Each row is followed by four null inputs.
    const T* row = input + trial * (n + 4);
    const Accumulator null = Op::null_accumulator();
    const auto range = [&](Index first, Index end) { return reduce_range<4, true>(row, first, end, null, p); };
    const auto fuse = [](Accumulator a, Accumulator b) { return Op::fuse_accumulators(a, b); };
    const Index cut = trial % (n + 1), second_cut = cut + trial / 3 % (n - cut + 1);

    Accumulator until_decided = null;
    for (Index at = 0; at < n && !is_decided(until_decided); ++at)
        until_decided = reduce_range<1, true>(row, at, at + 1, until_decided, p);

    const Accumulator ways[] = {
        reduce_range<1, true>(row, 0, n, null, p),
        range(0, n),
        reduce_range<4, false>(row, 0, n, null, p),
        fuse(null, range(0, n)),
        fuse(range(0, n), null),
        fuse(range(0, cut), range(cut, n)),
        fuse(range(cut, n), range(0, cut)),
        fuse(range(0, cut), fuse(range(cut, second_cut), range(second_cut, n))),
        until_decided,
        reduce_range<4, true>(row, n, n + 4, range(0, n), p),
    };
    Index way = 0;
    for (const Accumulator& accumulator : ways)
        write_output({OUTPUT_POINTERS}, way++ * p.trials + trial, accumulator, p);
}
