"""A reduction as two index spaces, kept and reduced, each sorted by stride and merged."""

from typing import NamedTuple

from warpfold.families.reductions import catalog, policy
from warpfold.families.reductions.operation import Operation
from warpfold.families.reductions.problem import Problem
from warpfold.families.reductions.source import Source
from warpfold.policy import crosses
from warpfold.program import needs_wide_indices
from warpfold.space import Axis, Space, clamp, row_major_strides

# Operands: kept axes step through the input and the output, reduced axes through the input and the positions.
# The input is the one that leads. Any others are the operands that follow.
INPUT, OUTPUT, POSITION = 0, 1, 1


class Other(NamedTuple):
    """An input beside the leader."""

    operand: int
    itemsize: int
    start: int


class Crossing(NamedTuple):
    """An input whose values lie together along another axis than the leader's do, as in a transposed array."""

    operand: int
    axis: Axis


class Layout(NamedTuple):
    operation: Operation
    kept: Space
    reduced: Space
    repeats: int  # broadcast copies of each value, which are not read again
    start: int  # elements from a 16-byte boundary to the input's address
    wide: bool
    source: Source | None = None
    order: tuple[int, ...] = (0,)  # the call's arrays, the leader first
    others: tuple[Other, ...] = ()
    positions: Space | None = None  # if `reduced` only numbers the values, the position that each number stands for

    @property
    def itemsize(self) -> int:
        """The leader's."""
        return (self.source.dtypes[self.order[0]] if self.source else self.operation.dtype).itemsize

    @property
    def output_itemsize(self) -> int:
        """The widest one's."""
        return max(dtype.itemsize for dtype in self.operation.output_dtypes)

    @property
    def operands(self) -> int:
        return len(self.kept.origin)

    def vector_bytes(self, along: Axis, width: int) -> int:
        """What a vector of values along this axis takes from all the inputs."""
        others = (other.itemsize * (width if along.strides[other.operand] else 1) for other in self.others)
        return width * self.itemsize + sum(others)

    @property
    def inner_axis_is_reduced(self) -> bool:
        if self.reduced.size <= 1:
            return False
        kept_stride, reduced_stride = self.kept.inner.strides[INPUT], self.reduced.inner.strides[INPUT]
        return not kept_stride or 0 < reduced_stride < kept_stride

    def crossing(self, space: Space) -> Crossing | None:
        """Along an axis of `space`."""
        inner = (self.reduced if self.inner_axis_is_reduced else self.kept).inner
        crossings = (
            Crossing(other.operand, axis)
            for other in self.others
            for axis in space.axes
            if crosses(inner, axis, other.operand)
        )
        return next(crossings, None) if self.input_bytes >= policy.CROSSED_FROM_BYTES else None

    @property
    def input_bytes(self) -> int:
        return self.kept.size * self.reduced.size * self.itemsize

    @property
    def is_large(self) -> bool:
        """Whether slow loads would lose more than another launch, or a block's fusing, costs."""
        return self.input_bytes + self.kept.size * self.output_itemsize >= policy.CRAWLING_INPUT_BYTES

    @property
    def accumulator_bytes(self) -> int:
        return self.operation.accumulator_bytes(self.wide)

    @property
    def table_bytes(self) -> int:
        return max(catalog.table_bytes(one, self.operation.dtype) for one in self.operation.instructions)

    @property
    def first_element(self) -> int:
        """Elements from a 16-byte boundary to where the traversal starts."""
        return self.start + self.kept.origin[INPUT] + self.reduced.origin[INPUT]

    @property
    def scratch_limit(self) -> int:
        return scratch_limit(self.input_bytes)


