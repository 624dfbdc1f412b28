"""Plans the write whose long lines share their indices, or need their order. stretches.cuh has the terms."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import INDICES, VALUES, Cells, Layout
from warpfold.families.indexing.radix import DEAL_THREADS, MAX_STRETCH_SLOTS, sort_stretches
from warpfold.family import Choice
from warpfold.policy import THREADS, VECTOR_BYTES, shared_room
from warpfold.program import Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, round_up
from warpfold.variant import DoesNotFit, Variant

# These follow from an H100's limits and from estimates; no GPU has timed them.
FROM_UPDATES = 2 * DEAL_THREADS
FROM_ITEMS, FROM_LINES, FROM_UPDATES_PER_SLOT = 1 << 23, 8, 5  # what repays the sort, against atomics
# Against a whole sort, for lines with indices of their own: the slots that an update repays, and the waves of blocks
# that end before its launches would.
ORDERED_SLOTS_PER_UPDATE, BRIEF_WAVES = 8, 2
HELD_BYTES, LEAST_ITEM_BYTES = 60, 4  # of a thread's values, each of which has an entry in a register
BLOCKS = 2  # on an SM, so that one's work hides the other's barriers
MOST_LINES = 32  # in a tile, where more would save little of the entries' cost
ENTRY_COST, CELL_COST = 0.75, 0.5  # in values: fetching an entry; and clearing, storing and fusing a byte of a part
PARTS_IN_FLIGHT, MOST_SHARERS = 8, 8  # for a lane; and lanes for a cell, which leaves a warp's cells a sector


class Block(NamedTuple):
    """What it keeps in shared memory: two copies of a stretch, the totals of its lines, and any counts."""

    layout: Layout
    loads: int
    lines: int = 1

    @property
    def stretch(self) -> int:
        return DEAL_THREADS * self.loads

    @property
    def stretches(self) -> int:
        return ceil_div(self.layout.update_count, self.stretch)

    @property
    def counts_at(self) -> int:
        copies = 2 * (self.stretch * self.layout.problem.values.dtype.itemsize + VECTOR_BYTES)
        return copies + round_up(self.lines * self.layout.slots.size * self.layout.uncounted_bytes, VECTOR_BYTES)

    @property
    def shared_bytes(self) -> int:
        return self.counts_at + self.layout.problem.counts * self.layout.slots.size * self.layout.index_bytes

    @property
    def tiles_per_list(self) -> int:
        return ceil_div(self.layout.row_size, self.lines)

    @property
    def tiles(self) -> int:
        return self.tiles_per_list * self.layout.item_count // (self.layout.update_count * self.layout.row_size)

    def cost(self, splits: int, resident: int) -> float:
        """More lines share the cost of a stretch's entries, but leave fewer tiles, and so more parts to fuse."""
        layout = self.layout
        summing = ceil_div(self.stretches, splits) * self.stretch * (self.lines + ENTRY_COST + layout.problem.counts)
        keeping = self.lines * layout.slots.size * layout.accumulator_bytes * CELL_COST
        return ceil_div(self.tiles * splits, resident) * (summing + keeping)


