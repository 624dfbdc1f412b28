"""Folding: a narrow axis becomes wide by treating part of the reduction as more columns, to be fused afterwards."""

from math import inf
from typing import NamedTuple

from warpfold.families.reductions import policy
from warpfold.families.reductions.layout import INPUT, POSITION, Layout
from warpfold.policy import BANK_BYTES, SECTOR_BYTES
from warpfold.space import Axis, Space, common_width


class Folding(NamedTuple):
    """The columns are the kept axes, with the reduced axis `folded` put before the last `inside` of them."""

    rows: Space
    folded: Axis
    inside: int
    rows_before: int = 0  # rows that come before the first whole group
    loose_rows: int = 0  # those, and the ones after the last
    joined: tuple[Axis, ...] = ()  # the reduced axes that `folded` stands for, if they are several

    @property
    def positions(self) -> Space:
        """What a step along the folded axis adds to its row's position."""
        return Space(self.joined or (self.folded,), (0,) * len(self.folded.strides)).only(POSITION)


def folding_of(layout: Layout, width: int) -> Folding | None:
    """How this layout can be folded so as to load vectors of `width`, if it can."""
    if not layout.reduced.axes or layout.reduced.size == 0:
        return None
    row, column = layout.reduced.inner, layout.kept.inner
    if len(layout.reduced.axes) > 1 and 0 < row.strides[INPUT] < (column.strides[INPUT] or inf):
        # (N, C, 7, 7) over (0, 2, 3) is (N, 49 C) over 0, and then 49 to 1.
        return Folding(layout.reduced.with_inner(), row, inside=0)
    if column.strides[INPUT] != 1 or not column.size <= row.strides[INPUT] < 2 * column.size:
        return None
    folding = _fold_rows(layout, width) if row.strides[INPUT] == column.size else None
    if len(layout.reduced.axes) == 1:
        return folding
    # (N, K, 27, 3) over (0, 2) is (N, 81 K) over 0, and then 27 to 1.
    is_short = row.size * row.strides[INPUT] * layout.itemsize <= policy.MAX_WHOLE_FOLD_BYTES
    is_ragged = row.strides[INPUT] == column.size and (folding is None or folding.loose_rows)
    return Folding(layout.reduced.with_inner(), row, inside=1) if is_short or is_ragged else folding


def with_longer_run(layout: Layout, folding: Folding) -> Folding:
    """A short run takes in some of the axes that only their positions keep apart from it. Unlike a row's, a column's
    position is worked out once."""
    rows, run = folding.rows, folding.folded
    if folding.inside or (len(rows.axes) == 1 and run.size * layout.itemsize >= SECTOR_BYTES):  # such rows realign
        return folding
    joined = [run]
    while rows.axes and run.size * layout.itemsize < policy.JOINED_RUN_BYTES:
        row, following = rows.inner, run.every(run.size, 1).strides
        if any(a != b for k, (a, b) in enumerate(zip(row.strides, following, strict=True)) if k != POSITION):
            break
        most = min(policy.MAX_JOINED_BYTES // (run.size * layout.itemsize), rows.size // policy.MIN_FOLDED_ROWS)
        step = _joining_step(layout, row, most)
        if step == 1:
            break
        joined.insert(0, row.every(1, step + row.size % step))
        rows, run = rows.with_inner(row.every(step, row.size // step)).merged(), run.every(1, run.size * joined[0].size)
    return Folding(rows, run, inside=0, joined=tuple(joined)) if len(joined) > 1 else folding


def _joining_step(layout: Layout, row: Axis, most: int) -> int:
    """From one group of rows to the next. If a value met twice changes nothing, groups can overlap by a remainder."""

    def waste(step: int) -> float:
        is_unaligned = step * row.strides[INPUT] * layout.itemsize % BANK_BYTES != 0
        return (row.size % step + 1) / step + policy.UNALIGNED_JOIN_WASTE * is_unaligned

    may_overlap = all(one.keeps_first for one in layout.operation.instructions)
    steps = (step for step in range(2, min(row.size, most) + 1) if row.size % step <= (most - step) * may_overlap)
    return min((1, *steps), key=waste)


def _fold_rows(layout: Layout, width: int) -> Folding | None:
    """(N, 3) over 0 is (N / 4, 12) over 0, and then 4 to 1."""
    row, columns = layout.reduced.inner, layout.kept.inner.size
    factor = width // common_width(width, columns)
    starts = (rows for rows in range(factor) if (layout.first_element + rows * columns) % width == 0)
    before = next(starts, 0)
    groups = (row.size - before) // factor
    loose = row.size - groups * factor
    if groups < 1:
        return None
    rows = layout.reduced.with_inner(row.every(factor, groups)).moved(row, before)
    return Folding(rows, Axis(factor, row.strides), 1, before, loose)


def with_folded(kept: Space, folding: Folding) -> tuple[list[Axis], int]:
    """The kept axes with the folded one among them, and its place."""
    place = len(kept.axes) - folding.inside
    return [*kept.axes[:place], folding.folded, *kept.axes[place:]], place


def as_they_lie(columns: Space) -> Space:
    """Without their outputs, whose order would keep apart axes that are one run in the input."""
    return columns.with_axes(Axis(a.size, (a.strides[INPUT], 0, *a.strides[2:])) for a in columns.axes).merged()


def folded_columns(kept: Space, folding: Folding) -> Space:
    return as_they_lie(kept.with_axes(with_folded(kept, folding)[0]))


def folds_whole_sets(layout: Layout, folding: Folding | None) -> bool:
    """Whether the folded axis is a run whose rows lie together, so that a block's columns may all be one output's."""
    if folding is None or folding.inside:
        return False
    return 0 < folding.rows.inner.strides[INPUT] < (layout.kept.inner.strides[INPUT] or inf)
