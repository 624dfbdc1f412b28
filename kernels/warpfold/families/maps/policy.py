"""This family's thresholds. They follow from the reductions' measurements and from estimates; no GPU has timed them."""

from warpfold.architectures import KIB, MIB

MOST_WIDTH = 8  # elements a vector: more would not fit registers once they are widened
COLUMN_WIDTH = 4  # each column has its own accumulator and statistics
COLUMN_STATE_BYTES = 192  # a thread's accumulators: in its registers, and 48 KiB of shared memory a block
HELD_REGISTERS, HELD_COLUMN_REGISTERS = 24, 44  # for a thread's share of its sets, beside all else that it needs
MOST_HELD, MOST_LOADS, LEAST_LOADS = 22, 16, 2  # items that are unrolled; more only lengthen the compile
LEAST_ITEMS_TO_REDUCE = 12  # where nothing need be kept, a lane reads this much before it pays for fusing
MOST_TURNS = 4  # short sets that a thread loads at once
HELD_BESIDE_SUMS = 48  # as HELD_REGISTERS, in a block that has few threads for the sake of its sums
SUM_REGISTERS, MOST_SUM_REGISTERS = 48, 64  # for a share of the weights' gradients: at two blocks an SM, and at one
MOST_SUM_THREADS = 512  # which leaves 128 registers each
MOST_SUM_CHAIN = 256  # additions in a row, each of which can round
SET_SUM_WAVES = 8  # parts of one number a block are nearly free, and more waves even out the last

PEEL_FROM_VECTORS = 8  # peeling takes up to two vectors' worth of a set one element at a time
TILE_BYTES = 32 * KIB  # several tiles fit an SM, so that some load while others work
STAGED_BYTES, STAGED_WITH_SUMS_BYTES = 320, 126  # a longer set gives its lanes enough to do where it lies
MOST_SLAB_BYTES, MOST_STAGED_COUNT = 8 * KIB, 160  # a tile holds whole slabs, and a few lanes a whole set
STAGED_FROM_BYTES = 512 * KIB  # with less, the waits for a tile cost more than its wide loads save
MOST_STAGED_LANES = 4  # a set that needs more has as few where it lies, if it can be peeled
BANK_QUEUE = 4  # lanes that may meet at a bank, before more of them share a set
LEAST_STAGED_RUN = 128  # sets at one pitch; a tile cannot take more than a run has
FOLDED_RUN_BYTES = 64  # shorter runs waste sectors
LEAST_FOLDED_RUNS = 16  # with fewer, the parts are much of the traffic
MOST_JOINED_ROWS = 32  # each leaves parts of its own
PEELED_APART_FROM_BYTES = 4 * MIB  # with less, narrow loads lose less than two more launches cost
SHORT_RUN_BYTES = 512  # shorter runs are read with their neighbours, if they are odd or if a launch only maps
LEAST_CROSSED_COUNT = 64  # of shorter sets, a warp takes enough neighbours to fill the other operand's sectors
SHARING_SETS, COMMON_BYTES_IN_L1 = 8, 128 * KIB  # a block's warps then load more than that from L2 only once
LEAST_HOISTED_ROWS = 16  # rows that repay loading each column's constants

# One block a set, or blocks that split it?
SM_SHARES = 2  # one SM can move about twice its even share of the bandwidth
MAPPED_LOAD_BYTES = 8  # that DRAM moves while the SMs issue the instructions for one load, however narrow it is
LAUNCH_SECONDS = 2.5e-6
L2_SHARE = 0.4  # of L2, what a second read can expect to find there
