// Selecting and sorting distinct unsigned keys, greatest first. 0 stands for no key.
// A team is a Group that is one warp or the whole block, and all of it must make each call.
// A source of keys is a function that takes a visitor, and shows it this thread's share, an array at a time.
#pragma once
#include "collective/block.cuh"
#include "core/memory.cuh"
#include "collective/key128.cuh"

constexpr u32 BINS_PER_LANE = 4;

INLINE void synchronize(Group team) {
    if (team.lanes == WARP) __syncwarp();
    else __syncthreads();
}

INLINE u64 warp_max(u64 key) {
    const u32 high = warp_max(u32(key >> 32));
    return u64(high) << 32 | warp_max(key >> 32 == high ? u32(key) : 0);
}

INLINE Key128 warp_max(Key128 key) {
    const u64 high = warp_max(key.high);
    return {high, warp_max(key.high == high ? key.low : 0)};
}

// Of counts below 2^51, in two parts whose sums fit in a word.
INLINE u64 warp_sum(u64 count) { return (u64(warp_sum(u32(count >> 24))) << 24) + warp_sum(u32(count) & 0xffffff); }

// The sum of `value` over this lane and those after it. There must be a barrier between calls.
INLINE Index sum_from_here(Index value, Group team) {
    UNROLL
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const Index further = shuffle_down(value, distance);
        if (lane_in_warp() + distance < WARP) value += further;
    }
    if (team.lanes == WARP) return value;
    __shared__ Index of_warps[MAX_THREADS / WARP];
    if (lane_in_warp() == 0) of_warps[team.lane / WARP] = value;
    __syncthreads();
    const bool is_later = lane_in_warp() > team.lane / WARP && lane_in_warp() < team.lanes / WARP;
    return value + warp_sum(is_later ? of_warps[lane_in_warp()] : 0);
}

template <class Key> struct Range {
    Key low, high;

    INLINE Range of_warp() const { return {~warp_max(~low), warp_max(high)}; }

    // It synchronizes the team. There must be a barrier between calls.
    INLINE Range of_team(Group team) const {
        __shared__ Range of_warps[MAX_THREADS / WARP];
        const Range own = of_warp();
        if (team.lanes > WARP && lane_in_warp() == 0) of_warps[team.lane / WARP] = own;
        synchronize(team);
        return team.lanes > WARP ? of_warps[team.lane & (team.lanes / WARP - 1)].of_warp() : own;
    }
};

// A team's shared memory for selecting. `bins` runs on for BINS_PER_LANE for each lane.
struct Tallies {
    Index collected, bin, above, within;
    Index bins[BINS_PER_LANE];
};

// A source of the keys from[start … end − 1].
template <class Key> INLINE auto stored_keys(const Key* from, Index start, Index end, Group team) {
    return [=](auto visit) {
        NO_UNROLL
        for (Index first = start + team.lane; first < end; first += 4 * team.lanes) {
            Key keys[4];
            UNROLL
            for (int i = 0; i < 4; ++i) keys[i] = first + i * team.lanes < end ? from[first + i * team.lanes] : Key(0);
            visit(keys);
        }
    };
}

// This lane's part of a range that holds the greatest `k` keys. If each of `k` groups of keys has one above some
// floor, then `k` keys are above it: that spares the bins the bulk of the keys. The first `holders` lanes have the
// groups.
template <class Key, class Source>
INLINE Range<Key> first_range(Source source, Key floor, Index k, u32 holders, Group team) {
    Key best[4] = {};
    source([&](const auto& keys) {
        UNROLL
        for (u32 i = 0; i < sizeof(keys) / sizeof(Key); ++i) best[i % 4] = max(best[i % 4], keys[i]);
    });
    const Key even = max(best[0], best[2]), odd = max(best[1], best[3]), high = max(even, odd);
    const Key low = k <= holders       ? high
                    : k <= 2 * holders ? min(even, odd)
                    : k <= 4 * holders ? min(min(best[0], best[1]), min(best[2], best[3]))
                                       : floor;
    return {team.lane && team.lane >= holders ? ~Key(0) : max(low, floor), high};
}

// This lane's part of the range that the keys within `outer` span.
template <class Key, class Source> INLINE Range<Key> range_within(Source source, Range<Key> outer) {
    Range<Key> own{~Key(0), 0};
    source([&](const auto& keys) {
        UNROLL
        for (Key key : keys)
            if (key >= outer.low && key <= outer.high) own = {min(own.low, key), max(own.high, key)};
    });
    return own;
}

