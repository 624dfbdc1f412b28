// Reduces by group with the sets in a warp's own shared memory. Few groups get many copies, so that lanes seldom meet.
#include "segments/shares.cuh"
#include "segments/intake.cuh"

constexpr u32 BATCH = LOADS * WARP;

// Each batch's loads are in flight while the one before is worked on.
template <class P> INLINE void take_dealt(Intake intake, Share share, u8* scratch, const P& p) {
    const Dealt<P> dealt{scratch, p};
    auto& room = *reinterpret_cast<typename Dealt<P>::template Room<LOADS>*>(intake.stack + WARP);
    Record records[LOADS];
    Index run = share.start < share.end ? dealt.run_before(share.start) : 0;
    NO_UNROLL
    for (Index first = share.start, loaded = 0; first < share.end || loaded;) {
        Index stored_at[LOADS];
        const u32 count = min(share.end - first, Index(BATCH));
        if (count) dealt.locate(stored_at, first, count, run, room);
        if (loaded) intake.push(records, loaded);
        first += count, loaded = count;
        if (first < share.end) run = dealt.run_before(first);
        if (count) dealt.fetch(records, stored_at);
        intake.work(!count);
    }
}

INLINE void take_given(Intake intake, Share share, const Element* x, const Cuts& cuts, const Params& p) {
    const u32 down = WARP >> p.log2_across, across = lane_in_warp() % (1u << p.log2_across);
    const u32 row = lane_in_warp() >> p.log2_across, own_key = (across << p.log2_copies) + row % (1u << p.log2_copies);
    const Element* columns[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e)
        columns[e] = x + p.row(min(((share.bucket << p.log2_across) + across) * WIDTH + e, p.row.count - 1))[INPUT];
    Pick given[LOADS];
    Bits values[LOADS][WIDTH];
    const auto fetch = [&](Index first) {
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index item = min(first + i * down + row, share.end - 1);
            given[i] = cuts.fetch_pick(item);
            UNROLL
            for (int e = 0; e < WIDTH; ++e) values[i][e] = bit_cast<Bits>(columns[e][Offset(item * p.item_stride)]);
        }
    };
    fetch(share.start);
    NO_UNROLL
    for (Index first = share.start; first < share.end;) {
        const u32 rows = min(share.end - first, Index(down * LOADS)), shift = p.log2_across + p.log2_copies;
        u32 keys[LOADS];
        bool is_ordinary = rows == down * LOADS;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            keys[i] = (u32(given[i]) << shift) + own_key;
            is_ordinary &= unsigned_index(given[i]) < p.pick_limit;
        }
        if (!is_ordinary) {
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                const Index group = cuts.resolve(given[i]);
                keys[i] = i * down + row < rows && group != NOWHERE ? (u32(group) << shift) + own_key : NO_KEY;
            }
        }
        Record records[LOADS] = {};
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            records[i].add(0, keys[i]);
            UNROLL
            for (int e = 0; e < WIDTH; ++e) records[i].add(VALUES_AT + e * sizeof(Bits), values[i][e]);
            if constexpr (ORIGIN_AT > 0) records[i].add(ORIGIN_AT, first + i * down + row);
        }
        first += rows;
        if (first < share.end) fetch(first);
        intake.push(records, rows << p.log2_across);
        intake.work(first == share.end);
    }
}

INLINE void clear(Shelf<WIDTH> shelf) {
    __syncwarp();
    for (u32 key = lane_in_warp(); key < shelf.count - SPARE; key += WARP) shelf.put(key, Set::null_accumulator());
    __syncwarp();
}

// Fuses the copies, and writes results or, if other chunks meet the bucket, parts.
INLINE void leave(Shelf<WIDTH> shelf, Share share, Index chunk, const Outputs& outputs, u8* scratch, const Params& p) {
    const u32 log2_copies = DEALT ? 0 : p.log2_copies, copies = 1u << log2_copies;
    const u32 cells = share.cells(p), keys = cells << log2_copies;
    const Shelf<1> parts = share.parts(chunk, scratch, p);
    __syncwarp();
    NO_UNROLL
    for (u32 key = lane_in_warp(); key - lane_in_warp() < keys; key += WARP) {
        const Set set = warp_reduce<Set>(shelf.get(min(key, keys - 1)), copies);
        if (key >= keys || key % copies) continue;
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            const Sets<1> one = {{set.of[e]}, set.count};
            if (share.chunks > 1) parts.put(e * cells + (key >> log2_copies), one);
            else share.write(key >> log2_copies, e, one, outputs, p);
        }
    }
}

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    Record* stack = shared_memory<Record>();
    const Shelf<WIDTH> shelf{shared_memory<u32>() + STACK_BYTES / 4, (DEALT ? 1u << KEY_BITS : u32(p.keys)) + SPARE};
    if constexpr (DEALT) {
        if (FAULTS.seen_before_launch()) return;
        const Index chunk = blockIdx.x;
        NO_UNROLL
        for (Index bucket = Share::bucket_at(chunk * p.chunk.value, scratch, p); bucket < p.buckets; ++bucket) {
            const Share share = Share::of(bucket, chunk, scratch, p);
            if (share.first_chunk > chunk) return;
            if (share.first_chunk + share.chunks <= chunk) continue;
            clear(shelf);
            take_dealt({shelf, stack, 0}, share, scratch, p);
            leave(shelf, share, chunk, OUTPUTS, scratch, p);
        }
    } else {
        const Index chunk = blockIdx.x / u32(p.buckets);
        const Share share = Share::of(blockIdx.x % u32(p.buckets), chunk, scratch, p);
        clear(shelf);
        take_given({shelf, stack, u32(p.log2_copies)}, share, x, CUTS, p);
        __syncwarp();
        // A lone chunk has seen every group, so it knows of any fault.
        if (share.chunks > 1 || !ballot(FAULTS.seen())) leave(shelf, share, chunk, OUTPUTS, scratch, p);
    }
}
