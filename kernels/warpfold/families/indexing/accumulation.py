"""Plans the writes that combine updates by atomics in global memory, behind a cache."""

from collections.abc import Mapping
from itertools import dropwhile
from math import prod

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import is_float
from warpfold.families.indexing import policy
from warpfold.families.indexing.checks import checks_before
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, VALUES, Cells, Layout
from warpfold.family import Choice
from warpfold.ops import ReductionOp
from warpfold.policy import BLOCKS_PER_SM, THREADS, VECTOR_BYTES, filling_blocks
from warpfold.program import WARP, Divisor, Launch, Program
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

NO_RUNS = {"LONG_RUNS": False, "ONE_VALUE": False, "WIDEST_RUN": 1, "RUN_STEP": 1}


def accumulated_lines(layout: Layout) -> tuple[Axis, ...]:
    """A whole row has one winner, so an overwrite leaves rows to the commit."""
    return layout.batch if layout.problem.overwrites else (*layout.batch, *layout.row)


def accumulated_items(layout: Layout) -> int:
    return layout.item_count // (layout.row_size if layout.problem.overwrites else 1)


def is_dense_enough(layout: Layout) -> bool:
    cells = layout.cells(accumulated_lines(layout)).space.size
    return (
        0 < cells <= max(policy.MAX_CELLS_PER_ITEM * accumulated_items(layout), policy.SMALL_STORE // layout.row_size)
    )


def store_entries(layout: Layout, hashed: bool) -> int:
    if hashed:
        return 2 * ceil_power_of_two(accumulated_items(layout))
    return layout.cells(accumulated_lines(layout)).space.size


def store_beats_check(layout: Layout) -> bool:
    """In mode "raise", a store lets indices be checked on the way. It pays if it is less to move than they are."""
    problem = layout.problem
    index_bytes = problem.index_count * sum(index.dtype.itemsize for index in problem.indices)
    store_bytes = store_entries(layout, hashed=False) * layout.accumulator_bytes
    return problem.raises and 2 * store_bytes < index_bytes


def _can_work_in_place(layout: Layout) -> bool:
    return layout.problem.op is not None and not layout.problem.rounds and not layout.problem.counts


def has_native_atomic(layout: Layout) -> bool:
    """Whether one instruction updates a cell of the table itself."""
    dtype, op = layout.table_dtype, layout.problem.op
    return _can_work_in_place(layout) and not is_float(dtype) and dtype.itemsize >= 4 and op is not ReductionOp.PRODUCT


def needs_only_atomics(layout: Layout) -> bool:
    """Whether working in place is one launch, with no check ahead of it."""
    return has_native_atomic(layout) and not layout.problem.raises


def suits_in_place(layout: Layout) -> bool:
    """Without a native atomic, working on the table itself pays only while cells are quiet."""
    if not _can_work_in_place(layout) or store_beats_check(layout):
        return False
    if has_native_atomic(layout):
        return True
    always_swaps = layout.problem.op in (ReductionOp.SUM, ReductionOp.PRODUCT, ReductionOp.XOR)
    if always_swaps and _swaps_at_a_word(layout) > policy.MAX_SWAPS:
        return False
    return layout.cells(accumulated_lines(layout)).space.size >= layout.item_count


def wastes_a_store(layout: Layout) -> bool:
    """Most of a dense one would be filled and scanned for nothing, and a hash table parts the items of a row."""
    return layout.slots.size > layout.update_count and not suits_in_place(layout)


def store_crowds_l2(layout: Layout, spec: DeviceSpec) -> bool:
    """Its atomics then wait for DRAM. A busy one is kept: it suits skewed indices, and takes far less scratch."""
    size = layout.cells(accumulated_lines(layout)).space.size * layout.accumulator_bytes
    is_quiet = layout.update_count < policy.BUSY_STORE_UPDATES * layout.slots.size
    return is_quiet and policy.QUIET_STORES_IN_L2 * size > spec.l2_bytes and not suits_in_place(layout)


def _swaps_at_a_word(layout: Layout) -> int:
    """At worst. Each block that has some of a line's updates sends one for each cell of the word."""
    blocks = ceil_div(layout.update_count * min(layout.row_size, THREADS), THREADS)
    return blocks * clamp(4 // layout.table_dtype.itemsize, 1, layout.contiguous_row)


def plan_cached(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if not is_dense_enough(layout):
        raise DoesNotFit("variant: the table has too many cells for each update to give each an accumulator")
    return _plan_atomics(layout, spec, knobs, "cached")


def plan_hashed(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    layout.refuse_unless_scratch_holds(layout.item_count)
    return _plan_atomics(layout, spec, knobs, "hashed")


def plan_in_place(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if not _can_work_in_place(layout):
        raise DoesNotFit("variant: only reductions that neither round nor count can work in place")
    return _plan_atomics(layout, spec, knobs, "inplace")


def refuse_unless_atomics_serve(layout: Layout) -> None:
    if layout.problem.needs_order:
        raise DoesNotFit("variant: atomics can neither fix the order of a sum nor keep a product's exponent apart")


def index_loads(layout: Layout) -> int:
    """Many index arrays take more registers."""
    return policy.WIDE_LOADS if len(layout.problem.indices) > 2 else policy.LOADS


def most_loads(layout: Layout, items: Space) -> int:
    """Wide values that need a division to locate take more registers too."""
    problem = layout.problem
    has_wide_values = not problem.overwrites and problem.values.dtype.itemsize >= 8 and len(items.axes) > 1
    return policy.WIDE_LOADS if has_wide_values else index_loads(layout)


def run_constants(layout: Layout, items: Space, taken: int = 0, lines: Space | None = None) -> dict[str, int]:
    """Whether a warp's batch of `items` mostly lies side by side in memory, and in what vectors. A block may have only
    `taken` of them, in each of some `lines`."""
    inner, problem, is_flat = items.inner, layout.problem, len(items.axes) == 1
    is_long = min(inner.size, taken or inner.size) >= policy.LONG_RUN * (1 if is_flat else policy.RUNS_PER_BREAK)
    if not any(inner.strides[INDICES:]) and inner.strides[CELL] and inner.size <= policy.MERGED_ROW:
        return {**NO_RUNS, "RUN_STEP": inner.size}
    if not is_long or inner.strides[VALUES] not in (0, 1) or set(inner.strides[INDICES:]) != {1}:
        return NO_RUNS
    views = dict(enumerate(problem.indices, INDICES)) | ({VALUES: problem.values} if inner.strides[VALUES] else {})
    others = (*items.axes[:-1], *(lines.axes if lines else ()))
    width = common_width(
        1
        if is_flat and inner.strides[CELL]
        else min(policy.QUAD, *(VECTOR_BYTES // v.dtype.itemsize for v in views.values())),
        0 if is_flat else inner.size,
        taken if taken < items.size else 0,
        *(view.offset // view.dtype.itemsize for view in views.values()),
        *(axis.strides[operand] for axis in others for operand in views),
    )
    return {**NO_RUNS, "LONG_RUNS": True, "ONE_VALUE": not inner.strides[VALUES], "WIDEST_RUN": width}


def _plan_atomics(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], strategy: str) -> Choice:
    refuse_unless_atomics_serve(layout)
    cells, overwrites = layout.cells(accumulated_lines(layout)), layout.problem.overwrites
    ignoring = [TABLE, VALUES] if overwrites else [TABLE]
    items = layout.space([*cells.lines, *layout.updates], ignoring=ignoring, order_by=INDICES if overwrites else VALUES)
    if not overwrites:
        items = _with_short_rows_inner(layout, items)
    hashed = strategy == "hashed"
    entries = store_entries(layout, hashed)

    loads = knobs.get("u", policy.batch_size(2 * items.size, spec, most_loads(layout, items)))
    blocks = min(ceil_div(items.size, THREADS * loads), filling_blocks(spec))
    entry_bytes = layout.accumulator_bytes + layout.index_bytes
    largest_cache = floor_power_of_two(min(policy.CACHE_BYTES, spec.shared_bytes // BLOCKS_PER_SM) // entry_bytes)
    # Beyond the outermost axis of updates, the items move on to other lines.
    sharing = prod(axis.size for axis in dropwhile(lambda axis: axis.strides[CELL], items.axes))
    if sharing < policy.EMPTY_CACHE_FROM_ITEMS:
        sharing = items.size
    cache = clamp(ceil_power_of_two(max(sharing // blocks, min(items.size, THREADS * loads))), 4, largest_cache)
    accumulate = layout.launch(
        "cached",
        {"LOADS": loads, "HASHED": hashed, "IN_PLACE": strategy == "inplace", **run_constants(layout, items)},
        {
            "items": items,
            "cells": cells.space,
            "slot_cell_step": cells.slot_step,
            "entries": entries,
            "hash_bits": entries.bit_length() - 1,
            "sharing_cells": Divisor(sharing),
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
        program = through_store(layout, spec, cells, accumulate, entries, hashed, fills=True)
    reasons = (
        f"runs of equal indices merge, and a cache of {cache} cells takes the busy ones",
        f"the rest go to {where}",
    )
    return Choice(Variant.of(strategy, u=loads), program, reasons, deterministic=not layout.problem.rounds)


def _with_short_rows_inner(layout: Layout, items: Space) -> Space:
    """Lanes that share a sector of cells share one atomic's work, and a short row leaves them runs of values still."""
    for axis in items.axes:
        if axis.strides[CELL] == 1 and not any(axis.strides[INDICES:]) and axis.size <= policy.SHORT_ROW:
            return items.with_axes([*(other for other in items.axes if other is not axis), axis])
    return items


def through_store(
    layout: Layout, spec: DeviceSpec, cells: Cells, accumulate: Launch, entries: int, hashed: bool, fills: bool
) -> Program:
    size = entries * (layout.accumulator_bytes + hashed * layout.index_bytes)
    commit = _commit_launch(layout, spec, cells, entries, hashed)
    return Program((fill_launch(layout, entries, hashed), accumulate, commit) if fills else (accumulate, commit), size)


def _commit_launch(layout: Layout, spec: DeviceSpec, cells: Cells, entries: int, hashed: bool) -> Launch:
    axes = layout.row if layout.problem.overwrites else ()
    row = layout.space(axes, order_by=TABLE)
    row_is_inner = abs(row.inner.strides[TABLE]) < abs(cells.space.inner.strides[TABLE]) or not cells.space.axes
    crosses = bool(axes) and not row_is_inner and entries >= WARP and layout.row_of_values > 1
    if crosses:
        row, row_is_inner = layout.space(axes, order_by=VALUES), True
    width = layout.row_width(row, operands=[VALUES] if crosses else [VALUES, TABLE])
    vectors = row.in_vectors(width)
    count = round_up(entries, WARP if crosses else 1) * vectors.size
    return layout.flat_launch(
        "commit",
        count,
        policy.batch_size(count, spec, policy.WIDE_LOADS),
        {"HASHED": hashed, "WIDTH": width, "CROSSES": crosses},
        entries=entries,
        cells=cells.space,
        row=vectors,
        table_step=row.inner.strides[TABLE] if crosses else 1,
        updates=layout.space(layout.updates, ignoring=range(CELL, layout.operands)),
        row_is_inner=row_is_inner,
        inner_items=Divisor(vectors.size if row_is_inner else entries),
    )


def fill_launch(layout: Layout, entries: int, hashed: bool) -> Launch:
    return layout.flat_launch("fill", entries, policy.WIDE_LOADS, {"HASHED": hashed}, entries=entries)
