"""Plans the write that deals its updates into buckets of cells, and then gives each bucket to a block."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import accumulation, policy
from warpfold.families.indexing.layout import CELL, TABLE, VALUES, Layout
from warpfold.family import Choice
from warpfold.policy import BLOCKS_PER_SM, MAX_THREADS, THREADS, register_budget, resident_blocks, shared_room
from warpfold.program import Arena, Field, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant

_WORD = 4  # bytes of a cell's number, an item's, a tally and a run
_MAX_PLACES = 1 << 16  # a cell's place in its bucket travels in two bytes


def buckets_pay(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether atomics would be slow, as the cells that a line's updates choose from leave L2, or need a hash table."""
    cells, items = layout.cells((*layout.batch, *layout.row)), layout.item_count
    if items < policy.BUCKETS_FROM_ITEMS or cells.space.size > policy.MAX_BUCKETED_CELLS_PER_ITEM * items:
        return False
    if layout.row_size > 1 and (layout.problem.overwrites or layout.contiguous_row_bytes > layout.table_dtype.itemsize):
        return False  # one atomic serves a row, or a sector of it
    leaves_l2 = 2 * layout.slots.size * cells.slot_step * layout.accumulator_bytes > spec.l2_bytes
    return leaves_l2 or not accumulation.is_dense_enough(layout)


def plan_bucketed(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    accumulation.refuse_unless_atomics_serve(layout)
    if layout.problem.overwrites and not layout.wide and layout.table_dtype.itemsize <= layout.index_bytes:
        layout = Layout(layout.problem, carries_winner=True)
    cells, size = layout.cells((*layout.batch, *layout.row)), layout.accumulator_bytes
    items = layout.space([*cells.lines, *layout.updates], ignoring=[TABLE], order_by=VALUES)

    half_room = shared_room(spec) // 2  # one block's loads then hide another's barriers
    loads = accumulation.most_loads(layout, items)
    tile = min(MAX_THREADS * loads, floor_power_of_two(half_room // (size + 3 * _WORD)))
    fitting = ceil_power_of_two(ceil_div(cells.space.size * size, half_room - policy.BUCKET_PIECE * size))
    if fitting * policy.MIN_RUN > tile:
        fitting //= 2
    buckets = knobs.get("b", clamp(fitting, floor_power_of_two(2 * spec.sm_count), tile))
    entries = ceil_div(cells.space.size, buckets * policy.BUCKET_PIECE) * policy.BUCKET_PIECE
    if buckets > tile or entries > min(_MAX_PLACES, shared_room(spec) // size):
        raise DoesNotFit(f"variant: {buckets} buckets of {entries} cells do not fit in shared memory")

    tiles, arena = ceil_div(items.size, tile), Arena()
    arena.take(items.size, size)
    shared: dict[str, Field] = {
        "places": arena.take(items.size, 2),
        "runs": arena.take(tiles * buckets, _WORD),
        "bucket_bits": buckets.bit_length() - 1,
        "tile_bits": tile.bit_length() - 1,
    }
    constants = {"PIECE": policy.BUCKET_PIECE, "HASHED": False}
    deal = layout.launch(
        "bucket_deal",
        {"LOADS": loads, **constants},
        {**shared, "items": items, "slot_cell_step": cells.slot_step},
        blocks=tiles,
        threads=tile // loads,
        shared_bytes=tile * (size + 2 * _WORD) + (buckets + 1) * _WORD,
    )
    per_sm = min(
        resident_blocks(spec, THREADS, register_budget(BLOCKS_PER_SM), entries * size), ceil_div(buckets, spec.sm_count)
    )
    updates = layout.space(layout.updates, ignoring=range(CELL, layout.operands))
    collect = layout.launch(
        "bucket_collect",
        {"LOADS": policy.LOADS if size <= 8 else policy.WIDE_LOADS, **constants},
        {**shared, "tiles": tiles, "entries": entries, "cells": cells.space, "updates": updates},
        blocks=buckets,
        threads=MAX_THREADS // floor_power_of_two(per_sm),
        shared_bytes=entries * size,
    )
    reasons = (
        f"each tile of {tile} updates is dealt into {buckets} buckets, and its busy cells merge",
        f"a block then accumulates a bucket's {entries} cells in shared memory, with no global atomics",
    )
    program = Program((deal, collect), arena.size)
    return Choice(Variant.of("bucketed", b=buckets), program, reasons, deterministic=not layout.problem.rounds)
