"""Cuts lines and updates into the tiles of kernels that keep whole lines in shared memory."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import KIB, DeviceSpec
from warpfold.families.indexing.layout import TABLE, THREADS, VALUES, Layout, pace
from warpfold.program import WARP, Divisor, Field, Launch
from warpfold.space import Space, ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

LOADS = 8  # about 96 bytes of indices and values in flight for each thread
TILE_BYTES = 32 * KIB  # lets several blocks share an SM
TILE_ITEMS = 2 * THREADS * LOADS  # enough to outweigh a block's start and end
SECTOR_BYTES = 32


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

    @property
    def cells(self) -> int:
        return self.lines_per_tile * self.window

    @property
    def splits(self) -> int:
        return ceil_div(self.updates.size, self.updates_per_tile)

    @property
    def windows(self) -> int:
        return ceil_div(self.layout.slots.size, self.window)

    @property
    def blocks(self) -> int:
        return ceil_div(self.lines.size, self.lines_per_tile) * self.splits * self.windows

    def variant(self, strategy: str, **more: int) -> Variant:
        return Variant.of(strategy, c=self.lines_per_tile, s=self.splits, **more)

    def launch(
        self, kernel: str, constants: Mapping[str, int], fields: Mapping[str, Field], shared_bytes: int
    ) -> Launch:
        if self.lines_inner:
            line_lanes = min(self.lines_per_tile, self.threads)
            update_lanes = self.threads // line_lanes
        else:  # at least a sector of indices side by side
            wanted = ceil_power_of_two(max(ceil_div(self.updates_per_tile, LOADS), min(self.updates_per_tile, 4)))
            update_lanes = min(wanted, floor_power_of_two(self.threads))
            line_lanes = self.threads // update_lanes
        loads = min(LOADS, ceil_power_of_two(ceil_div(self.updates_per_tile, update_lanes)))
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
                "inner_cells": Divisor(self.window if self.slots_inner else self.lines_per_tile),
                **fields,
            },
            blocks=self.blocks,
            threads=self.threads,
            shared_bytes=shared_bytes,
        )


def lines_are_inner(layout: Layout, lines: Space) -> bool:
    update_pace = min((pace(axis, VALUES) for axis in layout.updates), default=float("inf"))
    return bool(lines.axes) and pace(lines.inner, VALUES) < update_pace


def tiling_for(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], lines: Space, entry_bytes: int, entries: int = 0
) -> Tiling:
    """A line takes `entry_bytes`, which may be 0, of shared memory for each slot in its window, or for `entries`."""
    updates, slots, itemsize = layout.space(layout.updates), layout.slots, layout.table_dtype.itemsize
    if slots.size == 0:
        raise DoesNotFit("variant: the table has no slots to tile")
    lines_inner = lines_are_inner(layout, lines)
    slots_inner = not lines.axes or abs(slots.inner.strides[0]) <= abs(lines.inner.strides[TABLE])
    window = ceil_div(slots.size, knobs.get("p", 1))
    entries = entries or window
    line_bytes = entries * entry_bytes
    room = spec.shared_bytes - KIB

    # Where lines interleave in memory, a tile must be a sector wide, and is better a warp wide.
    interleaved = lines_inner or not slots_inner
    least = min(lines.size, SECTOR_BYTES // itemsize) if interleaved else 1
    wanted = max(WARP if interleaved else 1, TILE_ITEMS // updates.size)
    wanted = min(wanted, TILE_BYTES // max(line_bytes, 1))
    if interleaved:
        wanted = floor_power_of_two(wanted)
    per_tile = min(knobs.get("c", max(least, wanted)), lines.size)
    if per_tile * line_bytes > room:
        raise DoesNotFit(f"variant: {per_tile} lines of {line_bytes} bytes do not fit in shared memory")

    # A large tile leaves room for few blocks, which must then be large.
    per_sm = clamp(room // (per_tile * line_bytes + KIB), 1, 4)
    threads = 4 * THREADS // floor_power_of_two(per_sm)
    tiles = ceil_div(lines.size, per_tile) * ceil_div(slots.size, window)
    # Each split sets up its own copy of the lines, so it needs a few updates a slot to pay.
    worthwhile = updates.size // max(2 * entries * bool(entry_bytes), ceil_div(threads * LOADS, per_tile))
    wanted_splits = spec.sm_count * floor_power_of_two(per_sm) // tiles if entry_bytes else worthwhile // 2
    per_split = ceil_div(updates.size, knobs.get("s", clamp(wanted_splits, 1, worthwhile)))
    per_split = min(updates.size, round_up(per_split, WARP) if per_split > 4 * WARP else per_split)
    threads = clamp(ceil_power_of_two(per_tile * max(per_split, entries) // LOADS), 2 * WARP, threads)
    return Tiling(layout, lines, updates, per_tile, per_split, window, threads, lines_inner, slots_inner)
