"""What the traversals' planners share."""

from collections.abc import Mapping

from warpfold.families.reductions.layout import INPUT, Layout
from warpfold.policy import SECTOR_BYTES, launch_bounds
from warpfold.program import Field, Launch, make_launch
from warpfold.space import Space, clamp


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
    return make_launch(
        f"warpfold_{traversal}_{operation.name.replace('+', '_')}_{operation.dtype}",
        f"reduce/{traversal}.cuh",
        operation.definitions,
        {
            **launch_bounds(threads, per_sm),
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
