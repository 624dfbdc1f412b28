// A stable radix sort that never scatters, and so needs no count ahead of a pass. `sort_deal` orders each tile of
// records by one digit and stores it whole, which leaves a *run* for each digit. `sort_scan` gives the runs their
// *places*: digit by digit, then tile by tile. Whatever comes next reads by place, and so gathers the runs.
//
// The runs of a digit make a *bucket*. A pass either deals all records again, by a higher digit, or deals each bucket
// on its own, by a lower one.
#pragma once
#include "core/memory.cuh"
#include "core/warp.cuh"

template <int N> struct alignas(N % 4 == 0 ? 16 : N % 2 == 0 ? 8 : 4) Words {
    u32 words[N];
};

// A key, and after it what travels with the key.
struct Record : Words<RECORD_WORDS> {
    template <class Bits> INLINE Bits get(int byte) const {
        if constexpr (sizeof(Bits) == 16) return {get<u64>(byte), get<u64>(byte + 8)};
        else if constexpr (sizeof(Bits) == 8) return words[byte / 4] | u64(words[byte / 4 + 1]) << 32;
        else return Bits(words[byte / 4] >> byte % 4 * 8);
    }
    template <class Bits> INLINE void add(int byte, Bits bits) {
        if constexpr (sizeof(Bits) == 16) add(byte, bits.low), add(byte + 8, bits.high);
        else if constexpr (sizeof(Bits) == 8) add(byte, u32(bits)), add(byte + 4, u32(bits >> 32));
        else words[byte / 4] += u32(bits) << byte % 4 * 8;
    }
    INLINE Index key() const { return get<Unsigned<KEY_BYTES>>(0); }
};

// Records in memory. Short keys lie APART where they would take a word of their own.
struct Stored {
    using Key = Unsigned<KEY_BYTES>;
    using Rest = Words<RECORD_WORDS - KEYS_APART>;
    Rest* rests;
    Key* keys;

    INLINE Record get(Index at) const {
        Record record;
        if constexpr (KEYS_APART) record.words[0] = keys[at];
        const Rest rest = rests[at];
        memcpy(record.words + KEYS_APART, &rest, sizeof(Rest));
        return record;
    }

    INLINE void put(Index at, const Record& record) const {
        if constexpr (KEYS_APART) keys[at] = record.words[0];
        Rest rest;
        memcpy(&rest, record.words + KEYS_APART, sizeof(Rest));
        rests[at] = rest;
    }
};

struct alignas(4) RunInTile {
    u16 first, length;
};

struct alignas(2 * sizeof(Index)) Run {
    Index place, stored_at;
};

constexpr u32 LANDMARK = 256;  // the run that holds each such multiple is noted, so that readers need not search

#ifdef __CUDA_ARCH__
// Hidden from ptxas, which from literal masks would set all seven predicates at once, and at times fail to compile.
__constant__ u32 BITS[16] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};

// From C++, this takes twice the instructions.
INLINE u32 lanes_unlike(u32 key, int bit) {
    u32 lanes;
    asm volatile(
        "{ .reg .pred p; .reg .b32 b; and.b32 b, %1, %2; setp.ne.u32 p, b, 0;"
        "vote.sync.ballot.b32 %0, p, -1; @p not.b32 %0, %0; }"
        : "=r"(lanes)
        : "r"(key), "r"(BITS[bit]));
    return lanes;
}
#endif

// Those of `lanes` whose keys agree with this one's in their low bits. Ballots take a fixed time, whereas match.any is
// slow when keys differ.
template <int Bits> INLINE u32 lanes_alike(u32 key, u32 lanes) {
#ifdef __CUDA_ARCH__
    UNROLL
    for (int bit = 0; bit < Bits; bit += 2) {
        const u32 one = lanes_unlike(key, bit), other = bit + 1 < Bits ? lanes_unlike(key, bit + 1) : 0;
        asm("lop3.b32 %0, %0, %1, %2, 0x10;" : "+r"(lanes) : "r"(one), "r"(other));  // lanes & ~one & ~other
    }
    return lanes;
#else
    return lanes & __match_any_sync(WHOLE_WARP, key % (1u << Bits));
#endif
}

