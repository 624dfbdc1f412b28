"""The indexing planner's thresholds. They come from experiments on an H100, and none names a shape."""

from warpfold.architectures import KIB, MIB, DeviceSpec
from warpfold.policy import SECTOR_BYTES, THREADS
from warpfold.space import floor_power_of_two

# Items in flight for each thread.
LOADS = 8  # about 96 bytes of indices and values
WIDE_LOADS = 4  # of vectors, or with several index arrays, which take more registers
NARROW_ITEM_BYTES = 4  # up to here, a read needs LOADS to have enough in flight

LONG_RUN, RUNS_PER_BREAK = 32 * LOADS, 4  # a warp's batch; and so many of them to one that spans two runs
MERGED_ROW = 12  # elements; a warp has too few longer rows for their runs to be worth merging

# Of L2, for a table that is read at random. A smaller one stays there anyway, and little of a larger one can.
CROWDED_L2_SHARES = (1 / 8, 2)

# Choosing a strategy.
STAGE_FROM_ITEMS = 1 << 18  # with fewer, a read is over before staging could help
STAGE_FROM_SLOTS_PER_PICK = 4  # with more slots to a pick, most of a staged line would go unused
NARROW_COPIES_PER_PICK = 2  # unaligned bytes staged one by one, in the time of a scattered load; twice as many halves
SHORT_LINE_SLOTS, SHORT_LINE_BYTES = 4, 8 * SECTOR_BYTES  # interleaved or not: a warp's picks then share cache lines
PICKS_PER_FAR_SLOT = 4  # where lines interleave, each slot is a sector of its own, which so many picks repay
BOXES_FROM_ITEMS = 1 << 20  # fewer stay in L2 in any order
BOX_ITEMS, NEAR_LINES = THREADS * LOADS, THREADS  # a block's batch; the lines whose sectors L1 keeps for a read
CROSSED_ROW_BYTES = 8 * SECTOR_BYTES  # that a warp's picks go along, before it takes the next ones
PALETTE_BYTES = KIB  # a table of so few cache lines gains from vectors alone, and not from the order of its reads
# Shifting a vector into place costs about as much as moving four pieces, and twice that where it has two rows' items.
SHIFTED_PIECE_BYTES, SHIFTED_FROM_PIECES, SHIFTED_LOADS = 2, 16, 2
SHIFTED_FROM_ITEMS = 1 << 20  # fewer are bound by latency
# A sort is about ten launches. From this many items on, its wide row loads repay them: sooner where a line has
# more slots than updates, since a store would then be mostly empty.
SORT_FROM_ITEMS, SORT_FROM_SPARSE_ITEMS = 1 << 21, 1 << 18
# Rows of less than a sector. With the first so many items, a sort beats queues. It beats atomics with the second, if
# most rows get no update, or with so many bytes of accumulators.
SORTED_ROW, SORTED_SPARSE_ROW, SORTED_ROW_ACCUMULATOR_BYTES = 8, 3, 48
SORTED_FAR_ROW = 4  # items; where a store would crowd L2, shorter rows are better dealt into buckets
CROSSED_SLOTS_PER_UPDATE = 4  # up to here, a sort also pays for rows that lie together in the values alone
SERIAL_BATCH = 16  # updates that a thread holds at once, comparing each pair
SERIAL_BATCHES = (2, 3, 4, 6, 8, 12, SERIAL_BATCH)  # the pairs go as the square, so a batch should fit closely
SERIAL_LINES_PER_UPDATE = 8  # with this many, the threads hide each other's waits
SERIAL_ROW_WIDTH = 2  # its loads are one element wide, so many rows that allow wider ones than this go elsewhere
TILED_FROM_UPDATES = 8  # of a short contiguous line; fewer do not repay clearing and scanning it
FAR_UPDATES_PER_SLOT = 3  # of an overwrite; with more, a second read of the indices costs more than a sector a winner
# Rows so long that a sort of their indices beats finding each item's slot. From three updates on, it also beats
# `serial`. Lanes may take a line each, against the order of memory, while that line is near the next.
LONG_ROW, LONG_ROWS_FROM_ITEMS, LONG_ROWS_FROM_UPDATES, NEAR_LINE_BYTES = 1024, 1 << 23, 3, 2 * SECTOR_BYTES
# A thread for each line: enough to fill the device, with room for their cells. With few updates, or many slots to
# clear and scan for each, `serial` does less.
OWNED_FROM_LINES, OWNED_LINE_BYTES, OWNED_FROM_UPDATES, OWNED_SLOTS_PER_UPDATE = 1 << 16, 320, 7, 1.5
ORDERED_LINES, ORDERED_UPDATES = 4096, 64  # against a sort, that many threads do; or any number, if they end soon
ORDERED_STEPS = 48  # updates and slots, against a sort of so few indices that it is one launch
# However few blocks there are, one tile's items end sooner than three launches would. Splits have those launches
# too, and with this many tiles still beat atomics, which would queue at their few cells.
QUICK_TILES = 4
WINDOWS_WITH_SPLITS = 2  # few lines do not repay reading their indices for more windows
WINDOWS_BEFORE_QUEUES, WINDOWS_BEFORE_BUCKETS = 2, 4  # more cost more than a trip through scratch

