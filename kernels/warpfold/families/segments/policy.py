"""The segment planner's thresholds. They follow from an H100's limits and from estimates; no GPU has timed them."""

from warpfold.architectures import KIB

THREADS = 128  # of the kernels that have no tile; those that do have blocks of one warp
LIGHT_WARPS = 32  # on an SM, of the kernels that hold no state
WARPS_BY_STATE = {16: 20, 96: 16, 8192: 8}  # the most that leave registers for a lane's state of so many bytes

# Tiles.
TILE_BYTES = 8 * KIB  # of 16 or 20 on an SM, about half are in flight at a time, which saturates memory
LEAST_TILES = 16  # where shared memory is small, tiles shrink so that about this many fit
MAX_LISTED_ROWS = 256  # with an index or weights, of which a lane then holds eight in registers
LANE_BYTES = 8  # of a row; wider lanes leave more parts for each byte that they read
LANE_STATE_BYTES = 48  # the most that a lane's accumulators take, unless one alone is larger
MAX_PADDING = 1.25  # lanes past a row's end cost instructions, so narrower strips are taken before more than this
WINDOW, NARROW_WINDOW = 128, 512  # offsets in shared memory; narrow rows put far more segments in a tile
NARROW_FROM_ROWS = 256  # in a tile
BATCH, LONE_COLUMN_BATCH = 8, 16  # rows that the instruction takes at once

# Chunks.
LONE_CHUNK_TILES = 1  # more take longer in one warp than a second launch would
CHUNKS_PER_TILE = 2  # at most: short chunks end a small problem sooner, but leave more parts to fuse
MAX_SEGMENT_COST = 8

# Groups.
PRIVATE_BYTES = 5 * KIB  # of a warp's sets, where there is a choice; 28 warps or more then hide each other's waits
MAX_DEALT_BYTES = 14 * KIB  # where that spares a radix pass
MAX_PRIVATE_BYTES = 24 * KIB  # where that spares them all
LEAST_PRIVATE_WARPS = 4  # on an SM with little shared memory
PRIVATE_LOADS = 8
PRIVATE_WARPS = {12: 32, 36: 24}  # as WARPS_BY_STATE, for a lane that holds no tile
LANE_ROW_STATE_BYTES = 96  # the most for a lane to take a whole row
ITEMS_PER_GROUP = 2  # in a piece at least, which repay clearing its sets and fusing its parts
GROUPS_PER_ITEM = 2  # that are cleared and written in the time that an item takes
LEAST_BUCKET_GROUPS = 4
LIGHT_RECORD_BYTES = 12
DEALT_FROM_ITEMS = 1 << 19  # in place of a scatter, whose launches are shorter
DEALT_DIGIT_BITS = 9  # more leave runs of a sector or two
SCATTER_ROW_BYTES = 32  # rows of a sector or more are sorted by a scatter too, and the ragged traversal reads them best
