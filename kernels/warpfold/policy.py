"""Launch policy that all families share, and the one estimate of occupancy. Each family's `policy.py` adds its own.

The figures come from experiments on an H100.
"""

from collections import Counter
from collections.abc import Iterable
from math import cbrt
from typing import NamedTuple

from warpfold.architectures import KIB, DeviceSpec
from warpfold.program import MAX_GRID, WARP
from warpfold.space import Axis, ceil_div, round_up

# The hardware, alike since Turing.
VECTOR_BYTES = 16  # the widest load
SECTOR_BYTES, LINE_BYTES = 32, 128  # the least that memory sends, and a cache line
BANK_BYTES = 4  # of shared memory, which has a bank for each lane
MAX_THREADS = 1024
REGISTERS_PER_SM, REGISTER_GRAIN = 65536, 8
RESERVED_SHARED_BYTES = KIB  # that each block takes beyond its own
LEAST_BLOCK_SLOTS = 2 * WARP  # an SM holds half as many blocks as warps
MAX_SPLITS = MAX_GRID[1]

THREADS = 256  # small enough to fill a last wave evenly, large enough to outweigh a block's start
BLOCKS_PER_SM = 4  # of THREADS, which leaves a thread 64 registers
BYTES_IN_FLIGHT = 64  # for each thread; then four blocks an SM saturate memory. More costs registers.
PATCH = 16  # where arrays cross, a warp takes so many values along one axis, and fills its lanes along the other
# The most state that a thread holds without spilling, at four and at two blocks an SM.
STATE_BYTES_AT_FOUR_BLOCKS, STATE_BYTES_AT_TWO_BLOCKS = 64, 224

# Costs in rounds: a round is every resident block reading one batch, about 2.7 µs.
LONE_BATCH = 0.22  # a batch that has the memory system to itself still waits out its latency
BLOCK_OVERHEAD = 0.1  # starting a wave of blocks, and fusing within them
SPLIT_OVERHEAD = 0.6  # storing the parts and fusing them
MODEL_ERROR = 1.02  # costs this close are a tie, and fewer splits mean less scratch


def resident_blocks(spec: DeviceSpec, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """How many blocks fit on one SM at once, if each thread takes `registers`."""
    threads = round_up(threads, WARP)
    by_threads = spec.threads_per_sm // max(threads, LEAST_BLOCK_SLOTS)
    by_registers = REGISTERS_PER_SM // (threads * round_up(max(registers, 1), REGISTER_GRAIN))
    by_shared = (spec.shared_bytes + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES)
    return max(1, min(by_threads, by_registers, by_shared))


def blocks_for_state(bytes_per_thread: int) -> int:
    """The blocks of THREADS an SM that leave registers for this much state."""
    if bytes_per_thread <= STATE_BYTES_AT_FOUR_BLOCKS:
        return BLOCKS_PER_SM
    return 2 if bytes_per_thread <= STATE_BYTES_AT_TWO_BLOCKS else 1


def register_budget(per_sm: int) -> int:
    return REGISTERS_PER_SM // (per_sm * THREADS)


def launch_bounds(threads: int, per_sm: int) -> dict[str, int]:
    """A kernel's constants, for registers that leave room for `per_sm` blocks of THREADS. Block sizes come in two
    classes, so that a new size seldom means a new kernel."""
    most = THREADS if threads <= THREADS else MAX_THREADS
    return {"MAX_THREADS": most, "MIN_BLOCKS": max(1, per_sm * THREADS // most)}


def filling_blocks(spec: DeviceSpec) -> int:
    """The blocks of THREADS that saturate memory."""
    return spec.sm_count * BLOCKS_PER_SM


def shared_room(spec: DeviceSpec, per_sm: int = 1) -> int:
    """The dynamic shared memory that each of so many blocks can have beside a kernel's few static words."""
    return (spec.shared_bytes + RESERVED_SHARED_BYTES) // per_sm - RESERVED_SHARED_BYTES - KIB


def crosses(inner: Axis, other: Axis, operand: int) -> bool:
    """Whether an operand lies together along `other`, and far apart along the axis that lanes would follow."""
    is_apart = min(inner.size, other.size, abs(inner.strides[operand])) >= PATCH // 2
    return is_apart and 0 < abs(other.strides[operand]) <= 2


def bank_passes(offsets: Iterable[int], itemsize: int, width: int = 1) -> int:
    """Through shared memory, for a request whose lanes each take `width` elements from these."""
    words = {at * itemsize // BANK_BYTES + i for at in offsets for i in range(ceil_div(width * itemsize, BANK_BYTES))}
    return max(Counter(word % WARP for word in words).values())


class Machine(NamedTuple):
    """A device as one kernel loads it."""

    resident: int  # blocks
    wave_rounds: float  # what one batch of every resident block reads, in rounds

    @staticmethod
    def of(spec: DeviceSpec, per_sm: int, bytes_in_flight: int) -> "Machine":
        per_sm = resident_blocks(spec, THREADS, register_budget(per_sm))
        return Machine(spec.sm_count * per_sm, per_sm * bytes_in_flight / (BLOCKS_PER_SM * BYTES_IN_FLIGHT))

    def rounds(self, blocks: int, batches: int, splits: int) -> float:
        """The modelled time of `blocks` blocks of `batches` batches, each split `splits` ways."""

        def batch_time(share: float) -> float:
            # A smooth maximum: half a round in flight reaches about 97% of the bandwidth, and a quarter about 80%.
            return cbrt((share * self.wave_rounds) ** 3 + LONE_BATCH**3)

        full_waves, rest = divmod(blocks * splits, self.resident)
        waves = full_waves * batch_time(1) + (batch_time(rest / self.resident) if rest else 0)
        return waves * (ceil_div(batches, splits) + BLOCK_OVERHEAD) + (SPLIT_OVERHEAD if splits > 1 else 0)

    def best_splits(self, blocks: int, batches: int, limit: int) -> int:
        """Enough splits to fill the device once, or to even out a last wave that would run nearly empty."""
        options = sorted({1, self.resident // blocks, 2 * self.resident // blocks, 2, 4, 8} - {0})
        allowed = [max(1, min(splits, batches, limit, MAX_SPLITS)) for splits in options]
        costs = [self.rounds(blocks, batches, splits) for splits in allowed]
        return next(splits for splits, cost in zip(allowed, costs, strict=True) if cost <= MODEL_ERROR * min(costs))
