// A write whose lines share their indices, and whose values lie along the lines. The indices have been sorted by cell
// once, into entries. A thread keeps the places of LOADS neighbouring entries of a period (see repeated.cuh), and sums
// the values at those places in many periods, from a copy in shared memory. There are no atomics, so results repeat.
#include "index/carry.cuh"
#include "index/sort.cuh"
#include "index/store.cuh"

constexpr Offset NO_TARGET = Offset(Index(1) << 8 * sizeof(Index) - 1);  // of a line's dropped entries

// What is the same in every period.
struct Share {
    u32 places[LOADS];  // among the staged values
    u32 ends;           // a bit for each entry that is its cell's last
    u32 first_total;    // the number of the first such cell, among the period's
    u32 warps_that_end;
};

struct Shared {
    Accumulator* totals;
    Accumulator* open_in_warp;
    Offset* targets;  // of the totals, from the period's start
    u32* ends_in_warp;

    INLINE Shared(const Params& p)
        : totals(shared_memory<Accumulator>()),
          open_in_warp(totals + p.most_totals),
          targets(reinterpret_cast<Offset*>(shared_memory<u8>() + p.targets_at)),
          ends_in_warp(reinterpret_cast<u32*>(targets + p.most_totals)) {}
};

// Also gives the number of cells that a line names, which all lines do alike.
INLINE Share find_share(u32& per_line, const Entry* entries, Shared shared, const Params& p) {
    Share share = {};
    Offset targets[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; ++i) {
        const Index number = threadIdx.x * LOADS + i, line = p.line_length.quotient(number);
        const Index along = number - line * p.line_length.value;
        const Entry entry = entries[along];
        const auto at = p.lines(within(line, p.lines.count));
        const bool is_last = along + 1 == p.line_length.value || entries[along + 1].cell != entry.cell;
        share.places[i] = at[VALUES] + Offset(entry.payload);
        share.ends |= u32(is_last && line < p.lines.count) << i;
        targets[i] = entry.cell == p.cells.count ? NO_TARGET : at[TABLE] + p.cells(entry.cell)[TABLE];
    }
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP, from_here = sum_from_here(u32(__popc(share.ends)));
    if (lane == 0) shared.ends_in_warp[warp] = from_here;
    __syncthreads();
    const u32 of_warp = lane < blockDim.x / WARP ? shared.ends_in_warp[lane] : 0;
    per_line = warp_sum(of_warp) / p.lines.count;
    share.first_total = warp_sum(lane <= warp ? of_warp : 0) - from_here;
    share.warps_that_end = ballot(of_warp);
    UNROLL
    for (int i = 0, total = share.first_total; i < LOADS; ++i)
        if (share.ends >> i & 1) shared.targets[total++] = targets[i];
    return share;
}

INDEXING_KERNEL {
    if (FAULTS.seen_before_launch()) return;
    const Shared shared(p);
    // CELL counts the lines from a period's first to the end of their axis.
    const auto lines_of = [&](auto at) { return u32(min(Index(at[CELL]), p.lines.count)); };
    const auto stage = [&](auto at) {
        const u32 absent = p.per_step.quotient(p.lines.count - lines_of(at)) * p.step_pace;
        return start_staging(values + at[VALUES], p.span - absent, p.staged_at);
    };
    const Value* staged = stage(p.periods(blockIdx.x));
    u32 per_line;
    const Share share = find_share(per_line, reinterpret_cast<const Entry*>(scratch) + p.first_entry, shared, p);
    const Carry carry(share.ends, share.warps_that_end);

    NO_UNROLL
    for (Index period = blockIdx.x; period < p.periods.count; period += gridDim.x) {
        finish_copies();
        Value given[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) given[i] = staged[share.places[i]];
        Accumulator open = Op::null_accumulator(), *total = shared.totals + share.first_total;
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            open = Op::fuse_accumulators(open, accumulator_of(given[i]));
            if (share.ends >> i & 1) *total++ = open, open = Op::null_accumulator();
        }
        const Accumulator earlier = carry.leave<Op>(open, shared.open_in_warp);
        __syncthreads();
        if (period + gridDim.x < p.periods.count) staged = stage(p.periods(period + gridDim.x));
        if (share.ends) carry.add<Op>(shared.totals + share.first_total, earlier, shared.open_in_warp);
        __syncthreads();
        const auto at = p.periods(period);
        const auto total_of = [&](u32 n) {
            return shared.targets[n] == NO_TARGET ? Op::null_accumulator() : shared.totals[n];
        };
        const auto locate = [&](u32 n) { return Offsets<2>{{0, at[TABLE] + shared.targets[n]}}; };
        commit_own(lines_of(at) * per_line, total_of, locate, table, values, p);
    }
}
