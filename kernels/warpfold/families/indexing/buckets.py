"""Plans the write that deals its updates into buckets of cells, and then gives each bucket to a block."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import accumulation, policy
from warpfold.families.indexing.layout import CELL, TABLE, VALUES, Layout
from warpfold.family import Choice
from warpfold.ops import ReductionOp
from warpfold.policy import BLOCKS_PER_SM, MAX_THREADS, THREADS, register_budget, resident_blocks, shared_room
from warpfold.program import WARP, Arena, Divisor, Field, Program
from warpfold.space import Space, ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant

_WORD = 4  # bytes of a tally and of a run


class _Section(NamedTuple):
    items: int
    cells: int


class _Buckets(NamedTuple):
    number: int
    windows: int
    pieces: int  # in a window
    entries: int
    hashed: bool


def buckets_pay(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether they beat atomics, which are slow, and slower if their cells leave L2 or need a hash table."""
    if layout.problem.op is ReductionOp.PRODUCT:
        return True  # it has no atomic, and swaps that meet at a cell take time as their number squared
    if layout.row_size > 1 and layout.problem.overwrites:  # one atomic serves a row
        hashed = not accumulation.is_dense_enough(layout)
        is_short = layout.row_size <= (
            policy.BUCKETED_SPARSE_OVERWRITE_ROW if hashed else policy.BUCKETED_OVERWRITE_ROW
        )
        return is_short and not _stays_in_l2(accumulation.store_entries(layout, hashed), layout, spec)
    is_costly = accumulation.wastes_a_store(layout) or accumulation.store_crowds_l2(layout, spec)
    if layout.row_size > 1 and layout.cells(layout.row).slot_step > 1 and not is_costly:
        return False  # one atomic serves a sector of a row
    cells = layout.cells((*layout.batch, *layout.row))
    if not accumulation.is_dense_enough(layout) or not _stays_in_l2(layout.slots.size * cells.slot_step, layout, spec):
        return layout.item_count >= policy.BUCKETS_FROM_ITEMS
    return layout.item_count >= policy.BUCKETS_IN_L2_FROM_ITEMS and cells.space.size >= policy.BUCKETS_FROM_CELLS


def _stays_in_l2(cells: int, layout: Layout, spec: DeviceSpec) -> bool:
    return 2 * cells * layout.accumulator_bytes <= spec.l2_bytes


