"""Reductions on the CPU. All that follows from shapes, strides and dtypes is worked out once, in `prepare`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from warpfold.blocks import (
    BLOCK_ELEMENTS,
    Shape,
    Tile,
    Tiling,
    as_rows,
    block_extents,
    boxes,
    levels_of,
    memory_order,
    restrided,
)
from warpfold.dtypes import BFLOAT16, FLOAT32, FLOAT64, converted
from warpfold.families.reductions.catalog import INSTRUCTIONS
from warpfold.families.reductions.instruction import Instruction, for_dtype
from warpfold.families.reductions.numpy_ops import extreme_of_numbers
from warpfold.families.reductions.numpy_tiles import MappedTile, by_reference_of_kept
from warpfold.families.reductions.problem import SKIP_NAN, Problem
from warpfold.ops import ReductionOp

Arrays: TypeAlias = Sequence[np.ndarray]
Compute: TypeAlias = Callable[[Arrays, Arrays], None]
# A map's temporaries must stay in cache too.
MAPPED_BLOCK_ELEMENTS = BLOCK_ELEMENTS // 2


def prepare(problem: Problem) -> Compute:
    """A function of the inputs and the results to fill, one for each op. They must not overlap the inputs.

    The inputs give the addresses at which the problem's own start.
    """
    if prod(problem.result_shape) == 0:
        return lambda inputs, results: None
    shape, strides, axes = _simplified(problem)
    fills = [
        _filler(problem, i, shape, strides[problem.leader], axes) for i in range(len(problem.operation.instructions))
    ]
    first, is_single = strides[0], len(strides) == 1

    @np.errstate(all="ignore")
    def compute(inputs: Arrays, results: Arrays) -> None:
        if is_single:
            arrays = [restrided(inputs[0], shape, first)]
        else:
            arrays = [restrided(array, shape, own) for array, own in zip(inputs, strides, strict=True)]
        for i, fill in enumerate(fills):
            fill(arrays, results[i])

    return _small_sum(shape, first, axes, compute) if _is_small_sum(problem) else compute


def _is_small_sum(problem: Problem) -> bool:
    x, operation = problem.input, problem.operation
    is_sum = problem.source is None and operation.instructions == (INSTRUCTIONS["sum"],)
    return (
        is_sum
        and 0 < x.size <= BLOCK_ELEMENTS
        and x.dtype in (FLOAT32, FLOAT64)
        and operation.output_dtypes == (x.dtype,)
    )


def _small_sum(shape: Shape, strides: Shape, axes: tuple[int, ...], in_general: Compute) -> Compute:
    """The same additions with nothing between them. For the commonest call, the layers cost more than the sum."""
    levels = None

    @np.errstate(all="ignore", over="raise")
    def compute(inputs: Arrays, results: Arrays) -> None:
        nonlocal levels
        block, result = restrided(inputs[0], shape, strides), results[0]
        try:
            levels = levels or levels_of(np.add, block, axes, FLOAT64)
            for level, dtype in levels:
                block = level(block if block.dtype is dtype else block.astype(dtype))
            result[...] = block.reshape(result.shape)
        except FloatingPointError:
            in_general(inputs, results)

    return compute


def _simplified(problem: Problem) -> tuple[Shape, list[Shape], tuple[int, ...]]:
    """The shape, each input's strides, and the reduced axes: none of size 1, and those that step as one joined."""
    views, axes = problem.inputs, problem.axes
    x = views[problem.leader]
    shape, steps = list(x.shape), list(zip(*(view.strides for view in views), strict=True))
    order = axes[::-1] if problem.operation.needs_coordinates else memory_order(x.shape, x.strides)
    inner_first = [axis for axis in order if axis in axes and shape[axis] > 1]
    for place, outer in enumerate(inner_first[1:]):
        inner = inner_first[place]
        if steps[outer] == tuple(step * shape[inner] for step in steps[inner]):
            shape[outer], steps[outer], shape[inner] = shape[outer] * shape[inner], steps[inner], 1
    left = [axis for axis, size in enumerate(shape) if size != 1]
    if not left:
        return (1,), [(view.dtype.itemsize,) for view in views], (0,)
    reduced = tuple(place for place, axis in enumerate(left) if axis in axes)
    return tuple(shape[axis] for axis in left), list(zip(*(steps[axis] for axis in left), strict=True)), reduced