# A check that leaves the slots for the next kernel, which then need not read the indices again.
NARROWING = 4  # an index must be this many times a slot's size, as the slot is both written and read
NARROW_FROM_L2_SHARE = 0.25  # fewer indices are still in L2 the second time

# Stores in global memory.
CACHE_BYTES = 48 * KIB  # 4096 entries, with four blocks on an SM
MAX_CELLS_PER_ITEM = 8  # beyond this, filling and scanning a dense store costs more than hashing
SMALL_STORE = 1 << 16  # cells that are filled and scanned within a launch's own overhead
BUSY_STORE_UPDATES, QUIET_STORES_IN_L2 = 4, 3  # for each slot; with fewer, a store pays only if so many would fit
MAX_SWAPS = 32  # those that meet at a word take time as their number squared, unless most change nothing
EMPTY_CACHE_FROM_ITEMS = 1 << 14  # that share lines; with fewer, so many lines are in flight that no queue matters
SHORT_ROW = 32  # cells; a warp's batch then still reads eight neighbouring values of each

# Buckets.
BUCKETS_FROM_ITEMS = 1 << 16  # fewer make too few tiles to fill the device
# Against atomics that stay in L2 they gain a quarter. With fewer cells, indices often come sorted, in long runs,
# which the cache takes as fast as they can be read.
BUCKETS_IN_L2_FROM_ITEMS, BUCKETS_FROM_CELLS = 1 << 18, 1 << 17
# Items, which each cost a trip, where a store has one winner for their whole row; and where that is a hash table.
BUCKETED_OVERWRITE_ROW, BUCKETED_SPARSE_OVERWRITE_ROW = 3, 4
MIN_RUN = 4  # a bucket's updates in a tile, on average; for shorter runs, a second window is better
MAX_BUCKET_WINDOWS = 5  # each reads the bucket again; past this, a hash table in global memory is quicker
HOSTS_PER_THREAD = 2  # entries, so that most of a tile's first updates find one free
QUAD, COLLECTED_BYTES = 4, 96  # updates that a lane collects at once, and what it has in flight
BUCKET_PIECE = 128  # neighbouring cells that share a bucket: what a warp writes at a time
SECTION_BYTES = 8 * MIB  # of accumulators; the fewest buckets then leave room for three blocks on an SM
SECTION_TILES = 32  # so that its last one, which is not full, wastes little

# Queues.
QUEUES_FROM_ITEMS, QUEUED_PER_CELL = 1 << 22, 4  # fewer do not fill them once, or repay the store
QUEUE_BYTES, MAX_SHEETS = 48, 2  # a queue of two quads of 4-byte amounts, with their places and its tally
# Atomics get the share of the updates that L2 takes a little sooner than DRAM moves all of the bytes.
BYTES_PER_ATOMIC, MAX_ATOMICS_SHARE = 46, 2 / 3
LONGEST_TURN = 4  # times the shortest; the busy cells may have changed by then
HOST_COPIES = 4  # of a busy cell, so that few lanes of a warp meet at one