def scratch_limit(input_bytes: int) -> int:
    return clamp(input_bytes // policy.SCRATCH_SHARE, policy.LEAST_SCRATCH_LIMIT, policy.MOST_SCRATCH_LIMIT)


def layout_of(problem: Problem) -> Layout:
    """Where two inputs cross, the leader's axis becomes the columns. So that is the kept one, or else the shorter."""
    layout = _led_by(problem, problem.leader)
    run = layout.reduced.inner.size if layout.inner_axis_is_reduced else 0
    shorter = layout.reduced.with_axes(axis for axis in layout.reduced.axes if axis.size < run)
    crossing = (run >= policy.LONG_CROSSED_RUN and layout.crossing(layout.kept)) or layout.crossing(shorter)
    return _led_by(problem, layout.order[crossing.operand - 1]) if crossing else layout


def _led_by(problem: Problem, leader: int) -> Layout:
    order = (leader, *(i for i in range(len(problem.inputs)) if i != leader))
    (x, *rest), operation = (problem.inputs[i] for i in order), problem.operation
    names = problem.source.names if problem.source else ("x",)
    strides = list(zip(*(problem.inputs[i].element_strides(names[i]) for i in order), strict=True))
    others = tuple(Other(2 + i, view.dtype.itemsize, view.offset // view.dtype.itemsize) for i, view in enumerate(rest))
    inputs, operands = (INPUT, *(other.operand for other in others)), 2 + len(others)

    def axis_of(axis: int, second: int) -> Axis:
        return Axis(x.shape[axis], (strides[axis][0], second, *strides[axis][1:]))

    output_strides = problem.output_strides or row_major_strides(problem.result_shape)
    steps = [step for size, step in zip(problem.result_shape, output_strides, strict=True) if size != 1]
    kept_axes = [axis for axis, size in enumerate(x.shape) if axis not in problem.axes and size != 1]
    kept = [axis_of(axis, step) for axis, step in zip(kept_axes, steps, strict=True)]

    position_strides = row_major_strides([x.shape[axis] for axis in problem.axes], operation.needs_coordinates * 1)
    reduced = [axis_of(axis, by) for axis, by in zip(problem.axes, position_strides, strict=True)]
    if problem.count == 0:
        kept = [Axis(axis.size, (0, axis.strides[OUTPUT], *[0] * len(others))) for axis in kept]
        reduced = [Axis(0, (0,) * operands)]
    elif operation.skips_copies:
        reduced = [axis for axis in reduced if any(axis.strides[k] for k in inputs)]

    kept_space, reduced_space = (Space.of(axes, operands).in_memory_order(INPUT).merged() for axes in (kept, reduced))
    positions = None
    if operation.needs_coordinates and x.dtype.itemsize > 1:  # bytes tie so often that most positions are asked for
        reduced_space, positions = _merged_despite_positions(reduced_space)
    wide = needs_wide_indices(
        problem.count,
        kept_space.size,
        kept_space.reach(OUTPUT),
        *(kept_space.reach(k) + reduced_space.reach(k) for k in inputs),
    )
    repeats = problem.count // reduced_space.size if problem.count else 1
    start = x.offset // x.dtype.itemsize
    return Layout(operation, kept_space, reduced_space, repeats, start, wide, problem.source, order, others, positions)


def _merged_despite_positions(reduced: Space) -> tuple[Space, Space | None]:
    """Axes that lie in another order than their positions may still be one run in memory. Then values are numbered as
    they lie, and the position of one is worked out only if it is asked for."""

    def with_position(entries: tuple[int, ...], position: int) -> tuple[int, ...]:
        return (*entries[:POSITION], position, *entries[POSITION + 1 :])

    steps = row_major_strides([axis.size for axis in reduced.axes])
    axes = (Axis(size, with_position(strides, step)) for (size, strides), step in zip(reduced.axes, steps, strict=True))
    numbered = Space(tuple(axes), with_position(reduced.origin, 0)).merged()
    return (numbered, reduced.only(POSITION)) if len(numbered.axes) < len(reduced.axes) else (reduced, None)


def positions_ascend(space: Space) -> bool:
    """Whether walking the space visits positions in rising order."""
    reach = 0
    for axis in reversed(space.axes):
        if 0 != axis.strides[POSITION] <= reach:
            return False
        reach += axis.strides[POSITION] * (axis.size - 1)
    return True
