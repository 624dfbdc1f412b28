// For short rows, and any k. A block ranks a tile of rows into shared memory, and then one thread plays each row's
// tournament: the vectors' best keys meet in pairs, and each match keeps its loser. When a winner has been taken, the
// next best of its vector replays the LEVELS matches on its way up. The work does not depend on the data.
//
// Here a key's position counts from the start of the row's first vector, so it includes the skew.
#include "core/tiles.cuh"
#include "topk/rows.cuh"

using Leaf = Vector<Bits, WIDTH>;

// One row's part of shared memory. PITCH rows lie side by side, so threads never meet in a bank.
struct Tournament {
    static constexpr int PIECES = Leaf::BYTES / Leaf::ALIGNMENT, PER_PIECE = WIDTH / PIECES;
    static constexpr u32 KEY_PITCH = PITCH * sizeof(Key);
    u32 row;
    const Params& p;

    // The match between vectors a … b − 1 and b … has number b. Number 0 is the winner's, and the last is a bye.
    INLINE u32 offset_of(u32 match) const { return match * KEY_PITCH + row * u32(sizeof(Key)); }
    static INLINE Key& key(u32 offset) { return *reinterpret_cast<Key*>(shared_memory<u8>() + offset); }
    INLINE Key& match(u32 number) const { return key(offset_of(number)); }

    INLINE Bits* piece(u32 vector, int i) const {
        return shared_memory<Bits>() + u32(p.first_leaf) + ((vector * PIECES + i) * PITCH + row) * PER_PIECE;
    }

    INLINE void enter(u32 vector, Leaf ranks) const {
        UNROLL
        for (int i = 0; i < PIECES; ++i)
            store(piece(vector, i), Vector<Bits, PER_PIECE>::of([&](int j) { return ranks[i * PER_PIECE + j]; }));
        match(vector) = tree<WIDTH>([&](int i) { return key_at(ranks, i, i); }, max<Key>) - Key(vector * WIDTH);
    }

    INLINE Key winner_after(Key last) const {
        const u32 vector = u32(position_in(last)) / WIDTH;
        Vector<Bits, PER_PIECE> ranks[PIECES];
        UNROLL
        for (int i = 0; i < PIECES; ++i) ranks[i] = load<PER_PIECE>(piece(vector, i));
        u32 offsets[LEVELS];
        Key losers[LEVELS];
        UNROLL
        for (int level = 0; level < LEVELS; ++level) {
            const u32 bit = KEY_PITCH << level;
            offsets[level] = min((offset_of(vector) & ~(bit - KEY_PITCH)) | bit, offset_of(p.vectors));
            losers[level] = key(offsets[level]);
        }
        // Less the last winner, the keys below it wrap round to the top.
        const Key own_last = last + Key(vector * WIDTH);
        const auto below = [&](int i) { return key_at(ranks[i / PER_PIECE], i % PER_PIECE, i) - own_last; };
        Key next = last + tree<WIDTH>(below, max<Key>);
        if (next >= last) next = 0;
        UNROLL
        for (int level = 0; level < LEVELS; ++level) {
            order(next, losers[level]);
            key(offsets[level]) = losers[level];
        }
        return next;
    }
};

// The tile's results, in the order of the output. Gaps keep neighbouring rows' out of each other's banks.
INLINE Key& result_slot(u32 number, const Params& p) {
    return shared_memory<Key>()[u32(p.first_result) + number + (number >> u32(p.log2_between_gaps))];
}

INLINE void enter_vectors(const Row& row, Tournament tournament, u32 lane, u32 lanes, const Params& p) {
    NO_UNROLL
    for (u32 first = lane; first < p.vectors; first += LOADS * lanes) {
        // Vectors past the end repeat the last one, which spares each a branch.
        const auto vector_of = [&](int i) { return min(first + i * lanes, u32(p.vectors) - 1); };
        Row::Item items[LOADS];
        row.fetch(items, vector_of);
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            tournament.enter(vector_of(i), row.padded(ranks_of(items[i]), vector_of(i), Bits(0)));
    }
    if (lane == 0) tournament.match(p.vectors) = 0;
}

TOPK_KERNEL {
    constexpr int SLOT = 3;
    const auto origin = tile_origin<3>(blockIdx.x, p);
    const u32 lanes = 1 << p.log2_lanes, across = 1 << p.log2_across;

    // The thread's number holds its lane from bit `log2_across` on: neighbours take neighbouring rows below that.
    const u32 read = (threadIdx.x & (across - 1)) | (threadIdx.x >> p.log2_lanes & -across);
    if (read < p.box.count)
        enter_vectors(Row(x, origin + p.box(read), p), {read, p}, threadIdx.x >> p.log2_across & (lanes - 1), lanes, p);
    __syncthreads();

    const u32 lane = threadIdx.x / PITCH;
    const Tournament tournament{threadIdx.x % PITCH, p};
    UNROLL
    for (int level = 0; level < LEVELS; ++level) {
        NO_UNROLL
        for (u32 second = (2 * lane + 1) << level; second < p.vectors; second += 2 * lanes << level)
            order(tournament.match(second - (1 << level)), tournament.match(second));
        __syncthreads();
    }

    const Results results{x, values, indices, scratch, p};
    // Blocks differ in which lane plays, or all of an SM's players might fall to the same warp scheduler.
    const bool plays = lane == (blockIdx.x * 0x9e3779b1 >> 24 & (lanes - 1)) && tournament.row < p.box.count;
    if (WRITES_OWN && !plays) return;
    const auto in_box = p.box(tournament.row);
    const auto at = origin + in_box;
    const Index skew = Row(x, at, p).skew;
    Key winner = plays ? tournament.match(0) : Key(0);

    // Results go out in rounds, which leaves more of shared memory to rows.
    NO_UNROLL
    for (u32 first = 0; first < p.k; first += p.per_round) {
        const u32 count = ROUNDS ? min(p.per_round, p.k - first) : p.k;
        NO_UNROLL
        for (u32 place = 0; plays; winner = tournament.winner_after(winner)) {
            if (ROUNDS && place == count) break;
            // Padding before the row's start beats the worst value in a tie. That after its end never wins.
            if (PACKED && RAGGED && position_in(winner) < skew) continue;
            const Key key = winner + Key(skew);
            if constexpr (WRITES_OWN)
                results.write(at[VALUES] + Offset(place * p.value_step), at[INDICES] + Offset(place * p.index_step),
                              key, [&] { return at[INPUT]; });
            else result_slot(in_box[SLOT] + place * p.slot_step, p) = key;
            if (first + ++place == p.k) break;
        }
        if (WRITES_OWN) return;
        __syncthreads();
        const Offset value_at = origin[VALUES] + Offset(first * p.value_step);
        const Offset index_at = origin[INDICES] + Offset(first * p.index_step);
        NO_UNROLL
        for (u32 number = threadIdx.x; number < p.places.count; number += blockDim.x) {
            const auto to = p.places(number);
            if (ROUNDS && to[2] >= count) continue;
            results.write(value_at + to[0], index_at + to[1], result_slot(number, p),
                          [&] { return origin[INPUT] + p.rows_of_places(number)[0]; });
        }
        if (!ROUNDS) return;
        __syncthreads();
    }
}