// The last number below `end` whose key is at most `limit`, as that of `low` is. The warp searches together.
template <class Key> INLINE Index last_within(Index low, Index end, Index limit, Key key) {
    NO_UNROLL
    while (end - low > 1) {
        const Index step = (end - low + WARP - 1) / WARP, own = low + lane_in_warp() * step;
        low += __popc(ballot(own < end && key(own) <= limit) >> 1) * step;
        end = min(end, low + step);
    }
    return low;
}

// Buckets are cut into pieces of a fixed length, so that a busy one is shared out. Each bucket has one at least.
struct Piece {
    Index bucket, number, bucket_start, bucket_end;
};

// What the pass before has left.
template <class P> struct Dealt {
    u8* scratch;
    const P& p;

    INLINE Index start_of(Index bucket) const {
        return in_scratch<const Index>(scratch, p.starts_at)[bucket * p.start_step];
    }

    // Tasks are numbered with no sum over the buckets, at the price of one with nothing to do for some of them.
    INLINE Index first_task(Index bucket) const { return p.piece.quotient(start_of(bucket)) + bucket; }

    INLINE Piece piece_of(Index task) const {
        const Index low = task - min(task, p.whole_pieces), end = min(task + 1, p.buckets);
        const Index bucket = last_within(min(low, end - 1), end, task, [&](Index one) { return first_task(one); });
        return {bucket, task - first_task(bucket), start_of(bucket), start_of(bucket + 1)};
    }

    INLINE Index run_before(Index place) const {
        return in_scratch<const Index>(scratch, p.landmarks_at)[place / LANDMARK];
    }

    // A warp's shared memory, for `locate`.
    template <int Loads> struct Room {
        u32 opens[Loads];           // a bit for each place at which a run starts
        Index ahead[Loads * WARP];  // for each of those runs, from a record's place to where it is stored
    };

    // Where the `count` records from place `first` on are stored, lane by lane. The last stands in for any after it.
    template <int Loads>
    INLINE void locate(Index (&stored_at)[Loads], Index first, u32 count, Index run, Room<Loads>& room) const {
        const u32 lane = lane_in_warp();
        const Run* runs = in_scratch<const Run>(scratch, p.runs_at);
        __syncwarp();
        if (lane < Loads) room.opens[lane] = 0;
        __syncwarp();
        NO_UNROLL
        for (u32 held = 0;;) {
            const Run own = run + lane < p.runs ? runs[run + lane] : Run{~Index(0)};
            const u32 opens = min(max(own.place, first) - first, Index(count));
            const bool is_wanted = opens < shuffle_down(opens, 1);
            const u32 wanted = ballot(is_wanted);
            if (is_wanted) {
                ::atomicOr(room.opens + opens / WARP, 1u << opens % WARP);
                room.ahead[held + __popc(wanted & lanes_below())] = own.stored_at - own.place;
            }
            const u32 reached = shuffle_from(opens, WARP - 1);
            if (reached == count) break;
            held += __popc(wanted), run += WARP - 1;
            // Sorted keys leave long stretches of empty runs.
            if (!wanted) run = last_within(run, p.runs, first + reached, [&](Index one) { return runs[one].place; });
        }
        __syncwarp();
        u32 earlier = 0;
        UNROLL
        for (int i = 0; i < Loads; ++i) {
            const u32 opens = room.opens[i];
            const Index place = min(first + lane + i * WARP, first + count - 1);
            stored_at[i] = place + room.ahead[earlier + __popc(opens << (WARP - 1 - lane)) - 1];
            earlier += __popc(opens);
        }
    }

    template <int Loads> INLINE void fetch(Record (&records)[Loads], const Index (&stored_at)[Loads]) const {
        const Stored stored = {in_scratch<Stored::Rest>(scratch, p.records_at),
                               in_scratch<Stored::Key>(scratch, p.keys_at)};
        UNROLL
        for (int i = 0; i < Loads; ++i) records[i] = stored.get(stored_at[i]);
    }

    template <int Loads> INLINE void fetch(Record (&records)[Loads], Index first, Index end, Room<Loads>& room) const {
        Index stored_at[Loads];
        locate(stored_at, first, min(end - first, Index(Loads * WARP)), run_before(first), room);
        fetch(records, stored_at);
    }
};
