"""Plans the shortcut for indices that lie near their neighbours. local.cuh and local_windows.cuh have the terms."""

from functools import partial

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import accumulation, policy, survey
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, VALUES, Layout
from warpfold.policy import BLOCKS_PER_SM, shared_room
from warpfold.program import WARP, Divisor, Field, Launch
from warpfold.space import Axis, Space, ceil_div, floor_power_of_two
from warpfold.variant import DoesNotFit, powers_of_two

STRATEGIES = ("cached", "bucketed")
KNOB = {"w": (0, *powers_of_two(32, 1 << 15))}  # the slots of a window
_TALLY_BYTES, _VISIT_BYTES, _PLACE_BYTES = 32, 8, 2


def shortcut(layout: Layout, spec: DeviceSpec) -> survey.Shortcut:
    reason = "if a survey finds that neighbouring indices lie near each other, a block takes each window of cells whole"
    return survey.Shortcut("w", _pays(layout), partial(_way, layout, spec), reason)


def _pays(layout: Layout) -> bool:
    return (
        layout.item_count >= policy.WINDOWS_FROM_ITEMS
        and survey.has_many_cells(layout)
        and accumulation.is_dense_enough(layout)
        and not accumulation.needs_only_atomics(layout)  # which are quicker still
        and survey.follows_memory(layout)
        and _pieces(layout)[1].size <= policy.SHORTCUT_ROW
    )


def _pieces(layout: Layout) -> tuple[Space, Space]:
    """A row's pieces, and the elements of one: those between neighbouring slots, or neighbouring updates' values."""
    slot_pace, update_pace = abs(layout.slots.inner.strides[0]), abs(survey.updates_of(layout).inner.strides[VALUES])

    def is_inner(axis: Axis) -> bool:
        return abs(axis.strides[TABLE]) < slot_pace or 0 < abs(axis.strides[VALUES]) < update_pace

    outer, inner = ([axis for axis in layout.row if is_inner(axis) == wanted] for wanted in (False, True))
    return layout.space(outer, order_by=TABLE), layout.space(inner, order_by=TABLE)


def _way(layout: Layout, spec: DeviceSpec, slots: int | None) -> survey.Way:
    piece = _pieces(layout)[1]
    slot_bytes, batch = piece.size * layout.accumulator_bytes, accumulation.index_loads(layout) * WARP
    slots = slots or floor_power_of_two(policy.WINDOW_BYTES // slot_bytes)
    if piece.size > policy.SHORTCUT_ROW or slots * slot_bytes > shared_room(spec):
        raise DoesNotFit(f"variant: windows take rows of up to {policy.SHORTCUT_ROW}, and must fit in shared memory")
    per_sm = 2 if layout.wide else BLOCKS_PER_SM
    whole, trial = (survey.Survey(layout, spec, per_sm, blocks, batch) for blocks in (None, 1))
    windows, updates = ceil_div(layout.cells(layout.batch).space.size, slots), whole.updates.size
    most_visits = policy.VISITS_ROOM * ceil_div(updates, WARP * windows)
    lists: dict[str, Field] = {
        "tallies_at": whole.take(windows * _TALLY_BYTES),
        "visits_at": whole.take(windows * most_visits * _VISIT_BYTES),
        "places_at": whole.take((updates + batch) * _PLACE_BYTES),
        "most_visits": most_visits,
    }
    fields = lists | {
        "windows": windows,
        "window_bits": slots.bit_length() - 1,
        "most_sampled_visits": policy.VISITS_PER_SLICE * survey.WARPS,
    }
    surveys = [
        one.launch("survey_windows", {}, {**fields, "is_trial": one is trial}, uses_values=False)
        for one in (trial, whole)
    ]
    return survey.Way(surveys, [_write(layout, windows, slots, lists)], whole.arena.size, slots)


def _write(layout: Layout, windows: int, slots: int, lists: dict[str, Field]) -> Launch:
    cells, (pieces, piece) = layout.cells(layout.batch), _pieces(layout)
    indices, beyond_table = range(INDICES, layout.operands), range(CELL, layout.operands)
    unused_by_commit = beyond_table if layout.problem.overwrites else (VALUES, *beyond_table)
    loads = policy.LOADS // piece.size * piece.size
    return layout.launch(
        "local_windows",
        {"LOADS": loads, "HASHED": False, **accumulation.NO_RUNS, "RUN_STEP": piece.size},
        {
            **lists,
            "items": layout.space([*cells.lines, *layout.updates, *piece.axes], ignoring=[TABLE, CELL, *indices]),
            "pieces": pieces,
            "pieces_of_row": Divisor(pieces.size),
            "entries": slots * piece.size,
            "cells": layout.space([*cells.space.axes, *piece.axes], ignoring=unused_by_commit),
            "updates": layout.space(layout.updates, ignoring=beyond_table),
        },
        blocks=windows * pieces.size,
        shared_bytes=slots * piece.size * layout.accumulator_bytes,
    )
