"""Many arrays on the CPU: each output reads its arrays as one long row, which is never made whole."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS, Box, Tile, Tiling, memory_order
from warpfold.dtypes import DType, converted
from warpfold.families.many.problem import Problem


class _Row:
    def __init__(self, arrays: Sequence[np.ndarray], dtype: DType, in_order: bool) -> None:
        self.dtype, self.starts = dtype, list(accumulate((array.size for array in arrays), initial=0))
        self.flats = [_flat(array, in_order) for array in arrays]

    def __getitem__(self, box: Box) -> np.ndarray:
        start, stop, _ = (box[0] if box else slice(None)).indices(self.starts[-1])
        numbers = range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))
        pieces = [self.flats[i][max(start - self.starts[i], 0) : stop - self.starts[i]] for i in numbers]
        pieces = [piece.astype(self.dtype, copy=False) for piece in pieces] or [np.empty(0, self.dtype)]
        return np.asarray(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))


def _flat(array: np.ndarray, in_order: bool) -> Any:
    if not in_order and not array.flags.c_contiguous:
        array = array.transpose(memory_order(array.shape, array.strides)[::-1])
    return array.reshape(-1) if array.flags.c_contiguous or array.ndim == 1 else array.flat


def prepare(problem: Problem) -> Callable[[Sequence[Any], Sequence[np.ndarray]], None]:
    operation = problem.operation
    in_order = any(one.needs_coordinates for one in operation.instructions)
    tiling_of = cache(lambda count: Tiling((count,), (0,), (BLOCK_ELEMENTS,)))

    def result_of(row: Any, number: int) -> Any:
        instruction, nothing, count = (
            operation.instructions[number],
            operation.results_of_nothing[number],
            row.starts[-1],
        )
        if count == 0 and nothing is not None:
            return nothing
        if instruction.blockwise is None:
            return instruction.reference_result(row[()][None])
        return instruction.blockwise(Tile(row, tiling_of(count), instruction.parameter))

    @np.errstate(all="ignore")
    def compute(inputs: Sequence[Any], results: Sequence[np.ndarray]) -> None:
        sets = inputs if problem.combines else ((array,) for array in inputs[0])
        values = [np.empty(result.size, result.dtype) for result in results]  # a result may overlap an array
        for i, arrays in enumerate(sets):
            row = _Row(arrays, operation.dtype, in_order)
            for number, own in enumerate(values):
                own[i : i + 1] = converted(result_of(row, number), own.dtype)
        for result, own in zip(results, values, strict=True):
            result[...] = own.reshape(result.shape)

    return compute
