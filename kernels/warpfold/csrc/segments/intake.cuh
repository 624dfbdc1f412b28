// How the sets in a warp's own shared memory take in records. The order depends on the keys alone, so any instruction
// serves and the bits repeat.
#pragma once
#include "index/sort_runs.cuh"
#include "segments/shelf.cuh"

using Set = Sets<WIDTH>;
using Bits = Unsigned<sizeof(Element)>;
constexpr u32 NO_KEY = 0xffff;
constexpr u32 SPARE = KEY_BITS ? WARP : 0;  // sets on the shelf, after the last key's

INLINE void take_in(Set& set, const Record& record) {
    const Index item = ORIGIN_AT ? record.get<Index>(ORIGIN_AT) : 0;
    UNROLL
    for (int e = 0; e < WIDTH; ++e) {
        const T batch[1] = {convert<T>(bit_cast<Element>(record.get<Bits>(VALUES_AT + e * sizeof(Bits))))};
        Op::reduce(set.of[e], batch, positions<!KEY_BITS, false>([&](u32) { return item; }));
    }
    ++set.count;
}

// Records wait on a stack, and are taken a warp's worth at a time. Of the lanes that meet at a key, the last brings its
// set up to date. If few others are left, their records go back on the stack; if many, they fuse in a tree. A key that
// keeps causing this becomes *hot*: each lane then has a spare set for it.
struct Intake {
    static constexpr u32 MOST_PUT_BACK = 12, CROWD = 5, PATIENCE = 2;
    Shelf<WIDTH> shelf;
    Record* stack;
    u32 copy_bits;  // the low bits of a key, which choose among copies of one set
    u32 waiting = 0, hot = NO_KEY, crowded = NO_KEY, times_crowded = 0;

    INLINE void push(const Record (&records)[LOADS], u32 count) {
        if constexpr (KEY_BITS > 0) {
            Record* own = stack + waiting + lane_in_warp();
            __syncwarp();
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                Record record = records[i];
                if (DEALT) record.words[0] &= ~NO_KEY | ((1u << KEY_BITS) - 1);
                own[i * WARP] = record;
            }
            waiting += count;
        } else {  // no two lanes share a set
            UNROLL
            for (const Record& record : records) {
                const u32 key = record.get<u16>(0);
                if (key == NO_KEY) continue;
                Set set = shelf.get(key);
                take_in(set, record);
                shelf.put(key, set);
            }
        }
    }

    // Leaves fewer than a warp's worth, or at the end none.
    INLINE void work(bool is_end) {
        if constexpr (KEY_BITS > 0) {
            NO_UNROLL
            for (;;) {
                NO_UNROLL
                while (waiting >= WARP) step();
                if (!is_end || !waiting) break;
                __syncwarp();
                if (lane_in_warp() >= waiting) stack[lane_in_warp()] = {{{NO_KEY}}};
                waiting = WARP;
            }
            if (__any_sync(WHOLE_WARP, is_end || times_crowded >= PATIENCE)) heat(is_end ? NO_KEY : crowded);
        }
    }

    INLINE void step() {
        const u32 lane = lane_in_warp();
        waiting -= WARP;
        __syncwarp();
        const Record record = stack[waiting + lane];
        const u32 key = record.get<u16>(0);
        const bool is_hot = key >> copy_bits == hot, votes = key != NO_KEY && !is_hot;
        const u32 alike = lanes_alike<KEY_BITS>(key, ballot(votes));
        const bool is_extra = votes && alike >> lane != 1, updates = key != NO_KEY && !is_extra;
        const u32 extras = ballot(is_extra), slot = is_hot ? shelf.count - SPARE + lane : key;

        Set set = Set::null_accumulator();
        if (updates) set = shelf.get(slot);
        if (!USERS_OP || key != NO_KEY) take_in(set, record);  // a user's instruction may trust its values
        if (__popc(extras) <= MOST_PUT_BACK) {
            __syncwarp();
            if (is_extra) stack[waiting + __popc(extras & lanes_below())] = record;
            waiting += __popc(extras);
        } else {
            // Each lane takes in what the one before it holds, and then looks twice as far back.
            int before = 31 - __clz(votes ? alike & lanes_below() : 0);
            NO_UNROLL
            do {
                const Set other = shuffle_from(set, before);
                const int further = shuffle_from(before, before);
                if (before >= 0) set = Set::fuse_accumulators(other, set), before = further;
            } while (__any_sync(WHOLE_WARP, before >= 0));
            // Records that were put back swell a crowd, so it must far outnumber the hot key's.
            const int crowd = max(4 * __popc(ballot(is_hot && key != NO_KEY)) + 1, int(CROWD));
            const u32 crowding = ballot(votes && __popc(alike) >= crowd);
            const u32 busiest = shuffle_from(key, __ffs(crowding) - 1) >> copy_bits;
            if (crowding) times_crowded = busiest == crowded ? times_crowded + 1 : 1, crowded = busiest;
        }
        if (updates) shelf.put(slot, set);
    }

    INLINE void heat(u32 key) {
        const u32 own = shelf.count - SPARE + lane_in_warp();
        __syncwarp();
        if (__any_sync(WHOLE_WARP, hot != NO_KEY)) {
            const Set set = warp_reduce<Set>(shelf.get(own), WARP);
            if (lane_in_warp() == 0) shelf.put(hot << copy_bits, set);
        }
        hot = key, times_crowded = 0;
        if (key != NO_KEY) shelf.put(own, lane_in_warp() ? Set::null_accumulator() : shelf.get(key << copy_bits));
    }
};
