"""Tuning policy that the traversals share. The figures come from experiments on an H100."""

from collections.abc import Mapping
from math import cbrt

from warpfold.architectures import DeviceSpec
from warpfold.program import Field, Launch, make_launch
from warpfold.reductions.layout import Layout
from warpfold.space import ceil_div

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


def resident_blocks(spec: DeviceSpec, per_sm: int) -> int:
    return spec.sm_count * min(per_sm, spec.threads_per_sm // THREADS)


def rounds(blocks: int, batches: int, splits: int, resident: int) -> float:
    """The modelled time of `blocks` blocks of `batches` batches, each split `splits` ways."""
    full_waves, rest = divmod(blocks * splits, resident)
    # A smooth maximum: half a wave reaches about 97% of the bandwidth, and a quarter about 80%.
    waves = full_waves + (cbrt((rest / resident) ** 3 + LONE_BATCH**3) if rest else 0)
    return waves * (ceil_div(batches, splits) + BLOCK_OVERHEAD) + (SPLIT_OVERHEAD if splits > 1 else 0)


def best_splits(blocks: int, batches: int, resident: int, limit: int) -> int:
    """Enough splits to fill the device once, or to even out a last wave that would run nearly empty."""
    options = sorted({1, resident // blocks, 2 * resident // blocks, 2, 4, 8} - {0})
    allowed = [max(1, min(splits, batches, limit, MAX_SPLITS)) for splits in options]
    costs = [rounds(blocks, batches, splits, resident) for splits in allowed]
    # The model is not good to 2%, and fewer splits mean less scratch.
    return next(splits for splits, cost in zip(allowed, costs, strict=True) if cost <= 1.02 * min(costs))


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
