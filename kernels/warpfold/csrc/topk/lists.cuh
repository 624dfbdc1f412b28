// For a small k: each of a row's lanes keeps its best K keys, sorted, in registers, and the lists then merge.
// With DELEGATES that is done twice: over each vector's best value, and then over the values of the k best
// vectors, which must hold the top k. The work does not depend on the data.
// ALONE: a row has one lane. ONCE: a lane has one batch. EVEN: every batch is whole.
#include "topk/rows.cuh"

// Batcher's odd-even merge of the sorted halves of N keys that lie Step apart.
template <int N, int Step> INLINE void merge_halves(Key* keys) {
    if constexpr (N == 2) {
        order(keys[0], keys[Step]);
    } else {
        merge_halves<N / 2, 2 * Step>(keys);
        merge_halves<N / 2, 2 * Step>(keys + Step);
        UNROLL
        for (int i = 1; i + 1 < N; i += 2) order(keys[i * Step], keys[(i + 1) * Step]);
    }
}

template <int N> INLINE void sort(Key* keys) {
    if constexpr (N > 1) {
        sort<N / 2>(keys);
        sort<N / 2>(keys + N / 2);
        merge_halves<N, 1>(keys);
    }
}

struct List {
    Key keys[K];

    // Laid against the list's tail in reverse, a sorted run leaves the best K in an order that falls and then rises.
    template <int N, class Run> INLINE void take_sorted(Run run) {
        UNROLL
        for (int i = 0; i < N; ++i) keys[K - 1 - i] = max(keys[K - 1 - i], run(i));
        UNROLL
        for (int distance = K / 2; distance; distance /= 2) {
            UNROLL
            for (int i = 0; i < K; ++i)
                if (!(i & distance)) order(keys[i], keys[i + distance]);
        }
    }

    // In sorted runs. The compiler drops the work for the zeros that fill up the last.
    template <int N, class KeyOf> INLINE void take(KeyOf key_in) {
        constexpr int RUN = K < 16 ? K : 16;
        for_each_constant<(N + RUN - 1) / RUN>([&](auto number) {
            constexpr int FIRST = decltype(number)::VALUE * RUN;
            Key run[RUN];
            UNROLL
            for (int i = 0; i < RUN; ++i) run[i] = FIRST + i < N ? key_in(FIRST + i) : Key(0);
            sort<RUN>(run);
            take_sorted<RUN>([&](int i) { return run[i]; });
        });
    }
};

// A block's lists in shared memory. Each piece's first lane comes first, so that the threads that merge are dense.
struct Lists {
    const Params& p;

    INLINE Key& at(u32 list, u32 place) const { return shared_memory<Key>()[place * p.pitch + list]; }

    INLINE void put(u32 list, const List& from) const {
        UNROLL
        for (int i = 0; i < K; ++i) at(list, i) = from.keys[i];
    }

    // Afterwards, list i is the best of the block's piece i.
    INLINE void merge(u32 own, const List& list) const {
        put(own, list);
        __syncthreads();
        NO_UNROLL
        for (u32 half = blockDim.x / 2; !ALONE && half >> p.log2_per_block; half /= 2) {
            if (threadIdx.x < half) {
                List one;
                UNROLL
                for (int i = 0; i < K; ++i) one.keys[i] = at(threadIdx.x, i);
                one.take_sorted<K>([&](int i) { return at(threadIdx.x + half, i); });
                put(threadIdx.x, one);
            }
            __syncthreads();
        }
    }
};

// The best of the vectors vector_of(first), vector_of(first + step) … below `end`.
template <int Loads, bool Delegates, bool Once, class Locate>
INLINE List best_of(const Row& row, Index first, Index step, Index end, Locate vector_of) {
    List list{};
    NO_UNROLL
    for (; first < end; first += Loads * step) {
        Index vectors[Loads];
        Row::Item items[Loads];
        UNROLL
        for (int i = 0; i < Loads; ++i) vectors[i] = vector_of(first + i * step < end ? first + i * step : first);
        if constexpr (Once && !PACKED) {  // the batch holds the row's end, and only that vector need be guarded
            UNROLL
            for (int i = 0; i < Loads; ++i) items[i] = row.fetch(vectors[i]);
        } else {
            row.fetch(items, [&](int i) { return vectors[i]; });
        }
        constexpr int EACH = Delegates ? 1 : WIDTH;
        list.take<Loads * EACH>([&](int number) {
            const int i = number / EACH;
            const Key key = Delegates ? row.delegate(row.best(items[i], vectors[i]), vectors[i])
                                      : row.key(items[i], vectors[i], number % EACH);
            return EVEN || first + i * step < end ? key : Key(0);
        });
        if (Once) break;
    }
    return list;
}

TOPK_KERNEL {
    // The thread's number holds its lane from bit `log2_across` on: neighbours take neighbouring rows below that.
    const u32 lanes = ALONE ? 1 : 1 << p.log2_lanes, across = 1 << p.log2_across, per_block = 1 << p.log2_per_block;
    const u32 lane = threadIdx.x >> p.log2_across & (lanes - 1);
    const u32 in_block = ALONE ? threadIdx.x : (threadIdx.x & (across - 1)) | (threadIdx.x >> p.log2_lanes & -across);
    const Index first_piece = Index(blockIdx.x) << p.log2_per_block, all_pieces = p.row_count.value * p.pieces;
    const Piece piece(min(first_piece + in_block, all_pieces - 1), p);
    const Row row(x, piece.row, p);
    const Lists lists{p};
    const u32 own = lane * per_block + in_block;

    const Index start = piece.start(p), end = piece.end(row.vectors(), p);
    List list = best_of<LOADS, DELEGATES, ONCE>(row, start + lane, lanes, end, [](Index vector) { return vector; });
    if constexpr (DELEGATES) {
        lists.merge(own, list);
        list = best_of<SECOND_LOADS, false, false>(row, lane, lanes, min(p.k, end - start), [&](Index place) {
            return row.vector_at(position_in(lists.at(in_block, place)));
        });
        __syncthreads();
    }

    const Results results{x, values, indices, scratch, p};
    if constexpr (WRITES_OWN) {
        if (first_piece + in_block >= all_pieces) return;
        UNROLL
        for (int place = 0; place < K; ++place)
            if (place < p.k) results.write(piece, place, list.keys[place]);
        return;
    }
    // Threads go in the order of the results in memory.
    lists.merge(own, list);
    NO_UNROLL
    for (u32 i = threadIdx.x; i < p.k * per_block; i += blockDim.x) {
        const u32 list = p.places_first ? p.places.quotient(i) : i & (per_block - 1);
        const u32 place = p.places_first ? i - list * p.k : i >> p.log2_per_block;
        if (first_piece + list < all_pieces) results.write(Piece(first_piece + list, p), place, lists.at(list, place));
    }
}
