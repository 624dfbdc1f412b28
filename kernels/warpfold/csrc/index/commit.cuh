// Brings the store to the table, unless a bad index was seen. To overwrite, it copies each winner's whole row.
// Where that row lies together in the values and CROSSES the table, lanes take neighbouring entries, and each goes
// along its row in vectors of the values alone.
#include "index/store.cuh"

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    const bool has_fault = FAULTS.seen_before_launch();  // asked along with the totals, and not ahead of them
    const Store kept(scratch, p);
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    constexpr Index ABREAST = CROSSES ? WARP : 1;
    const Index count = (kept.size + ABREAST - 1) / ABREAST * ABREAST * p.row.count;

    Accumulator totals[LOADS];
    Index cells[LOADS], along_row[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const Index number = within(numbers[i], count) / ABREAST;
        const Index outer = p.inner_items.quotient(number), inner = number - outer * p.inner_items.value;
        const Index entry = (p.row_is_inner ? outer : inner) * ABREAST + numbers[i] % ABREAST;
        const bool exists = numbers[i] < count && (!CROSSES || entry < kept.size);
        along_row[i] = p.row_is_inner ? inner : outer;
        totals[i] = exists ? kept.totals[entry] : Op::null_accumulator();
        cells[i] = kept.cell_of(CROSSES ? within(entry, kept.size) : entry);
    }
    Offset targets[LOADS];
    Vector<If<OVERWRITES, Value, T>, WIDTH> held[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (is_untouched(totals[i])) continue;
        const auto at = p.cells(cells[i]) + p.row(along_row[i]);
        targets[i] = at[TABLE];
        const void* from = OVERWRITES ? (const void*)(values + (at[VALUES] + p.updates(winner_of(totals[i]))[VALUES]))
                                      : table + at[TABLE];
        held[i] = load<WIDTH>(static_cast<const If<OVERWRITES, Value, T>*>(from));
    }
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (is_untouched(totals[i]) || has_fault) continue;
        const auto result = [&](int e) {
            return OVERWRITES ? convert<T>(held[i][e]) : updated(convert<T>(held[i][e]), totals[i]);
        };
        if constexpr (CROSSES) {
            UNROLL
            for (int e = 0; e < WIDTH; ++e) table[targets[i] + e * Offset(p.table_step)] = result(e);
        } else {
            store(table + targets[i], Vector<T, WIDTH>::of(result));
        }
    }
}
