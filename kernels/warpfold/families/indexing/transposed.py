"""Plans calls on long lines that share their indices, by way of a copy in which those lines lie side by side.

A read copies the table, and a write its values. Where they lie, each value would cost a sector; in the copy, an index
names a whole row.
"""

from collections.abc import Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import direct, sorting
from warpfold.families.indexing.copies import through_copies
from warpfold.families.indexing.layout import Layout
from warpfold.family import Choice
from warpfold.policy import BANK_BYTES, SECTOR_BYTES, shared_room
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View

# These follow from an H100's limits and from estimates; no GPU has timed them.
FROM_ITEMS, FROM_LINES = 1 << 21, 3  # that repay the copy's launch, and its bytes
WIDE_PICKS_PER_SLOT = 4  # of 8-byte items, which waste less of their sectors where they lie


def pays(layout: Layout, spec: DeviceSpec) -> bool:
    problem, is_wide = layout.problem, layout.problem.values.dtype.itemsize > BANK_BYTES
    if layout.item_count < FROM_ITEMS or layout.row_size < FROM_LINES:
        return False
    is_long = (layout.slots.size if problem.request.reads else layout.update_count) * BANK_BYTES > shared_room(spec)
    if problem.request.reads:
        is_scattered = layout.contiguous_row_bytes == problem.table.dtype.itemsize
        return (
            is_long
            and is_scattered
            and layout.item_count >= problem.table.size * (WIDE_PICKS_PER_SLOT if is_wide else 1)
        )
    # Where the table has no rows either, the sectors of its cells would cost as much as the copy saves.
    has_rows = layout.contiguous_row_bytes >= SECTOR_BYTES
    return is_long and has_rows and not is_wide and direct.crossing_row(layout) is not None


def plan_transposed_read(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem = layout.problem
    rows = [problem.line_axes[axis] for axis in problem.values.order if axis in problem.row_axes]
    copy = _with_rows_inner(problem.table, rows)
    from_copy = Layout(problem._replace(table=copy))
    if direct.crossing_row(from_copy) is None:
        raise DoesNotFit("variant: a transposed read needs lines that share their indices, and results along them")
    return _after_copy(direct.plan_direct(from_copy, spec, {}), layout, spec, 0, problem.table, copy)


def plan_transposed_write(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem = layout.problem
    if layout.row_size == 1:
        raise DoesNotFit("variant: a transposed write needs lines that share their indices")
    rows = sorted(problem.row_axes, key=lambda axis: problem.table.order.index(problem.line_axes[axis]))
    copy = _with_rows_inner(problem.values, rows)
    then = sorting.plan_sorted(Layout(problem._replace(values=copy)), spec, {})
    return _after_copy(then, layout, spec, 1 + len(problem.indices), problem.values, copy)


def _with_rows_inner(array: View, rows: Sequence[int]) -> View:
    return View.dense(array.shape, array.dtype, [*(axis for axis in array.order if axis not in rows), *rows])


def _after_copy(then: Choice, layout: Layout, spec: DeviceSpec, pointer: int, array: View, copy: View) -> Choice:
    program = through_copies(then.program, layout, spec, {pointer: (array, copy)})
    reason = f"{layout.row_size} lines share their indices, so they are first copied to lie side by side"
    return Choice(Variant("transposed"), program, (reason, *then.reasons))
