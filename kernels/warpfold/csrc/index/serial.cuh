// A write with few updates a line: one thread takes a whole line and applies them in order, with no atomics
// and no scratch. Sums that round get this only when all of a line's updates make one batch.
#include "index/update.cuh"

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    if (p.checked_before && indexer.faults.seen_before_launch()) return;
    const Index line = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    const auto line_at = p.lines(within(line, p.lines.count));

    NO_UNROLL
    for (Index first = 0; first < p.updates.count; first += LOADS) {
        Indexer::Fetched fetched[LOADS];
        Value given[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const auto at = line_at + p.updates(within(first + i, p.updates.count));
            fetched[i] = indexer.fetch(at);
            given[i] = values[at[VALUES]];
        }
        Index slots[LOADS];
        indexer.resolve(fetched, slots);
        if (p.checks_itself) {  // this block has now seen every index
            bool is_bad = false;
            UNROLL
            for (int i = 0; i < LOADS; ++i) is_bad |= slots[i] == NOWHERE;
            if (__syncthreads_or(is_bad)) return;
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (line >= p.lines.count || first + i >= p.updates.count) slots[i] = NOWHERE;
        const auto cell = [&](int i) { return table + (line_at[TABLE] + p.slots(slots[i])[0]); };

        if constexpr (OVERWRITES) {
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (slots[i] != NOWHERE) *cell(i) = convert<T>(given[i]);
        } else {
            // Each update is handed on to the next one with its slot, so that a cell is read and rounded once.
            Accumulator amounts[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                amounts[i] = accumulator_of(given[i]);
                UNROLL
                for (int earlier = 0; earlier < i; ++earlier) {
                    if (slots[earlier] != slots[i]) continue;
                    amounts[i] = Op::fuse_accumulators(amounts[earlier], amounts[i]);
                    slots[earlier] = NOWHERE;
                }
            }
            T held[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (slots[i] != NOWHERE) held[i] = *cell(i);
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (slots[i] != NOWHERE) *cell(i) = updated(held[i], amounts[i]);
        }
    }
}