// A floor that from `k` to `room` of the keys reach, given that at least `k` reach `floor`.
// Each round tallies in bins the range that the keys in question span. Since bins follow the data and not
// its bits, one round is usually enough, and ties cost one more.
template <class Key, class Source>
INLINE Key raise_floor(Source source, Key floor, Index k, Index room, u32 holders, Tallies* tallies, Group team) {
    Index* bins = tallies->bins;
    Range<Key> own = first_range(source, floor, k, holders, team);
    NO_UNROLL
    while (true) {
        store(bins + team.lane * BINS_PER_LANE, Vector<Index, BINS_PER_LANE>{});
        const Range<Key> range = own.of_team(team);

        const Key span = range.high - range.low;
        const u32 bin_bits = bit_width(team.lanes * BINS_PER_LANE - 1);
        const u32 shift = max(bit_width(span), bin_bits) - bin_bits;
        source([&](const auto& keys) {
            UNROLL
            for (Key key : keys)
                if (key - range.low <= span) ::atomicAdd(bins + u32((key - range.low) >> shift), Index(1));
        });
        synchronize(team);

        const auto own_bins = load<BINS_PER_LANE>(bins + team.lane * BINS_PER_LANE);
        Index from_here = sum_from_here(tree_sum<BINS_PER_LANE>([&](int i) { return own_bins[i]; }), team);
        UNROLL
        for (u32 i = 0; i < BINS_PER_LANE; ++i) {
            const Index above = from_here - own_bins[i];
            if (above < k && k <= from_here) {
                tallies->bin = team.lane * BINS_PER_LANE + i;
                tallies->above = above;
                tallies->within = own_bins[i];
            }
            from_here = above;
        }
        synchronize(team);

        floor = range.low + (Key(tallies->bin) << shift);
        if (tallies->above + tallies->within <= room || !shift) return floor;
        own = range_within<Key>(source, {floor, floor + min(range.high - floor, (Key(1) << shift) - 1)});
        k -= tallies->above;
        room -= tallies->above;
    }
}

// Puts in `kept`, in any order, at most `room` keys that include the greatest `k`, and returns how many.
// No key below `floor` is wanted; afterwards it is what the kept ones reach. `overflows` says that more than
// `room` are known to reach it. Lanes from `arrays` on may be shown no keys.
template <class Key, class Source> INLINE Index select(Source source, Key& floor, bool overflows, Index k, Key* kept,
                                                       Index room, Tallies* tallies, Group team, Index arrays) {
    NO_UNROLL
    for (;; overflows = true) {
        if (team.lane == 0) tallies->collected = 0;
        if (overflows) floor = raise_floor(source, floor, k, room, min(arrays, Index(team.lanes)), tallies, team);
        synchronize(team);
        source([&](const auto& keys) {
            const Index found = tree_sum<sizeof(keys) / sizeof(Key)>([&](int i) { return Index(keys[i] >= floor); });
            if (!found) return;
            const Index at = ::atomicAdd(&tallies->collected, found);
            if (at + found > room) return;
            Key* to = kept + at;
            UNROLL
            for (Key key : keys)
                if (key >= floor) *to++ = key;
        });
        synchronize(team);
        const Index count = tallies->collected;
        synchronize(team);
        if (count <= room || overflows) return min(count, room);  // it ends even if keys repeat
    }
}

// How many of a sorted run's `count` keys are greater than `key`. `count` is at most `most`, a power of two from 32.
template <class Key> INLINE u32 count_above(Key key, const Key* run, u32 count, u32 most) {
    if (!count) return 0;
    // In bytes, and with steps cut short at the run's end, so that each takes four instructions.
    u32 above = 0;
    const auto try_step = [&](u32 step) {
        const u32 tried = min(above + step, count * u32(sizeof(Key)));
        if (reinterpret_cast<const Key*>(reinterpret_cast<const u8*>(run) + tried)[-1] > key) above = tried;
    };
    NO_UNROLL
    for (u32 step = most / 2 * sizeof(Key); step >= WARP * sizeof(Key); step /= 2) try_step(step);
    UNROLL
    for (u32 step = WARP / 2; step; step /= 2) try_step(step * sizeof(Key));
    try_step(sizeof(Key));
    return above / sizeof(Key);
}

// Sorts `count` keys in shared memory, and returns which of the two buffers then holds them.
// Warps sort runs of 32; then runs merge in pairs, each key finding its own place. Unlike a sorting network,
// that takes one barrier a level and no padding to a power of two.
template <class Key> INLINE Key* sort(Key* keys, Key* spare, u32 count, Group team) {
    NO_UNROLL
    for (u32 at = team.lane; at - lane_in_warp() < count; at += team.lanes) {
        Key key = at < count ? keys[at] : Key(0);
        const auto order_with = [&](u32 partner, u32 half) {
            const Key other = by_words(key, [=](u32 word) { return __shfl_xor_sync(WHOLE_WARP, word, partner); });
            if ((other > key) == !(lane_in_warp() & half)) key = other;
        };
        UNROLL
        for (u32 half = 1; half < WARP; half *= 2) {
            order_with(2 * half - 1, half);
            UNROLL
            for (u32 distance = half / 2; distance; distance /= 2) order_with(distance, distance);
        }
        if (at < count) keys[at] = key;
    }
    synchronize(team);
    NO_UNROLL
    for (u32 run = WARP; run < count; run *= 2) {
        NO_UNROLL
        for (u32 at = team.lane; at < count; at += team.lanes) {
            const u32 other = min((at & -run) ^ run, count);
            const Key key = keys[at];
            spare[(at & ~run) + count_above(key, keys + other, min(run, count - other), run)] = key;
        }
        Key* merged = spare;
        spare = keys;
        keys = merged;
        synchronize(team);
    }
    return keys;
}
