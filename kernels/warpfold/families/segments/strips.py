"""Divides the columns of a segment problem into strips, and says how a strip's rows reach shared memory."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.families.segments import policy
from warpfold.families.segments.layout import INPUT, OUTPUT, Layout
from warpfold.policy import VECTOR_BYTES
from warpfold.program import WARP
from warpfold.space import Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two
from warpfold.variant import DoesNotFit
from warpfold.view import View

FLAT, WHOLE_WORDS, BY_ROWS = range(3)  # Copying, in copying.cuh


class Strips(NamedTuple):
    """A strip lies within the `row` of one of the `lines`."""

    lines: Space
    row: Space
    across: int  # lanes
    width: int  # columns a lane
    is_interleaved: bool  # whether lanes take turns at the columns, since rows are not aligned for vectors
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
    lines, row = layout.lines_and_row
    # Lines that are too short to repay a warp go side by side.
    is_short = problem.items * row.size * itemsize < policy.SHORT_LINE_BYTES
    if is_short or layout.item_stride == 0:
        lines, row = columns.with_axes(()), columns

    moved = {INPUT: (problem.x, layout.item_stride)}
    if problem.normalises:
        moved[OUTPUT] = (problem.results[0], layout.output_stride)
    per_vector = VECTOR_BYTES // itemsize
    copy = min(vector_width(lines, row, operand, *array, per_vector) for operand, array in moved.items())

    across, width, is_interleaved = _lanes(layout, row, copy, knobs)
    if across == 1 and row.size % width:  # a lone lane never asks which of its columns exist
        raise DoesNotFit(f"variant: one lane across cannot take rows of {row.size} columns, {width} at a time")

    is_packed = len(row.axes) <= 1 and (row.size == 1 or row.inner.strides[INPUT] == 1)
    is_dense = (
        is_packed
        and not problem.picks
        and all(
            stride == row.size and (row.size == 1 or row.inner.strides[operand] == 1)
            for operand, (_, stride) in moved.items()
        )
    )
    if is_dense and row.size <= across * width and (is_interleaved or copy >= common_width(per_vector, width)):
        return Strips(lines, row, across, width, is_interleaved, 1, FLAT)
    is_worth_covering = (
        across > 1 and copy * itemsize <= policy.COVERED_PIECE_BYTES if problem.picks else is_interleaved
    )
    covers = is_packed and is_worth_covering and copy < per_vector <= across * width // policy.COVERED_ROW_VECTORS
    copy = 1 if covers else common_width(copy, across * width)
    if is_interleaved:  # its batches are short, yet must give each lane whole pieces to copy
        copy = common_width(copy, 2 * policy.FEW * width)
    return Strips(lines, row, across, width, is_interleaved, copy, WHOLE_WORDS if covers else BY_ROWS)


def _lanes(layout: Layout, row: Space, aligned: int, knobs: Mapping[str, int]) -> tuple[int, int, bool]:
    """Strips' across, width and is_interleaved. A lane pays for a segment once, however many columns it has."""
    itemsize, state = layout.problem.x.dtype.itemsize, layout.accumulator_bytes
    fits_lane = len(row.axes) <= 1 and row.size <= policy.LANE_ROW and row.size * state <= policy.LANE_STATE_BYTES
    if fits_lane and knobs.get("v", row.size) == row.size and knobs.get("x", 1) == 1:
        return 1, row.size, False
    loses_pairs = itemsize == 2 and 1 < aligned < policy.SHALLOW_WIDTH  # lanes would take turns at single halves
    if _is_shallow(layout, row) and not loses_pairs:
        knobs = {"v": policy.SHALLOW_WIDTH, "x": WARP, **knobs}
    most = clamp(policy.LANE_STATE_BYTES // state, 1, policy.LANE_ROW)
    usual = floor_power_of_two(min(policy.LANE_BYTES // itemsize, policy.LANE_STATE_BYTES // state))
    width = knobs.get("v", min(usual, aligned))
    if "v" not in knobs and width < most and (width == 1 or width * itemsize < 4):
        lanes = clamp(ceil_power_of_two(ceil_div(row.size, most)), 2, WARP)
        strips = ceil_div(row.size, lanes * most)
        return knobs.get("x", lanes), ceil_div(row.size, strips * lanes), True
    if not knobs.keys() & set("vx") and WARP * width < row.size <= WARP * most:  # one strip reads whole rows
        width = most if aligned % most == 0 else ceil_div(row.size, WARP)
    across = knobs.get("x") or _lanes_across(ceil_div(row.size, width), width * itemsize)
    return across, width, aligned % width != 0


def _is_shallow(layout: Layout, row: Space) -> bool:
    """Whether all items of many wide strips each fit one tile, and their accumulators a lane."""
    fitting = policy.TILE_BYTES // (WARP * policy.SHALLOW_WIDTH * layout.problem.x.dtype.itemsize)
    return (
        layout.problem.items <= min(policy.SHALLOW_ITEMS, floor_power_of_two(fitting))
        and layout.columns.size >= policy.SHALLOW_COLUMNS
        and row.size >= policy.SHALLOW_ROW
        and layout.accumulator_bytes <= policy.SHALLOW_STATE_BYTES
    )


def _lanes_across(vectors: int, vector_bytes: int) -> int:
    """All of a narrow row. For a wide one, idle lanes in the last strip are set against the ends of more strips."""
    if vectors <= WARP:
        return ceil_power_of_two(vectors)
    return min(
        (32, 16, 8), key=lambda lanes: ceil_div(vectors, lanes) * (lanes * vector_bytes + policy.STRIP_END_BYTES)
    )
