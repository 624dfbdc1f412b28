"""Plans a write whose values lie in another order than its table, by way of a copy of them in the table's order."""

from collections.abc import Callable, Iterable

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.copies import after_copies
from warpfold.families.indexing.layout import TABLE, VALUES, Layout
from warpfold.families.indexing.problem import Problem
from warpfold.family import Choice
from warpfold.policy import SECTOR_BYTES
from warpfold.program import WARP
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View

# These follow from estimates; no GPU has timed them.
FROM_CELLS = 1 << 21  # that repay the copies' launches
SCATTERED_LANES = 24  # of a warp, each of which writes a sector of its own
COPIED_BYTES_PER_CELL = 10  # take less time than to write it so
LONG_LINE_BYTES = 4 * SECTOR_BYTES  # a block comes back to the sectors of a shorter one while L1 holds them


def beats(choice: Choice, layout: Layout) -> bool:
    """These strategies give neighbouring lanes the lines that are neighbours in the values."""
    problem, slots, itemsize = layout.problem, layout.slots, layout.table_dtype.itemsize
    strategy, cells = choice.variant.traversal, min(layout.item_count, problem.table.size)
    follows_values = strategy in ("direct", "private", "serial" if layout.batch else "sorted")
    if not follows_values or cells < FROM_CELLS:
        return False
    lines = layout.space([*layout.batch, *layout.row], order_by=VALUES)
    sectors = {at * itemsize // SECTOR_BYTES for at in lines.first_offsets(TABLE, min(WARP, lines.size))}
    # A tile is written along its lines, if it is those that are contiguous.
    are_slots_apart = abs(slots.inner.strides[0]) * itemsize >= SECTOR_BYTES
    is_scattered = are_slots_apart or (strategy == "sorted" and slots.size * itemsize >= LONG_LINE_BYTES)
    copied_bytes = sum(array.distinct_bytes for array, _ in _copies(problem).values())
    return len(sectors) >= SCATTERED_LANES and is_scattered and 0 < copied_bytes <= COPIED_BYTES_PER_CELL * cells


def plan_reordered(layout: Layout, spec: DeviceSpec, choose: Callable[[Problem], Choice]) -> Choice:
    problem = layout.problem
    if not (copies := _copies(problem)):
        raise DoesNotFit("variant: reordered needs values or indices that lie in another order than the table")
    *indices, values = (copies[at][1] if at in copies else array for at, array in _read_arrays(problem))
    then = choose(problem._replace(indices=tuple(indices), values=values))
    reason = "the updates lie in another order than the table, so they are first copied into its order"
    return Choice(Variant("reordered"), after_copies(then.program, layout, spec, copies), (reason, *then.reasons))


def _read_arrays(problem: Problem) -> Iterable[tuple[int, View]]:
    """By the numbers of their pointers, which follow the table's."""
    return enumerate((*problem.indices, problem.values), start=1)


def _copies(problem: Problem) -> dict[int, tuple[View, View]]:
    """Each array that has no broadcast and lies in another order, with its copy."""
    table_order, shape = problem.table.order, problem.values.shape
    # The axes along which updates follow each other go where the table has its slots.
    slot_axis = max(problem.slot_axes, key=table_order.index, default=0)
    order = sorted(problem.values.order, key=lambda axis: table_order.index(problem.line_axes.get(axis, slot_axis)))
    stepping = [axis for axis in order if shape[axis] > 1]
    return {
        at: (array, View.dense(shape, array.dtype, order))
        for at, array in _read_arrays(problem)
        if all(array.strides[axis] for axis in stepping) and [a for a in array.order if a in stepping] != stepping
    }
