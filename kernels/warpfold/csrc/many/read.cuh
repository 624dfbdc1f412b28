// Each block reads a share of one array of the list, and leaves its accumulator in `parts`. An array's runs are
// read as in the parallel traversal: aligned vectors, and then edges. Where there is no long run, all is edge.
#include "many/table.cuh"

LIST_KERNEL {
    constexpr int ALONG_RUN = ADDED, EDGE_LOADS = 8;
    const Entry entry = record<Entry>(table, p.entries, record<u32>(table, p.owners, blockIdx.x));
    // Untyped, since NVRTC 12.9 cannot compile the hint for a pointer to a struct of one byte.
    const void* address = record<const void*>(table, 0, entry.array);
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(address));
#endif
    const Element<0>* first = static_cast<const Element<0>*>(address);
    const Index part = p.first_part + blockIdx.x, turn = part - entry.first_part;
    const auto share = [&](Index count, Index loads) {
        return Share{turn * MAX_THREADS * loads + threadIdx.x, MAX_THREADS, entry.parts * MAX_THREADS * loads, count};
    };

    Accumulator accumulator = Op::null_accumulator();
    const Index step = entry.position_step;
    reduce_vectors<WIDTH, LOADS, ASCENDING>(accumulator, share(entry.vectors.count, LOADS), step, p, [&](Index number) {
        const auto at = entry.vectors(number);
        const Offset run = decltype(entry.vectors)::RANK > 1 ? at[INPUT] : entry.vectors.origin[INPUT];
        const u32 head = elements_to_boundary<WIDTH>(first + run);
        return Place{{first + head + at[INPUT]}, at[POSITION] + head * step};
    });
    reduce_vectors<1, EDGE_LOADS, false>(accumulator, share(entry.edges.count, EDGE_LOADS), 0, p, [&](Index number) {
        const auto at = entry.edges(number);
        const bool in_head = at[ALONG_RUN] < Offset(elements_to_boundary<WIDTH>(first + (at[INPUT] - at[ALONG_RUN])));
        const Index skip = in_head ? 0 : entry.body;
        return Place{{first + at[INPUT] + skip}, at[POSITION] + skip * step};
    });
    accumulator = group_reduce<Op>(accumulator, Group(LOG2_THREADS));
    if (threadIdx.x == 0) parts[part] = accumulator;
}
