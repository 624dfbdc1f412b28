"""What the traversals' planners share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warpfold.families.reductions.layout import INPUT, Layout, Other
from warpfold.policy import BYTES_IN_FLIGHT, SECTOR_BYTES, VECTOR_BYTES, launch_bounds
from warpfold.program import Field, Launch, Offsets, make_launch
from warpfold.space import Space, ceil_div, clamp, common_width, floor_power_of_two

_FILLING_TABLES = ("parallel", "perpendicular", "staged", "tiled")  # these kernels start with `fill_tables`


class Vectors(NamedTuple):
    """Where a kernel's vectors lie: along the inner axis of `within`, at each step of `across`."""

    width: int
    within: Space
    across: Space
    peeled: bool = False  # whether each run's vectors start where the leader is aligned

    def piece(self, layout: Layout, other: Other) -> int:
        """How many of a vector's elements one load of another input can bring; 0 if they are all the same one."""
        stride = self.within.inner.strides[other.operand]
        if stride != 1:
            return int(stride != 0)
        offsets = self._offsets(other.operand, other.start)
        if self.peeled:
            offsets = [own - leader for own, leader in zip(offsets, self._offsets(INPUT, layout.start), strict=True)]
        return common_width(min(self.width, VECTOR_BYTES // other.itemsize), *offsets)

    def _offsets(self, operand: int, start: int) -> Sequence[int]:
        first = start + self.within.origin[operand] + self.across.origin[operand]
        return [first, *self.within.strides_of(operand)[:-1], *self.across.strides_of(operand)]


def fetched_bytes(layout: Layout, vectors: Space, width: int) -> int:
    """What one vector of the inner axis costs in traffic: the gap to its neighbour comes too, up to a sector."""
    own = width * layout.itemsize
    gap = clamp(vectors.inner.strides[INPUT] * layout.itemsize, own, SECTOR_BYTES) - own
    return layout.vector_bytes(vectors.inner, width) + gap


def covering(space: Space, width: int, count: int = 0) -> Space:
    """For each run, `count` vectors, or as many aligned ones as cover it wherever it starts. One more operand gives
    the place within the run."""
    placed = space.with_operand([0] * (len(space.axes) - 1) + [1])
    return placed.with_inner(placed.inner.every(width, count or ceil_div(space.inner.size + width - 1, width)))


def loads_for(step_bytes: int, in_flight: int = BYTES_IN_FLIGHT) -> int:
    """The most steps in a batch, if each brings this much from several inputs. More would take too many registers."""
    return max(2, floor_power_of_two(3 * in_flight // (2 * step_bytes)))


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
    vectors: Vectors | None = None,
) -> Launch:
    """`per_sm` is how many blocks of THREADS the registers must leave room for."""
    operation, source = layout.operation, layout.source
    vectors = vectors or Vectors(1, layout.reduced, layout.kept)
    pieces = (VECTOR_BYTES, *(vectors.piece(layout, other) for other in layout.others))
    label = f"{source.label}_{source.dtypes[0]}" if source else f"_{operation.dtype}"
    definitions = ["#define FILLS_TABLES"] if layout.table_bytes and traversal in _FILLING_TABLES else []
    definitions += [operation.definitions, *([source.definitions(layout.order, pieces)] if source else [])]
    return make_launch(
        f"warpfold_{traversal}_{operation.name.replace('+', '_')}{label}",
        f"reduce/{traversal}.cuh",
        "\n".join(definitions),
        {
            **launch_bounds(threads, per_sm),
            "ACCUMULATOR_BYTES": layout.accumulator_bytes,
            "STOPS_EARLY": operation.stops_early,
            "REPEATS": layout.repeats > 1,
            **constants,
        },
        {
            **operation.parameters,
            "count": layout.reduced.size * layout.repeats,
            "repeats": layout.repeats,
            **({"positions": layout.positions} if layout.positions else {}),
            **fields,
            "strides": Offsets(vectors.within.inner.strides),
        },
        wide=layout.wide,
        grid=grid,
        threads=threads,
        shared_bytes=shared_bytes,
    )
