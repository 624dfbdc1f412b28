"""The top-k planner's thresholds. They come from counting instructions and from estimates for an H100."""

from warpfold.architectures import KIB

POSITION_MARGIN = 2048  # a delegate has a position up to two chunks past the row's end

# Pieces.
PIECE_SHARE = 16  # a piece has at least this many values for each key that it leaves
LEAST_PIECE_BYTES = 32 * KIB  # a block reads less than this in the time of another launch
UNCUT_ROW_BYTES = 256 * KIB  # one block reads this much in the time that merging pieces takes

# Lists. Costs are in a thread's integer instructions, which are what limits these kernels.
LIST_BYTES, LONGEST_LIST = 512, 64  # a thread's registers; the work for each value grows with the list too
LIGHT_LIST_BYTES = 128  # up to here a list leaves room for whole blocks, and suits rows of any length
MOST_VECTOR_BYTES, MOST_BATCH_BYTES = 32, 128  # a batch's loads are all in registers at once
MOST_BATCH_KEYS, MOST_LOADS = 16, 8  # more make a kernel slow to compile
ORDER_COSTS = {4: 2, 8: 6, 16: 13}  # of putting two keys in order, by their bytes
KEY_COST, BEST_COST = 7, 1  # of making a value's key; of only comparing it with its vector's best
VECTOR_COST, BATCH_COST = 6, 40  # of an address; of waiting for a batch's loads
LINE_COST = 1.5  # of each cache line that a warp's load touches
SELECT_COSTS = 15_000, 160.0, 2  # what `select` takes for a row: at least, for each result, and for each value
COLUMN_CHUNK_VALUES = 4  # in a column, each value that is read again costs a sector

# Select.
MOST_SELECTED = 4096  # beyond this, one block's sort takes longer than a grid's
SLACK_SHARE, LEAST_SLACK = 2, 16  # room for half as many again as k: then a floor need not be exact
LEAST_SHARE_BYTES = 32 * KIB  # of a row that several blocks rank: less does not repay counting their arrivals
LEAST_SHARES = 4  # one block reads a shorter row in the time that arriving takes
MOST_READ_AGAIN = 1 << 16  # values, by the last of those blocks, while the others idle
MOST_RANK_BYTES = 32 * KIB  # of a team's chunks, which leaves room for four blocks an SM
TEAM_LANE_BYTES = 256  # a lane's share of a piece: enough to outweigh a team's barriers and scans
COLUMN_TEAMS = 16  # columns that a block reads side by side: whole sectors, even of halves

# Sort.
SAMPLE_K = 256  # the keys above a sample's 256th number their mean to within 6%, so a miss is a 5-sigma event
EXPECTED_SHARE, ROOM_SHARE = 1.45, 2  # of k: what the filter is meant to find, and what it has room for
RUN = 1024  # keys that one block sorts or merges
