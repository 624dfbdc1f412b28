"""The reduction planner's thresholds. They come from experiments on an H100, and none names a shape."""

from warpfold.architectures import KIB, MIB

# Scratch memory is a share of the input, within these. The cap keeps offsets into it within 32 bits.
SCRATCH_SHARE, LEAST_SCRATCH_LIMIT, MOST_SCRATCH_LIMIT = 100, 8 * MIB, 1024 * MIB

# Choosing a traversal.
MAX_STAGED_OUTPUT_BYTES = 2 * KIB  # longer rows keep a warp busy with wide loads where they lie
STAGED_GAP_SHARE = 8  # staging reads the gaps too: at most one byte of gap for this many of values
LEAST_TILE_BYTES = 4 * KIB  # a smaller tile does not repay a block's start
RAGGED_ROW_BYTES = KIB  # in a longer row, a last batch that is not whole is lost among the others
LEAST_LAYER_TILE_BYTES = 2 * KIB  # a tile's layers share that start
LEAST_LAYER_VALUES = 7  # of a set; fewer narrow ones do not repay a layer's barriers
LAYERED_SETS_PER_SM = 512  # with so many, staging is quicker than reading the runs where they lie
LEAST_LAYER_BYTES_PER_SM = 8 * KIB  # layers are staged in turn, so one must be enough to have in flight
MIN_FOLDED_ROWS = 32  # with fewer, the parts would be a large share of the traffic
DEEP_ROWS = 512  # however short they are, they then give each of a block's layers a batch
MIN_FUSED_ROWS = 12  # with fewer, a block spends more on fusing its folded columns than on reading them
COLUMN_BYTES_PER_FUSED_BYTE = 3  # so narrow items with large accumulators need more rows than that
UNFOLDED_RUN_PER_ROW = 3  # items; such sets are then quicker read along their runs
FOLDED_PARTS_SHARE = 32  # folded rows leave at most one byte of parts for this many of input
JOINED_RUN_BYTES, MAX_JOINED_BYTES = 128, KIB  # a longer run is read well as it is; a block spans the second in words
UNALIGNED_JOIN_WASTE = 0.25  # rows that start within a word cost about as much as reading this share twice
MAX_WHOLE_FOLD_BYTES = KIB  # rows that lie together in less are too few for a block to go down
TINY_RUN_BYTES = 12  # longer runs put a warp's loads of single items in too many cache lines
CRAWLING_LOAD_BYTES, CRAWLING_INPUT_BYTES = 4, 16 * MIB  # narrower loads of more input lose more than a launch costs
STORED_LINE_BYTES = 128  # traffic that hides a store to one more line; L2 takes about half as long over that
MAX_TILED_RUN_BYTES = 48  # a lane reads its run an element at a time, so a warp's loads touch ever more lines

# All traversals.
LEAST_LOADS, MOST_VECTOR_LOADS, MOST_LOADS = 4, 8, 16  # a batch: enough to hide latency, few enough for registers
SMALL_ACCUMULATOR_BYTES, MEDIUM_ACCUMULATOR_BYTES = 8, 16  # each class is about twice as dear to fuse as the last
MAX_EXACT_LOADS = 8  # up to here a set's length is part of the kernel, so it is one batch with no loop

# Parallel.
PEEL_FROM_VECTORS = 16  # peeling reads up to two vectors' worth of a run one element at a time
EDGE_STEPS, PEELED_STEPS_SHARE = 2, 0.75  # an element at a run's end is a batch of its own; peeling must save a quarter
MAX_REVISITED_SET_BYTES = 16 * KIB  # a lane reads few batches of it, so L2 holds what all resident lanes have read
MAX_UNSPLIT_BATCHES = 8  # the largest block reads this much in two batches: sooner than parts could be fused
SHORT_LAUNCH_BYTES = 42 * MIB  # with more to read, the time that blocks take to arrive is lost in the whole
LEAST_SHORT_SPLITS = 4  # with fewer to an output, a block for each SM leaves too many idle
LANE_BATCHES = 4  # outweigh fusing a large accumulator, and leave an early exit something to skip
SHARED_DECISION_BATCHES = 3  # with fewer, all are under way before a decision could arrive
SCATTERING_WIDTH = 2  # a warp's scalar loads, this far apart, still fall in one or two cache lines
SECTOR_LANES = 4  # neighbours that use whole sectors in each load
LONG_ROW_BATCHES = 8  # from here on a block is doubled, or a last wave would run long