def plan_bucketed(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    accumulation.refuse_unless_atomics_serve(layout)
    if layout.problem.overwrites and not layout.wide and layout.table_dtype.itemsize <= layout.index_bytes:
        layout = Layout(layout.problem, carries_winner=True)
    cells, size = layout.cells((*layout.batch, *layout.row)), layout.accumulator_bytes
    items = layout.space([*cells.lines, *layout.updates], ignoring=[TABLE], order_by=VALUES)
    loads = accumulation.most_loads(layout, items)
    dealt_bytes = dealt_bytes_of(layout)

    threads = clamp(floor_power_of_two(items.size // (loads * spec.sm_count)), THREADS, MAX_THREADS)
    threads = min(threads, floor_power_of_two(shared_room(spec) // (loads * (dealt_bytes + 2 * _WORD))))
    dealt = threads * loads
    section = _section_for(layout, knobs, items, cells.space.size, dealt)
    sections, own_tiles = ceil_div(items.size, section.items), ceil_div(section.items, dealt)
    tiles, buckets = sections * own_tiles, _buckets_for(layout, spec, knobs, section, dealt)
    layout.refuse_unless_scratch_holds(tiles * dealt)
    collectors = sections * buckets.number * buckets.windows
    place_bytes = 2 if buckets.windows * buckets.pieces * policy.BUCKET_PIECE <= 1 << 16 else 4

    arena = Arena()
    shared: dict[str, Field] = {
        "amounts": arena.take(tiles * dealt, dealt_bytes),
        "places": arena.take(tiles * dealt, place_bytes),
        "runs": arena.take(tiles * buckets.number, _WORD),
        "bucket_bits": buckets.number.bit_length() - 1,
        "dealt": dealt,
        "tiles": Divisor(own_tiles),
        "section_items": section.items,
        "section_cells": section.cells,
    }
    constants = {
        "PIECE": policy.BUCKET_PIECE,
        "QUAD": policy.QUAD,
        "PLACE_BYTES": place_bytes,
        "DEALT_BYTES": dealt_bytes,
    }
    hosts = threads * policy.HOSTS_PER_THREAD
    deal = layout.launch(
        "bucket_deal",
        {"LOADS": loads, "HOSTS_PER_THREAD": policy.HOSTS_PER_THREAD, "HASHED": False, **constants}
        | accumulation.run_constants(layout, items)
        | {"WIDEST_RUN": 1},  # lanes that take neighbours keep ordered indices in order
        {**shared, "items": items, "slot_cell_step": cells.slot_step, "host_bits": hosts.bit_length() - 1},
        blocks=tiles,
        threads=threads,
        shared_bytes=buckets.number * _WORD
        + max(dealt * (dealt_bytes + place_bytes), hosts * (size + layout.index_bytes)),
    )
    held_bytes = buckets.entries * (size + buckets.hashed * layout.index_bytes)
    per_sm = min(
        resident_blocks(spec, THREADS, register_budget(BLOCKS_PER_SM), held_bytes),
        ceil_div(collectors, spec.sm_count),
    )
    quads = floor_power_of_two(policy.COLLECTED_BYTES // (policy.QUAD * (dealt_bytes + place_bytes)))
    collect = layout.launch(
        "bucket_collect",
        {"LOADS": min(quads, policy.WIDE_LOADS), "HASHED": buckets.hashed, **constants},
        {
            **shared,
            "windows": Divisor(buckets.windows),
            "pieces": buckets.pieces,
            "entries": buckets.entries,
            "hash_bits": buckets.entries.bit_length() - 1,
            "cells": cells.space,
            "updates": layout.space(layout.updates, ignoring=range(CELL, layout.operands)),
        },
        blocks=collectors,
        threads=MAX_THREADS // floor_power_of_two(per_sm),
        shared_bytes=held_bytes,
    )
    reasons = [
        f"each tile of {threads * loads} updates is dealt into {buckets.number} buckets, and its busy cells merge",
        f"a block then accumulates {buckets.pieces * policy.BUCKET_PIECE} cells of a bucket in "
        + ("a hash table in shared memory" if buckets.hashed else "shared memory"),
    ]
    chosen = {"b": buckets.number, "h": int(buckets.hashed)}
    if sections > 1 or "s" in knobs:
        chosen["s"] = sections
        reasons.append(f"the lines are taken in {sections} sections, which have their own buckets")
    variant = Variant.of("bucketed", **chosen)
    program = Program((deal, collect), arena.size)
    return Choice(variant, program, tuple(reasons), deterministic=not layout.problem.rounds)


def dealt_bytes_of(layout: Layout) -> int:
    """A total of an op that neither rounds nor counts fits the table's type."""
    problem = layout.problem
    is_wider = problem.overwrites or problem.counts or problem.rounds
    return layout.accumulator_bytes if is_wider else layout.table_dtype.itemsize


def _section_for(layout: Layout, knobs: Mapping[str, int], items: Space, cells: int, dealt: int) -> _Section:
    """Some steps of the items' outermost axis, if that is the cells' outermost too."""
    outer = items.axes[0] if len(items.axes) > 1 else None
    if outer is None or outer.size * outer.strides[CELL] != cells:
        return _Section(items.size, cells)
    usual = min(cells * layout.accumulator_bytes // policy.SECTION_BYTES, items.size // (policy.SECTION_TILES * dealt))
    steps = ceil_div(outer.size, max(1, knobs.get("s", usual)))
    return _Section(items.size // outer.size * steps, outer.strides[CELL] * steps)


def _buckets_for(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], section: _Section, dealt: int) -> _Buckets:
    """As few as fill the device and fit in shared memory, since long runs are read best. Past that come windows."""
    items, cells = section
    hashed = bool(knobs.get("h", cells > policy.MAX_CELLS_PER_ITEM * items))
    room = shared_room(spec) // (layout.accumulator_bytes + hashed * layout.index_bytes)
    room = floor_power_of_two(room) if hashed else room // policy.BUCKET_PIECE * policy.BUCKET_PIECE
    needed = 2 * items if hashed else cells
    fitting = ceil_power_of_two(ceil_div(needed, room))
    most = floor_power_of_two(dealt)
    usual = min(max(fitting, floor_power_of_two(spec.sm_count), WARP), most // policy.MIN_RUN)
    count = knobs.get("b", clamp(fitting // 2, usual, most))  # a third window costs more than shorter runs
    size, windows = ceil_div(cells, count), ceil_div(needed, count * room)
    if count > most or windows > policy.MAX_BUCKET_WINDOWS or size >= 1 << 31:
        raise DoesNotFit(f"variant: {count} buckets of {size} cells do not fit in shared memory")
    pieces = ceil_div(size, windows * policy.BUCKET_PIECE)
    held = ceil_power_of_two(ceil_div(needed, count * windows * policy.BUCKET_PIECE)) if hashed else pieces
    return _Buckets(count, windows, pieces, held * policy.BUCKET_PIECE, hashed)
