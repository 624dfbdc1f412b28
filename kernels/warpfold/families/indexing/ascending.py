"""Plans the shortcut for sorted indices, which goes ahead of a strategy. ascending.cuh has the terms."""

from functools import partial

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy, survey
from warpfold.families.indexing.accumulation import index_loads
from warpfold.families.indexing.layout import VALUES, Layout
from warpfold.policy import BLOCKS_PER_SM, BYTES_IN_FLIGHT, THREADS, VECTOR_BYTES, resident_blocks
from warpfold.program import WARP, Field
from warpfold.space import Space, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit

STRATEGIES = ("cached", "hashed", "queued", "bucketed", "sorted")  # whose kernels can be skipped
_SUMMARY_WORDS, _RUNS_PER_GAP = 4, 16  # of a Summary; and as in Ended::place


def shortcut(strategy: str, layout: Layout, spec: DeviceSpec) -> survey.Shortcut:
    reason = "a survey comes first, and if the indices are sorted, each run's total goes straight to the table"
    return survey.Shortcut("a", _pays(strategy, layout), partial(_way, layout, spec), reason)


def _pays(strategy: str, layout: Layout) -> bool:
    """Whether it would save much more than its two short launches cost where the indices are not sorted."""
    if layout.item_count < policy.SHORTCUT_FROM_ITEMS:
        return False
    has_short_rows = layout.row_size == layout.contiguous_row == layout.row_of_values <= policy.SHORTCUT_ROW
    if not (survey.follows_memory(layout) and has_short_rows):
        return False
    if strategy == "sorted":
        return survey.updates_of(layout).size >= policy.SHORTCUT_FROM_SORTED_INDICES
    return survey.has_many_cells(layout)


def _result_bytes(layout: Layout) -> int:
    return layout.table_dtype.itemsize if layout.problem.overwrites else layout.accumulator_bytes


def _row(layout: Layout) -> tuple[Space, int]:
    """In vectors, and their width."""
    row = layout.space(layout.row, order_by=VALUES)
    width = layout.row_width(row, floor_power_of_two(policy.TOTALS_BYTES // _result_bytes(layout)))
    return row.in_vectors(width), width


def _batch_constants(layout: Layout) -> dict[str, int]:
    (row, width), values = _row(layout), layout.problem.values
    itemsize = values.dtype.itemsize
    fitting = min(policy.ENDED_BYTES // _result_bytes(layout), BYTES_IN_FLIGHT // itemsize) // width
    loads = clamp(floor_power_of_two(fitting), 2, index_loads(layout))
    along = common_width(min(loads, VECTOR_BYTES // itemsize), values.offset // itemsize)
    runs = WARP // row.size * loads
    return {
        "LOADS": loads,
        "ALONG": along if layout.row_size == 1 and survey.updates_of(layout).strides_of(VALUES) == [1] else 1,
        "ROOM": round_up(runs + runs // _RUNS_PER_GAP, 4),
    }


def _way(layout: Layout, spec: DeviceSpec, blocks: int | None) -> survey.Way:
    problem, cells, (row, width) = layout.problem, layout.cells(layout.batch), _row(layout)
    if row.size > WARP:
        raise DoesNotFit(f"variant: the shortcut for sorted indices takes rows of up to {WARP} vectors")
    batch, row_bytes = _batch_constants(layout), layout.row_size * _result_bytes(layout)
    shared_bytes = survey.WARPS * round_up(batch["ROOM"] * (row_bytes + layout.index_bytes), VECTOR_BYTES)
    is_heavy = layout.row_size > 1 or problem.values.dtype.itemsize >= 8  # which takes the registers of one block
    per_sm = min(2 if layout.wide else BLOCKS_PER_SM - is_heavy, resident_blocks(spec, THREADS, 1, shared_bytes))
    plan = survey.Survey(layout, spec, per_sm, blocks)
    leaves_steps = (
        sum(index.dtype.itemsize for index in problem.indices) >= policy.NARROWING
        and cells.space.size <= policy.STEPPED_CELLS_PER_UPDATE * plan.updates.size
    )
    chunks = plan.blocks * survey.WARPS
    fields: dict[str, Field] = {
        "chunks_at": plan.take(chunks * _SUMMARY_WORDS * layout.index_bytes),
        "tails_at": plan.take(chunks * row_bytes * (not problem.overwrites)),
        "steps_at": plan.take(round_up(plan.updates.size, WARP) * leaves_steps),
        "row": row,
        "cells": cells.space,
    }
    constants = {"WIDTH": width, "ACROSS": row.size, "LEAVES_STEPS": leaves_steps}
    first = plan.launch("survey_tails", constants, fields)
    write = plan.launch("ascending_runs", constants | batch, fields, shared_bytes)
    return survey.Way([first], [write], plan.arena.size, plan.blocks)
