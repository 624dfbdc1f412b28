"""Other ways to divide a stage's elements into sets, which allow wider loads.

Part of each set is taken for sets of its own. So they serve a launch that only maps, or one that leaves parts.
"""

from math import inf

from warpfold.families.maps import policy
from warpfold.families.maps.geometry import even_slots
from warpfold.families.maps.layout import Layout
from warpfold.policy import SECTOR_BYTES, VECTOR_BYTES
from warpfold.program import WARP
from warpfold.variant import powers_of_two


def by_runs(layout: Layout) -> Layout | None:
    """Where a set's runs are short: wider columns, or with nothing to reduce, one long run. Odd ones go one by one."""
    stage, lead, sets, reduced = layout.stage, layout.lead, layout.sets, layout.reduced
    run, itemsize = reduced.inner, layout.operands[lead].dtype.itemsize
    only_maps = (
        not stage.statistics and not stage.refusal and not any(one.per_set or one.summed for one in stage.outputs)
    )
    is_packed = not layout.columns and sets.inner.strides[lead] == run.size * run.strides[lead] != 0
    is_odd = run.size * itemsize % (VECTOR_BYTES // 2) != 0
    limit = policy.SHORT_RUN_BYTES if only_maps or is_odd else policy.FOLDED_RUN_BYTES
    if is_packed and run.size * itemsize < limit and reduced.size >= policy.LEAST_FOLDED_RUNS * run.size:
        return layout.with_more_sets(len(sets.axes), [run], reduced.axes[:-1], columns=True)
    is_short = reduced.size < policy.LEAST_HOISTED_ROWS if layout.columns else run.size * itemsize < limit
    if only_maps and is_short:
        return layout.with_axes((), (*sets.axes, *reduced.axes), columns=False)
    # Only a set that is one run can be peeled. Lone loads of four bytes lose less than reading the set twice.
    peels = not layout.columns and is_odd and run.strides[lead] == 1 and run.size * itemsize >= policy.SHORT_RUN_BYTES
    is_large = sets.size * reduced.size * itemsize >= policy.PEELED_APART_FROM_BYTES
    pays = only_maps or (is_large and (itemsize < 4 or all(one.per_set for one in stage.outputs)))
    if peels and pays and len(reduced.axes) > 1:
        return layout.with_more_sets(0, reduced.axes[:-1], [run], columns=False)
    return None


def by_rows(layout: Layout) -> Layout | None:
    """Where rows of columns follow one another and do not suit a block, several of them are taken as one."""
    run, row = layout.sets.inner, layout.reduced.inner
    if not layout.columns or any((run.strides[k], row.strides[k]) != (1, run.size) for k in layout.full):
        return None
    itemsize = layout.operands[layout.lead].dtype.itemsize
    width = min(policy.COLUMN_WIDTH, VECTOR_BYTES // itemsize)

    def flaws(rows: int) -> float:
        groups, loose = divmod(rows * run.size, width)
        if loose:
            return 2 if rows == 1 else inf
        slots = min(even_slots(groups), WARP)
        piece = slots * width * itemsize
        is_aligned = rows * run.size * itemsize % SECTOR_BYTES == 0
        return not (slots >= groups or (piece >= 2 * SECTOR_BYTES and is_aligned))

    rows = min((one for one in powers_of_two(1, policy.MOST_JOINED_ROWS) if row.size % one == 0), key=flaws)
    if rows == 1 or layout.reduced.size < rows * policy.LEAST_FOLDED_RUNS:
        return None
    rest = (*layout.reduced.axes[:-1], row.every(rows, row.size // rows))
    return layout.with_more_sets(len(layout.sets.axes) - 1, [row.every(1, rows)], rest, columns=True)
