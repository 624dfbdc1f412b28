"""The NumPy path's way from indices to cells of the table, a block at a time."""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any, TypeAlias

import numpy as np

from warpfold.blocks import Box, block_shape, boxes, offsets_of, restrided
from warpfold.dtypes import unsigned
from warpfold.families.indexing.problem import Problem
from warpfold.space import Axis, Space

# Fewer than a reduction's: each item has a few temporaries of eight bytes, which must leave cache for the table.
BLOCK_ITEMS = 1 << 16
# A plain slice of updates costs so little Python that it can be smaller still, which keeps more busy cells in L2.
SLICE_ITEMS = 1 << 14

Updates: TypeAlias = tuple[np.ndarray, np.ndarray]  # cell numbers, and their rows of values


def is_plain(index: np.ndarray, bound: int) -> bool:
    """Whether all are in range and none is negative. It takes one pass, since negative ones are large as unsigned."""
    limit = bound if index.dtype.kind == "u" else min(bound, 1 << 8 * index.itemsize - 1)
    return index.size == 0 or int(np.maximum.reduce(index.view(unsigned(index.itemsize)), None)) < limit


def lowest_index(problem: Problem, bound: int) -> int:
    return -bound if problem.request.wrap_negative_indices else 0


def is_in_range(problem: Problem, index: np.ndarray, bound: int) -> bool:
    return is_plain(index, bound) or (lowest_index(problem, bound) <= int(index.min()) and int(index.max()) < bound)


def check_indices(problem: Problem, indices: Sequence[np.ndarray]) -> None:
    """Raises IndexError for the first index that is out of range."""
    names = problem.request.argument_names(len(indices))[1]
    for k, (index, bound) in enumerate(zip(indices, problem.bounds, strict=True)):
        if not is_in_range(problem, index, bound):
            place = np.unravel_index(np.argmax((index < lowest_index(problem, bound)) | (index >= bound)), index.shape)
            is_flat = problem.request.function == "index_put" and not problem.request.per_axis
            where = f"size {bound}" if is_flat else f"axis {problem.slot_axes[k]} with size {bound}"
            at = f"{names[k]}[{', '.join(map(str, place))}]" if place else names[k]
            raise IndexError(f"index {index[place]} is out of bounds for {where} (at {at})")


