// Reduces by group with no sort, where each warp has room in shared memory for all of the groups' sets. Lanes that meet
// at a set take turns in the order of their items, so any instruction serves and the bits repeat. Few groups get many
// copies, so that lanes seldom meet.
#include "segments/sets.cuh"

using Set = Sets<1>;

// How many earlier lanes have this lane's key.
INLINE u32 turn_of(u32 key, bool exists) {
    u32 peers = ballot(exists);
    UNROLL
    for (int bit = 0; bit < KEY_BITS; ++bit) {
        const u32 set = ballot(key >> bit & 1);
        peers &= key >> bit & 1 ? set : ~set;
    }
    return __popc(peers & ((1u << lane_in_warp()) - 1));
}

SEGMENT_KERNEL {
    const Cuts cuts = CUTS;
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const u32 columns = p.row.count, cells = p.segments * columns, copies = 1u << p.log2_copies;
    Set* sets = shared_memory<Set>();
    Set* own_sets = sets + (warp * cells << p.log2_copies);
    for (u32 n = lane; n < cells << p.log2_copies; n += WARP) own_sets[n] = Set::null_accumulator();
    __syncwarp();

    const u32 down = WARP >> p.log2_across, column = lane % (1u << p.log2_across), row = lane >> p.log2_across;
    const u32 copy = row % copies;
    const Element* own_x = x + p.row(min(column, columns - 1))[INPUT];
    const Index per_batch = down * LOADS;
    NO_UNROLL
    for (Index first = (Index(blockIdx.x) * warps + warp) * per_batch; first < p.items;
         first += Index(gridDim.x) * warps * per_batch) {
        Pick given[LOADS];
        Element values[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index item = min(first + i * down + row, p.items - 1);
            given[i] = cuts.fetch_pick(item);
            values[i] = own_x[Offset(item * p.item_stride)];
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const Index item = first + i * down + row, group = cuts.resolve(given[i]);
            const bool exists = item < p.items && column < columns && group != NOWHERE;
            const u32 key = ((u32(group) * columns + column) << p.log2_copies) + copy;
            const auto take = [&] {
                Set set = own_sets[key];
                const T batch[1] = {convert<T>(values[i])};
                Op::reduce(set.of[0], batch, positions<true, false>([&](u32) { return item; }));
                ++set.count;
                own_sets[key] = set;
            };
            if constexpr (TAKES_TURNS) {
                const u32 own_turn = turn_of(key, exists);
                NO_UNROLL
                for (u32 turn = 0; ballot(exists && own_turn >= turn); ++turn) {
                    if (exists && own_turn == turn) take();
                    __syncwarp();
                }
            } else if (exists) {
                take();
            }
        }
    }
    __syncthreads();

    // As many threads to a cell as it has copies in a warp.
    NO_UNROLL
    for (u32 first = 0; first < cells << p.log2_copies; first += blockDim.x) {
        const u32 key = first + threadIdx.x;
        const bool exists = key < cells << p.log2_copies;
        Set set = Set::null_accumulator();
        for (u32 from = 0; from < warps && exists; ++from)
            set = Set::fuse_accumulators(set, sets[(from * cells << p.log2_copies) + key]);
        set = warp_reduce<Set>(set, copies);
        if (exists && key % copies == 0)
            reinterpret_cast<Set*>(scratch)[blockIdx.x * cells + (key >> p.log2_copies)] = set;
    }
}
