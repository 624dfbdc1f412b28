"""Plans the write whose lines share their indices. repeated_write.cuh has the terms."""

from collections.abc import Mapping
from math import prod

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import repeated
from warpfold.families.indexing.layout import VALUES, Layout
from warpfold.families.indexing.radix import sort_by_cell
from warpfold.family import Choice
from warpfold.policy import (
    BLOCKS_PER_SM,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    register_budget,
    resident_blocks,
    shared_room,
)
from warpfold.program import WARP, Arena, Divisor, Program
from warpfold.space import Axis, ceil_div, clamp, round_up
from warpfold.variant import DoesNotFit, Variant

# These follow from an H100's limits and from estimates; no GPU has timed them.
FROM_ITEMS, FROM_LINES_PER_SM = 1 << 23, 16  # that repay a sort, and each block's finding its places
FROM_UPDATES = 8  # a thread takes fewer as well where they lie
LEAST_PERIOD = 1024  # entries; fewer do not repay a period's three barriers


def pays(layout: Layout, spec: DeviceSpec) -> bool:
    has_lines = layout.row_size >= FROM_LINES_PER_SM * spec.sm_count and layout.update_count >= FROM_UPDATES
    if not has_lines or layout.item_count < FROM_ITEMS or layout.contiguous_row_bytes >= SECTOR_BYTES:
        return False  # lanes can read rows of a sector side by side, with no copy
    try:
        _, cut, inner = _split(layout)
    except DoesNotFit:
        return False
    return prod(axis.size for axis in (cut, *inner)) * layout.update_count >= LEAST_PERIOD


def _split(layout: Layout) -> tuple[list[Axis], Axis, list[Axis]]:
    """The line axes: those above a period, the one that is cut into periods, and those that lie among the updates."""
    lines, updates = layout.space(layout.row, order_by=VALUES), layout.space(layout.updates)
    update_pace = max(updates.strides_of(VALUES), default=0)
    broadcast = [axis for axis in lines.axes if not axis.strides[VALUES]]
    outer = [axis for axis in lines.axes if abs(axis.strides[VALUES]) > update_pace]
    if layout.batch or not layout.problem.op or not outer or not layout.slots.size:
        raise DoesNotFit("variant: a repeated write needs a reduction, and lines of values that share all indices")
    inner = [axis for axis in lines.axes if 0 < abs(axis.strides[VALUES]) <= update_pace]
    if any(axis.strides[VALUES] <= 0 for axis in (outer[-1], *inner, *updates.axes)):
        raise DoesNotFit("variant: a repeated write needs values that run forwards through a line")
    return [*outer[:-1], *broadcast], outer[-1], inner


def plan_repeated_write(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    above, cut, inner = _split(layout)
    updates, itemsize = layout.space(layout.updates), layout.problem.values.dtype.itemsize
    per_step, pace = prod(axis.size for axis in inner), cut.strides[VALUES]
    loads = min(repeated.HELD_BYTES // max(itemsize, layout.accumulator_bytes // 2), repeated.MOST_LOADS)
    loads = loads // (2 if layout.wide else 1) - 1  # odd, so that sorted indices keep the lanes in different banks
    steps = clamp(THREADS * loads // (per_step * updates.size), 1, cut.size)
    lines = updates.with_axes([cut.every(1, steps), *inner]).merged()
    threads = round_up(ceil_div(lines.size * updates.size, loads), WARP)
    span = lines.reach(VALUES) + updates.reach(VALUES) + 1
    most_totals = lines.size * min(updates.size, layout.slots.size + 1)

    held = Arena()
    held.take(most_totals + WARP, layout.accumulator_bytes)
    targets_at = held.take((most_totals + WARP) * layout.index_bytes, 1)
    staged_at = held.take(span * itemsize + VECTOR_BYTES, 1)
    if threads > MAX_THREADS or held.size > shared_room(spec) or span > 2 * lines.size * updates.size:
        raise DoesNotFit("variant: these lines do not fit in a block, or their values lie too far apart")

    arena, cells = Arena(), layout.cells(())
    sort = sort_by_cell(layout, spec, cells, False, arena)
    periods = repeated.periods_of(layout, above, cut, steps, per_step)
    resident = resident_blocks(spec, threads, register_budget(BLOCKS_PER_SM), held.size)
    per_block = knobs.get("r", ceil_div(periods.size, spec.sm_count * resident))
    launch = layout.launch(
        "repeated_write",
        {"LOADS": loads, "HASHED": False},
        {
            "lines": lines,
            "periods": periods,
            "cells": cells.space,
            "updates": updates,
            "line_length": Divisor(updates.size),
            "first_entry": sort.first_entry,
            "per_step": Divisor(per_step),
            "step_pace": pace,
            "span": span,
            "most_totals": most_totals,
            "targets_at": targets_at,
            "staged_at": staged_at,
        },
        blocks=ceil_div(periods.size, per_block),
        threads=threads,
        shared_bytes=held.size,
    )
    reasons = (
        f"lines share their {updates.size} indices, which are sorted by cell once",
        f"a block copies {lines.size} lines at a time to shared memory, and sums each cell's values with no atomics",
    )
    return Choice(Variant.of("repeated", r=per_block), Program((*sort.launches, launch), arena.size), reasons)
