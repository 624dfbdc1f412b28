// Fuses the parts of the segments that were cut, in a fixed order. A block has a warp for each of a few neighbouring
// chunks of a strip. The warps at a segment's cuts share its columns; or if it has many cuts, the blocks do.
// A wide strip has SLICES such blocks, each for SLOTS of its columns.
#include "collective/block.cuh"
#include "segments/path.cuh"

constexpr u32 WARPS = MAX_THREADS / WARP;

// For the segment that is cut at the start of `chunk`. One worker, of Threads threads, stands at every Every-th cut.
template <u32 Threads, u32 Every, class Done>
INLINE void fuse_cut(Index chunk, Cut record, const Parts& parts, const Params& p, Done done) {
    const Index first_chunk = record.first(chunk), last_chunk = record.last(chunk, p), cuts = last_chunk - first_chunk;
    if (record.segment == p.segments || (cuts > FEW_CUTS) != (Threads > WARP)) return;
    const u32 workers = last_chunk / Every - first_chunk / Every, worker = chunk / Every - first_chunk / Every - 1;
    const u32 share = max(u32(SLOTS) >> (31 - __clz(workers)), 1u), log2_across = 31 - __clz(min(share, Threads));
    const u32 across = 1u << log2_across, members = Threads >> log2_across,
              member = threadIdx.x % Threads >> log2_across;

    NO_UNROLL
    for (u32 first = worker * share; first < min((worker + 1) * share, u32(SLOTS)); first += across) {
        const u32 slot = blockIdx.x % SLICES * SLOTS + first + threadIdx.x % across;
        Sets<1> set[] = {fuse_own_parts(member, members, slot < STRIP ? cuts + 1 : 0, [&](Index number) {
            const Index from = first_chunk + number;
            return Sets<1>{{parts.get(from, number < cuts, slot)}, parts.count(from, number < cuts)};
        })};
        if constexpr (Threads > WARP) block_all_reduce<Sets<1>>(set, member, members, across);
        else set[0] = warp_all_reduce<Sets<1>>(set[0], members, across);
        if (slot < STRIP && member == 0) done(record.segment, last_chunk, slot, set[0]);
    }
}

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    const Task task(blockIdx.x / SLICES, p);
    const Parts parts{scratch, task.strip, p};
    const Index blocks_chunk = task.chunk * WARPS,
                own_chunk = min(blocks_chunk + threadIdx.x / WARP, p.chunks.value - 1);
    const Cut blocks_record = parts.record(blocks_chunk), own_record = parts.record(own_chunk);
    if (FAULTS.seen_before_launch()) return;
    const auto done = [&](Index segment, Index last_chunk, u32 slot, Sets<1> set) {
        const u32 column = column_of_slot(slot);
        if (NORMALISES) parts.put(last_chunk, false, slot, set.of[0]), parts.any_cut() = true;
        else if (column < task.columns) OUTPUTS.write(segment, task.column(p, column)[OUTPUT], set);
    };
    if (own_chunk == blocks_chunk + threadIdx.x / WARP) fuse_cut<WARP, 1>(own_chunk, own_record, parts, p, done);
    fuse_cut<MAX_THREADS, WARPS>(blocks_chunk, blocks_record, parts, p, done);
}
