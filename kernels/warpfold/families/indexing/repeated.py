"""Plans the read whose lines share their indices. repeated.cuh has the terms."""

from collections.abc import Mapping
from math import prod

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.checks import checks_before
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, UPDATE, VALUES, Layout
from warpfold.family import Choice
from warpfold.policy import LINE_BYTES, MAX_THREADS, SECTOR_BYTES, THREADS, VECTOR_BYTES, filling_blocks, shared_room
from warpfold.program import WARP, Divisor, Program
from warpfold.space import Axis, Space, ceil_div, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

# These follow from an H100's limits and from estimates; no GPU has timed them.
FROM_ITEMS, FROM_LINES = 1 << 21, 8  # that fill the device; that repay finding the places
WIDTH = 4  # elements; with more, the lanes' loads of each would lie far apart
HELD_BYTES, MOST_LOADS = 64, 16  # of a thread's picks
FEW_PERIODS, MOST_PERIODS, WAVES = 4, 16, 4  # more of them spare work, while the grid must still end evenly


def _split(layout: Layout) -> tuple[list[Axis], Space]:
    """The result's outer axes, along which the indices repeat, and what lies within them."""
    items = layout.space([*layout.batch, *layout.updates, *layout.row], ignoring=[UPDATE], order_by=VALUES)
    is_dense = items.only(VALUES).merged().strides_of(0) == [1]
    outer = is_dense * next((i for i, axis in enumerate(items.axes) if any(axis.strides[INDICES:])), 0)
    return list(items.axes[:outer]), items.with_axes(items.axes[outer:])


def pays(layout: Layout) -> bool:
    outer, _ = _split(layout)
    if layout.item_count < FROM_ITEMS or prod(axis.size for axis in outer) < FROM_LINES:
        return False
    lines_interleave = any(0 < abs(axis.strides[TABLE]) < abs(layout.slots.inner.strides[0]) for axis in outer)
    width = layout.row_width(layout.space(layout.row, order_by=VALUES))
    return width < min(WIDTH, VECTOR_BYTES // layout.table_dtype.itemsize) and (
        not lines_interleave or layout.update_count >= policy.PICKS_PER_FAR_SLOT * layout.slots.size
    )


def periods_of(layout: Layout, above: list[Axis], cut: Axis, steps: int, lines_per_step: int = 1) -> Space:
    """Each takes so many `steps` of the axis `cut`. CELL counts the lines from its first to the end of that axis."""
    size, strides = cut.every(steps, ceil_div(cut.size, steps))
    return Space(
        (*above, Axis(size, (*strides[:CELL], -steps * lines_per_step, *strides[CELL + 1 :]))),
        tuple(cut.size * lines_per_step * (operand == CELL) for operand in range(layout.operands)),
    )


def plan_repeated(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    (outer, line), slots, itemsize = _split(layout), layout.slots, layout.table_dtype.itemsize
    if not outer or not slots.size:
        raise DoesNotFit("variant: repeated needs a dense result, along whose outermost axis the indices repeat")
    *above, lines = outer
    loads = min(HELD_BYTES // itemsize, MOST_LOADS // (2 if layout.wide else 1))
    starts = (layout.problem.values.offset // itemsize, *(axis.strides[VALUES] for axis in above))
    width = common_width(min(WIDTH, VECTOR_BYTES // itemsize), *starts, line.size * (lines.size < WIDTH))
    least_lines, pace = width // common_width(width, line.size), abs(lines.strides[TABLE])

    def span(count: int) -> int:
        return (count - 1) * pace + line.reach(TABLE) + slots.reach(0) + 1

    # Bytes are staged even where their picks lie together, since a load from shared memory costs less.
    is_scattered = slots.size * itemsize > policy.SHORT_LINE_BYTES and layout.contiguous_row_bytes < SECTOR_BYTES
    fits = span(least_lines) * itemsize + VECTOR_BYTES <= shared_room(spec)
    # Short lines are staged several at once, with whatever lies between them.
    held_lines = min(THREADS * loads // line.size, lines.size)
    tiled_lines = policy.TILE_BYTES // max(pace * itemsize, 1)
    together = max(least_lines, min(held_lines, tiled_lines))
    is_used = span(together) * itemsize <= SECTOR_BYTES * min(together * line.size, MAX_THREADS * loads)
    is_used &= together * line.size >= WARP * loads
    stages = bool(knobs.get("m", fits and is_used and (is_scattered or itemsize == 1)))
    if stages and not fits:
        raise DoesNotFit("variant: these lines do not fit in shared memory")
    most_lines = min(held_lines, tiled_lines) if stages else held_lines
    aligning_lines = LINE_BYTES // common_width(LINE_BYTES, line.size * itemsize)  # stores best start at a cache line
    step = clamp(floor_power_of_two(most_lines // 4), least_lines, aligning_lines)
    count = max(most_lines // step, 1) * step
    shared_bytes = stages * (span(count) * itemsize + VECTOR_BYTES)
    if shared_bytes > shared_room(spec):
        count, shared_bytes = least_lines, span(least_lines) * itemsize + VECTOR_BYTES

    period = line.with_axes([lines.every(1, count), *line.axes]).merged()
    pieces = ceil_div(period.size, loads * (MAX_THREADS if stages else THREADS))
    threads = round_up(max(ceil_div(period.size, pieces * loads), min(shared_bytes // LINE_BYTES, THREADS)), WARP)
    periods = periods_of(layout, above, lines, count)
    rounds = periods.size * pieces * threads // (filling_blocks(spec) * THREADS)
    per_block = knobs.get("r", clamp(rounds // WAVES, clamp(rounds, 1, FEW_PERIODS), MOST_PERIODS))
    checks = checks_before(layout, spec)
    launch = layout.launch(
        "repeated",
        {"LOADS": loads, "WIDTH": width, "STAGES": stages},
        {
            "items": period,
            "periods": periods,
            "slots": slots,
            "pieces": Divisor(pieces),
            "per_block": per_block,
            "lines": count,
            "per_line": line.size,
            "line_pace": pace,
            "lines_descend": lines.strides[TABLE] < 0,
            "span": span(count),
            "lowest": period.in_memory_order(TABLE).origin[TABLE] + slots.in_memory_order(0).origin[0],
            "checked_before": len(checks),
        },
        blocks=ceil_div(periods.size, per_block) * pieces,
        threads=threads,
        shared_bytes=shared_bytes,
    )
    where = "a copy in shared memory" if stages else "the table"
    reason = f"lines share their indices, so a thread reads {loads} once, and picks from {where} {per_block} times"
    return Choice(Variant.of("repeated", m=int(stages), r=per_block), Program((*checks, launch)), (reason,))