# Tiles in shared memory.
TILE_BYTES = 32 * KIB  # lets several blocks share an SM
TILE_ITEMS = 2 * THREADS * LOADS  # enough to outweigh a block's start and end
LONE_TILE_ITEMS = THREADS * LOADS  # one block takes so few at once, and needs no check ahead of it
SMALL_LOADS = 2  # for each thread of a problem too small to fill the device
SECTOR_INDICES = 4  # of 8 bytes, which lanes should load side by side
ROUNDED_SPLIT_WARPS = 4  # from here on, rounding a split up to whole warps wastes little
UPDATES_PER_COPY = 16  # each copy of a cell is cleared and fused, which this many updates repay
CARRIED_PER_SLOT = 8  # with more updates to a slot, fetching the winners beats reading every value
OWN_RUN_BYTES = 2 * SECTOR_BYTES  # a line's values; of shorter runs, most sectors are shared with the next line
MAX_WINDOWS = 8  # beyond this, reading the indices again costs more than a store in global memory
STRIPS_IN_L2 = 8  # the few that are in flight, with room for indices and results

# Sifting. Every block reads every index; so many take as long as a dense store's launches, or as a hash table's.
SIFTED_UPDATES, SIFTED_SPARSE_UPDATES = 6144, 12288
SIFTED_ITEMS, SIFTED_OVERWRITES = 1 << 20, 1 << 19  # more are better moved in vectors, which it has not
QUICK_TILE_BYTES = 16 * KIB  # a lone block clears and scans so much sooner than it could sift
SIFTED_STRIP = 8  # elements. A busy cell has only its row's strips to share it out, so they are narrow.
LEAST_CLASS = 64  # items; fewer would not repay another block's reading of the indices

# The shortcut for sorted indices. It costs other indices about 4 µs, which is a fifteenth of these many items' time.
SHORTCUT_FROM_ITEMS, SHORTCUT_FROM_SORTED_INDICES = 1 << 22, 1 << 21  # a sort costs for each index
# With fewer cells, sorted indices have long runs, which the strategies merge as fast as they read them.
SHORTCUT_FROM_CELLS, SHORTCUT_ITEMS_PER_CELL = 1 << 21, 8
SHORTCUT_ROW = 8  # elements; longer rows take most of the time, in any order
NEAR_L2_SHARE = 1 / 16  # updates whose cells lie within so much of it find them there, though the stretch moves on
BUSY_ONE_IN = 12  # if so many updates meet their cell again among a warp's, most of the others are busy too
ENDED_BYTES = 128  # of shared memory for a lane's results, which leaves room for four blocks
STEPPED_CELLS_PER_UPDATE = 16  # with more, most chunks would have a step too long for its byte

# The shortcut for indices near their neighbours. It costs others about 7 µs, a twentieth of these many items' time.
WINDOWS_FROM_ITEMS = 1 << 23
WINDOW_BYTES = 48 * KIB  # leaves room for four blocks
VISITS_PER_SLICE = 3  # with more, a trip through scratch is quicker than reading the values again for each
VISITS_ROOM = 16  # times a window's even share of the slices; a block with more would end long after the others

# Sorting.
TOTALS_BYTES = 32  # a thread; more costs more in occupancy than wider loads gain
PIECES_FROM_THREADS = 16  # that share a row; with fewer, their loads would not fill sectors
LIGHT_ROW_WIDTH = 4  # up to here the values, the table's rows and the wide totals leave room for four blocks


def batch_size(count: int, spec: DeviceSpec, most: int) -> int:
    """Small problems are bound by latency, and are best spread over half of the threads that there are."""
    return min(most, floor_power_of_two(2 * count // (spec.sm_count * spec.threads_per_sm)))
