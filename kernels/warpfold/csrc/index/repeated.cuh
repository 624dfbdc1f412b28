// A read whose lines share their indices. A *period* is a few neighbouring lines, whose results fill whole vectors. A
// thread finds where its LOADS results of a period come from, and then picks from the same places in many periods: in
// the table, or in a copy of those lines that the block STAGES.
#include "index/indices.cuh"

using Picked = If<sizeof(T) < 4, u32, T>;

// Narrow picks have no stray high bits, so one multiply-add puts each in its place.
template <class Item> INLINE Vector<T, WIDTH> packed(const Item* picked) {
    using Result = Vector<T, WIDTH>;
    if constexpr (sizeof(T) >= 4) {
        return Result::of([&](int e) { return picked[e]; });
    } else {
        Result vector = {};
        UNROLL
        for (int e = 0; e < WIDTH; ++e)
            vector.words[e / Result::PER_WORD] += picked[e] << e % Result::PER_WORD * 8 * sizeof(T);
        return vector;
    }
}

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    if (p.checked_before && indexer.faults.seen_before_launch()) return;
    const Index turn = p.pieces.quotient(blockIdx.x), piece = blockIdx.x - turn * p.pieces.value;
    const Index own_first = (piece * blockDim.x + threadIdx.x / WARP * WARP) * LOADS + threadIdx.x % WARP * WIDTH;
    const auto after_first = [](int i) { return i / WIDTH * WIDTH * WARP + i % WIDTH; };

    // CELL counts the lines from a period's first to the end of their axis.
    const auto lines_of = [&](auto at) { return min(Index(at[CELL]), p.lines); };
    const auto source_of = [&](auto at) {
        const T* lowest = table + (at[TABLE] + Offset(p.lowest));
        if (!STAGES) return lowest;
        const u32 absent = (p.lines - lines_of(at)) * p.line_pace, below = p.lines_descend ? absent : 0;
        return start_staging(lowest + below, p.span - absent) - below;
    };
    Index period = turn * p.per_block;
    const Index end = min(period + p.per_block, p.periods.count);
    auto at = p.periods(period);
    const T* source = source_of(at);

    If<STAGES, u32, Index> places[LOADS];
    u32 dropped = 0;
    Indexer::Fetched fetched[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const auto item = p.items(within(own_first + after_first(i), p.items.count));
        places[i] = item[TABLE] - Offset(p.lowest), fetched[i] = indexer.fetch(item);
    }
    Index slots[LOADS];
    indexer.resolve(fetched, slots);
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (slots[i] == NOWHERE) dropped |= 1u << i;
        else places[i] += p.slots(slots[i])[0];
    }

    NO_UNROLL
    for (;;) {
        if (STAGES) finish_copies();
        T* results = reinterpret_cast<T*>(values) + at[VALUES] + own_first;
        const Index count = lines_of(at) * p.per_line, left = count - min(own_first, count);
        if (count == p.items.count) {
            Picked picked[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) picked[i] = source[places[i]];
            UNROLL
            for (int i = 0; i < LOADS && dropped; ++i)
                if (dropped >> i & 1) picked[i] = {};
            UNROLL
            for (int i = 0; i < LOADS; i += WIDTH)
                if (after_first(i) < left) store(results + after_first(i), packed(picked + i));
        } else {
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (after_first(i) < left) results[after_first(i)] = dropped >> i & 1 ? T{} : source[places[i]];
        }
        if (++period == end) return;
        if (STAGES) __syncthreads();
        at = p.periods(period), source = source_of(at);
    }
}
