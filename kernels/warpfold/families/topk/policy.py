"""The top-k planner's thresholds. They come from counting instructions and from estimates for an H100."""

from warpfold.architectures import KIB

POSITION_MARGIN = 2048  # a delegate has a position up to two chunks past the row's end

# Pieces.
PIECE_SHARE = 16  # a piece has at least this many values for each key that it leaves
LEAST_PIECE_BYTES = 32 * KIB  # a block reads less than this in the time of another launch
UNCUT_ROW_BYTES = 256 * KIB  # one block reads this much in the time that merging pieces takes

# Costs, by which a kernel and its shape are chosen, are in a thread's integer instructions: 64 to an SM's cycle.
ORDER_COSTS = {4: 2, 8: 6, 16: 13}  # of putting two keys in order, by their bytes
KEY_COST, BEST_COST = 5, 1  # of making a value's key; of only comparing it with its vector's best
RESULT_COST, STORED_LINE_COST = 20, 600  # of writing a result; of a line that a warp's two stores each touch
SECTOR_COST = 140  # of a load that has a sector to itself

# Lists.
LIST_BYTES, LONGEST_LIST = 512, 64  # a thread's registers; the work for each value grows with the list too
QUICK_LIST_BYTES = 64  # up to here a list is kept in order about as fast as rows of any length are read
LIGHT_LIST_BYTES = 128  # up to here it leaves room for whole blocks
HEAVY_LIST_PENALTY = 1.2  # beyond that, few warps fit an SM, and do not keep it busy
SHORT_LIST, SHORT_LIST_SHARE = 4, 0.75  # with so little to order, much of the count is loads, which overlap the rest
MOST_VECTOR_BYTES, MOST_BATCH_BYTES = 32, 128  # a batch's loads are all in registers at once
MOST_BATCH_KEYS, MOST_LOADS = 16, 8  # more make a kernel slow to compile
VECTOR_COST, BATCH_COST = 6, 40  # of an address; of waiting for a batch's loads
LINE_COST = 1.5  # of each cache line that a warp's load touches

# Tournament.
LEAST_PLAYERS, LEAST_LEAF = 8, 4  # rows in a tile, and values in a vector: with fewer, another kernel is quicker
MOST_WAITING = 48  # results of a row, in shared memory; more go out a warp's worth at a time
LANE_COST, ENTRY_COST, PLAY_COST = 150, 32, 25  # instructions for a lane, a vector and a result, beyond their keys'
INTEGER_SHARE = 0.8  # of this kernel's instructions
TILE_LINE_COST = 2.25  # as LINE_COST, where shared memory keeps the same unit busy
LONE_COST, TRIP_COST = 200, 50_000  # what an SM could do while a lone warp runs an instruction, or waits for memory
BLOCK_COST = 30_000  # or while a block starts

# Columns.
MOST_READ_ACROSS_AGAIN = 64  # up to this k, `select` reads its best chunks again sooner than a floor rises
COLUMN_COSTS = 6000, 220, 20  # for a round, for each result in a round, and for each value
COLUMN_TEAMS = 16  # columns that a block reads side by side: whole sectors, even of halves
COLUMN_VECTOR_VALUES = 4, 8  # neighbours are often alike, so more would make a round's count vary more
ROUND_MARGIN = 9  # times the root of the keys that a round starts with: six deviations of what it adds

# Select.
SELECT_COSTS = 11_000, 450, 2  # for a row, for each result, and for each value
ACROSS_COSTS = 14, 215  # down columns: for each value, and for each that is read again
STRIDED_VECTOR_VALUES = 4  # each that is read again may cost a sector
# The device reads so many values from a sector each while a warp orders a result. Shorter columns suit a few lanes.
STRIDED_VALUES_PER_RESULT, LEAST_BLOCK_COLUMN = 20_000, 256
MOST_SELECTED = 4096  # beyond this, one block's sort takes longer than a grid's
SLACK_SHARE, LEAST_SLACK = 2, 16  # room for half as many again as k: then a floor need not be exact
LEAST_SHARE_BYTES = 12 * KIB  # of a row that several blocks rank: less does not repay counting their arrivals
LEAST_SHARES, LEAST_HALVED_BYTES = 4, 192 * KIB  # nor do fewer blocks, unless the row is this long
FEW_KEYS = 1024  # where a launch merges pieces anyway, it takes this many sooner than a last block could thin them
LONG_ROW_BYTES = 48 * KIB  # a few such rows are best shared among blocks
MOST_READ_AGAIN = 1 << 16  # values, by the last of those blocks, while the others idle
MOST_RANK_BYTES = 32 * KIB  # of a team's chunks, which leaves room for four blocks an SM
TEAM_LANE_BYTES = 256  # a lane's share of a piece: enough to outweigh a team's barriers and scans

# Sort.
SAMPLE_K = 256  # the keys above a sample's 256th number their mean to within 6%, so a miss is a 5-sigma event
EXPECTED_SHARE, ROOM_SHARE = 1.45, 2  # of k: what the filter is meant to find, and what it has room for
RUN = 1024  # keys that one block sorts or merges
