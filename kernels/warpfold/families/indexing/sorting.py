"""Plans the write that sorts its updates by cell and then reduces each segment. segments.cuh has the terms."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import VALUES, Cells, Layout
from warpfold.families.indexing.radix import Sort, entry_record, sort_by_cell
from warpfold.family import Choice
from warpfold.policy import BLOCKS_PER_SM, SECTOR_BYTES, THREADS, VECTOR_BYTES, filling_blocks, shared_room
from warpfold.program import WARP, Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

# These follow from an H100's limits and from estimates; no GPU has timed them.
GATHERS = 8  # entries that a thread brings to shared memory, at most
LEAST_STRETCH = 8  # entries: one batch of loads
WHOLE_ROW_FILL = 3 / 4  # of the blocks that saturate memory; fewer would spare more of the launch for their parts
WHOLE_ROW_THREADS = 2 * WARP  # a longer row is cut into strips of a warp
SPARING_STRETCH = 32  # entries that a thread may take, if the block then has all of them and leaves no parts


class _Block(NamedTuple):
    """Each of `across` × `stretches` threads takes `pieces` vectors of `width` elements through `length` entries."""

    width: int
    pieces: int
    across: int
    stretches: int
    length: int

    @property
    def threads(self) -> int:
        return round_up(self.across * self.stretches, WARP)

    @property
    def entries(self) -> int:
        return self.stretches * self.length


def plan_sorted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if layout.problem.op is None:
        raise DoesNotFit("variant: sorted serves reductions; an overwrite has no use for it")
    cells, arena = layout.cells(layout.batch), Arena()
    row = layout.space(layout.row, order_by=VALUES)
    width = layout.row_width(row, min(knobs.get("v", 8), policy.TOTALS_BYTES // _total_bytes(layout)))
    pieces = knobs.get("k", _pieces(layout, width)) if layout.row_size > 1 else 1
    sort = sort_by_cell(layout, spec, cells, _carries(layout), arena, gathers=False)
    least_across = ceil_div(SECTOR_BYTES, width * layout.problem.values.dtype.itemsize)
    block = _block(layout, spec, sort.entry_count, width, pieces, least_across, knobs.get("r"))
    segments = list(_segment_launches(layout, spec, cells, sort, block, arena))
    reasons = (
        f"{sort.entry_count} indices are sorted by cell in {sort.passes} radix passes",
        f"each thread then sums {block.length} of them, {width * pieces} elements of the row wide, with no atomics",
    )
    variant = Variant.of("sorted", v=width, k=pieces, r=block.length)
    program = Program((*sort.launches, *segments), arena.size, first_to_write=-len(segments))
    return Choice(variant, program, reasons)


def _carries(layout: Layout) -> bool:
    """A lone value travels with its entry, which spares a random read after the sort."""
    return layout.row_size == 1 and layout.problem.values.dtype.itemsize <= layout.index_bytes


def _pieces(layout: Layout, width: int) -> int:
    """Of narrow vectors a thread takes several, so that each does not pay for reading the entries."""
    pieces = max(1, min(policy.LIGHT_ROW_WIDTH, policy.TOTALS_BYTES // _total_bytes(layout)) // width)
    with_threads = floor_power_of_two(layout.row_size // (width * policy.PIECES_FROM_THREADS))
    return min(pieces, with_threads) if layout.item_count >= policy.SORT_FROM_ITEMS else 1


def _total_bytes(layout: Layout) -> int:
    """In registers, where the elements of a vector share one count."""
    return layout.accumulator_dtype.itemsize * (2 if layout.problem.multiplies else 1)


def _block(
    layout: Layout, spec: DeviceSpec, count: int, width: int, pieces: int, least_across: int, pinned: int | None = None
) -> _Block:
    """Long stretches leave few parts, but there must be threads enough."""
    row_threads = ceil_div(layout.row_size, width * pieces)
    across = row_threads if row_threads <= WHOLE_ROW_THREADS else WARP
    blocks = filling_blocks(spec) * (WHOLE_ROW_FILL if across == row_threads else 1)
    filling = floor_power_of_two(int(count * row_threads / (blocks * THREADS)))
    length = pinned or clamp(filling, LEAST_STRETCH, GATHERS * floor_power_of_two(across))
    if count <= GATHERS * THREADS:  # narrower strips may let one chunk hold them all
        narrowest = min(max(least_across, ceil_div(row_threads, spec.sm_count)), across)
        needed = max(ceil_power_of_two(ceil_div(count, THREADS // narrowest)), length)
        if needed <= (pinned or max(length, SPARING_STRETCH)):
            length, across = needed, min(across, floor_power_of_two(THREADS // ceil_div(count, needed)))
            across = max(across, narrowest)
    across = max(across, length // GATHERS)
    stretches = min(THREADS // across, ceil_div(count, length))
    if row_threads > WHOLE_ROW_THREADS:  # a few entries leave threads for a wider strip
        across = max(across, min(floor_power_of_two(THREADS // stretches), floor_power_of_two(row_threads)))
    return _Block(width, pieces, across, stretches, length)


def _segment_launches(
    layout: Layout, spec: DeviceSpec, cells: Cells, sort: Sort, block: _Block, arena: Arena
) -> Iterator[Launch]:
    record, row = entry_record(layout), layout.space(layout.row, order_by=VALUES)
    count, dealt, from_parts = sort.entry_count, sort.last_pass, False
    entries_at, parts_at = sort.first_entry * record.size // VECTOR_BYTES, 0
    while True:
        width, pieces, threads = block.width, block.pieces, block.threads
        chunks, strips = ceil_div(count, block.entries), ceil_div(row.size, width * pieces * block.across)
        left = 2 * chunks if chunks > 1 else 0
        new_entries_at = arena.take(ceil_div(left * record.size, VECTOR_BYTES), VECTOR_BYTES)
        new_parts_at = arena.take(ceil_div(left * row.size * layout.accumulator_bytes, VECTOR_BYTES), VECTOR_BYTES)
        gathers = 2 if block.entries <= 2 * threads else GATHERS
        heads_at = round_up((block.entries + block.stretches) * record.size, VECTOR_BYTES)
        totals_bytes = pieces * width * layout.accumulator_bytes
        shared_bytes = heads_at + max(threads * totals_bytes, threads // WARP * record.room_bytes(gathers))
        if shared_bytes > shared_room(spec):
            raise DoesNotFit(f"variant: totals of {totals_bytes} bytes a thread do not fit in shared memory")
        fields: dict[str, Field] = {
            **(dealt.fields(count) if dealt else {"entries_at": entries_at}),
            "count": count,
            "cells": cells.space,
            "dropped": cells.space.size,
            "row": row.in_vectors(width),
            "chunks": chunks,
            "per_chunk": block.entries,
            "strips": Divisor(strips),
            "across": Divisor(block.across),
            "stretches": block.stretches,
            "log2_length": block.length.bit_length() - 1,
            "heads_at": heads_at,
            "new_entries_at": new_entries_at,
            "parts_from": parts_at,
            "parts_to": new_parts_at,
        }
        item_bytes = layout.accumulator_bytes if from_parts else layout.problem.values.dtype.itemsize
        held_bytes = pieces * (max(width * item_bytes, 4) + max(width * layout.table_dtype.itemsize, 4))
        is_light = held_bytes <= 16 and not layout.wide and count > policy.WIDE_LOADS
        # Each of these takes the registers of one block an SM.
        burdens = (
            width * pieces > policy.LIGHT_ROW_WIDTH,
            from_parts or totals_bytes > policy.TOTALS_BYTES or (pieces > 2 and layout.problem.rounds),
        )
        constants = {
            **record.constants,
            "LOADS": policy.LOADS if is_light else policy.WIDE_LOADS,
            "WIDTH": width,
            "PIECES": pieces,
            "GATHERS": gathers,
            "DEALT": bool(dealt),
            "FROM_PARTS": from_parts,
            "CARRIES_VALUES": _carries(layout) and not from_parts,
        }
        yield layout.launch(
            "segments",
            constants,
            fields,
            blocks=chunks * strips,
            threads=threads,
            shared_bytes=shared_bytes,
            per_sm=2 if layout.wide else BLOCKS_PER_SM - sum(burdens),
        )
        if not left:
            return
        count, dealt, from_parts, entries_at, parts_at = left, None, True, new_entries_at, new_parts_at
        block = _block(layout, spec, count, 1, 1, 1)
