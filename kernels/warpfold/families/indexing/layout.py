"""An indexing problem as index spaces, and the launches that are made from them."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from warpfold.dtypes import CUDA_NAMES, INTEGERS, DType, unsigned
from warpfold.families.indexing.problem import MODES, Problem
from warpfold.ops import ReductionOp, operator_struct
from warpfold.policy import BLOCKS_PER_SM, SECTOR_BYTES, THREADS, VECTOR_BYTES, launch_bounds
from warpfold.program import WARP, Field, Launch, make_launch, needs_wide_indices
from warpfold.space import Axis, Space, ceil_div, common_width, row_major_strides
from warpfold.variant import DoesNotFit

# The operands of every space, as in indices.cuh. TABLE and CELL locate the line; index array k is INDICES + k.
VALUES, TABLE, CELL, UPDATE, INDICES = range(5)
# Scratch has up to this many words, or entries of a hash table, for each thing that is sorted, dealt or hashed.
_SCRATCH_UNITS = 4


class Cells(NamedTuple):
    """A numbering of the slots of some lines, in the order of the table's memory."""

    lines: tuple[Axis, ...]  # with their CELL strides filled in
    slot_step: int
    space: Space  # from a cell's number to its TABLE offset, and its line's VALUES offset


class Layout:
    """Item axes in three groups: `batch` and `row` are line axes along which indices do and do not vary."""

    def __init__(self, problem: Problem, carries_winner: bool = False) -> None:
        self.problem, self._carries_winner = problem, carries_winner
        table_name, index_names, values_name = problem.request.argument_names(len(problem.indices))
        table, values = problem.table.element_strides(table_name), problem.values.element_strides(values_name)
        indices = [index.element_strides(name) for index, name in zip(problem.indices, index_names, strict=True)]
        shape, line_axes, row_axes = problem.values.shape, problem.line_axes, problem.row_axes
        update_axes = [axis for axis in range(len(shape)) if axis not in line_axes]
        numbers = dict(zip(update_axes, row_major_strides([shape[axis] for axis in update_axes]), strict=True))

        def axes(chosen: Sequence[int]) -> tuple[Axis, ...]:
            return tuple(
                Axis(
                    shape[axis],
                    (
                        values[axis],
                        table[line_axes[axis]] if axis in line_axes else 0,
                        0,
                        numbers.get(axis, 0) if problem.overwrites else 0,
                        *(strides[axis] for strides in indices),
                    ),
                )
                for axis in chosen
                if shape[axis] != 1
            )

        self.operands = INDICES + len(indices)
        self.batch = axes([axis for axis in line_axes if axis not in row_axes])
        self.row, self.updates = axes(row_axes), axes(update_axes)
        self.slots = Space.of((Axis(problem.table.shape[a], (table[a],)) for a in problem.slot_axes), 1).merged()
        self.item_count, self.row_size = prod(shape), prod(axis.size for axis in self.row)
        self.update_count = prod(axis.size for axis in self.updates)

        everything = Space.of((*self.batch, *self.row, *self.updates), self.operands)
        line_count = prod(axis.size for axis in (*self.batch, *self.row))
        self.wide = needs_wide_indices(
            self.item_count if problem.request.reads else max(self.item_count, _SCRATCH_UNITS * problem.index_count),
            line_count * self.slots.size,
            everything.reach(TABLE) + self.slots.reach(0),
            *(everything.reach(operand) for operand in range(self.operands)),
        )
        self.index_bytes = 8 if self.wide else 4

    def refuse_unless_scratch_holds(self, items: int) -> None:
        """Offsets are wide enough for scratch that follows the indices. With rows or padding, the items are more."""
        if not self.wide and needs_wide_indices(_SCRATCH_UNITS * items):
            raise DoesNotFit("variant: scratch for so many items would need 64-bit offsets")

    @property
    def pointer_count(self) -> int:
        """That a kernel takes from the call: the table, the indices, the values, and three for faults."""
        return len(self.problem.indices) + 5

    @property
    def table_dtype(self) -> DType:
        return self.problem.table.dtype

    @property
    def accumulator_dtype(self) -> DType:
        """To overwrite, what accumulates is the number of the last update, and below it a value that is carried."""
        if self.problem.op:
            return self.problem.accumulator_dtype
        return unsigned(self.index_bytes * (2 if self._carries_winner and not self.has_room_for_winner else 1))

    @property
    def has_room_for_winner(self) -> bool:
        """Whether an overwrite's value and its number fit in one offset's bits."""
        spare_bytes = self.index_bytes - self.table_dtype.itemsize
        return self.problem.overwrites and spare_bytes > 0 and self.update_count < 1 << 8 * spare_bytes

    @property
    def uncounted_bytes(self) -> int:
        """A product has an exponent too."""
        return self.accumulator_dtype.itemsize * (2 if self.problem.multiplies else 1)

    @property
    def accumulator_bytes(self) -> int:
        """A count doubles the size."""
        return 2 * max(self.uncounted_bytes, self.index_bytes) if self.problem.counts else self.uncounted_bytes

    def space(self, axes: Sequence[Axis], *, ignoring: Sequence[int] = (), order_by: int | None = None) -> Space:
        """A merged space, in the memory order of the operand `order_by`. Ignored operands do not hinder merging."""
        kept = [Axis(a.size, tuple(0 if k in ignoring else by for k, by in enumerate(a.strides))) for a in axes]
        if order_by is not None:
            kept.sort(key=lambda axis: -pace(axis, order_by))
        return Space.of(kept, self.operands).merged()

    @property
    def lines(self) -> Space:
        """All of them, in the order of the values' memory."""
        return self.space([*self.batch, *self.row], order_by=VALUES)

    @property
    def has_slots_apart(self) -> bool:
        """Whether each slot of a line has a sector of its own."""
        return abs(self.slots.inner.strides[0]) * self.table_dtype.itemsize >= SECTOR_BYTES

    def sectors_of_a_warp(self, lanes: Space) -> int:
        """How many of the table's it touches, if its lanes take the first places of that space."""
        offsets = lanes.first_offsets(TABLE, min(WARP, lanes.size))
        return len({at * self.table_dtype.itemsize // SECTOR_BYTES for at in offsets})

    def cells(self, lines: Sequence[Axis]) -> Cells:
        slot_axes = [self._table_axis(axis.size, axis.strides[0]) for axis in self.slots.axes]
        slot_pace = abs(self.slots.inner.strides[0])
        ordered = sorted(lines, key=lambda axis: -abs(axis.strides[TABLE]))
        outer = sum(abs(axis.strides[TABLE]) > slot_pace for axis in ordered)
        steps = row_major_strides(
            [*(a.size for a in ordered[:outer]), self.slots.size, *(a.size for a in ordered[outer:])]
        )
        numbered = (
            Axis(axis.size, (*axis.strides[:CELL], step, *axis.strides[CELL + 1 :]))
            for axis, step in zip(ordered, steps[:outer] + steps[outer + 1 :], strict=True)
        )
        ignoring = [*range(CELL, self.operands), *([] if self.problem.overwrites else [VALUES])]
        return Cells(
            tuple(numbered),
            steps[outer],
            self.space([*ordered[:outer], *slot_axes, *ordered[outer:]], ignoring=ignoring),
        )

    def _table_axis(self, size: int, stride: int) -> Axis:
        return Axis(size, tuple(stride * (operand == TABLE) for operand in range(self.operands)))

    def row_width(self, row: Space, limit: int = VECTOR_BYTES, operands: Sequence[int] = (VALUES, TABLE)) -> int:
        """The widest vector, of at most `limit` elements, in which those operands' `row` can be moved."""
        views, inner = {VALUES: self.problem.values, TABLE: self.problem.table}, row.inner
        if any(inner.strides[operand] != 1 for operand in operands) or any(inner.strides[UPDATE:]):
            return 1
        others = (*row.axes[:-1], *self.batch, *self.updates)
        return common_width(
            min(limit, VECTOR_BYTES // max(view.dtype.itemsize for view in views.values())),
            inner.size,
            *(views[operand].offset // views[operand].dtype.itemsize for operand in operands),
            *(self.slots.strides_of(0) if TABLE in operands else ()),
            *(axis.strides[operand] for axis in others for operand in operands),
        )

    @property
    def contiguous_row(self) -> int:
        """How many of the table's items one index addresses in a single piece."""
        return self._piece_of_row(TABLE, VALUES)

    @property
    def row_of_values(self) -> int:
        """How many of one index's values lie in a single piece."""
        return self._piece_of_row(VALUES, TABLE)

    def _piece_of_row(self, operand: int, other: int) -> int:
        inner = self.space(self.row, ignoring=[other], order_by=operand).inner
        return inner.size if abs(inner.strides[operand]) == 1 else 1

    @property
    def contiguous_row_bytes(self) -> int:
        return self.contiguous_row * self.table_dtype.itemsize

    def launch(
        self,
        kernel: str,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        *,
        blocks: int,
        threads: int = THREADS,
        shared_bytes: int = 0,
        per_sm: int = BLOCKS_PER_SM,
        uses_values: bool = True,
    ) -> Launch:
        """Kernels that never touch the table or the values are compiled once for all dtypes."""
        problem = self.problem
        bounds = {f"bound{k}": bound for k, bound in enumerate(problem.bounds)}
        rules = {
            "mode": MODES.index(problem.request.mode),
            "counts_from_end": bool(problem.request.wrap_negative_indices),
        }
        return make_launch(
            f"warpfold_index_{kernel}",
            f"index/{kernel}.cuh",
            self._definitions(uses_values),
            {
                **launch_bounds(threads, per_sm),
                "OVERWRITES": problem.overwrites and uses_values,
                **constants,
            },
            {**rules, **bounds, **fields},
            wide=self.wide,
            grid=(blocks, 1),
            threads=threads,
            shared_bytes=shared_bytes,
        )

    def flat_launch(self, kernel: str, count: int, loads: int, constants: Mapping[str, int], **fields: Field) -> Launch:
        """A launch with one batch of `loads` items a thread."""
        blocks = ceil_div(count, THREADS * loads)
        return self.launch(kernel, {"LOADS": loads, **constants}, fields, blocks=blocks, uses_values=kernel != "check")

    def _definitions(self, uses_values: bool) -> str:
        problem = self.problem
        indices = " ".join(f"X({k}, {CUDA_NAMES[index.dtype]})" for k, index in enumerate(problem.indices))
        lines = [f"#define FOR_EACH_INDEX(X) {indices}"]
        if not uses_values:
            return "\n".join([*lines, "using T = u8;", "using Value = u8;"])
        table, values = self.table_dtype, problem.values.dtype
        if problem.op is None and table == values:  # moving bits takes one kernel for each size
            table = values = unsigned(table.itemsize)
        types = [f"using T = {CUDA_NAMES[table]};", f"using Value = {CUDA_NAMES[values]};"]
        return "\n".join([*lines, *types, *self._instruction()])

    def _instruction(self) -> Iterator[str]:
        """The source of Op, of the type that it takes, and of the settings in update.cuh."""
        problem, accumulator = self.problem, self.accumulator_dtype
        op = problem.op or ReductionOp.MAX
        yield f"using Input = {'double' if problem.rounds else 'T' if problem.op else CUDA_NAMES[accumulator]};"
        if problem.multiplies:
            yield '#include "instructions/product.cuh"'
            name = "FloatProduct<Input, double, T>"
        else:
            identity = -0.0 if problem.rounds else op.identity(self.table_dtype) if problem.op else 0
            operator, source = operator_struct(op, accumulator, identity)
            yield f'{source}#include "instructions/exact.cuh"'
            name = f"Combined<Input, {operator}, T>"
        yield f"using Uncounted = {name};"
        if problem.counts:
            yield '#include "index/counted.cuh"'
            name = f"CountedCell<{name}, {int(problem.request.averages)}, {int(op.compares)}>"
        yield f"using Op = {name};"
        saturates, includes_self = op.compares and self.table_dtype in INTEGERS, bool(problem.request.include_self)
        settings = {"COUNTS": problem.counts, "INCLUDES_SELF": includes_self, "SATURATES": saturates}
        for setting, value in (settings | {"CARRIES_WINNER": self._carries_winner}).items():
            yield f"constexpr bool {setting} = {value:d};"


def pace(axis: Axis, operand: int) -> float:
    """How far a step along `axis` moves in an operand's memory. If that is broadcast, the index or table decides."""
    strides = (axis.strides[operand], *axis.strides[INDICES:], axis.strides[TABLE])
    return next((abs(stride) for stride in strides if stride), float("inf"))
