"""Plans the writes that combine updates by atomics: in private tiles, or behind a cache."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import is_float
from warpfold.indexing import tiling
from warpfold.indexing.direct import batch_size, checks_before
from warpfold.indexing.layout import CELL, INDICES, TABLE, THREADS, VALUES, Cells, Layout
from warpfold.plan import Choice
from warpfold.program import Divisor, Launch, Program
from warpfold.space import Axis, ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant

CACHE_BYTES = 48 * 1024  # 4096 entries, with four blocks on an SM
MAX_CELLS_PER_ITEM = 8  # beyond this, filling and scanning a dense store costs more than hashing
SMALL_STORE = 1 << 16  # cells that are filled and scanned within a launch's own overhead


def accumulated_lines(layout: Layout) -> tuple[Axis, ...]:
    """A whole row has one winner, so an overwrite leaves rows to the commit."""
    return layout.batch if layout.problem.overwrites else (*layout.batch, *layout.row)


def accumulated_items(layout: Layout) -> int:
    return layout.item_count // (layout.row_size if layout.problem.overwrites else 1)


def is_dense_enough(layout: Layout) -> bool:
    cells = layout.cells(accumulated_lines(layout)).space.size
    return 0 < cells <= max(MAX_CELLS_PER_ITEM * accumulated_items(layout), SMALL_STORE // layout.row_size)


def store_beats_check(layout: Layout) -> bool:
    """In mode "raise", a store lets indices be checked on the way. It pays if it is less to move than they are."""
    problem = layout.problem
    index_bytes = problem.index_count * sum(index.dtype.itemsize for index in problem.indices)
    store_bytes = layout.cells(accumulated_lines(layout)).space.size * layout.accumulator_dtype.itemsize
    return problem.raises and 2 * store_bytes < index_bytes


def suits_in_place(layout: Layout) -> bool:
    """Ops that do not round can work on the table itself. Without a native atomic, that pays while cells are quiet."""
    dtype = layout.table_dtype
    if layout.problem.op is None or layout.problem.rounds or store_beats_check(layout):
        return False
    is_native = not is_float(dtype) and dtype.itemsize >= 4
    return is_native or layout.cells(accumulated_lines(layout)).space.size >= layout.item_count


def tiles_occupy(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether private tiles would make enough blocks, or blocks so short that few will do."""
    items, cells = accumulated_items(layout), layout.cells(accumulated_lines(layout))
    try:
        tiles = _tiles(layout, spec, {}, cells)
    except DoesNotFit:
        return False
    return 2 * tiles.blocks >= spec.sm_count or items <= tiles.blocks * 4 * tiling.TILE_ITEMS


def _tiles(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], cells: Cells) -> tiling.Tiling:
    lines = layout.space(cells.lines, order_by=VALUES)
    return tiling.tiling_for(layout, spec, knobs, lines, layout.accumulator_dtype.itemsize)


