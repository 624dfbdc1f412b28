"""Cuts lines and updates into the tiles of kernels that keep whole lines in shared memory."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import TABLE, VALUES, Layout, pace
from warpfold.policy import (
    BANK_BYTES,
    BLOCKS_PER_SM,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    register_budget,
    resident_blocks,
    shared_room,
)
from warpfold.program import WARP, Divisor, Field, Launch
from warpfold.space import Space, ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant


class Tiling(NamedTuple):
    layout: Layout
    lines: Space
    updates: Space
    lines_per_tile: int
    updates_per_tile: int
    window: int  # slots of a line in one tile
    threads: int
    lines_inner: bool  # whether neighbouring values belong to neighbouring lines
    slots_inner: bool  # whether neighbours in the table are slots of one line
    owned: bool = False  # whether each line has one thread to itself
    gap: int = 0  # unused cells after each slot's

    @property
    def cells(self) -> int:
        return (self.lines_per_tile + self.gap) * self.window

    def off_the_banks(self, spec: DeviceSpec, cell_bytes: int, width: int = 1) -> "Tiling":
        """Lanes that share a line would meet in a few banks, if its slots lay many banks apart. `width` cells move
        together."""
        gap = max(width, BANK_BYTES // cell_bytes)
        would_meet = not self.lines_inner and not self.slots_inner and self.lines_per_tile % (4 * gap) == 0
        spaced = self._replace(gap=gap)
        return spaced if would_meet and spaced.cells * cell_bytes + VECTOR_BYTES <= shared_room(spec) else self

    @property
    def splits(self) -> int:
        return ceil_div(self.updates.size, self.updates_per_tile)

    @property
    def windows(self) -> int:
        return ceil_div(self.layout.slots.size, self.window)

    @property
    def blocks(self) -> int:
        return ceil_div(self.lines.size, self.lines_per_tile) * self.splits * self.windows

    @property
    def blocks_see_all_indices(self) -> bool:
        return self.splits == 1 and (self.lines_per_tile >= self.lines.size or not self.layout.batch)

    @property
    def lanes(self) -> tuple[int, int]:
        """The threads that take different lines, and those that share the updates of one."""
        if self.owned:
            line_lanes, update_lanes = self.threads, 1
        elif self.lines_inner:
            side_by_side = lines_side_by_side(self.layout, self.lines)
            has_updates = self.updates_per_tile * side_by_side >= self.threads
            line_lanes = min(self.lines_per_tile, side_by_side if has_updates else self.threads, self.threads)
            update_lanes = self.threads // line_lanes
        else:  # at least a sector of indices side by side
            spare_lanes = max(policy.SECTOR_INDICES, self.threads // ceil_power_of_two(self.lines_per_tile))
            wanted = ceil_power_of_two(
                max(ceil_div(self.updates_per_tile, policy.LOADS), min(self.updates_per_tile, spare_lanes))
            )
            update_lanes = min(wanted, floor_power_of_two(self.threads))
            line_lanes = self.threads // update_lanes
        return line_lanes, update_lanes

    def variant(self, strategy: str, **more: int) -> Variant:
        return Variant.of(strategy, c=self.lines_per_tile, s=self.splits, **more)

    def launch(
        self, kernel: str, constants: Mapping[str, int], fields: Mapping[str, Field], shared_bytes: int
    ) -> Launch:
        line_lanes, update_lanes = self.lanes
        loads = min(policy.LOADS, ceil_power_of_two(ceil_div(self.updates_per_tile, update_lanes)))
        return self.layout.launch(
            kernel,
            {"LOADS": loads, "LINES_INNER": self.lines_inner, "SLOTS_INNER": self.slots_inner, **constants},
            {
                "lines": self.lines,
                "updates": self.updates,
                "slots": self.layout.slots,
                "lines_per_tile": self.lines_per_tile,
                "updates_per_tile": self.updates_per_tile,
                "splits": Divisor(self.splits),
                "window": self.window,
                "windows": Divisor(self.windows),
                "line_lanes": line_lanes,
                "update_lanes": update_lanes,
                "inner_lanes": Divisor(line_lanes if self.lines_inner else update_lanes),
                "inner_cells": Divisor(self.window if self.slots_inner else self.lines_per_tile + self.gap),
                "cell_count": self.cells,
                **fields,
            },
            blocks=self.blocks,
            threads=self.threads,
            shared_bytes=shared_bytes,
        )


def lines_are_inner(layout: Layout, lines: Space) -> bool:
    return lines_side_by_side(layout, lines) > 1


def _slots_are_inner(layout: Layout, lines: Space) -> bool:
    return not lines.axes or abs(layout.slots.inner.strides[0]) <= abs(lines.inner.strides[TABLE])


def owned_tiling(layout: Layout, spec: DeviceSpec, lines: Space) -> Tiling:
    updates, slots_inner = layout.space(layout.updates), _slots_are_inner(layout, lines)
    window = layout.slots.size | slots_inner  # an odd step keeps lanes that name one slot in different banks
    fitting = shared_room(spec) // (2 * max(window, 1) * layout.accumulator_bytes)
    if fitting < WARP or not layout.slots.size:
        raise DoesNotFit(f"variant: shared memory does not hold {window} cells for each thread of two warps")
    threads = floor_power_of_two(clamp(lines.size // spec.sm_count, WARP, min(fitting, THREADS)))
    return Tiling(layout, lines, updates, threads, updates.size, window, threads, True, slots_inner, owned=True)


def tiling_for(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], lines: Space, entry_bytes: int, entries: int = 0
) -> Tiling:
    """A line takes `entry_bytes`, which may be 0, of shared memory for each slot in its window, or for `entries`."""
    updates, slots = layout.space(layout.updates), layout.slots
    if slots.size == 0:
        raise DoesNotFit("variant: the table has no slots to tile")
    lines_inner, slots_inner = lines_are_inner(layout, lines), _slots_are_inner(layout, lines)
    window = ceil_div(slots.size, knobs.get("p", 1))
    entries = entries or window
    per_tile = min(
        knobs.get("c")
        or _lines_per_tile(layout, spec, lines, updates, entries * entry_bytes, lines_inner or not slots_inner),
        lines.size,
    )
    if per_tile * entries * entry_bytes > shared_room(spec):
        raise DoesNotFit(f"variant: {per_tile} lines of {entries * entry_bytes} bytes do not fit in shared memory")

    # A large tile leaves room for few blocks, which must then be large.
    per_sm = floor_power_of_two(
        resident_blocks(spec, THREADS, register_budget(BLOCKS_PER_SM), per_tile * entries * entry_bytes)
    )
    threads = MAX_THREADS // per_sm
    tiles = ceil_div(lines.size, per_tile) * ceil_div(slots.size, window)
    # Each split sets up its own copy of the lines, so it needs a few updates a slot to pay.
    least_split = 2 * entries * bool(entry_bytes)
    worthwhile = updates.size // max(least_split, ceil_div(threads * policy.LOADS, per_tile))
    if worthwhile > 1:  # the launches that splits need are paid for, so a small problem may as well spread out
        loads = max(policy.SMALL_LOADS, policy.batch_size(lines.size * updates.size, spec, policy.LOADS))
        worthwhile = updates.size // max(least_split, ceil_div(threads * loads, per_tile))
    wanted_splits = spec.sm_count * per_sm // tiles if entry_bytes else worthwhile // 2
    per_split = ceil_div(updates.size, knobs.get("s", clamp(wanted_splits, 1, worthwhile)))
    if per_split > policy.ROUNDED_SPLIT_WARPS * WARP:
        per_split = min(updates.size, round_up(per_split, WARP))
    # Where blocks are few, each takes the threads that its SM has to spare.
    work, blocks = per_tile * max(per_split, entries), tiles * ceil_div(updates.size, per_split)
    spare = min(MAX_THREADS // ceil_power_of_two(ceil_div(blocks, spec.sm_count)), work // policy.SMALL_LOADS)
    threads = max(clamp(ceil_power_of_two(work // policy.LOADS), 2 * WARP, threads), ceil_power_of_two(spare))
    return Tiling(layout, lines, updates, per_tile, per_split, window, threads, lines_inner, slots_inner)


def _lines_per_tile(
    layout: Layout, spec: DeviceSpec, lines: Space, updates: Space, line_bytes: int, interleaved: bool
) -> int:
    wanted = min(
        max(WARP if interleaved else 1, policy.TILE_ITEMS // updates.size), policy.TILE_BYTES // max(line_bytes, 1)
    )
    may_split = updates.size >= 2 * max(2 * layout.slots.size, policy.LONE_TILE_ITEMS // max(wanted, 1))
    if layout.item_count > policy.LONE_TILE_ITEMS and not may_split:  # only narrower tiles can fill the device
        wanted = min(wanted, ceil_div(lines.size, spec.sm_count))
    if not interleaved:
        return max(wanted, 1)
    # Where lines interleave in memory, a tile must be a sector wide, and is better a warp wide.
    side_by_side, slot_pace = lines_side_by_side(layout, lines), abs(layout.slots.inner.strides[0])
    in_table = prod(axis.size for axis in lines.axes if abs(axis.strides[TABLE]) < slot_pace)
    least = min(max(side_by_side, in_table), SECTOR_BYTES // layout.table_dtype.itemsize)
    wanted = max(floor_power_of_two(wanted), least)
    if side_by_side >= WARP or side_by_side > max(wanted, policy.TILE_BYTES // max(line_bytes, 1)):
        return wanted
    return max(wanted // side_by_side, 1) * side_by_side


def lines_side_by_side(layout: Layout, lines: Space) -> int:
    """How many lines have values before the first of them has its next."""
    update_pace = min((pace(axis, VALUES) for axis in layout.updates), default=float("inf"))
    return prod(axis.size for axis in lines.axes if pace(axis, VALUES) < update_pace)
