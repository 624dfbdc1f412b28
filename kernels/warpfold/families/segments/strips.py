"""Divides the columns of a segment problem into strips, and says how a strip's rows reach shared memory."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.families.segments import policy
from warpfold.families.segments.layout import INPUT, OUTPUT, Layout
from warpfold.policy import SECTOR_BYTES, VECTOR_BYTES
from warpfold.program import WARP
from warpfold.space import Space, ceil_div, ceil_power_of_two, common_width, floor_power_of_two, round_up
from warpfold.view import View

FLAT, BY_ROWS, BY_COLUMNS = range(3)  # Copying, in tile.cuh


class Strips(NamedTuple):
    """A strip lies within the `row` of one of the `lines`."""

    lines: Space
    row: Space
    across: int  # lanes
    width: int  # columns a lane
    copy: int  # elements that are copied at once
    copying: int

    @property
    def columns(self) -> int:
        return self.across * self.width

    @property
    def per_line(self) -> int:
        return ceil_div(self.row.size, self.columns)

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.lines.size * self.per_line


def vector_width(lines: Space, row: Space, operand: int, view: View, stride: int, most: int) -> int:
    """How many neighbouring columns of an array can always move as one aligned vector."""
    others = (*row.strides_of(operand)[:-1], *lines.strides_of(operand))
    is_packed = row.inner.strides[operand] == 1
    return common_width(most if is_packed else 1, row.inner.size, view.offset // view.dtype.itemsize, stride, *others)


def strips_of(layout: Layout, knobs: Mapping[str, int]) -> Strips:
    problem, columns, itemsize = layout.problem, layout.columns, layout.problem.x.dtype.itemsize
    inner = [axis for axis in columns.axes if 0 < abs(axis.strides[INPUT]) < abs(layout.item_stride)]
    lines, row = columns.with_axes(columns.axes[: len(columns.axes) - len(inner)]), columns.with_axes(inner)
    # Lines that are too short to fill a tile go side by side.
    side_by_side = policy.TILE_BYTES // (ceil_power_of_two(problem.items) * row.size * itemsize)
    most_columns = row.size * max(side_by_side, 1)
    if side_by_side > 1 or layout.item_stride == 0:
        lines, row = columns.with_axes(()), columns

    moved = {INPUT: (problem.x, layout.item_stride)}
    if problem.normalises:
        moved[OUTPUT] = (problem.results[0], layout.output_stride)
    per_vector = VECTOR_BYTES // itemsize
    copy = min(vector_width(lines, row, operand, *array, per_vector) for operand, array in moved.items())

    usual = min(policy.LANE_BYTES // itemsize, policy.LANE_STATE_BYTES // layout.accumulator_bytes)
    width = min(floor_power_of_two(knobs.get("v", usual)), copy)
    across = knobs.get("x") or _lanes_across(ceil_div(min(row.size, most_columns), width), width * itemsize)
    fits_lane = row.size <= policy.LANE_ROW and row.size * layout.accumulator_bytes <= policy.LANE_ROW_STATE_BYTES
    if fits_lane and len(row.axes) <= 1 and knobs.get("v", row.size) == row.size and knobs.get("x", 1) == 1:
        across, width = 1, row.size

    is_dense = len(row.axes) <= 1 and all(
        stride == row.size and (row.size == 1 or row.inner.strides[operand] == 1)
        for operand, (_, stride) in moved.items()
    )
    if is_dense and not problem.picks and row.size <= across * width and copy >= common_width(per_vector, width):
        return Strips(lines, row, across, width, 1, FLAT)
    if inner or problem.picks or across == 1 or width > 1:
        return Strips(lines, row, across, width, common_width(copy, across * width), BY_ROWS)
    return Strips(lines, row, across, width, 1, BY_COLUMNS)


def _lanes_across(vectors: int, vector_bytes: int) -> int:
    """All of a narrow row. For a wide one, the most that leave few lanes idle in its last strip."""
    if vectors <= WARP:
        return ceil_power_of_two(vectors)
    options = [lanes for lanes in (32, 16, 8) if lanes * vector_bytes >= SECTOR_BYTES]
    return next((lanes for lanes in options if round_up(vectors, lanes) <= policy.MAX_PADDING * vectors), options[-1])
