// A write to a table too large for its atomics to stay in L2, in two launches and with no global atomics.
// `bucket_deal` puts each tile of updates in the order of their buckets, and `bucket_collect` gives a block one
// bucket, whose cells fit in shared memory, and that bucket's run of every tile.
//
// Buckets take turns at pieces of the table, in an order that changes each round, so that neither a busy region
// nor a regular stride falls to one of them.
#pragma once
#include "index/lanes.cuh"
#include "index/store.cuh"

struct Buckets {
    const Params& p;
    u8* scratch;

    // Where a bucket's updates lie in a tile.
    struct alignas(4) Run {
        u16 first, length;
    };

    INLINE Run* runs_of(Index tile) const { return reinterpret_cast<Run*>(scratch) + p.runs + (tile << p.bucket_bits); }
    INLINE Accumulator* amounts() const { return reinterpret_cast<Accumulator*>(scratch); }
    INLINE u16* places() const { return reinterpret_cast<u16*>(scratch) + p.places; }

    INLINE u32 count() const { return 1u << p.bucket_bits; }
    INLINE u32 turn(u32 number, u32 round) const { return (number ^ hash(round, p.bucket_bits)) & (count() - 1); }
    INLINE u32 round_of(u32 cell) const { return cell / PIECE >> p.bucket_bits; }
    INLINE u32 bucket_of(u32 cell) const { return turn(cell / PIECE, round_of(cell)); }
    INLINE u32 place_of(u32 cell) const { return round_of(cell) * PIECE + cell % PIECE; }
    INLINE u32 cell_at(u32 bucket, u32 place) const {
        const u32 round = place / PIECE;
        return ((round << p.bucket_bits) + turn(bucket, round)) * PIECE + place % PIECE;
    }
};