# Perpendicular.
COLUMNS_PER_THREAD = 4  # more accumulators than this cost occupancy
ACCUMULATOR_BUDGET = 192  # bytes a thread: its registers, and 48 KiB of shared memory a block
MIN_REALIGNED_ROWS, MIN_REALIGNED_BYTES = 96, 4 * MIB  # they repay fusing layers, and waiting for the two end rows
SHIFTED_ROWS_PER_BYTE = 2  # of a result: they hide the stores of a lane whose results are not aligned
BATCHES_PER_THREAD = 4  # read before a block fuses its layers, unless the device would be left idle
SPLIT_BATCHES = 3  # starting a block and fusing its heavy accumulators take as long as reading this many
EVEN_BLOCKS_UP_TO = 4  # with more blocks to a row, a last sliver does not show
CROSSED_FROM_BYTES = 2 * MIB  # smaller inputs that cross are read as soon without patches
LONG_CROSSED_RUN = 256  # of shorter ones, a block takes enough neighbours to fill the other input's sectors
LEAST_LANES_ACROSS = 8  # narrower blocks are mostly layers to fuse
NARROW_BLOCK_PENALTY = 1.03  # row pieces of 128 bytes cost this much over 512
FUSING_POWER = 0.15  # a column shared by twice as many threads costs about a tenth more
CLOSING_BYTES, MAX_CLOSING_BATCHES = 128, 2  # the last block's batches of parts; more take longer than a launch
LEAST_FINISHED_OUTPUTS = 8  # a block finishes each, so with fewer, the folded parts of a full device keep it long
FINISH_BLOCKS_PER_SM = 2  # the finishing launch is bound by latency, which more lanes than these no longer shorten

# Staged.
MAX_SLAB_BYTES = 16 * KIB  # a tile must hold whole slabs
TILE_BYTES, MAX_TILE_BYTES = 16 * KIB, 40 * KIB  # several tiles fit an SM, so that some load while others reduce
LANE_BYTES, LARGE_LANE_BYTES = 128, 192  # enough work to outweigh fusing across lanes; more, with tiles to spare
HEAVY_ACCUMULATOR_BYTES, HEAVY_LANE_BYTES = 32, 384  # a larger one is dear to fuse, which a longer share repays
MAX_PASSES_PER_LINE = 8  # through the banks; an H100 hid this many behind memory
MAX_STAGED_EXACT_LOADS = 16  # as MAX_EXACT_LOADS: shared memory is quick, so what a loop costs shows
MAX_SHIFTED_RUN_BYTES = 160  # a lane takes a run alone, and a tile must hold one for each
BATCH_VALUES = 16  # shared memory is quick, so a batch need only outweigh an instruction's work for each batch

# Tiled.
MAX_TILED_ROWS = 1024  # a thread reads whole sets
TILED_STATE_BYTES = 96  # a thread's accumulators; it holds each column's place in the tile too
READ_RUN_BYTES, WRITTEN_RUN_BYTES = 32, 96  # the ends of a run cost as much as reading so many more
TILE_START_BYTES, LANE_START_BYTES = 2 * KIB, 8  # and so does starting a block, and each of its lanes
TILED_RESULT_BYTES = 24 * KIB  # a tile of them has runs of a line or more both ways, and leaves room for many blocks
TILED_WAVES = 2  # tiles stay small enough for so many waves of blocks, so that some read while others write
HIDDEN_PASSES = 3  # through the banks, to store a word of a warp's results there and read it again
MOST_GAP_WORDS, SAMPLED_WARPS = 4, 3  # tried to find fewer passes; more seldom find better

# Repeated outputs.
LEAST_SAVED_BYTES = 4 * MIB  # reading this much again, from L2, takes about as long as one more launch
COPIES_PER_THREAD = 8  # they share a load and its index arithmetic
