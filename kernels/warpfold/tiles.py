"""Cuts a space into tiles: boxes with long runs in two arrays that lie in different orders. See core/tiles.cuh."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from warpfold.program import Field, Offsets
from warpfold.space import Axis, Space, ceil_div


def order_in(axes: Sequence[Axis], operand: int) -> list[int]:
    """The axes' numbers, outermost first."""
    return sorted(range(len(axes)), key=lambda i: -abs(axes[i].strides[operand]))


def run_in(order: Sequence[int], sizes: Sequence[int], extents: Sequence[int], width: int = 1) -> tuple[int, int]:
    """The length of a box's runs in an array of this order, and the axis that ends them. The last has vectors."""
    length = 1
    for i in reversed(order):
        length *= extents[i] * (width if i == len(sizes) - 1 else 1)
        if extents[i] < sizes[i]:
            break
    return length, i


def tile_extents(
    space: Space, output: int, most: int, input_loses_more: Callable[[int, int], bool], width: int = 1
) -> list[int]:
    """Grows a box to `most` items along the input, whose order the space has, or along the operand `output`: whichever
    loses more at the ends of runs of these lengths. That cuts two axes at most. An item has `width` elements."""
    sizes, extents = [axis.size for axis in space.axes], [1] * len(space.axes)
    orders = range(len(sizes)), order_in(space.axes, output)
    while prod(extents) < prod(sizes):
        (read, along_input), (written, along_output) = (run_in(order, sizes, extents, width) for order in orders)
        i = along_input if input_loses_more(read, written) else along_output
        room = most * extents[i] // prod(extents)
        # An axis that is nearly whole is taken whole, so that its runs join up.
        grown = sizes[i] if sizes[i] <= min(room, 3 * extents[i]) else min(2 * extents[i], room)
        if grown == extents[i]:
            break
        extents[i] = grown
    return [ceil_div(size, ceil_div(size, extent)) for size, extent in zip(sizes, extents, strict=True)]


class Tiles(NamedTuple):
    origins: Space  # two more operands say how far a tile reaches past the end of each cut axis
    cuts: tuple[Offsets, ...]  # the strides of those axes

    @staticmethod
    def of(space: Space, extents: Sequence[int]) -> "Tiles":
        pairs = list(zip(space.axes, extents, strict=True))
        tiles = space.with_axes(axis.every(extent, ceil_div(axis.size, extent)) for axis, extent in pairs)
        ragged = [i for i, (axis, extent) in enumerate(pairs) if axis.size % extent]
        cuts = []
        for cut in [*ragged, None, None][:2]:
            axis, extent = (Axis(1, (0,) * len(space.origin)), 1) if cut is None else pairs[cut]
            tiles = tiles.with_operand([extent * (i == cut) for i in range(len(pairs))])
            tiles = tiles._replace(origin=(*tiles.origin[:-1], extent - axis.size))
            cuts.append(Offsets(axis.strides))
        return Tiles(tiles.merged(), tuple(cuts))

    @property
    def size(self) -> int:
        return self.origins.size

    @property
    def fields(self) -> dict[str, Field]:
        return {"tiles": self.origins, "first_cut": self.cuts[0], "second_cut": self.cuts[1]}
