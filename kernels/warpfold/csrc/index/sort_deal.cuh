// Puts a tile of records in the order of one digit, and notes its runs. The first pass makes the records, and so checks
// the indices and leaves out what is dropped. A tile that is ALONE goes through every digit at once. So does
// each tile of a sort IN_STRETCHES, in which every list of indices starts a new one.
#include "index/sort.cuh"
#include "index/sort_runs.cuh"

constexpr u32 WARPS = MAX_THREADS / WARP, TILE = MAX_THREADS * LOADS, DIGITS = 1 << DIGIT_BITS;
using Bits = Unsigned<VALUE_BYTES>;  // so that one kernel serves every op
constexpr u32 ABSENT = ~0u;          // in place of a digit

template <class P> INLINE void make(Record (&records)[LOADS], u32 (&digits)[LOADS], const Indexer& indexer,
                                    const Bits* values, const P& p) {
    Index first = Index(blockIdx.x) * TILE, end = p.items.count;
    if constexpr (IN_STRETCHES) {
        end = (p.stretches.quotient(blockIdx.x) + 1) * p.line_length;
        first = end - p.line_length + p.stretches.remainder(blockIdx.x) * TILE;
    }
    const BatchNumbers numbers = batch_at(first);
    Indexer::Fetched fetched[LOADS];
    Bits carried[LOADS][CARRIED + !CARRIED];
    const auto fetch_values = [&] {
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Bits* row = values + p.items(within(numbers[i], p.items.count))[VALUES];
            UNROLL
            for (int e = 0; e < CARRIED; ++e) carried[i][e] = row[p.columns[e]];
        }
    };
    UNROLL
    for (int i = 0; i < LOADS; ++i) fetched[i] = indexer.fetch(p.items(within(numbers[i], p.items.count)));
    // Values wait until the indices have shrunk, if registers would not hold both.
    constexpr bool VALUES_WAIT = sizeof(fetched) + LOADS * CARRIED * 4 > 160;
    if constexpr (!VALUES_WAIT) fetch_values();
    Index slots[LOADS];
    indexer.resolve(fetched, slots);
    if constexpr (VALUES_WAIT) fetch_values();
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const auto at = p.items(numbers[i]);
        const Index cell = (HAS_LINES ? Index(at[CELL]) : 0) + slots[i] * (HAS_LINES ? p.slot_cell_step : 1);
        digits[i] = slots[i] == NOWHERE || numbers[i] >= end ? ABSENT : u32(cell >> p.shift & p.digit_mask);
        records[i].add(0, Unsigned<KEY_BYTES>(cell));
        UNROLL
        for (int e = 0; e < CARRIED; ++e) records[i].add(VALUES_AT + e * VALUE_BYTES, carried[i][e]);
        if constexpr (ORIGIN_AT > 0) records[i].add(ORIGIN_AT, CARRIED ? numbers[i] : Index(at[VALUES]));
        if constexpr (IN_STRETCHES) records[i].add(2, u16(numbers[i] - first));
    }
}

INLINE void read_digits(u32 (&digits)[LOADS], const Record (&records)[LOADS], u32 count, u32 shift, u32 mask) {
    const BatchNumbers numbers = batch_at(0);
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        digits[i] = u32(numbers[i]) < count ? u32(records[i].key() >> shift) & mask : ABSENT;
}

// Gives the number of records. Calls note(an even digit, its run, the next one's).
template <class Note>
INLINE u32 put_in_order(Stored ordered, const Record (&records)[LOADS], u32 (&digits)[LOADS], Note note) {
    // Each warp's tallies, and then where its records start. Two share a word, in which they are summed together.
    __shared__ u32 pairs[WARPS][DIGITS / 2], of_warps[WARPS];
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP;
    u16* tallies = reinterpret_cast<u16*>(pairs[warp]);
    UNROLL
    for (u32 pair = 0; pair < DIGITS / 2; pair += WARP) pairs[warp][pair + lane] = 0;
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        u32& digit = digits[i];
        const bool exists = digit != ABSENT;
        const u32 alike = lanes_alike<DIGIT_BITS>(digit, ballot(exists));
        __syncwarp();
        const u32 rank = (exists ? tallies[digit] : 0) + __popc(alike & lanes_below());
        __syncwarp();
        if (alike >> lane == 1) tallies[digit] = rank + 1;  // the last of them
        digit |= rank << 16;
    }
    __syncthreads();

    const bool has_pair = threadIdx.x < DIGITS / 2;
    u32 both = 0;
    UNROLL
    for (u32 from = 0; from < WARPS; ++from) both += has_pair ? pairs[from][threadIdx.x] : 0;
    const u32 even = both & 0xffff, odd = both >> 16, from_here = sum_from_here(even + odd);
    if (lane == 0) of_warps[warp] = from_here;
    __syncthreads();
    const u32 from_warp = sum_from_here(lane < WARPS ? of_warps[lane] : 0), count = shuffle_from(from_warp, 0);
    const u32 first = count - shuffle_from(from_warp, warp + 1) - from_here;
    if (has_pair) {
        note(2 * threadIdx.x, RunInTile{u16(first), u16(even)}, RunInTile{u16(first + even), u16(odd)});
        u32 starts = first + ((first + even) << 16);
        UNROLL
        for (u32 from = 0; from < WARPS; ++from) {
            const u32 tally = pairs[from][threadIdx.x];
            pairs[from][threadIdx.x] = starts;
            starts += tally;
        }
    }
    __syncthreads();
    UNROLL
    for (int i = 0; i < LOADS; ++i) digits[i] = tallies[digits[i] % DIGITS] + (digits[i] >> 16);  // ABSENT stays large
    UNROLL
    for (int i = 0; i < LOADS; ++i)
        if (digits[i] < TILE) ordered.put(digits[i], records[i]);
    __syncthreads();
    return count;
}

