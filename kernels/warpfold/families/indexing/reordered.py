"""Plans a call whose values lie in another order than its table, by way of a copy in the order of what is written.

A read copies the table. A write copies its values, and indices that are as large.
"""

from collections.abc import Callable, Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.copies import after_copies
from warpfold.families.indexing.layout import TABLE, VALUES, Layout
from warpfold.families.indexing.problem import Problem
from warpfold.families.indexing.tiling import lines_are_inner
from warpfold.family import Choice
from warpfold.policy import BANK_BYTES, SECTOR_BYTES
from warpfold.program import WARP
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View

# These follow from estimates; no GPU has timed them.
FROM_CELLS = 1 << 21  # that repay the copies' launches
SCATTERED_LOADS, SCATTERED_STORES = 16, 24  # of a warp's lanes, each of which has a sector of its own
COPIED_BYTES_PER_CELL = 10  # take less time than to write it so
LONG_LINE_BYTES = 4 * SECTOR_BYTES  # a block comes back to the sectors of a shorter one while L1 holds them


def beats(choice: Choice, layout: Layout) -> bool:
    problem = layout.problem
    if min(layout.item_count, problem.table.size) < FROM_CELLS or not _copies(problem):
        return False
    return (_beats_read if problem.request.reads else _beats_write)(choice.variant, layout)


def _beats_read(variant: Variant, layout: Layout) -> bool:
    itemsize, strategy = layout.table_dtype.itemsize, variant.traversal
    lines = layout.space([*layout.batch, *layout.row], order_by=VALUES)
    knobs = dict(variant.knobs)
    loads_singly = {"direct": knobs.get("v") == 1, "repeated": not knobs.get("m"), "staged": True}.get(strategy)
    is_small = itemsize <= BANK_BYTES and layout.problem.table.size <= layout.item_count
    if not (loads_singly and is_small and lines_are_inner(layout, lines)):
        return False
    # Lines that share their indices become rows, which move in vectors. Others only gain a quicker way into a tile.
    gains = _are_slots_apart(layout) if layout.batch else strategy != "staged" or itemsize < BANK_BYTES
    return gains and _sectors_of_a_warp(layout) >= SCATTERED_LOADS


def _beats_write(variant: Variant, layout: Layout) -> bool:
    problem, strategy = layout.problem, variant.traversal
    follows_values = strategy in ("direct", "private", "serial" if layout.batch else "sorted")
    # A tile is written along its lines, if it is those that are contiguous.
    are_lines_long = layout.slots.size * layout.table_dtype.itemsize >= LONG_LINE_BYTES
    is_scattered = _are_slots_apart(layout) or (strategy == "sorted" and are_lines_long)
    copied_bytes = sum(array.distinct_bytes for array, _ in _copies(problem).values())
    is_cheap = copied_bytes <= COPIED_BYTES_PER_CELL * min(layout.item_count, problem.table.size)
    return follows_values and is_scattered and is_cheap and _sectors_of_a_warp(layout) >= SCATTERED_STORES


def _are_slots_apart(layout: Layout) -> bool:
    return abs(layout.slots.inner.strides[0]) * layout.table_dtype.itemsize >= SECTOR_BYTES


def _sectors_of_a_warp(layout: Layout) -> int:
    """In the table, if its lanes take lines that are neighbours in the values."""
    lines, itemsize = layout.space([*layout.batch, *layout.row], order_by=VALUES), layout.table_dtype.itemsize
    return len({at * itemsize // SECTOR_BYTES for at in lines.first_offsets(TABLE, min(WARP, lines.size))})


def plan_reordered(layout: Layout, spec: DeviceSpec, choose: Callable[[Problem], Choice]) -> Choice:
    problem = layout.problem
    if not (copies := _copies(problem)):
        raise DoesNotFit("variant: reordered needs values or indices that lie in another order than the table")
    table, *indices, values = (copies[at][1] if at in copies else array for at, array in enumerate(_arrays(problem)))
    then = choose(problem._replace(table=table, indices=tuple(indices), values=values))
    reason = (
        "the table lies in another order than the result, so it is first copied into that order"
        if problem.request.reads
        else "the updates lie in another order than the table, so they are first copied into its order"
    )
    return Choice(Variant("reordered"), after_copies(then.program, layout, spec, copies), (reason, *then.reasons))


def _arrays(problem: Problem) -> tuple[View, ...]:
    """In the order of their pointers."""
    return (problem.table, *problem.indices, problem.values)


def _copies(problem: Problem) -> dict[int, tuple[View, View]]:
    """By its pointer, each input that has no broadcast and lies in another order, with its copy."""
    table, values, line_axes = problem.table, problem.values, problem.line_axes
    if problem.request.reads:
        inputs, update_axes = {0: table}, [axis for axis in range(len(values.shape)) if axis not in line_axes]
        order = _order_like(values, update_axes, table, {to: axis for axis, to in line_axes.items()})
    else:
        inputs = dict(enumerate(_arrays(problem)[1:], start=1))
        order = _order_like(table, problem.slot_axes, values, line_axes)
    moved = {at: array for at, array in inputs.items() if _lies_otherwise(array, order)}
    return {at: (array, View.dense(array.shape, array.dtype, order)) for at, array in moved.items()}


def _order_like(written: View, own_axes: Sequence[int], array: View, lines: Mapping[int, int]) -> list[int]:
    """For the axes of `array`: its `lines` go as in `written`, and the rest where that has the innermost of its own."""
    places = {axis: place for place, axis in enumerate(written.order)}
    rest = max((places[axis] for axis in own_axes), default=0)
    return sorted(array.order, key=lambda axis: places[lines[axis]] if axis in lines else rest)


def _lies_otherwise(array: View, order: Sequence[int]) -> bool:
    stepping = [axis for axis in order if array.shape[axis] > 1]
    return all(array.strides[axis] for axis in stepping) and [a for a in array.order if a in stepping] != stepping
