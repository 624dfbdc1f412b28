// A write of many updates to many cells, in two launches. `bucket_deal` puts each tile of updates in the order of
// their buckets, and `bucket_collect` gives a block one bucket, whose cells it keeps in shared memory, and that
// bucket's run of every tile.
//
// Buckets take turns at pieces of the table, in an order that changes each round, so that neither a busy region
// nor a regular stride falls to one of them.
//
// Long lines are taken in *sections* of a few, each with tiles and buckets of its own. Fewer buckets have longer runs.
#pragma once
#include "index/dealt.cuh"
#include "index/lanes.cuh"

struct Buckets {
    const Params& p;
    u8* scratch;
    Index section;

    // Where a bucket's updates lie in a tile.
    struct alignas(4) Run {
        u16 first, end;
    };

    template <class X> INLINE X* of_tile(Index tile, Index first, Index each) const {
        return reinterpret_cast<X*>(scratch) + first + (section * p.tiles.value + tile) * each;
    }
    INLINE Run* runs_of(Index tile) const { return of_tile<Run>(tile, p.runs, count()); }
    INLINE Dealt* amounts_of(Index tile) const { return of_tile<Dealt>(tile, p.amounts, p.dealt); }
    INLINE Place* places_of(Index tile) const { return of_tile<Place>(tile, p.places, p.dealt); }

    // From here on, cells count from this one.
    INLINE Index first_cell() const { return section * p.section_cells; }
    INLINE u32 count() const { return 1u << p.bucket_bits; }
    INLINE u32 turn(u32 number, u32 round) const { return (number ^ hash(round, p.bucket_bits)) & (count() - 1); }
    INLINE u32 round_of(Index cell) const { return cell / PIECE >> p.bucket_bits; }
    INLINE u32 bucket_of(Index cell) const { return turn(cell / PIECE, round_of(cell)); }
    INLINE u32 place_of(Index cell) const { return round_of(cell) * PIECE + cell % PIECE; }
    // `place` counts from the start of the piece of `first_round`.
    INLINE Index cell_at(u32 bucket, u32 first_round, u32 place) const {
        const u32 round = first_round + place / PIECE;
        return ((Index(round) << p.bucket_bits) + turn(bucket, round)) * PIECE + place % PIECE;
    }
};
