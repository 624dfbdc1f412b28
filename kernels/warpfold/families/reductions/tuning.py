"""Tuning policy that the traversals share. The figures come from experiments on an H100."""

from collections.abc import Mapping
from math import cbrt
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions.layout import INPUT, Layout
from warpfold.program import Field, Launch, make_launch
from warpfold.space import Space, ceil_div, clamp

VECTOR_BYTES = 16
# With this much in flight for each thread, four blocks an SM saturate memory. More costs registers.
BYTES_IN_FLIGHT = 64
THREADS = 256
BLOCKS_PER_SM = 4
SECTOR_BYTES, LINE_BYTES = 32, 128
MAX_SPLITS = 65535

# Costs in rounds: a round is every resident block reading one batch, about 2.7 µs.
LONE_BATCH = 0.22  # a batch that has the memory system to itself still waits out its latency
BLOCK_OVERHEAD = 0.1  # starting a wave of blocks, and fusing within them
SPLIT_OVERHEAD = 0.6  # storing the parts and fusing them


def blocks_per_sm(accumulator_bytes_per_thread: int) -> int:
    """Four blocks leave a thread 64 registers; large accumulators need more, or they spill."""
    return BLOCKS_PER_SM if accumulator_bytes_per_thread <= 64 else 2 if accumulator_bytes_per_thread <= 224 else 1


class Machine(NamedTuple):
    """A device as one kernel loads it."""

    resident: int  # blocks
    wave_rounds: float  # what one batch of every resident block reads, in rounds

    @staticmethod
    def of(spec: DeviceSpec, per_sm: int, bytes_in_flight: int) -> "Machine":
        per_sm = min(per_sm, spec.threads_per_sm // THREADS)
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
        # The model is not good to 2%, and fewer splits mean less scratch.
        return next(splits for splits, cost in zip(allowed, costs, strict=True) if cost <= 1.02 * min(costs))


def fetched_bytes(vectors: Space, width: int, itemsize: int) -> int:
    """What one load of the inner axis costs in traffic: the gap to its neighbour comes too, up to a sector."""
    return clamp(vectors.inner.strides[INPUT] * itemsize, width * itemsize, SECTOR_BYTES)


def reduction_launch(
    traversal: str,
    layout: Layout,
    constants: Mapping[str, int],
    fields: Mapping[str, Field],
    *,
    grid: tuple[int, int],
    threads: int,
    per_sm: int,
    shared_bytes: int = 0,
) -> Launch:
    """`per_sm` is how many blocks of THREADS the registers must leave room for."""
    operation = layout.operation
    max_threads = THREADS if threads <= THREADS else 1024
    return make_launch(
        f"warpfold_{traversal}_{operation.name.replace('+', '_')}_{operation.dtype}",
        f"reduce/{traversal}.cuh",
        operation.definitions,
        {
            "MAX_THREADS": max_threads,
            "MIN_BLOCKS": max(1, per_sm * THREADS // max_threads),
            "ACCUMULATOR_BYTES": layout.accumulator_bytes,
            "STOPS_EARLY": operation.stops_early,
            "REPEATS": layout.repeats > 1,
            **constants,
        },
        {**operation.parameters, "count": layout.reduced.size * layout.repeats, "repeats": layout.repeats, **fields},
        wide=layout.wide,
        grid=grid,
        threads=threads,
        shared_bytes=shared_bytes,
    )
