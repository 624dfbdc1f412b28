"""Plans a call whose values lie in another order than its table, by way of a copy that makes the two agree.

A write copies its values, and indices that are as large. A read copies the smaller of its table and its result.
"""

from collections.abc import Callable, Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.copies import through_copies
from warpfold.families.indexing.layout import TABLE, VALUES, Layout
from warpfold.families.indexing.problem import Problem
from warpfold.families.indexing.tiling import lines_side_by_side
from warpfold.family import Choice
from warpfold.policy import BANK_BYTES, SECTOR_BYTES
from warpfold.space import Axis
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View

# These follow from estimates; no GPU has timed them.
FROM_CELLS = 1 << 21  # that repay the copies' launches
SCATTERED_LOADS, SCATTERED_STORES = 16, 24  # of a warp's lanes, each of which has a sector of its own
COPIED_BYTES_PER_CELL = 10  # take less time than to write it so
LONG_LINE_BYTES = 4 * SECTOR_BYTES  # a block comes back to the sectors of a shorter one while L1 holds them


def beats(choice: Choice, layout: Layout) -> bool:
    problem = layout.problem
    if min(layout.item_count, problem.table.size) < FROM_CELLS or not _copies(layout):
        return False
    return (_beats_read if problem.request.reads else _beats_write)(choice.variant, layout)


def _beats_read(variant: Variant, layout: Layout) -> bool:
    problem, itemsize, strategy = layout.problem, layout.table_dtype.itemsize, variant.traversal
    knobs = dict(variant.knobs)
    loads_singly = {"direct": knobs.get("v") == 1, "repeated": not knobs.get("m"), "staged": True}.get(strategy)
    is_cheap = itemsize <= BANK_BYTES and (problem.table.size <= layout.item_count or _moves_result(layout))
    # Lines that share their indices become rows, which move in vectors. Others only gain a quicker way into a tile.
    row = lines_side_by_side(layout, layout.lines)
    if layout.batch:
        gains = layout.has_slots_apart and row > 1
    else:
        has_short_rows = 1 < row < SECTOR_BYTES // itemsize and not _moves_result(layout)
        gains = (strategy != "staged" or itemsize < BANK_BYTES) and not has_short_rows
    # At best, neighbouring picks are of neighbouring slots.
    step = layout.slots.inner.strides[0]
    picks = (Axis(size, (strides[VALUES], step, *strides[TABLE + 1 :])) for size, strides in layout.updates)
    items = layout.space([*layout.batch, *layout.row, *picks], order_by=VALUES)
    return bool(loads_singly) and is_cheap and gains and layout.sectors_of_a_warp(items) >= SCATTERED_LOADS


def _beats_write(variant: Variant, layout: Layout) -> bool:
    problem, strategy = layout.problem, variant.traversal
    follows_values = strategy in ("direct", "private", "serial" if layout.batch else "sorted")
    # A tile is written along its lines, if it is those that are contiguous.
    are_lines_long = layout.slots.size * layout.table_dtype.itemsize >= LONG_LINE_BYTES
    is_scattered = layout.has_slots_apart or (strategy == "sorted" and are_lines_long)
    copied_bytes = sum(array.distinct_bytes for array, _ in _copies(layout).values())
    is_cheap = copied_bytes <= COPIED_BYTES_PER_CELL * min(layout.item_count, problem.table.size)
    return follows_values and is_scattered and is_cheap and layout.sectors_of_a_warp(layout.lines) >= SCATTERED_STORES


def plan_reordered(layout: Layout, spec: DeviceSpec, choose: Callable[[Problem], Choice]) -> Choice:
    problem = layout.problem
    if not (copies := _copies(layout)):
        raise DoesNotFit("variant: reordered needs values or indices that lie in another order than the table")
    table, *indices, values = (copies[at][1] if at in copies else array for at, array in enumerate(_arrays(problem)))
    then = choose(problem._replace(table=table, indices=tuple(indices), values=values))
    moved = "table" if 0 in copies else "result" if problem.request.reads else "updates"
    reason = f"the values lie in another order than the table, and a copy of the {moved} makes the two agree"
    return Choice(Variant("reordered"), through_copies(then.program, layout, spec, copies), (reason, *then.reasons))


def _arrays(problem: Problem) -> tuple[View, ...]:
    """In the order of their pointers."""
    return (problem.table, *problem.indices, problem.values)


def _copies(layout: Layout) -> dict[int, tuple[View, View]]:
    """By its pointer, each array to move that has no broadcast and lies in another order, with its copy."""
    problem = layout.problem
    table, values, line_axes = problem.table, problem.values, problem.line_axes
    arrays = dict(enumerate(_arrays(problem)))
    if problem.request.reads and not _moves_result(layout):
        movable, update_axes = [0], [axis for axis in range(len(values.shape)) if axis not in line_axes]
        order = _order_like(values, update_axes, table, {to: axis for axis, to in line_axes.items()})
    else:
        movable = list(arrays)[-1 if problem.request.reads else 1 :]
        order = _order_like(table, problem.slot_axes, values, line_axes)
    moved = {at: arrays[at] for at in movable if _lies_otherwise(arrays[at], order)}
    return {at: (array, View.dense(array.shape, array.dtype, order)) for at, array in moved.items()}


def _moves_result(layout: Layout) -> bool:
    """Whether a read copies its result: if that is the smaller, or as large and the table has the longer rows."""
    problem = layout.problem
    if layout.batch or (problem.raises and problem.writes_callers_array):  # the copy would not stop at a fault
        return False
    return (layout.item_count, layout.row_of_values) < (problem.table.size, layout.contiguous_row)


def _order_like(leader: View, own_axes: Sequence[int], array: View, lines: Mapping[int, int]) -> list[int]:
    """For the axes of `array`: its `lines` go as in `leader`, and the rest where that has the innermost of its own."""
    places = {axis: place for place, axis in enumerate(leader.order)}
    rest = max((places[axis] for axis in own_axes), default=0)
    return sorted(array.order, key=lambda axis: places[lines[axis]] if axis in lines else rest)


def _lies_otherwise(array: View, order: Sequence[int]) -> bool:
    stepping = [axis for axis in order if array.shape[axis] > 1]
    return all(array.strides[axis] for axis in stepping) and [a for a in array.order if a in stepping] != stepping
