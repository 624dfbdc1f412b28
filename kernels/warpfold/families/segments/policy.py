"""The segment planner's thresholds. They follow from an H100's limits and from estimates; no GPU has timed them."""

from warpfold.architectures import KIB

THREADS = 128  # warps never meet, so small blocks only share out shared memory more finely

# Tiles.
TILE_BYTES_PER_SM = 128 * KIB  # about half are in flight at a time, which saturates memory
MAX_TILE_BYTES = 8 * KIB
SHORT_LINE_BYTES = 4 * KIB  # a tile, which lines of at most half this size share
MAX_ROWS = 4096  # Piece, in ragged.cuh, has 13 bits for a row
MAX_LISTED_ROWS = 256  # with an index or weights, of which a lane then holds eight in registers
LANE_BYTES = 8  # of a row; wider lanes leave more parts for each byte that they read
LANE_STATE_BYTES = 48  # the most that a lane's accumulators take, unless one alone is larger
LIGHT_STATE_BYTES = 16  # up to here, a lane fits in 64 registers
MAX_PADDING = 1.25  # lanes past a row's end cost instructions, so narrower strips are taken before more than this
WINDOW, NARROW_WINDOW = 32, 256  # offsets in shared memory; narrow rows put far more segments in a tile
NARROW_FROM_ROWS = 128  # in a tile
BATCH, LONE_COLUMN_BATCH = 8, 16  # rows that the instruction takes at once

# Chunks.
LONE_CHUNK_TILES = 4  # so few take less time in one warp than a second launch would
MAX_SEGMENT_COST = 8

# Groups.
PRIVATE_WARPS = 4  # a block; with fewer on an SM, their chains through shared memory take longer than a sort
PRIVATE_WARP_BYTES = 12 * KIB  # copies stop here, which leaves room for 16 warps an SM
PRIVATE_LOADS = 8
ITEMS_PER_PRIVATE_CELL = 4  # each warp clears and fuses its cells, which this many items repay
SCATTER_ROW_BYTES = 32  # rows of a sector or more are sorted by a scatter too, and the ragged traversal reads them best