class Cells:
    """Numbers a table's cells by their place in memory, so that any layout is indexed as a 1-D array.

    With `by_rows`, a cell is a whole row. The items are arranged with the row's axes last.
    """

    def __init__(self, problem: Problem, by_rows: bool) -> None:
        self.problem, table, lines, shape = problem, problem.table, problem.line_axes, problem.values.shape
        row = [axis for axis in problem.row_axes if by_rows and shape[axis] != 1]
        outer = [axis for axis, size in enumerate(shape) if axis not in row and size != 1]
        self.shape, self.row_shape = _along(outer, shape) or (1,), _along(row, shape)
        self.width = prod(self.row_shape)
        self.per_block = max(1, BLOCK_ITEMS // self.width)
        self.is_one_block = prod(self.shape) <= self.per_block
        self._extents = block_shape(self.shape, reversed(range(len(self.shape))), self.per_block)
        self._value_strides = (_along(outer, problem.values.strides) or (0,)) + _along(row, problem.values.strides)
        self._index_strides = [_along(outer, index.strides) or (0,) for index in problem.indices]

        # The size and stride of each of the table's axes along which a cell's number changes.
        sizes = {lines[axis]: shape[axis] for axis in outer if axis in lines}
        sizes |= {axis: table.shape[axis] for axis in problem.slot_axes}
        moving = {axis: (size, table.strides[axis]) for axis, size in sizes.items() if size > 1}
        unit = gcd(*(stride for _, stride in moving.values())) or table.dtype.itemsize
        self.count = 1 + sum((size - 1) * abs(stride) for size, stride in moving.values()) // unit
        line_strides = [table.strides[lines[axis]] if axis in lines else 0 for axis in range(len(shape))]
        self._memory_strides = (unit, *_along(row, line_strides))
        # Cell 0 is the lowest in memory, which is at the far end of an axis that runs backwards.
        far_ends = {axis: size - 1 for axis, (size, stride) in moving.items() if stride < 0}
        self._origin = -sum(end * table.strides[axis] for axis, end in far_ends.items()) // unit
        self._from_lowest = tuple(slice(far_ends.get(axis), None) for axis in range(max(far_ends, default=0) + 1))

        self._line_steps = [(k, stride // unit) for k, stride in enumerate(_along(outer, line_strides)) if stride]
        slots = [Axis(table.shape[axis], (table.strides[axis] // unit,)) for axis in problem.slot_axes]
        # Each index chooses along one axis, or along all if it is a flat position.
        groups = [[axis] for axis in slots] if len(slots) == len(problem.indices) else [slots]
        self._slot_axes = [Space.of(group, 1).merged().axes for group in groups]

    def memory(self, table: np.ndarray) -> np.ndarray:
        """The table as (cells, row…). It spans the table's gaps, whose numbers no index leads to."""
        lowest = table[self._from_lowest] if self._origin else table
        return restrided(lowest, (self.count, *self.row_shape), self._memory_strides)

    def arranged(self, values: np.ndarray) -> np.ndarray:
        return restrided(values, self.shape + self.row_shape, self._value_strides)

    def blocks(self, indices: Sequence[np.ndarray]) -> Iterator[tuple[Box, np.ndarray, np.ndarray | None]]:
        """In row-major order: (box, its items' cell numbers, which of them are kept if not all are)."""
        spread = [restrided(index, self.shape, self._index_strides[k]) for k, index in enumerate(indices)]
        rank = len(self.shape)
        for box in [(slice(None),) * rank] if self.is_one_block else boxes(self.shape, self._extents, range(rank)):
            numbers: Any = self._origin or None
            kept: Any = None
            for axis, step in self._line_steps:
                first, end, _ = box[axis].indices(self.shape[axis])
                lines = np.arange(first * step, end * step, step).reshape(-1, *(1,) * (rank - axis - 1))
                numbers = lines if numbers is None else numbers + lines
            for k, whole in enumerate(spread):
                index = whole[box]
                shape = index.shape
                if 0 in index.strides:
                    index = index[tuple([slice(None if stride else 1) for stride in index.strides])]
                slots, found = self._resolve(index, self.problem.bounds[k], indices)
                offsets = offsets_of(slots, self._slot_axes[k])
                numbers = offsets if numbers is None else numbers + offsets
                kept = found if kept is None else kept if found is None else kept & found
            if numbers.shape != shape:
                numbers = np.broadcast_to(numbers, shape)
            yield box, numbers, None if kept is None else np.broadcast_to(kept, shape)

    def updates(self, indices: Sequence[np.ndarray], values: np.ndarray) -> Iterator[Updates]:
        """Blocks of a write, flattened, without the dropped items. `values` is arranged."""
        for box, numbers, kept in self.blocks(indices):
            if kept is None:
                yield numbers.ravel(), values[box].reshape(numbers.size, *self.row_shape)
            else:
                yield numbers[kept], values[box][kept]

    def updates_for_numpy(self, indices: Sequence[np.ndarray], values: np.ndarray) -> Iterator[Updates]:
        """As `updates`, for `ufunc.at`. Where NumPy's own check of an index is ours, it is left to NumPy."""
        problem, index = self.problem, indices[0]
        has_numpys_rules = problem.raises and problem.request.wrap_negative_indices and index.dtype.kind == "i"
        are_cells = problem.bounds == (self.count,) and self._slot_axes == [(Axis(self.count, (1,)),)]
        if not (has_numpys_rules and are_cells and values.ndim == 1) or self.is_one_block:
            return self.updates(indices, values)
        index = restrided(index, self.shape, self._index_strides[0])
        blocks = (slice(first, first + SLICE_ITEMS) for first in range(0, len(index), SLICE_ITEMS))
        return ((index[block], values[block]) for block in blocks)

    def _resolve(
        self, index: np.ndarray, bound: int, indices: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A slot for each index, and which of them count if not all do."""
        if is_plain(index, bound):
            return index.astype(np.intp, copy=False), None
        mode = self.problem.request.mode
        if mode == "raise" and not is_in_range(self.problem, index, bound):
            check_indices(self.problem, indices)
        return slots_of(index, bound, mode, self.problem.request.wrap_negative_indices)


def slots_of(index: np.ndarray, bound: int, mode: str, counts_from_end: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """A slot for each index, and in mode "drop" which of them count."""
    wide = index.astype(np.uint64 if index.dtype.kind == "u" else np.int64, copy=False)
    if mode == "wrap":
        return (wide - wide // bound * bound).astype(np.intp, copy=False), None  # NumPy's % is far slower
    slots = np.minimum(wide, bound).astype(np.intp, copy=False)
    if counts_from_end:
        slots += (slots >> 63) & bound
    return slots.clip(0, bound - 1), slots.view(np.uintp) < bound if mode == "drop" else None


def _along(axes: list[int], numbers: Sequence[int]) -> tuple[int, ...]:
    return tuple(numbers[axis] for axis in axes)
