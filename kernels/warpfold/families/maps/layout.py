"""A stage as two index spaces, of sets and of their elements, with every operand's strides."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warpfold.dtypes import DType
from warpfold.families.maps import policy
from warpfold.families.maps.stage import Arrays, Output, Stage
from warpfold.policy import VECTOR_BYTES, crosses
from warpfold.program import needs_wide_indices
from warpfold.space import Axis, Space, row_major_strides


class Operand(NamedTuple):
    name: str
    dtype: DType
    start: int  # elements from a 16-byte boundary to its address
    is_full: bool  # it has an element for each of the stage's, so its traffic is what counts
    output: Output | None = None


class Layout(NamedTuple):
    """The spaces count elements, not vectors. After the operands they have one more, for positions."""

    stage: Stage
    operands: tuple[Operand, ...]  # inputs, then outputs
    lead: int  # the operand whose memory order is followed
    sets: Space
    reduced: Space
    columns: bool  # whether vectors run along neighbouring sets
    borrowed: range = range(0)  # the axes of `sets` that the stage reduces

    @property
    def lead_name(self) -> str:
        return self.operands[self.lead].name

    @property
    def along(self) -> Space:
        return self.sets if self.columns else self.reduced

    @property
    def full(self) -> list[int]:
        return [k for k, operand in enumerate(self.operands) if operand.is_full]

    @property
    def wide(self) -> bool:
        reaches = (self.sets.reach(k) + self.reduced.reach(k) for k in range(len(self.operands) + 1))
        return needs_wide_indices(self.sets.size, self.reduced.size, self.stage.count, *reaches)

    def is_in_order(self, k: int) -> bool:
        """Whether an element's number in its set is its offset in operand k."""
        return self.reduced.only(k).merged().strides_of(0) == [1] and not self.reduced.origin[k]

    @property
    def crossing(self) -> list[int]:
        """With columns, the large operands that lie together along each set."""
        is_long = self.columns and self.reduced.size >= policy.LEAST_CROSSED_COUNT
        return [k for k in self.full if is_long and crosses(self.sets.inner, self.reduced.inner, k)]

    def is_per_set(self, k: int) -> bool:
        return not any(self.reduced.strides_of(k))

    def access(self, k: int, width: int, peels: bool = False) -> str:
        """How vectors of `width` lie in operand k: an `Access` of operands.cuh."""
        operand, lead = self.operands[k], self.operands[self.lead]
        along = self.along.only(k).merged()
        if width == 1:
            return "VECTOR"
        if not any(along.strides_of(0)):
            return "SAME"
        if peels:  # vectors start where the lead's are aligned, so this one must keep in step with it
            origins = [
                one.start + self.sets.origin[i] + self.reduced.origin[i] for i, one in ((k, operand), (self.lead, lead))
            ]
            steps = [origins[0] - origins[1], *(axis.strides[k] - axis.strides[self.lead] for axis in self.sets.axes)]
            is_run = along.strides_of(0) == [1]
        else:
            across = self.reduced if self.columns else self.sets
            if along.inner.size % width == 0 and along.inner.strides[0] == 0:
                return "SAME"
            steps = [
                operand.start + self.sets.origin[k] + self.reduced.origin[k],
                *along.strides_of(0)[:-1],
                *across.strides_of(k),
            ]
            is_run = along.inner.size % width == 0 and along.inner.strides[0] == 1
        alignment = min(width, VECTOR_BYTES // operand.dtype.itemsize)
        return "VECTOR" if is_run and not any(step % alignment for step in steps) else "EACH"

    def with_axes(self, sets: Iterable[Axis], reduced: Iterable[Axis], columns: bool) -> "Layout":
        """The same elements, divided otherwise. Only a launch that maps, or leaves parts, is free to do that."""

        def ordered(space: Space, axes: Iterable[Axis]) -> Space:
            return space.with_axes(axes).in_memory_order(self.lead).merged()

        return self._replace(sets=ordered(self.sets, sets), reduced=ordered(self.reduced, reduced), columns=columns)

    def with_more_sets(self, at: int, more: Sequence[Axis], reduced: Iterable[Axis], columns: bool) -> "Layout":
        """With some of the reduced axes put among the sets', whose order stays."""
        return self._replace(
            sets=self.sets.with_axes((*self.sets.axes[:at], *more, *self.sets.axes[at:])),
            reduced=self.reduced.with_axes(reduced),
            columns=columns,
            borrowed=range(at, at + len(more)),
        )


def needs_positions(stage: Stage) -> bool:
    return (
        bool(stage.mark)
        or "position" in stage.used_names()
        or any(one.instruction.needs_coordinates for one in stage.statistics)
    )


def lead_of(arrays: Arrays, stage: Stage) -> str:
    """The array with the most distinct elements. Of equals it is an output, as scattered stores cost the most."""

    def distinct(name: str) -> int:
        view = stage.placed(arrays, name)
        return view._replace(shape=tuple(n for n, by in zip(view.shape, view.strides, strict=True) if by)).size

    return max(
        [*(one.array for one in stage.outputs if not one.summed), *stage.inputs(), stage.outputs[0].array], key=distinct
    )


def layout_of(arrays: Arrays, stage: Stage, lead_name: str | None = None) -> Layout:
    named = [*((name, None) for name in stage.inputs()), *((output.array, output) for output in stage.outputs)]
    operands, strides = [], []
    for name, output in named:
        view = stage.placed(arrays, name)
        strides.append(steps := view.element_strides(name))
        is_full = all(by or size == 1 for size, by in zip(stage.shape, steps, strict=True))
        is_full = is_full and not (output and (output.per_set or output.summed))
        operands.append(Operand(name, view.dtype, view.offset // view.dtype.itemsize, is_full, output))
    steps_of_positions = row_major_strides([stage.shape[axis] for axis in stage.axes], int(needs_positions(stage)))
    positions = dict(zip(stage.axes, steps_of_positions, strict=True))
    axes = [
        Axis(size, (*(one[axis] for one in strides), positions.get(axis, 0))) for axis, size in enumerate(stage.shape)
    ]

    lead = [name for name, _ in named].index(lead_name or lead_of(arrays, stage))
    sets, reduced = (
        Space.of([one for axis, one in enumerate(axes) if (axis in stage.axes) == wanted], len(named) + 1)
        .in_memory_order(lead)
        .merged()
        for wanted in (False, True)
    )
    set_stride, element_stride = sets.inner.strides[lead], reduced.inner.strides[lead]
    columns = bool(set_stride) and (not element_stride or set_stride < element_stride)
    layout = Layout(stage, tuple(operands), lead, sets, reduced, columns)
    # Only columns can be read in patches, so where two operands cross, the one that makes columns leads.
    may_turn = not (lead_name or columns) and sets.inner.size % policy.COLUMN_WIDTH == 0
    rivals = (k for k in layout.full if may_turn and crosses(reduced.inner, sets.inner, k))
    return next((led for k in rivals if (led := layout_of(arrays, stage, operands[k].name)).crossing), layout)
