// Combines the updates of one window in shared memory, and writes its cells. A block takes one *piece* of each row:
// the elements that lie together. The blocks with the other pieces are its neighbours. local.cuh has the other terms.
#include "index/local.cuh"
#include "index/runs.cuh"
#include "index/store.cuh"

constexpr u32 PIECE = RUN_STEP, VISITS = LOADS / PIECE;  // in a warp's batch

INDEXING_KERNEL {
    if (IS_SKIPPED || FAULTS.seen_before_launch()) return;
    const Windows windows{p, scratch};
    const Index window = p.pieces_of_row.quotient(blockIdx.x);
    const auto piece = p.pieces(p.pieces_of_row.remainder(blockIdx.x));
    const Store totals(shared_memory<u8>(), p);
    const u32 count = windows.tally(window), step = blockDim.x / WARP * VISITS, lane = lane_in_warp();
    const auto fetch_visit = [&](u32 first, u32 end) {
        return windows.visit(window, within(first + lane % VISITS, end));
    };
    u32 first = threadIdx.x / WARP * VISITS;
    Visit ahead = fetch_visit(first, p.most_visits);  // along with their count
    if (!count) return;
    totals.clear_in_block();
    __syncthreads();
    NO_UNROLL
    for (; first < count; first += step) {
        const Visit own = first + lane < count ? ahead : Visit{};
        ahead = fetch_visit(first + step, count);
        Index cells[LOADS];
        Accumulator amounts[LOADS];
        const auto in_slice = [&](int i) { return i % PIECE * WARP + lane; };
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Visit visit = shuffle_from(own, i / PIECE);
            const Index slice = Index(visit.slice) * WARP;
            const u32 update = in_slice(i) / PIECE;
            const auto at = piece + p.items(within(slice * PIECE + in_slice(i), p.items.count));
            cells[i] = visit.lanes >> update & 1 ? windows.place(slice + update) : NOWHERE;
            amounts[i] = amount_of(values[at[VALUES]], at[UPDATE] + 1);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (cells[i] != NOWHERE) cells[i] = cells[i] * PIECE + in_slice(i) % PIECE;
        Runs(cells).merge(cells, amounts);
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (cells[i] != NOWHERE) Op::fuse_atomically(totals.totals + cells[i], amounts[i]);
    }
    __syncthreads();
    const auto locate = [&](u32 entry) { return piece + p.cells(window * totals.size + entry); };
    commit_own(totals.size, [&](u32 entry) { return totals.totals[entry]; }, locate, table, values, p);
}
