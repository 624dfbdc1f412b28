// How `private` shares out its work. A *bucket* is as many sets as a warp can keep: those of a range of groups, if the
// items have been DEALT by group, and else those of a strip of columns. A warp takes a *chunk* of the items. Where
// several chunks meet a bucket, each leaves a part for every set.
#pragma once
#include "index/sort_runs.cuh"
#include "segments/shelf.cuh"

// What one chunk has of one bucket.
struct Share {
    Index bucket, first_chunk, chunks;  // all that meet the bucket
    Index start, end;

    // Dealt buckets lie along a path, each with its items and then a stretch that stands for writing its sets.
    template <class P> static INLINE Index on_path(Index bucket, u8* scratch, const P& p) {
        return Dealt<P>{scratch, p}.start_of(bucket) + bucket * p.bucket_cost;
    }

    template <class P> static INLINE Index bucket_at(Index point, u8* scratch, const P& p) {
        return last_within(0, p.buckets, point, [&](Index bucket) { return on_path(bucket, scratch, p); });
    }

    template <class P> static INLINE Share of(Index bucket, Index chunk, u8* scratch, const P& p) {
        Index start = 0, count = p.items, opens = 0;
        if constexpr (DEALT) {
            const Dealt<P> dealt{scratch, p};
            start = dealt.start_of(bucket), count = dealt.start_of(bucket + 1) - start;
            opens = start + bucket * p.bucket_cost;
        }
        const Index first_chunk = p.chunk.quotient(opens), last_chunk = p.chunk.quotient(opens + count - (count > 0));
        const auto before = [&](Index one) { return start + min(max(one * p.chunk.value, opens) - opens, count); };
        return {bucket, first_chunk, last_chunk - first_chunk + 1, before(chunk), before(chunk + 1)};
    }

    template <class P> INLINE Index first_group(const P& p) const { return DEALT ? bucket * p.groups : 0; }
    template <class P> static INLINE u32 log2_across(const P& p) { return DEALT ? 0 : p.log2_across; }

    // Along the path, each part is of a later chunk or bucket than the last, and a chunk leaves two at most.
    template <class P> INLINE Shelf<1> parts(Index chunk, u8* scratch, const P& p) const {
        const Index slot = DEALT ? chunk + min(bucket, chunk + (chunk == first_chunk)) : chunk * p.buckets + bucket;
        return {in_scratch<u32>(scratch, p.parts_at) + u64(slot) * u32(p.part_sets * Shelf<1>::WORDS),
                u32(p.part_sets)};
    }

    // A *cell* is a group and one of the lanes that lie across the strip. Each has `width` columns.
    template <class P> INLINE u32 cells(const P& p) const {
        return min(p.groups, p.segments - first_group(p)) << log2_across(p);
    }

    template <class P> INLINE void write(u32 cell, u32 e, Sets<1> set, const Outputs& outputs, const P& p) const {
        const Index column = DEALT ? e : ((bucket << p.log2_across) + cell % (1u << p.log2_across)) * p.width + e;
        if (DEALT || column < p.row.count)
            outputs.write(first_group(p) + (cell >> log2_across(p)), p.row(column)[OUTPUT], set);
    }
};
