// Every item goes straight between the table and the values, in vectors of WIDTH along a row: all reads,
// and writes that name no cell twice. Where the row CROSSES the values, a vector's elements lie apart in those.
#include "index/streaming.cuh"
#include "index/update.cuh"

template <class X> INLINE T written(T old, X given) {
    if constexpr (OVERWRITES) return convert<T>(given);
    else return updated(old, accumulator_of(given));
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    const bool refused = p.checked_before && indexer.faults.seen_before_launch();
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);

    Offset in_values[LOADS], in_table[LOADS];
    bool exists[LOADS];
    Indexer::Fetched fetched[LOADS];
    Vector<Value, WIDTH> given[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        auto at = p.items(within(numbers[i], p.items.count));
        exists[i] = numbers[i] < p.items.count;
        if (IN_BOXES && max(at[CELL], at[UPDATE]) > 0) exists[i] = false, at = p.items.origin;
        in_values[i] = at[VALUES];
        in_table[i] = at[TABLE];
        fetched[i] = fetch_once(indexer, at);
        const auto element = [&](int e) { return values[at[VALUES] + e * Offset(p.value_step)]; };
        if constexpr (!READS) given[i] = CROSSES ? Vector<Value, WIDTH>::of(element) : load<WIDTH>(values + at[VALUES]);
    }
    if (refused) return;

    Index slots[LOADS];
    indexer.resolve(fetched, slots);
    bool found[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        found[i] = slots[i] != NOWHERE && exists[i];
        in_table[i] += p.slots(slots[i])[0];
    }
    Vector<T, WIDTH> held[LOADS] = {};
    if constexpr (READS || !OVERWRITES) {
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (found[i]) held[i] = load<WIDTH>(table + in_table[i]);
    }
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if constexpr (READS) {
            T* results = reinterpret_cast<T*>(values);
            T* to = DENSE ? results + u64(numbers[0]) * WIDTH + i * WARP * WIDTH : results + in_values[i];
            if (!exists[i]) continue;
            if constexpr (CROSSES) {
                UNROLL
                for (int e = 0; e < WIDTH; ++e)
                    write_once(to + e * Offset(p.value_step), Vector<T, 1>::of([&](int) { return held[i][e]; }));
            } else {
                write_once(to, held[i]);
            }
        } else if (found[i]) {
            store(table + in_table[i], Vector<T, WIDTH>::of([&](int e) { return written(held[i][e], given[i][e]); }));
        }
    }
}
