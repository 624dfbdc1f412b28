"""Plans the shortcut for sorted indices, which goes ahead of a strategy. ascending.cuh has the terms."""

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import INDICES, TABLE, VALUES, Layout
from warpfold.family import Choice
from warpfold.policy import BLOCKS_PER_SM, BYTES_IN_FLIGHT, THREADS, VECTOR_BYTES, resident_blocks
from warpfold.program import WARP, Arena, Field, InScratch, Launch, Program
from warpfold.space import Space, ceil_div, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

STRATEGIES = ("cached", "hashed", "queued", "bucketed", "sorted")  # whose kernels can be told that the write is done
_WARPS = THREADS // WARP
_CHUNK_WORDS, _RUNS_PER_GAP = 4, 16  # of a Chunk; and as in Ended::place
_OTHER_POINTERS = 5  # the table, the values, and three for faults


def with_shortcut(choice: Choice, layout: Layout, spec: DeviceSpec, blocks: int | None) -> Choice:
    """`blocks` is the knob, if that is pinned. With 0 there is no shortcut."""
    strategy, knobs = choice.variant
    if blocks is None and not _pays(strategy, layout):
        return choice
    if blocks == 0:
        return choice._replace(variant=Variant(strategy, (*knobs, ("a", 0))))
    program = _ahead_of(choice.program, layout, spec, blocks)
    reason = "but a survey of the indices comes first; if they are sorted, each run's total goes straight to the table"
    variant = Variant(strategy, (*knobs, ("a", program.launches[0].grid[0])))
    return choice._replace(variant=variant, program=program, reasons=(*choice.reasons, reason))


def _pays(strategy: str, layout: Layout) -> bool:
    """Whether it would save much more than its two short launches cost where the indices are not sorted."""
    updates, cells = _updates(layout), layout.cells(layout.batch)
    # Several index arrays may be the columns of one.
    can_ascend = cells.slot_step == 1 and max(map(abs, updates.inner.strides[INDICES:])) <= len(layout.problem.indices)
    has_short_rows = layout.row_size == layout.contiguous_row == layout.row_of_values <= policy.SHORTCUT_ROW
    if not (can_ascend and has_short_rows):
        return False
    if strategy == "sorted":
        return updates.size >= policy.SHORTCUT_FROM_ITEMS
    least_cells = max(policy.SHORTCUT_FROM_CELLS, layout.item_count // policy.SHORTCUT_ITEMS_PER_CELL)
    return layout.item_count >= policy.SHORTCUT_FROM_ITEMS and cells.space.size * layout.row_size >= least_cells


def _updates(layout: Layout) -> Space:
    """Line by line, and in row-major order, which decides an overwrite."""
    return layout.space([*layout.cells(layout.batch).lines, *layout.updates], ignoring=[TABLE])


def _result_bytes(layout: Layout) -> int:
    return layout.table_dtype.itemsize if layout.problem.overwrites else layout.accumulator_bytes


def _row(layout: Layout) -> tuple[Space, int]:
    """In vectors, and their width."""
    row = layout.space(layout.row, order_by=VALUES)
    width = layout.row_width(row, floor_power_of_two(policy.TOTALS_BYTES // _result_bytes(layout)))
    return row.in_vectors(width), width


def _write_constants(layout: Layout, updates: Space, most_loads: int) -> dict[str, int]:
    (row, width), values = _row(layout), layout.problem.values
    itemsize = values.dtype.itemsize
    fitting = min(policy.ENDED_BYTES // _result_bytes(layout), BYTES_IN_FLIGHT // itemsize) // width
    loads = clamp(floor_power_of_two(fitting), 2, most_loads)
    along = common_width(min(loads, VECTOR_BYTES // itemsize), values.offset // itemsize)
    runs = WARP // row.size * loads
    return {
        "LOADS": loads,
        "ALONG": along if layout.row_size == 1 and updates.strides_of(VALUES) == [1] else 1,
        "ROOM": round_up(runs + runs // _RUNS_PER_GAP, 4),
    }


def _ahead_of(program: Program, layout: Layout, spec: DeviceSpec, blocks: int | None) -> Program:
    problem, cells, updates, (row, width) = layout.problem, layout.cells(layout.batch), _updates(layout), _row(layout)
    if row.size > WARP:
        raise DoesNotFit(f"variant: the shortcut for sorted indices takes rows of up to {WARP} vectors")
    loads = policy.WIDE_LOADS if len(problem.indices) > 2 else policy.LOADS
    writing, row_bytes = _write_constants(layout, updates, loads), layout.row_size * _result_bytes(layout)
    shared_bytes = _WARPS * round_up(writing["ROOM"] * (row_bytes + layout.index_bytes), VECTOR_BYTES)
    is_heavy = layout.row_size > 1 or problem.values.dtype.itemsize >= 8  # which takes the registers of one block
    per_sm = min(2 if layout.wide else BLOCKS_PER_SM - is_heavy, resident_blocks(spec, THREADS, 1, shared_bytes))
    chunk = round_up(ceil_div(updates.size, _WARPS * (blocks or spec.sm_count * per_sm)), WARP)
    blocks = ceil_div(updates.size, _WARPS * chunk)
    leaves_steps = (
        sum(index.dtype.itemsize for index in problem.indices) >= policy.NARROWING
        and cells.space.size <= policy.STEPPED_CELLS_PER_UPDATE * updates.size
    )

    # The strategy has not begun to use its scratch, so only the word that its kernels ask lies beyond that.
    arena = Arena()
    sizes = {
        "verdicts_at": 4 * blocks,
        "chunks_at": blocks * _WARPS * _CHUNK_WORDS * layout.index_bytes,
        "tails_at": blocks * _WARPS * row_bytes * (not problem.overwrites),
        "steps_at": round_up(updates.size, WARP) * leaves_steps,
    }
    places = {name: arena.take(ceil_div(size, VECTOR_BYTES), VECTOR_BYTES) for name, size in sizes.items()}
    is_done_at = round_up(max(arena.size, program.scratch_bytes), VECTOR_BYTES)
    fields: dict[str, Field] = {
        **places,
        "is_done_at": is_done_at // VECTOR_BYTES,
        "items": updates,
        "row": row,
        "cells": cells.space,
        "slot_cell_step": cells.slot_step,
        "chunk": chunk,
    }
    both = {"WIDTH": width, "ACROSS": row.size, "HAS_LINES": bool(layout.batch), "LEAVES_STEPS": leaves_steps}
    survey = layout.launch("ascending_survey", both | {"LOADS": loads}, fields, blocks=blocks, per_sm=per_sm)
    write = layout.launch(
        "ascending_write", both | writing, fields, blocks=blocks, shared_bytes=shared_bytes, per_sm=per_sm
    )
    pointers = (*range(len(problem.indices) + _OTHER_POINTERS), InScratch(is_done_at))
    others = (_unless_done(launch)._replace(pointers=pointers) for launch in program.launches)
    return Program((survey, write, *others), is_done_at + VECTOR_BYTES)


def _unless_done(launch: Launch) -> Launch:
    return launch._replace(kernel=launch.kernel._replace(outline=f"#define MAY_BE_DONE\n{launch.kernel.outline}"))
