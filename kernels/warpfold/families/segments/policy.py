"""The segment planner's thresholds. They follow from an H100's limits and from estimates; no GPU has timed them."""

from warpfold.architectures import KIB

THREADS = 128  # of the kernels that have no tile; those that do have blocks of one warp
LIGHT_WARPS = 32  # on an SM, of the kernels that hold no state
WARPS_BY_STATE = {16: 20, 96: 16, 8192: 8}  # the most that leave registers for a lane's state of so many bytes

# Strips.
LANE_BYTES = 8  # of a row; wider lanes leave more parts for each byte that they read
LANE_STATE_BYTES = 96  # the most that a lane's accumulators take, unless one alone is larger
LANE_ROW = 4  # the most columns that a lane takes where they are no aligned vector
SHORT_LINE_BYTES = 2 * KIB  # less takes memory less time than starting a warp for it takes an SM
COVERED_ROW_VECTORS = 2  # from here on, the aligned vectors that cover a row waste little shared memory
COVERED_PIECE_BYTES = 4  # picked rows that allow wider pieces are copied as soon in those
# So few items leave a warp less to do than starting it costs. Where the columns fill the device, a lane takes more.
SHALLOW_ITEMS, SHALLOW_COLUMNS, SHALLOW_WIDTH, SHALLOW_STATE_BYTES = 8, 1 << 19, 8, 32
SHALLOW_ROW = 768  # columns; a shorter row's last strip would waste too much
STRIP_END_BYTES = 64  # the ends of a strip's row cost as much as idle lanes for so many bytes

# Tiles.
TILE_BYTES = 12 * KIB  # a larger one holds more segments to share out, but leaves too few warps to hide their waits
# One column gives a lane little to do at once, and so needs more warps: for narrow items, and for others.
LONE_TILE_BYTES = (6 * KIB, 8 * KIB)
LEAST_TILES = 12  # where shared memory is small, tiles shrink so that about this many fit
TILE_WARPS_BY_STATE = {24: 24, 96: 16, 8192: 8}  # as WARPS_BY_STATE, for lanes that also hold a batch
MAX_LISTED_ROWS = 256  # with an index or weights, of which a lane then holds eight in registers
WINDOW, NARROW_WINDOW = 128, 384  # offsets in shared memory; narrow rows put far more segments in a tile
NARROW_FROM_ROWS = 256  # in a tile
FEW, MAX_BATCH, BATCH_BYTES = 4, 16, 96  # the least and the most rows that a lane takes at once; and their bytes
LONE_SHORT = 32  # one column leaves registers for so many, if enough segments need them
MAX_TILE_BATCHES = 12  # for a lane; a draft adds them up plainly, and more could pass a sum's bound of error
MOST_PUT_OFF = 128  # segments that wait for crews

# Chunks.
LONE_CHUNK_TILES = 1  # more take longer in one warp than a second launch would
CHUNKS_PER_TILE = 2  # at most: short chunks end a small problem sooner, but leave more parts to fuse
SEGMENT_COST, SEGMENT_COST_PER_TEAM = 2, 0.75  # in rows; the more teams, the more of them idle through a segment
UNCUT_SHARE = 4  # a segment that fits a tile is left whole, unless it is over a quarter of a chunk
FINISH_THREADS, FINISH_BYTES = 512, 32 * KIB  # a block that fuses parts, and the most that its sets may take
FINISH_SLICES = 2  # more would take a second wave of blocks
FINISH_WARPS_BY_STATE = {24: 32, 96: 16, 8192: 8}
FEW_CUTS = 32  # warps fuse a segment with no more than this, and blocks any other