template <class P> INLINE void gather(Record (&records)[LOADS], u32 (&digits)[LOADS], u8* scratch, const P& p) {
    const Dealt<P> dealt{scratch, p};
    const Piece piece = dealt.piece_of(blockIdx.x);
    const Index first = min(piece.bucket_start + piece.number * TILE, piece.bucket_end);
    const u32 count = min(piece.bucket_end - first, Index(TILE)), warp = threadIdx.x / WARP;
    auto& room = shared_memory<typename Dealt<P>::template Room<LOADS>>()[warp];
    if (warp * WARP * LOADS < count) dealt.fetch(records, first + warp * WARP * LOADS, first + count, room);
    read_digits(digits, records, count, p.shift, p.digit_mask);
}

// In whole pieces of 16 bytes, for which a tile has room.
template <class Thing> INLINE void copy_out(Thing* to, const Thing* from, u32 count) {
    UNROLL
    for (u32 piece = 0; piece * 16 < TILE * sizeof(Thing); piece += MAX_THREADS)
        if ((piece + threadIdx.x) * 16 < count * u32(sizeof(Thing)))
            reinterpret_cast<Words<4>*>(to)[piece + threadIdx.x] =
                reinterpret_cast<const Words<4>*>(from)[piece + threadIdx.x];
}

// Makes a StretchEntry of each. A thread's neighbouring ones lie a block apart, so that its warp reads them side by
// side.
INLINE void leave_stretch(Stored to, Stored ordered, u32 count) {
    UNROLL
    for (u32 i = 0, own = threadIdx.x * LOADS; i < LOADS; ++i, ++own) {
        Record record = own < count ? ordered.get(own) : Record{};
        const bool is_last = own < count && (own + 1 == count || ordered.get(own + 1).key() != record.key());
        record.words[0] += is_last ? 1 : -u32(record.key());
        to.put(i * MAX_THREADS + threadIdx.x, record);
    }
}

template <class P> INLINE void deal(const Indexer& indexer, const Bits* values, u8* scratch, const P& p) {
    Record records[LOADS] = {};
    u32 digits[LOADS];
    if constexpr (FIRST_PASS) make(records, digits, indexer, values, p);
    else gather(records, digits, scratch, p);
    using Rest = Stored::Rest;
    const Index first = Index(blockIdx.x) * p.pitch;
    const Stored to = {in_scratch<Rest>(scratch, p.new_records_at) + first,
                       in_scratch<Stored::Key>(scratch, p.new_keys_at) + first};
    const Stored ordered = {shared_memory<Rest>(), reinterpret_cast<Stored::Key*>(shared_memory<Rest>() + TILE)};

    if constexpr (ALONE) {
        NO_UNROLL
        for (u32 shift = 0;;) {
            const u32 count = put_in_order(ordered, records, digits, [](u32, RunInTile, RunInTile) {});
            shift += __popc(p.digit_mask);
            if (IN_STRETCHES && shift >= p.key_bits) return leave_stretch(to, ordered, count);
            const BatchNumbers numbers = batch_at(0);
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                records[i] = {}, records[i].add(0, p.dropped);
                if (numbers[i] < count) records[i] = ordered.get(numbers[i]);
            }
            if (shift >= p.key_bits) break;
            read_digits(digits, records, count, shift, p.digit_mask);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (batch_at(0)[i] < p.items.count) to.put(batch_at(0)[i], records[i]);
    } else {
        RunInTile* runs = in_scratch<RunInTile>(scratch, p.table_at) + u64(blockIdx.x) * p.digits;
        const u32 count = put_in_order(ordered, records, digits, [&](u32 digit, RunInTile even, RunInTile odd) {
            if (digit < p.digits) store(runs + digit, Vector<RunInTile, 2>::of([&](int i) { return i ? odd : even; }));
        });
        copy_out(to.rests, ordered.rests, count);
        if constexpr (KEYS_APART) copy_out(to.keys, ordered.keys, count);
    }
}

INDEXING_KERNEL {
    if (!IS_SKIPPED) deal(INDEXER, reinterpret_cast<const Bits*>(values), scratch, p);
}
