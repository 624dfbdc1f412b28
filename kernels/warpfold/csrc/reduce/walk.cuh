// The loop that every traversal runs: fetch a batch, then consume it.
#pragma once
#include "core/types.cuh"

// One thread's share of items 0 … count − 1: batches start `leap` apart, their items `step` apart.
struct Share {
    Index first, step, leap, count;
};

template <class Item, int N> struct Batch {
    Item items[N];
    Index first, step;

    template <class Fetch> INLINE void fill(Fetch fetch) {
        UNROLL
        for (int i = 0; i < N; ++i) items[i] = fetch(number(i));
    }
    INLINE Index number(int i) const { return first + i * step; }
};

struct NeverStop {
    INLINE bool before_batch() { return false; }
    INLINE bool stop_after_batch(bool) { return false; }
};

// What is left after the whole batches goes as one batch for each bit of its size. All are fetched before
// any is consumed, so a tail waits for memory once, and nothing is padded.
template <int N, int Limit, class Fetch, class Consume>
INLINE void walk_tail(Index first, Index step, int left, Fetch fetch, Consume consume) {
    if constexpr (N < Limit) {
        Batch<decltype(fetch(first)), N> batch = {};  // or its registers would be held through the loop before
        batch.first = first + (left & -2 * N) * step;
        batch.step = step;
        if (left & N) batch.fill(fetch);
        walk_tail<2 * N, Limit>(first, step, left, fetch, consume);
        if (left & N) consume(batch);
    }
}

// A batch's N fetches are all in flight before the first is used. Exact promises one whole batch.
template <int N, bool Exact = false, class Fetch, class Consume, class Stop = NeverStop>
INLINE void walk(Share share, Fetch fetch, Consume consume, Stop stop = {}) {
    Batch<decltype(fetch(share.first)), N> batch;
    batch.first = share.first;
    batch.step = share.step;
    if constexpr (Exact) {
        batch.fill(fetch);
        consume(batch);
    } else {
        NO_UNROLL
        for (; batch.number(N - 1) < share.count; batch.first += share.leap) {
            const bool told = stop.before_batch();
            batch.fill(fetch);
            consume(batch);
            if (stop.stop_after_batch(told)) return;
        }
        if (batch.first >= share.count) return;
        int left = 1;
        UNROLL
        for (int i = 1; i < N - 1; ++i) left += batch.number(i) < share.count;
        walk_tail<1, N>(batch.first, share.step, left, fetch, consume);
    }
}
