"""The top-k planner's thresholds. They come from counting instructions and from estimates for an H100."""

from warpfold.architectures import KIB

POSITION_MARGIN = 2048  # a delegate has a position up to two chunks past the row's end
SCRATCH_REACH = 16  # scratch holds fewer words than this for each result

# Pieces.
PIECE_SHARE = 16  # a piece has at least this many values for each key that it leaves
LEAST_PIECE_BYTES = 32 * KIB  # a block reads less than this in the time of another launch
UNCUT_ROW_BYTES = 256 * KIB  # one block reads this much in the time that merging pieces takes

# Lists.
LIST_BYTES, LONGEST_LIST = 128, 16  # a thread's registers; the work for each value grows with the list too
CHUNK_VALUES = 8  # for each delegate: enough to hide its own cost, few enough to be cheap to read again
COLUMN_CHUNK_VALUES = 4  # in a column, each value that is read again costs a sector
DELEGATE_SHARE = 2  # delegates pay once they spare half of a row's values
LANE_BYTES = 256  # a lane's share of a row: enough to outweigh merging its list
SECTOR_LANES = 2  # neighbours that use whole sectors in each load

# Select.
MOST_SELECTED = 4096  # beyond this, one block's sort takes longer than a grid's
SLACK_SHARE, LEAST_SLACK = 2, 16  # room for half as many again as k: then a floor need not be exact
LEAST_SHARE_BYTES = 32 * KIB  # of a row that several blocks rank: less does not repay counting their arrivals
MOST_RANK_BYTES = 32 * KIB  # of a team's chunks, which leaves room for four blocks an SM
TEAM_LANE_BYTES = 256  # a lane's share of a piece: enough to outweigh a team's barriers and scans
COLUMN_TEAMS = 16  # columns that a block reads side by side: whole sectors, even of halves

# Sort.
SAMPLE_K = 256  # the keys above a sample's 256th number their mean to within 6%, so a miss is a 5-sigma event
EXPECTED_SHARE, ROOM_SHARE = 1.45, 2  # of k: what the filter is meant to find, and what it has room for
RUN = 1024  # keys that one block sorts or merges
