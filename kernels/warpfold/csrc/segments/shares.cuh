// How `private` shares out its work. A *bucket* is as many sets as a warp can keep: those of a range of groups, if the
// items have been DEALT by group, and else those of a strip of columns. A warp takes a piece of one bucket's items.
// Where there are several pieces, each leaves a part for every set.
#pragma once
#include "index/sort_runs.cuh"
#include "segments/sets.cuh"

struct Share {
    Index bucket, number, pieces, start, end;
    Index first_slot;  // of the bucket's parts

    template <class P> static INLINE Share of(Piece piece, const P& p) {
        const Index count = piece.bucket_end - piece.bucket_start, done = min(piece.number * p.piece.value, count);
        const Index start = piece.bucket_start + done, pieces = p.piece.quotient(count + p.piece.value - 1);
        return {piece.bucket,
                piece.number,
                max(pieces, Index(1)),
                start,
                start + min(count - done, p.piece.value),
                p.piece.quotient(piece.bucket_start)};
    }

    template <class P> static INLINE Share of_task(Index task, u8* scratch, const P& p) {
        if constexpr (DEALT) return of(Dealt<P>{scratch, p}.piece_of(task), p);
        else return of({p.strips.remainder(task), p.strips.quotient(task), 0, p.items}, p);
    }

    template <class P> INLINE Index first_group(const P& p) const { return DEALT ? bucket * p.groups : 0; }
    template <class P> INLINE Index first_column(const P& p) const { return DEALT ? 0 : bucket * p.columns; }
    template <class P> INLINE u32 cells(const P& p) const {
        return min(p.groups, p.segments - first_group(p)) * p.columns;
    }

    // Within a piece's length, there start at most one later piece and one first piece that has a later one.
    template <class P> INLINE Sets<1>* parts(Index piece, u8* scratch, const P& p) const {
        Index slot;
        if constexpr (DEALT) slot = 2 * (first_slot + piece) + (piece == 0);
        else slot = piece * p.strips.value + bucket;
        return in_scratch<Sets<1>>(scratch, p.parts_at) + u64(slot) * u32(p.groups * p.columns);
    }

    template <class P> INLINE void write(u32 group, u32 column, Sets<1> set, const Outputs& outputs, const P& p) const {
        if (first_column(p) + column < p.row.count)
            outputs.write(first_group(p) + group, p.row(first_column(p) + column)[OUTPUT], set);
    }
};