def plan_private(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    _refuse_if_order_matters(layout)
    cells, size = layout.cells(accumulated_lines(layout)), layout.accumulator_dtype.itemsize
    tiles = _tiles(layout, spec, knobs, cells)
    # Each copy is cleared and fused, so there are no more of them than the updates can use.
    per_cell = tiles.updates_per_tile // layout.slots.size
    copies = floor_power_of_two(min(tiling.TILE_BYTES // (tiles.cells * size), tiles.threads, per_cell // 16))
    has_whole_cells = tiles.splits == 1 and (layout.row_size == 1 or not layout.problem.overwrites)
    commits = has_whole_cells and bool(knobs.get("w", tiles.blocks == 1 or not store_beats_check(layout)))
    accumulate = tiles.launch(
        "private",
        {"COMMITS": commits},
        {"log2_copies": copies.bit_length() - 1, "slot_cell_step": cells.slot_step},
        tiles.cells * copies * size,
    )
    reasons = [f"a block accumulates {tiles.cells} cells in shared memory, in {copies} copies spread over its lanes"]
    if commits:
        reasons.append("it sees all of their updates, so it writes them to the table itself")
        program = Program((*(checks_before(layout, spec) if tiles.blocks > 1 else ()), accumulate))
    else:
        reasons.append("the totals go to scratch, and to the table once every index is known to be good")
        program = _through_store(layout, spec, cells, accumulate, cells.space.size, False, fills=tiles.splits > 1)
    variant = tiles.variant("private", w=int(commits))
    return Choice(variant, program, tuple(reasons), deterministic=not layout.problem.rounds)


def plan_cached(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if not is_dense_enough(layout):
        raise DoesNotFit("variant: the table has too many cells for each update to give each an accumulator")
    return _plan_atomics(layout, spec, knobs, "cached")


def plan_hashed(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _plan_atomics(layout, spec, knobs, "hashed")


def plan_in_place(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if layout.problem.op is None or layout.problem.rounds:
        raise DoesNotFit("variant: only reductions that do not round can work in place")
    return _plan_atomics(layout, spec, knobs, "inplace")


def _refuse_if_order_matters(layout: Layout) -> None:
    if layout.problem.rounds and layout.problem.request.deterministic:
        raise DoesNotFit("variant: floating-point atomics do not repeat bit for bit, as deterministic=True asks")


def _plan_atomics(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], strategy: str) -> Choice:
    _refuse_if_order_matters(layout)
    cells, overwrites = layout.cells(accumulated_lines(layout)), layout.problem.overwrites
    ignoring = [TABLE, VALUES] if overwrites else [TABLE]
    items = layout.space([*cells.lines, *layout.updates], ignoring=ignoring, order_by=INDICES if overwrites else VALUES)
    hashed = strategy == "hashed"
    entries = 2 * ceil_power_of_two(items.size) if hashed else cells.space.size

    loads = knobs.get("u", batch_size(2 * items.size, spec, tiling.LOADS if len(layout.problem.indices) == 1 else 4))
    blocks = min(ceil_div(items.size, THREADS * loads), 4 * spec.sm_count)
    entry_bytes = layout.accumulator_dtype.itemsize + layout.index_bytes
    largest_cache = floor_power_of_two(min(CACHE_BYTES, spec.shared_bytes // 4) // entry_bytes)
    cache = clamp(ceil_power_of_two(items.size // blocks), 2, largest_cache)
    accumulate = layout.launch(
        "cached",
        {"LOADS": loads, "HASHED": hashed, "IN_PLACE": strategy == "inplace"},
        {
            "items": items,
            "cells": cells.space,
            "slot_cell_step": cells.slot_step,
            "entries": entries,
            "hash_bits": entries.bit_length() - 1,
            "cache_bits": cache.bit_length() - 1,
        },
        blocks=blocks,
        shared_bytes=cache * entry_bytes,
    )
    if strategy == "inplace":
        where, program = (
            "the table itself, as this op does not round",
            Program((*checks_before(layout, spec), accumulate)),
        )
    else:
        where = "a hash table that follows the updates, not the table" if hashed else "an accumulator for each cell"
        program = _through_store(layout, spec, cells, accumulate, entries, hashed, fills=True)
    reasons = (
        f"runs of equal indices merge, and a cache of {cache} cells takes the busy ones",
        f"the rest go to {where}",
    )
    return Choice(Variant.of(strategy, u=loads), program, reasons, deterministic=not layout.problem.rounds)


def _through_store(
    layout: Layout, spec: DeviceSpec, cells: Cells, accumulate: Launch, entries: int, hashed: bool, fills: bool
) -> Program:
    size = entries * (layout.accumulator_dtype.itemsize + hashed * layout.index_bytes)
    row = layout.space(layout.row if layout.problem.overwrites else (), order_by=TABLE)
    width = layout.row_width(row)
    vectors = row.in_vectors(width)
    row_is_inner = abs(row.inner.strides[TABLE]) < abs(cells.space.inner.strides[TABLE]) or not cells.space.axes
    count = entries * vectors.size
    commit = layout.flat_launch(
        "commit",
        count,
        batch_size(count, spec, 4),
        {"HASHED": hashed, "WIDTH": width},
        entries=entries,
        cells=cells.space,
        row=vectors,
        updates=layout.space(layout.updates, ignoring=range(CELL, layout.operands)),
        row_is_inner=row_is_inner,
        inner_items=Divisor(vectors.size if row_is_inner else entries),
    )
    fill = layout.flat_launch("fill", entries, 4, {"HASHED": hashed}, entries=entries)
    return Program((fill, accumulate, commit) if fills else (accumulate, commit), size)
