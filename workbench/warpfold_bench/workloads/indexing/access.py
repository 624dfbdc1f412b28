"""How an indexing op reaches its table, and the shapes that follow from that."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from warpfold_bench.arrays import Array
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.views import Shape


class Combiner(NamedTuple):
    """How an update meets a cell's value, as each library names it."""

    ufunc: str
    warpfold: str
    torch: str | None
    jax: str | None


COMBINERS = {
    "add": Combiner("add", "add", "sum", "add"),
    "min": Combiner("minimum", "min", "amin", "min"),
    "max": Combiner("maximum", "max", "amax", "max"),
    "prod": Combiner("multiply", "product", "prod", "multiply"),
    "mean": Combiner("add", "mean", "mean", "add"),
    **{gate: Combiner(f"bitwise_{gate}", gate, None, None) for gate in ("and", "or", "xor")},
}


@dataclass(frozen=True)
class Access:
    function: str
    combine: str | None = None
    """One of `COMBINERS`; None where values are only moved."""

    @property
    def writes(self) -> bool:
        return self.function not in ("index_select", "gather")

    @property
    def along_axis(self) -> bool:
        """Whether the index has the table's rank, and an item for each value moved."""
        return self.function in ("gather", "scatter")

    def moved_shape(self, case: Case) -> Shape:
        """Of the values that are read out or written in."""
        index = case.index_shape or ()
        if self.along_axis or not case.axes:
            return index
        return (*case.shape[: case.axes[0]], *index, *case.shape[case.axes[-1] + 1 :])

    def subscript(self, xp: Any, case: Case, **placed: Any) -> Any:
        """From the index arrays to the `a[…]` that names their cells. Other coordinates are made once, beforehand."""
        if not self.along_axis:
            before = (slice(None),) * (case.axes or (0,))[0]
            return lambda indices: (*before, *indices)
        shape = case.index_shape or ()
        others = [
            None if axis in case.axes else xp.arange(extent, **placed).reshape(extent, *[1] * (len(shape) - axis - 1))
            for axis, extent in enumerate(shape)
        ]
        return lambda indices: tuple(indices[0] if other is None else other for other in others)


def indexed_extents(case: Case) -> Shape:
    """One for each index array."""
    return tuple(case.shape[axis] for axis in case.axes) or (math.prod(case.shape),)


def flat_position(coordinates: tuple[Array, ...], extents: Shape) -> Array:
    position = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], extents[1:], strict=True):
        position = position * extent + coordinate
    return position
