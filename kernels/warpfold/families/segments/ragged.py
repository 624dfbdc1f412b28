"""Plans the ragged traversal: strips of columns, chunks of the path, and the tiles that they go through."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.segments import policy
from warpfold.families.segments.layout import INPUT, OUTPUT, Layout, filling_blocks, warps_for
from warpfold.family import Choice
from warpfold.policy import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    shared_room,
)
from warpfold.program import WARP, Arena, Divisor, Field, Program
from warpfold.space import Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

FLAT, BY_ROWS, BY_COLUMNS = range(3)  # Copying, in tile.cuh
_RECORD_WORDS = 8  # of a Chunk, in path.cuh


class Strips(NamedTuple):
    """How the columns are shared out. A strip lies within the `row` of one of the `lines`."""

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


def plan_ragged(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena | None = None, sorted_groups: bool = False
) -> Choice:
    """With `sorted_groups`, a sort has made the offsets and any index, and has checked the groups."""
    problem, arena, itemsize = layout.problem, arena or Arena(), layout.problem.x.dtype.itemsize
    strips = _strips(layout, knobs)
    per_sm = warps_for(strips.width * layout.accumulator_bytes)
    tile_bytes = min(policy.TILE_BYTES, spec.shared_bytes // policy.LEAST_TILES)
    rows = max(knobs.get("r", floor_power_of_two(tile_bytes // (strips.columns * itemsize))), WARP // strips.across)
    if problem.picks or problem.weights:
        rows = min(rows, policy.MAX_LISTED_ROWS)
    window = policy.NARROW_WINDOW if rows >= policy.NARROW_FROM_ROWS else policy.WINDOW
    # An odd number of words from row to row spreads a column over all banks.
    pitch = strips.columns + (max(1, 4 // itemsize) if strips.copying == BY_COLUMNS else 0)
    listed = rows * (
        layout.index_bytes * bool(problem.picks) + problem.operation.dtype.itemsize * bool(problem.weights)
    )
    room = round_up(rows * pitch * itemsize + (window + 1) * layout.index_bytes + 2 * window + listed, 16) + 64
    if room > shared_room(spec):
        raise DoesNotFit(f"variant: tiles of {rows} rows do not fit in shared memory")

    cost = _segment_cost(layout, strips)
    tiles = ceil_div(problem.items + problem.sets * cost, rows)
    resident = filling_blocks(spec, per_sm, room, WARP)
    chunks = (
        1 if tiles <= policy.LONE_CHUNK_TILES else clamp(resident // strips.count, 1, tiles * policy.CHUNKS_PER_TILE)
    )
    chunks = min(knobs.get("s", chunks), max(problem.items + problem.sets, 1))

    is_cut = chunks > 1
    fields: dict[str, Field] = {
        "lines": strips.lines,
        "row": strips.row,
        "strips": Divisor(strips.count),
        "strips_per_line": Divisor(strips.per_line),
        "chunks": Divisor(chunks),
        "segment_cost": cost,
        "first_stride": is_cut * WARP ** (max(problem.sets.bit_length() - 1, 0) // 5),
        "records_at": _take(arena, is_cut * chunks * _RECORD_WORDS * layout.index_bytes),
        "counts_at": _take(arena, is_cut * 2 * chunks * layout.index_bytes),
        "parts_at": _take(arena, is_cut * 2 * chunks * layout.columns.size * layout.accumulator_bytes),
        **({"checked_before": True} if sorted_groups else {}),
    }
    lanes = {"WIDTH": strips.width, "LOG2_DOWN": (WARP // strips.across).bit_length() - 1}
    tiling = {
        **lanes,
        "ROWS": rows,
        "PITCH": 0 if strips.copying == FLAT and strips.row.size != pitch else pitch,
        "COPYING": strips.copying,
        "COPY": strips.copy,
        "BATCH": policy.LONE_COLUMN_BATCH if strips.width == 1 and itemsize <= 4 else policy.BATCH,
        "WINDOW": window,
        "ROOM_BYTES": room,
        "INDEXED": bool(problem.picks),
        "WEIGHTED": bool(problem.weights),
        "DROPS": bool(problem.picks) and problem.request.mode == "drop" and not sorted_groups,
        "POSITIONS_ARE_PICKS": bool(problem.picks) and sorted_groups,
    }
    tasks = chunks * strips.count
    with_tiles = partial(layout.launch, blocks=tasks, threads=WARP, shared_bytes=room, warps_per_sm=per_sm)
    launches = [with_tiles("ragged", tiling, fields)]
    if is_cut:
        blocks, warps = ceil_div(tasks * WARP, policy.THREADS), warps_for(layout.accumulator_bytes)
        launches.append(layout.launch("finish", lanes, fields, blocks=blocks, warps_per_sm=warps))
    if is_cut and problem.normalises:
        launches.append(with_tiles("spread", tiling, fields))
    reasons = (
        f"items and segments are cut into {chunks} equal chunks, and the columns into {strips.count} strips",
        f"a warp stages {rows} rows of {min(strips.columns, strips.row.size)} columns, and shares out their segments",
    )
    checks = () if sorted_groups else layout.checks_before(spec)
    variant = Variant.of("ragged", v=strips.width, x=strips.across, r=rows, s=chunks)
    return Choice(variant, Program((*checks, *launches), arena.size), reasons)


def _take(arena: Arena, size: int) -> int:
    return arena.take(ceil_div(size, 16), 16)


def _segment_cost(layout: Layout, strips: Strips) -> int:
    """The bytes that a segment moves, in items."""
    problem, columns = layout.problem, min(strips.columns, strips.row.size)
    assert problem.offsets is not None
    written = 0 if problem.normalises else columns * sum(result.dtype.itemsize for result in problem.results)
    item = columns * problem.x.dtype.itemsize * (1 + problem.normalises)
    item += sum(view.dtype.itemsize for view in (problem.picks, problem.weights) if view)
    return clamp(round((problem.offsets.dtype.itemsize + written) / item), 1, policy.MAX_SEGMENT_COST)


def _strips(layout: Layout, knobs: Mapping[str, int]) -> Strips:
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
    copy = VECTOR_BYTES // itemsize
    for operand, (view, stride) in moved.items():
        others = (*row.strides_of(operand)[:-1], *lines.strides_of(operand))
        is_packed = row.inner.strides[operand] == 1
        copy = common_width(copy if is_packed else 1, row.inner.size, view.offset // itemsize, stride, *others)

    usual = min(policy.LANE_BYTES // itemsize, policy.LANE_STATE_BYTES // layout.accumulator_bytes)
    width = min(knobs.get("v", floor_power_of_two(usual)), copy)
    across = knobs.get("x") or _lanes_across(ceil_div(min(row.size, most_columns), width), width * itemsize)
    is_dense = len(row.axes) <= 1 and all(
        stride == row.size and (row.size == 1 or row.inner.strides[operand] == 1)
        for operand, (_, stride) in moved.items()
    )
    if is_dense and not problem.picks and row.size <= across * width:
        return Strips(lines, row, across, width, 1, FLAT)
    copying = BY_ROWS if inner or problem.picks or across == 1 or width > 1 else BY_COLUMNS
    return Strips(lines, row, across, width, min(copy, across * width) if copying == BY_ROWS else 1, copying)


def _lanes_across(vectors: int, vector_bytes: int) -> int:
    """All of a narrow row. For a wide one, the most that leave few lanes idle in its last strip."""
    if vectors <= WARP:
        return ceil_power_of_two(vectors)
    options = [lanes for lanes in (32, 16, 8) if lanes * vector_bytes >= SECTOR_BYTES]
    return next((lanes for lanes in options if round_up(vectors, lanes) <= policy.MAX_PADDING * vectors), options[-1])
