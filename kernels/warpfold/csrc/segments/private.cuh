// Reduces by group with the sets in a warp's own shared memory. Lanes that meet at a set fuse their items in a fixed
// tree, so any instruction serves and the bits repeat. Few groups get many copies, so that lanes seldom meet.
#include "segments/shares.cuh"

using Set = Sets<WIDTH>;
using Bits = Unsigned<sizeof(Element)>;

// Each set lies in pieces of 16 bytes or less, in an array for each piece, so that few accesses cover all banks.
struct Shelf {
    static constexpr int WORDS = (sizeof(Set) + 3) / 4;
    u32* base;
    u32 count;

    template <int Word = 0, class Move> INLINE void by_pieces(u32 key, Move move) const {
        constexpr int N = WORDS - Word >= 4 ? 4 : WORDS - Word >= 2 ? 2 : 1;
        move(reinterpret_cast<Vector<u32, N>*>(base + Word * count)[key], Word);
        if constexpr (Word + N < WORDS) by_pieces<Word + N>(key, move);
    }

    INLINE Set get(u32 key) const {
        u32 words[WORDS];
        by_pieces(key, [&](auto piece, int word) { memcpy(words + word, &piece, sizeof(piece)); });
        Set set;
        memcpy(&set, words, sizeof(Set));
        return set;
    }

    INLINE void put(u32 key, Set set) const {
        u32 words[WORDS] = {};
        memcpy(words, &set, sizeof(Set));
        by_pieces(key, [&](auto& stored, int word) {
            auto piece = stored;
            memcpy(&piece, words + word, sizeof(piece));
            stored = piece;
        });
    }

    // The last lane at each set brings it up to date. Lanes with no item go through the motions, to no effect.
    template <class Value> INLINE void take(u32 key, bool exists, Index item, Value value) const {
        const u32 alike = KEY_BITS ? lanes_alike<KEY_BITS>(key, ballot(exists)) : 0;
        const bool is_last = KEY_BITS ? alike >> lane_in_warp() == 1 : exists;
        Set set = Set::null_accumulator();
        if (is_last) set = get(key);
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            const T batch[1] = {convert<T>(bit_cast<Element>(value(e)))};
            Op::reduce(set.of[e], batch, positions<true, false>([&](u32) { return item; }));
        }
        set.count += KEY_BITS ? __popc(alike) : 1;
        if constexpr (KEY_BITS > 0) {
            // Each lane takes in what the one before it holds, and then looks twice as far back.
            int before = 31 - __clz(alike & lanes_below());
            NO_UNROLL
            while (__any_sync(WHOLE_WARP, before >= 0)) {
                const int further = shuffle_from(before, before);
                UNROLL
                for (Accumulator& own : set.of) {
                    const Accumulator other = shuffle_from(own, before);
                    if (before >= 0) own = Op::fuse_accumulators(other, own);
                }
                if (before >= 0) before = further;
            }
        }
        if (is_last) put(key, set);
        if (KEY_BITS) __syncwarp();
    }
};

template <class P> INLINE void take_dealt(Shelf shelf, Share share, u8* scratch, const P& p) {
    __shared__ typename Dealt<P>::template Room<LOADS> room;
    NO_UNROLL
    for (Index first = share.start; first < share.end; first += WARP * LOADS) {
        Record records[LOADS];
        Dealt<P>{scratch, p}.fetch(records, first, share.end, room);
        const int left = min(share.end - first, Index(WARP * LOADS)), own_left = left - lane_in_warp();
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (i * WARP >= left) break;
            const Record& record = records[i];
            shelf.take(record.key() % shelf.count, i * WARP < own_left, ORIGIN_AT ? record.get<Index>(ORIGIN_AT) : 0,
                       [&](int e) { return record.get<Bits>(VALUES_AT + e * sizeof(Bits)); });
        }
    }
}

INLINE void take_given(Shelf shelf, Share share, const Element* x, const Cuts& cuts, const Params& p) {
    const u32 down = WARP >> p.log2_across, across = lane_in_warp() % (1u << p.log2_across);
    const u32 row = lane_in_warp() >> p.log2_across, own_key = (across << p.log2_copies) + row % (1u << p.log2_copies);
    const Element* columns[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e)
        columns[e] = x + p.row(min(share.first_column(p) + across * WIDTH + e, p.row.count - 1))[INPUT];
    NO_UNROLL
    for (Index first = share.start; first < share.end; first += down * LOADS) {
        Pick given[LOADS];
        Bits values[LOADS][WIDTH];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index item = min(first + i * down + row, p.items - 1);
            given[i] = cuts.fetch_pick(item);
            UNROLL
            for (int e = 0; e < WIDTH; ++e) values[i][e] = bit_cast<Bits>(columns[e][Offset(item * p.item_stride)]);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (first + i * down >= share.end) break;
            const Index item = first + i * down + row, group = cuts.resolve(given[i]);
            shelf.take((u32(group) << (p.log2_across + p.log2_copies)) + own_key, item < share.end && group != NOWHERE,
                       item, [&](int e) { return values[i][e]; });
        }
    }
}

SEGMENT_KERNEL {
    if (p.checked_before && FAULTS.seen_before_launch()) return;
    const Share share = Share::of_task(blockIdx.x, scratch, p);
    if (share.number >= share.pieces) return;
    const u32 log2_across = DEALT ? 0 : p.log2_across, log2_copies = DEALT ? 0 : p.log2_copies;
    const Shelf shelf{shared_memory<u32>(), DEALT ? 1u << KEY_BITS : u32(p.groups) << (log2_across + log2_copies)};
    for (u32 key = lane_in_warp(); key < shelf.count; key += WARP) shelf.put(key, Set::null_accumulator());
    __syncwarp();
    if constexpr (DEALT) take_dealt(shelf, share, scratch, p);
    else take_given(shelf, share, x, CUTS, p);
    __syncwarp();
    // A lone piece has seen every group, so it knows of any fault.
    if (!DEALT && share.pieces == 1 && ballot(FAULTS.seen())) return;

    const Outputs outputs = OUTPUTS;
    const u32 keys = share.cells(p) / WIDTH << log2_copies, copies = 1u << log2_copies;
    NO_UNROLL
    for (u32 first = 0; first < keys; first += WARP) {
        const u32 key = first + lane_in_warp(), cell = key >> log2_copies;
        const Set set = warp_reduce<Set>(shelf.get(min(key, keys - 1)), copies);
        if (key >= keys || key % copies) continue;
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            const Sets<1> one = {{set.of[e]}, set.count};
            if (share.pieces > 1) share.parts(share.number, scratch, p)[cell * WIDTH + e] = one;
            else share.write(cell >> log2_across, cell % (1u << log2_across) * WIDTH + e, one, outputs, p);
        }
    }
}
