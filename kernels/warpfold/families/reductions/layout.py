"""A reduction as two index spaces, kept and reduced, each sorted by stride and merged."""

from math import prod
from typing import NamedTuple

from warpfold.families.reductions import policy
from warpfold.families.reductions.operation import Operation
from warpfold.families.reductions.problem import Problem
from warpfold.program import needs_wide_indices
from warpfold.space import Axis, Space, clamp, row_major_strides

# Operands: kept axes step through the input and the output, reduced axes through the input and the positions.
INPUT, OUTPUT, POSITION = 0, 1, 1


class Layout(NamedTuple):
    operation: Operation
    kept: Space
    reduced: Space
    repeats: int  # broadcast copies of each value, which are not read again
    start: int  # elements from a 16-byte boundary to the input's address
    wide: bool

    @property
    def itemsize(self) -> int:
        return self.operation.dtype.itemsize

    @property
    def input_bytes(self) -> int:
        return self.kept.size * self.reduced.size * self.itemsize

    @property
    def accumulator_bytes(self) -> int:
        return self.operation.accumulator_bytes(self.wide)

    @property
    def first_element(self) -> int:
        """Elements from a 16-byte boundary to where the traversal starts."""
        return self.start + self.kept.origin[INPUT] + self.reduced.origin[INPUT]

    @property
    def scratch_limit(self) -> int:
        return scratch_limit(self.input_bytes)


def scratch_limit(input_bytes: int) -> int:
    return clamp(input_bytes // policy.SCRATCH_SHARE, policy.LEAST_SCRATCH_LIMIT, policy.MOST_SCRATCH_LIMIT)


def without_repeated_outputs(problem: Problem) -> Problem:
    """Outputs along a broadcast axis are all equal: this problem has one of each, to be copied out afterwards."""
    x = problem.input
    kept = [axis for axis, size in enumerate(x.shape) if axis not in problem.axes and size != 1]
    if problem.count < 2 or x.size == 0 or all(x.strides[axis] for axis in kept):
        return problem
    shape = tuple(1 if axis in kept and not x.strides[axis] else size for axis, size in enumerate(x.shape))
    sizes = iter(shape[axis] for axis in kept)
    result_shape = tuple(size if size == 1 else next(sizes) for size in problem.result_shape)
    result_bytes = prod(result_shape) * sum(dtype.itemsize for dtype in problem.operation.output_dtypes)
    if result_bytes > scratch_limit(x.size * x.dtype.itemsize) // 2:
        return problem
    return problem._replace(input=x._replace(shape=shape), result_shape=result_shape, output_strides=None)


def layout_of(problem: Problem) -> Layout:
    x, operation = problem.input, problem.operation
    strides = x.element_strides("x")
    output_strides = problem.output_strides or row_major_strides(problem.result_shape)
    steps = [step for size, step in zip(problem.result_shape, output_strides, strict=True) if size != 1]
    kept_axes = [axis for axis, size in enumerate(x.shape) if axis not in problem.axes and size != 1]
    kept = [Axis(x.shape[axis], (strides[axis], step)) for axis, step in zip(kept_axes, steps, strict=True)]

    position_strides = row_major_strides([x.shape[axis] for axis in problem.axes], operation.needs_coordinates * 1)
    reduced = [
        Axis(x.shape[axis], (strides[axis], by)) for axis, by in zip(problem.axes, position_strides, strict=True)
    ]
    if problem.count == 0:
        kept, reduced = [Axis(axis.size, (0, axis.strides[OUTPUT])) for axis in kept], [Axis(0, (0, 0))]
    elif operation.skips_copies:
        reduced = [axis for axis in reduced if axis.strides[INPUT]]

    kept_space, reduced_space = (Space.of(axes, 2).in_memory_order(INPUT).merged() for axes in (kept, reduced))
    wide = needs_wide_indices(
        problem.count, kept_space.size, kept_space.reach(OUTPUT), kept_space.reach(INPUT) + reduced_space.reach(INPUT)
    )
    repeats = problem.count // reduced_space.size if problem.count else 1
    return Layout(operation, kept_space, reduced_space, repeats, x.offset // x.dtype.itemsize, wide)


def positions_ascend(space: Space) -> bool:
    """Whether walking the space visits positions in rising order."""
    reach = 0
    for axis in reversed(space.axes):
        if 0 != axis.strides[POSITION] <= reach:
            return False
        reach += axis.strides[POSITION] * (axis.size - 1)
    return True
