// A read of unaligned rows into a dense result. A thread writes aligned vectors of the result, each of which has the
// end of one row and maybe the start of the next. It shifts each of those parts out of the aligned vectors that cover
// it.
#include "core/warp.cuh"
#include "index/streaming.cuh"

constexpr int WIDTH = 16 / sizeof(T);
using Words = Vector<u32, 4>;

// The 16 bytes from `bytes` into `low` on.
INLINE Words shifted(Words low, Words high, u32 bytes) {
    u32 words[8];
    UNROLL
    for (int w = 0; w < 8; ++w) words[w] = w < 4 ? low[w] : high[w - 4];
    UNROLL
    for (int w = 0; w < 6; ++w) words[w] = bytes & 8 ? words[w + 2] : words[w];
    UNROLL
    for (int w = 0; w < 5; ++w) words[w] = bytes & 4 ? words[w + 1] : words[w];
    return Words::of(
        [&](int w) { return sizeof(T) < 4 ? __funnelshift_r(words[w], words[w + 1], 8 * bytes) : words[w]; });
}

INLINE Words joined(Words first, Words second, u32 bytes_of_first) {
    return Words::of([&](int w) {
        const u32 mask = __funnelshift_lc(~0u, 0, max(8 * int(bytes_of_first) - 32 * w, 0));
        return (first[w] & mask) | (second[w] & ~mask);
    });
}

// Items from a 16-byte boundary to array[at].
INLINE u32 past_boundary(const T* array, Offset at) {
    return (u32(reinterpret_cast<u64>(array)) / sizeof(T) + at) % WIDTH;
}

// A vector's items from one row, of which the first would be table[at].
struct Part {
    Offset at;
    bool exists;
};

INDEXING_KERNEL {
    const Indexer indexer = INDEXER;
    if (p.checked_before && indexer.faults.seen_before_launch()) return;
    const BatchNumbers numbers = batch_at(Index(blockIdx.x) * blockDim.x * LOADS);
    T* const results = reinterpret_cast<T*>(values);
    Index starts[LOADS], rows[LOADS], columns[LOADS];
    u32 own[LOADS];  // items of the first row
    bool by_items[LOADS], has_next = false;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        // The first and the last vector are moved until they are whole.
        const Offset aligned = numbers[i] * WIDTH - past_boundary(results, 0);
        starts[i] = min(Index(max(aligned, Offset(0))), p.last_start);
        by_items[i] = starts[i] != Index(aligned);
        rows[i] = p.run.quotient(starts[i]), columns[i] = starts[i] - rows[i] * p.run.value;
        own[i] = min(p.run.value - columns[i], Index(WIDTH));
        has_next |= own[i] < WIDTH;
    }
    Part parts[2][LOADS] = {};
    Words held[LOADS];
    UNROLL
    for (int next = 0; next < 2; ++next) {
        if (next && !ballot(has_next)) break;
        Indexer::Fetched fetched[LOADS];
        Index slots[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const auto at = p.rows(rows[i] + (next && own[i] < WIDTH));
            fetched[i] = fetch_once(indexer, at);
            parts[next][i].at = at[TABLE] + Offset(columns[i] - next * p.run.value);
        }
        indexer.resolve(fetched, slots);
        Words low[LOADS] = {}, high[LOADS] = {};
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            auto& [at, exists] = parts[next][i];
            at += p.slots(slots[i])[0], exists = slots[i] != NOWHERE && (!next || own[i] < WIDTH);
            const bool is_inside = Index(at - Offset(p.lowest) - WIDTH) < p.inner_span;
            by_items[i] |= exists & !is_inside;
            const u32 past = past_boundary(table, at);
            const u32* aligned = reinterpret_cast<const u32*>(table + (at - Offset(past)));
            if (exists & is_inside & (!next | past + own[i] < WIDTH)) low[i] = load<4>(aligned);
            if (exists & is_inside & (past + (next ? WIDTH : own[i]) > WIDTH)) high[i] = load<4>(aligned + 4);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Words words = shifted(low[i], high[i], past_boundary(table, parts[next][i].at) * sizeof(T));
            held[i] = next ? joined(held[i], words, own[i] * sizeof(T)) : words;
        }
    }
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        if (numbers[i] >= p.vectors) return;
        if (!by_items[i]) write_once(results + starts[i], bit_cast<Vector<T, WIDTH>>(held[i]));
        NO_UNROLL
        for (u32 e = 0; by_items[i] && e < WIDTH; ++e) {
            const Part part = e < own[i] ? parts[0][i] : parts[1][i];
            results[starts[i] + e] = part.exists ? table[part.at + Offset(e)] : T{};
        }
    }
}