def pays(layout: Layout, spec: DeviceSpec) -> bool:
    updates, slots = layout.update_count, layout.slots.size
    if not layout.problem.needs_order:
        has_lines = layout.row_size >= FROM_LINES and layout.item_count >= FROM_ITEMS
        return has_lines and updates >= max(FROM_UPDATES, FROM_UPDATES_PER_SLOT * slots)
    if layout.row_size > 1:
        return updates >= max(FROM_UPDATES, slots)
    if layout.item_count <= policy.LONE_TILE_ITEMS or updates <= policy.SERIAL_BATCH:
        return False
    is_brief = layout.item_count // updates <= BRIEF_WAVES * BLOCKS * spec.sm_count
    return is_brief or updates >= max(FROM_UPDATES, slots // ORDERED_SLOTS_PER_UPDATE)


def _one_line(layout: Layout, spec: DeviceSpec) -> Block:
    """Its loads are odd, so that sorted indices keep the lanes in different banks, and cut a line about evenly."""
    held = max(layout.problem.values.dtype.itemsize, layout.uncounted_bytes // 2, LEAST_ITEM_BYTES)
    for loads in reversed(range(1, HELD_BYTES // held + 1, 2)):
        block = Block(layout, loads)
        if block.shared_bytes <= shared_room(spec):
            return Block(layout, ceil_div(layout.update_count, block.stretches * DEAL_THREADS) | 1)
    raise DoesNotFit(f"variant: a line of {layout.slots.size} slots does not fit in shared memory")


def _shape(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> tuple[Block, int, int]:
    """A block, how many share a tile, and how many fit on an SM."""
    least = _one_line(layout, spec)._replace(lines=min(knobs.get("c", 1), layout.row_size))
    per_sm = BLOCKS if least.shared_bytes <= shared_room(spec, BLOCKS) else 1
    most = least.lines if "c" in knobs else min(layout.row_size, MOST_LINES)
    blocks = (least._replace(lines=lines) for lines in range(least.lines, most + 1))
    resident = per_sm * spec.sm_count
    options = [
        (block, clamp(knobs.get("s", waves * resident // block.tiles), 1, block.stretches))
        for block in blocks
        if block.shared_bytes <= shared_room(spec, per_sm)
        for waves in (1, 2)
    ]
    if not options:
        raise DoesNotFit(f"variant: {least.lines} lines of {layout.slots.size} slots do not fit in shared memory")
    return *min(options, key=lambda option: option[0].cost(option[1], resident)), per_sm


def _commit_launch(layout: Layout, cells: Cells, parts: int) -> Launch:
    sharers = min(ceil_power_of_two(ceil_div(parts, PARTS_IN_FLIGHT)), MOST_SHARERS)
    constants = {"LOADS": min(ceil_power_of_two(parts), PARTS_IN_FLIGHT)}
    fields: dict[str, Field] = {"cells": cells.space, "parts": parts, "sharers": sharers}
    return layout.launch("commit_parts", constants, fields, blocks=ceil_div(cells.space.size * sharers, THREADS))


def plan_stretches(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    updates, slots = layout.space(layout.updates, order_by=VALUES), layout.slots.size
    is_contiguous = updates.only(VALUES).merged().strides_of(0) == [1]
    if not (layout.problem.op and is_contiguous and 0 < slots <= MAX_STRETCH_SLOTS):
        raise DoesNotFit(f"variant: stretches need a reduction of contiguous lines into 1 to {MAX_STRETCH_SLOTS} slots")
    block, splits, per_sm = _shape(layout, spec, knobs)

    cells, arena = layout.cells((*layout.batch, *layout.row)), Arena()
    lists = [axis for axis in cells.lines if any(axis.strides[INDICES:])]
    rows = [axis for axis in cells.lines if not any(axis.strides[INDICES:])]
    arena.take((splits > 1) * splits * cells.space.size, layout.accumulator_bytes)
    sort, first_entry = sort_stretches(layout, spec, lists, updates, block.loads, arena)
    launch = layout.launch(
        "stretches",
        {
            "MAX_THREADS": DEAL_THREADS,
            "MIN_BLOCKS": per_sm,
            "LOADS": block.loads,
            "COMMITS": splits == 1,
            "HASHED": False,
        },
        {
            "lines": layout.space([*lists, *rows], ignoring=range(INDICES, layout.operands)),
            "updates": updates,
            "slots": layout.slots,
            "slot_count": Divisor(slots),
            "slot_cell_step": cells.slot_step,
            "line_length": updates.size,
            "stretches": block.stretches,
            "splits": Divisor(splits),
            "lines_per_list": layout.row_size,
            "tiles_per_list": Divisor(block.tiles_per_list),
            "lines_per_tile": block.lines,
            "counts_at": block.counts_at,
            "cells_per_part": cells.space.size,
            "first_entry": first_entry,
        },
        blocks=block.tiles * splits,
        threads=DEAL_THREADS,
        shared_bytes=block.shared_bytes,
    )
    commit = [_commit_launch(layout, cells, splits)] if splits > 1 else []
    reasons = (
        f"the indices are sorted by slot in stretches of {block.stretch}, once for all lines that share them",
        f"a block keeps the cells of {block.lines} lines in shared memory, and sums each one's values with no atomics",
    )
    variant = Variant.of("stretches", c=block.lines, s=splits)
    return Choice(variant, Program((sort, launch, *commit), arena.size), reasons)
