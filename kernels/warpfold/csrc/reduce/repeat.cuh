// Outputs along a broadcast axis are all equal. A traversal writes the first of them, and this launch the others.
#include "reduce/engine.cuh"

constexpr int TO = 0, FROM = 1, ALONG_RUN = 2;

// A thread gathers results once, and writes them to COPIES places that are `period` copies apart. Those are all
// misaligned alike, so it takes the results that make an aligned vector there.
template <class Output> INLINE void repeat(Destination<Output> output, Offsets<3> at, Index copy, const Params& p) {
    Output* const base = static_cast<Output*>(output.base);
    const Offset step = p.copy_step,
                 shift = -elements_to_boundary<WIDTH>(base + (at[TO] + Offset(copy) * step)) % WIDTH;
    const auto is_in_run = [&](int e) { return Index(at[ALONG_RUN] - shift + e) < p.run; };
    Output values[WIDTH] = {};
    UNROLL
    for (int e = 0; e < WIDTH; ++e)
        if (FILLS || is_in_run(e)) values[e] = base[at[FROM] + (FILLS ? 0 : (e - shift) * Offset(p.from_step))];

    // The originals need no writing, though where they lie among copies they get their own bits again.
    const bool is_original = copy == 0 && at[TO] == at[FROM] && !FILLS;
    const Index end = min(p.copies, copy + COPIES * p.period.value);
    NO_UNROLL
    for (copy += is_original * p.period.value; copy < end; copy += p.period.value) {
        Output* to = base + (at[TO] + Offset(copy) * step - shift);
        if (is_in_run(0) && is_in_run(WIDTH - 1)) {
            store(to, Vector<Output, WIDTH>::of([&](int e) { return values[e]; }));
        } else {
            UNROLL
            for (int e = 0; e < WIDTH; ++e)
                if (is_in_run(e)) to[e] = values[e];
        }
    }
}

template <class First, class Second>
INLINE void repeat(Destination<Pair<First, Second>> both, Offsets<3> at, Index copy, const Params& p) {
    repeat(both.first, at, copy, p);
    repeat(both.second, at, copy, p);
}

REDUCTION_KERNEL {
    const Index number = Index(blockIdx.x) * blockDim.x + threadIdx.x, group = p.per_group.quotient(number);
    const Index copy = p.period.quotient(group) * p.period.value * COPIES + p.period.remainder(group);
    if (copy < p.copies)
        repeat(Destination<Op::Output>{OUTPUT_POINTERS}, p.vectors(p.per_group.remainder(number)), copy, p);
}