def _filler(
    problem: Problem, number: int, shape: Shape, strides: Shape, axes: tuple[int, ...]
) -> Callable[[Arrays, np.ndarray], None]:
    """What fills one op's result, tile by tile."""
    instruction, dtype = problem.operation.instructions[number], problem.operation.dtype
    of_tile, parameter = instruction.blockwise or partial(_by_reference, instruction), instruction.parameter
    of_mapped = _of_mapped_tile(problem, number) if problem.source else None
    # A search through bytes widens none, and is so quick that it needs more of them to outweigh Python.
    searches_bytes = dtype.itemsize == 1 and (instruction.stops_early or instruction.keeps_first)
    budget = (
        MAPPED_BLOCK_ELEMENTS if of_mapped else BLOCK_ELEMENTS * (4 if instruction.blockwise and searches_bytes else 1)
    )
    extents = block_extents(shape, strides, axes, budget, whole_rows=not instruction.blockwise)
    if not instruction.blockwise:
        extents = [max(size, 1) if axis in axes else extents[axis] for axis, size in enumerate(shape)]
    whole, kept = Tiling(shape, axes, extents), [axis for axis in range(len(shape)) if axis not in axes]
    tiling_of = cache(partial(Tiling, axes=axes, extents=extents))
    assignment_rounds_once = problem.operation.output_dtypes[number] != BFLOAT16

    def fill_tile(arrays: Arrays, result: np.ndarray, tiling: Tiling = whole) -> None:
        values = of_mapped(arrays, tiling) if of_mapped else of_tile(Tile(arrays[0], tiling, parameter))
        result[...] = (values if assignment_rounds_once else converted(values, BFLOAT16)).reshape(result.shape)

    def fill_tiles(arrays: Arrays, result: np.ndarray) -> None:
        result = result.reshape(whole.result_shape)  # only axes of size 1 differ, so this is a view
        for box in boxes(shape, extents, kept):
            parts = [array[box] for array in arrays]
            fill_tile(parts, result[box], tiling_of(parts[0].shape))

    return fill_tile if all(shape[axis] <= extents[axis] for axis in kept) else fill_tiles


def _of_mapped_tile(problem: Problem, number: int) -> Callable[[Arrays, Tiling], Any]:
    operation, source = problem.operation, problem.source
    assert source is not None
    instruction, nothing = operation.instructions[number], operation.results_of_nothing[number]
    skips_only_nan = source.keep is SKIP_NAN.keep and not source.is_masked and problem.count
    if skips_only_nan and instruction in (INSTRUCTIONS["max"], INSTRUCTIONS["min"]):
        op = ReductionOp(instruction.name)
        return lambda arrays, tiling: extreme_of_numbers(Tile(arrays[0], tiling, 0), op)
    by_reference: Any = by_reference_of_kept if source.drops else _by_reference
    of_tile, filler = instruction.blockwise or partial(by_reference, instruction), instruction.filler_for(source.dtype)
    counts = nothing is not None or for_dtype(instruction.null_input, source.dtype) is None

    def result(arrays: Arrays, tiling: Tiling) -> Any:
        if nothing is not None and tiling.count == 0:
            return np.full(tiling.result_shape, nothing)
        tile = MappedTile(source, arrays, tiling, instruction.parameter, filler, counts)
        values = of_tile(tile)
        return values if nothing is None else np.where(tile.kept, values.reshape(tiling.result_shape), nothing)

    return result


def _by_reference(instruction: Instruction, tile: Tile) -> Any:
    return instruction.reference_result(as_rows(tile.read(()), tile.axes))
