// Brings the store to the table, unless a bad index was seen. To overwrite, it copies each winner's whole row.
#include "index/store.cuh"

INDEXING_KERNEL {
    const bool has_fault = FAULTS.seen_before_launch();  // asked along with the totals, and not ahead of them
    const Store kept(scratch, p);
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    const Index count = kept.size * p.row.count;

    Accumulator totals[LOADS];
    Index cells[LOADS], along_row[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const Index number = within(numbers[i], count);
        const Index outer = p.inner_items.quotient(number), inner = number - outer * p.inner_items.value;
        const Index entry = p.row_is_inner ? outer : inner;
        along_row[i] = p.row_is_inner ? inner : outer;
        totals[i] = numbers[i] < count ? kept.totals[entry] : Op::null_accumulator();
        cells[i] = kept.cell_of(entry);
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
        store(table + targets[i], Vector<T, WIDTH>::of([&](int e) {
                  return OVERWRITES ? convert<T>(held[i][e]) : updated(convert<T>(held[i][e]), totals[i]);
              }));
    }
}