# Staged lines.
# A longer line repays a warp of its own: of a reduction, and of a softmax. Columns count up to STAGED_ROW.
STAGED_LINE_VALUES, STAGED_SOFTMAX_VALUES, STAGED_ROW = 2048, 1024, 8
BRIEF_VALUES, BRIEF_LINE_VALUES = 1 << 22, 8192  # so few lines would be cut for warps, and need a second launch
STAGED_SPAN_PER_VALUE = 4  # where less of a line is used, gathering it reads less
STAGED_GAP_SHARE = 8  # lines are copied as one piece if that adds at most one element of gap for this many
STAGED_RUN = 64  # narrow, unaligned items; a warp copies so long a line sooner in vectors than one by one
STAGED_PASSES_PER_BYTE = 1  # of an item; so many passes through the banks hide behind memory
STAGED_TILE_BYTES, STAGED_TILES_PER_SM = 52 * KIB, 2  # the largest of which four fit an SM; the fewest that overlap
STAGED_STATE_BYTES = 48  # of a lane's columns, which share the work of finding a set's items
STAGED_WARPS_BY_STATE = {48: 32, 96: 16, 8192: 8}
STAGED_BATCH, STAGED_SHARE = 8, 32  # items at once; and of a set, for each lane, which repay fusing the lanes
LONG_SHARE = 128  # a set that would give a lane more is taken by its whole warp

# Groups: which traversal.
SCATTER_ROW_BYTES = 32  # rows of a sector or more are sorted by a scatter too, and the ragged traversal reads them best
SCATTERED_UP_TO = 1 << 20  # values, in rows of any width; a small scatter has fewer launches, and shorter ones
PRIVATE_ROWS_UP_TO = 1 << 19  # values in such rows, which are over before a sort would be
DEALT_ROW_BYTES = 8  # a row no larger than an id may travel with it; wider ones would make scratch a copy of x
DEALT_FROM_ITEMS = 1 << 19  # in place of a scatter, whose launches are shorter

# Groups: the shortcut for sorted ids. It costs other ids about 9 µs, which is a twentieth of these many values' time.
SHORTCUT_FROM_VALUES, SORTED_ID_AS_VALUES = 1 << 25, 3
SHORTCUT_GROUPS_PER_ITEM = 4  # more are mostly empty, and their offsets are dear to write
GROUPS_PER_SHARE = 16  # times a warp's equal share; with more in its chunk, it would hold up the survey, and gives up
LONGEST_STEP = 8  # offsets that a lane writes alone

# Groups: what a warp keeps.
PRIVATE_BYTES = 5 * KIB  # where there is a choice; 28 warps or more then hide each other's waits
MAX_BUCKET_BYTES = 14 * KIB  # where that spares a radix pass
MAX_PRIVATE_BYTES = 24 * KIB  # where that spares them all
MAX_SET_BYTES = 256  # each lane has a spare one, and each thread that fuses parts has one
LEAST_PRIVATE_WARPS = 4  # on an SM with little shared memory
BUCKET_BITS, ROW_BUCKET_BITS = 8, 7  # of a group; in smaller buckets, lanes meet too often
USUAL_DIGIT_BITS = 9  # more leave runs of a sector or so
LANE_ROW_STATE_BYTES = 96  # the most for a lane to take a whole row
PRIVATE_WARPS = {12: 32, 36: 24}  # as WARPS_BY_STATE, for a lane that holds no tile
PRIVATE_LOADS, LIGHT_RECORD_BYTES = 8, 12  # larger records get half as many

# Groups: chunks. Times are given as the bytes of parts that the device would write and fuse meanwhile.
STEP_AS_BYTES = 640 * KIB  # a lone warp takes a record for each lane, if lanes can meet; else a third of this
BLOCK_AS_BYTES, LAUNCH_AS_BYTES = KIB, 4096 * KIB
GROUPS_PER_ITEM = 2  # that are cleared and written in the time that an item takes
# With so many chunks to each block that fuses parts, it has more threads, if their sets are light.
MANY_PARTS, WIDE_FINISH_THREADS, LIGHT_SET_BYTES = 8, 512, 64
SETS_PER_FINISHER = 4  # whose parts fill a sector
