"""Reduces segments in NumPy. Those of one length make a dense array, which an instruction's own NumPy form takes."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS, Box, Tile, Tiling, as_rows, block_extents, boxes, restrided
from warpfold.dtypes import FLOAT32, FLOAT64, INTEGERS, DType, converted
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.segments.problem import Problem
from warpfold.space import row_major_strides

# `reduceat` goes down one column at a time, which suits only rows this narrow, or columns that are contiguous.
NARROW_ROW = 4
LEAST_STACK = 1 << 15  # elements, on average, that outweigh Python's time for each different length
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class Items(NamedTuple):
    """What the offsets cut. x has the reduced axis first."""

    x: np.ndarray
    rows: np.ndarray | None  # each item's row of x, unless that is its own number
    weights: np.ndarray | None
    positions: np.ndarray | None  # what argmax is to call each item, likewise


class Stack:
    """Segments of one length, as an array of (segments, length, columns…) that is gathered as it is read."""

    def __init__(self, items: Items, starts: np.ndarray, length: int, box: Box, dtype: DType) -> None:
        self.items, self.starts, self.length, self.dtype = items, starts[box[0]], length, dtype
        self.x = items.x[:, *box[2:]]
        self.shape = (len(self.starts), length, *self.x.shape[1:])

    def __getitem__(self, box: Box) -> np.ndarray:
        items, (first, end, _) = self.items, (box[1] if box else slice(None)).indices(self.length)
        x, starts = (self.x[:, *box[2:]], self.starts[box[0]] + first) if box else (self.x, self.starts)
        block = _runs(x, starts, end - first) if items.rows is None else x[_runs(items.rows, starts, end - first)]
        taken: np.ndarray = block.astype(self.dtype, copy=False)
        if items.weights is None:
            return taken
        weights = _runs(items.weights, starts, end - first).astype(self.dtype, copy=False)
        return np.asarray(taken * weights.reshape(*weights.shape, *(1,) * (x.ndim - 1)))


def _runs(array: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """array[start : start + length] for each of the rising starts; a view, where they follow each other."""
    first, end = int(starts[0]), int(starts[-1]) + length
    if end - first == len(starts) * length:
        return array[first:end].reshape(len(starts), length, *array.shape[1:])
    windows = restrided(array, (len(array) - length + 1, length, *array.shape[1:]), array.strides[:1] + array.strides)
    runs: np.ndarray = windows[starts]
    return runs


def reduce_segments(problem: Problem, items: Items, bounds: np.ndarray, results: Sequence[np.ndarray]) -> None:
    if results[0].size == 0:
        return
    lengths = bounds[1:] - bounds[:-1]
    filled: Any = slice(None) if lengths.all() else (lengths != 0).nonzero()[0]
    starts, lengths = bounds[:-1][filled], lengths[filled]
    for instruction, fill, result in zip(problem.operation.instructions, problem.fills, results, strict=True):
        values = result if isinstance(filled, slice) else np.empty((len(starts), *result.shape[1:]), result.dtype)
        if len(starts):
            doubtful = _by_reduceat(instruction, items, starts, lengths, values)
            for length, numbers in _by_length(lengths, doubtful):
                _reduce_stack(instruction, problem.operation.dtype, items, starts[numbers], length, values, numbers)
        if values is not result:
            result[...] = fill
            result[filled] = values


def _by_reduceat(
    instruction: Instruction, items: Items, starts: np.ndarray, lengths: np.ndarray, values: np.ndarray
) -> np.ndarray | None:
    """The quick way for the commonest ops. It gives the segments that must be done again, or None for all."""
    x, name = items.x, instruction.name
    is_float = x.dtype in (FLOAT32, FLOAT64)
    suits_op = instruction.blockwise and name in _UFUNCS and (is_float or (x.dtype in INTEGERS and name != "mean"))
    widens = values.dtype != x.dtype  # as an integer sum does, which would copy all of x first
    if not suits_op or widens or items.rows is not None or items.weights is not None:
        return None
    suits_layout = prod(x.shape[1:]) <= NARROW_ROW or x.strides[0] == x.itemsize
    if not suits_layout and x.size >= LEAST_STACK * len(np.unique(lengths)):
        return None
    _UFUNCS[name].reduceat(x[: starts[-1] + lengths[-1]], starts, 0, out=values)
    if not is_float:
        return np.empty(0, np.intp)
    # A sum may have overflowed on the way, and NumPy picks either of two zeros.
    is_sure = np.isfinite(values) if _UFUNCS[name] is np.add else values != 0
    if name == "mean":
        values /= lengths.astype(x.dtype).reshape(-1, *(1,) * (x.ndim - 1))
    return np.empty(0, np.intp) if is_sure.all() else (~is_sure.reshape(len(values), -1).all(1)).nonzero()[0]


def _by_length(lengths: np.ndarray, among: np.ndarray | None) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Each length, and the rising numbers of the segments that have it."""
    chosen = lengths if among is None else lengths[among]
    if not len(chosen):
        return
    longest = int(chosen.max())
    if chosen.min() == longest:
        yield longest, slice(None) if among is None else among
        return
    order = chosen.astype(np.min_scalar_type(longest)).argsort(kind="stable")  # a radix sort, up to 16 bits
    ordered, numbers = chosen[order], order if among is None else among[order]
    ends = [*(ordered[1:] != ordered[:-1]).nonzero()[0] + 1, len(order)]
    for first, end in zip([0, *ends], ends, strict=False):
        yield int(ordered[first]), numbers[first:end]


def _reduce_stack(
    instruction: Instruction,
    dtype: DType,
    items: Items,
    starts: np.ndarray,
    length: int,
    values: np.ndarray,
    numbers: np.ndarray | slice,
) -> None:
    shape = (len(starts), length, *items.x.shape[1:])
    strides = row_major_strides(shape) if items.rows is not None else (1 << 62, *items.x.strides)
    extents = block_extents(shape, strides, (1,), BLOCK_ELEMENTS, whole_rows=not instruction.blockwise)
    extents[1] = extents[1] if instruction.blockwise else length
    for box in boxes(shape, extents, [0, *range(2, len(shape))]):
        stack: Any = Stack(items, starts, length, box, dtype)
        if instruction.blockwise:
            found = instruction.blockwise(Tile(stack, Tiling(stack.shape, (1,), extents), instruction.parameter))
        else:
            found = instruction.reference_result(as_rows(stack[()], (1,)))
        found = converted(found, values.dtype).reshape(stack.shape[:1] + stack.shape[2:])
        if instruction.needs_coordinates:
            along = found.astype(np.intp, copy=False) + stack.starts.reshape(-1, *(1,) * (found.ndim - 1))
            found = np.where(found < 0, found, along if items.positions is None else items.positions[along])
        values[box[0] if isinstance(numbers, slice) else numbers[box[0]], *box[2:]] = found
