// Brings a store that lies in several parts to the table, unless a bad index was seen. A few lanes share each cell's
// parts, and fuse them in a fixed order.
#include "collective/warp.cuh"
#include "index/update.cuh"

INDEXING_KERNEL {
    const bool has_fault = FAULTS.seen_before_launch();  // asked along with the parts, and not ahead of them
    const u32 across = WARP / p.sharers, sharer = lane_in_warp() / across;
    const Index own = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / WARP * across + lane_in_warp() % across;
    const Index cell = within(own, p.cells.count);
    T* target = table + p.cells(cell)[TABLE];
    const T old = sharer == 0 && own == cell ? *target : T{};
    const auto part = [&](u64 number) {
        return reinterpret_cast<Accumulator*>(scratch)[number * p.cells.count + cell];
    };
    const Accumulator total =
        warp_reduce<Op>(fuse_stored<Op, LOADS>(sharer, p.sharers, p.parts, part), p.sharers, across);
    if (sharer == 0 && own == cell && !has_fault && !is_untouched(total)) *target = updated(old, total);
}
