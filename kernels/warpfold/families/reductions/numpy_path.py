"""Reductions on the CPU. All that follows from shapes, strides and dtypes is worked out once, in `prepare`."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from warpfold.blocks import joined, tiles
from warpfold.dtypes import converted
from warpfold.families.reductions.problem import Problem


def prepare(problem: Problem) -> Callable[[np.ndarray, Sequence[np.ndarray]], None]:
    """A function of `x` and the results to fill, one for each op. They must not overlap `x`."""
    return partial(_compute, problem)


def _compute(problem: Problem, x: np.ndarray, results: Sequence[np.ndarray]) -> None:
    if prod(problem.result_shape) == 0:
        return
    if problem.family == "trace":
        x = x.diagonal(0, -2, -1)
    if x.shape != problem.input.shape:
        x = x[tuple(map(slice, problem.input.shape))]
    x = np.atleast_1d(x)
    shape = [1 if axis in problem.axes else size for axis, size in enumerate(x.shape)]
    outputs = [result.reshape(shape) for result in results]  # only axes of size 1 differ, so these are views
    if len(problem.axes) > 1:
        x = joined(x, problem.axes, keeps_order=problem.operation.needs_coordinates)
    with np.errstate(all="ignore"):
        for instruction, output in zip(problem.operation.instructions, outputs, strict=True):
            for box, tile in tiles(x, problem.axes, instruction.parameter, whole_rows=not instruction.blockwise):
                if instruction.blockwise:
                    values = instruction.blockwise(tile)
                else:
                    values = instruction.reference_result(tile.rows(tile.values))
                output[box] = converted(values, output.dtype).reshape(tile.result_shape)
