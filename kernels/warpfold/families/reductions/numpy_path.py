"""Reductions on the CPU. All that follows from shapes, strides and dtypes is worked out once, in `prepare`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS, Shape, Tile, Tiling, as_rows, block_extents, boxes, memory_order, restrided
from warpfold.dtypes import BFLOAT16, DType, converted
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.problem import Problem


def prepare(problem: Problem) -> Callable[[np.ndarray, Sequence[np.ndarray]], None]:
    """A function of `x` and the results to fill, one for each op. They must not overlap `x`.

    `x` gives the address at which the problem's input starts.
    """
    if prod(problem.result_shape) == 0:
        return lambda x, results: None
    shape, strides, axes = _simplified(problem)
    fills = [_filler(one, shape, strides, axes, problem.input.dtype) for one in problem.operation.instructions]

    @np.errstate(all="ignore")
    def compute(x: np.ndarray, results: Sequence[np.ndarray]) -> None:
        x = restrided(x, shape, strides)
        for i, fill in enumerate(fills):
            fill(x, results[i])

    return compute


def _simplified(problem: Problem) -> tuple[Shape, Shape, tuple[int, ...]]:
    """The input's shape, strides and reduced axes: without axes of size 1, and with those that step as one joined."""
    x, axes = problem.input, problem.axes
    shape, strides = list(x.shape), list(x.strides)
    order = axes[::-1] if problem.operation.needs_coordinates else memory_order(x.shape, x.strides)
    inner_first = [axis for axis in order if axis in axes and shape[axis] > 1]
    for place, outer in enumerate(inner_first[1:]):
        inner = inner_first[place]
        if strides[outer] == strides[inner] * shape[inner]:
            shape[outer], strides[outer], shape[inner] = shape[outer] * shape[inner], strides[inner], 1
    left = [axis for axis, size in enumerate(shape) if size != 1]
    if not left:
        return (1,), (x.dtype.itemsize,), (0,)
    reduced = tuple(place for place, axis in enumerate(left) if axis in axes)
    return tuple(shape[axis] for axis in left), tuple(strides[axis] for axis in left), reduced


def _filler(
    instruction: Instruction, shape: Shape, strides: Shape, axes: tuple[int, ...], dtype: DType
) -> Callable[[np.ndarray, np.ndarray], None]:
    """What fills one op's result, tile by tile."""
    of_tile, parameter = instruction.blockwise or partial(_by_reference, instruction), instruction.parameter
    # A search through bytes widens none, and is so quick that it needs more of them to outweigh Python.
    searches_bytes = dtype.itemsize == 1 and (instruction.stops_early or instruction.keeps_first)
    budget = BLOCK_ELEMENTS * (4 if instruction.blockwise and searches_bytes else 1)
    extents = block_extents(shape, strides, axes, budget, whole_rows=not instruction.blockwise)
    whole, kept = Tiling(shape, axes, extents), [axis for axis in range(len(shape)) if axis not in axes]
    tiling_of = cache(partial(Tiling, axes=axes, extents=extents))
    assignment_rounds_once = instruction.output_type(dtype) != BFLOAT16

    def fill_tile(x: np.ndarray, result: np.ndarray, tiling: Tiling = whole) -> None:
        values = of_tile(Tile(x, tiling, parameter))
        result[...] = (values if assignment_rounds_once else converted(values, BFLOAT16)).reshape(result.shape)

    def fill_tiles(x: np.ndarray, result: np.ndarray) -> None:
        result = result.reshape(whole.result_shape)  # only axes of size 1 differ, so this is a view
        for box in boxes(shape, extents, kept):
            part = x[box]
            fill_tile(part, result[box], tiling_of(part.shape))

    return fill_tile if all(shape[axis] <= extents[axis] for axis in kept) else fill_tiles


def _by_reference(instruction: Instruction, tile: Tile) -> Any:
    return instruction.reference_result(as_rows(tile.read(()), tile.axes))
