"""Plans the write that shares its updates between atomics in L2 and short queues, which blocks then collect."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import widened
from warpfold.families.indexing import accumulation, policy
from warpfold.families.indexing.buckets import dealt_bytes_of
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, VALUES, Layout
from warpfold.family import Choice
from warpfold.ops import ReductionOp
from warpfold.policy import MAX_THREADS, SECTOR_BYTES, shared_room
from warpfold.program import WARP, Arena, Divisor, Field, Program
from warpfold.space import ceil_div, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

_WORD = 4  # bytes of a tally, a count and a host's cell
_MOST_CELLS = (1 << 24) - 1  # a host's word also holds a count


def queues_pay(layout: Layout) -> bool:
    """Against buckets, they have a store to fill and read, and need an op that has an atomic."""
    cells = layout.cells((*layout.batch, *layout.row)).space.size
    least = max(policy.QUEUES_FROM_ITEMS, policy.QUEUED_PER_CELL * cells)
    return layout.item_count >= least and layout.problem.op is not ReductionOp.PRODUCT


def atomics_are_wasted(layout: Layout) -> bool:
    """An atomic costs by the sector. A mean takes two, and a short row that fills no whole sectors wastes some."""
    row_bytes = layout.row_size * layout.accumulator_bytes
    is_short = layout.row_size > 1 and row_bytes < 2 * SECTOR_BYTES and row_bytes != SECTOR_BYTES
    return layout.problem.rounds and (is_short or layout.problem.request.averages)


def _atomics_share(layout: Layout, dealt_bytes: int) -> float:
    problem = layout.problem
    read = problem.indices if problem.overwrites else (*problem.indices, problem.values)
    moved = sum(view.dtype.itemsize for view in read) + dealt_bytes
    atomics = 2 if problem.request.averages else 1
    return min(moved / (atomics * policy.BYTES_PER_ATOMIC + dealt_bytes), policy.MAX_ATOMICS_SHARE)


def plan_queued(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    accumulation.refuse_unless_atomics_serve(layout)
    layout.refuse_unless_scratch_holds(layout.item_count)
    problem, size = layout.problem, layout.accumulator_bytes
    cells = layout.cells((*layout.batch, *layout.row))
    ignoring = [TABLE, VALUES] if problem.overwrites else [TABLE]
    items = layout.space(
        [*cells.lines, *layout.updates], ignoring=ignoring, order_by=INDICES if problem.overwrites else VALUES
    )
    collectors = knobs.get("b", floor_power_of_two(shared_room(spec) // (WARP * policy.QUEUE_BYTES)))
    queues = collectors * WARP
    threads, loads = min(MAX_THREADS, queues), accumulation.most_loads(layout, items)
    places = ceil_div(cells.space.size, queues)
    is_narrow = problem.rounds and widened(problem.values.dtype) == "float32"
    dealt_bytes, place_bytes = 4 if is_narrow else dealt_bytes_of(layout), 1 if places <= 1 << 8 else 2

    step = threads * loads
    stretch = round_up(ceil_div(items.size, knobs.get("s", spec.sm_count)), WARP * loads)
    dealers, sheet = ceil_div(items.size, stretch), queues * policy.QUAD
    hosts, sheet_bytes = threads, sheet * (dealt_bytes + place_bytes)
    room = shared_room(spec) - (queues + 2 * hosts) * _WORD
    sheets = knobs.get("d", min(policy.MAX_SHEETS, (room - hosts * size) // sheet_bytes, max(1, stretch // sheet)))
    copies = floor_power_of_two(min(policy.HOST_COPIES, (room - sheets * sheet_bytes) // (hosts * size)))
    if sheets < 1 or sheets * sheet_bytes + hosts * size > room or places * WARP * size > shared_room(spec):
        raise DoesNotFit(f"variant: {queues} queues of {places} cells do not fit in shared memory")
    if not accumulation.is_dense_enough(layout) or cells.space.size >= _MOST_CELLS:
        raise DoesNotFit("variant: the table has too many cells for each update to give each an accumulator")
    share = _atomics_share(layout, dealt_bytes + place_bytes)
    shortest = max(1, round(sheets * sheet / (1 - share) / step))

    arena, most_sheets = Arena(), dealers * (stretch // (step * shortest) + 2) * sheets
    arena.take(cells.space.size, size)
    shared: dict[str, Field] = {
        "amounts": arena.take(most_sheets * sheet, dealt_bytes),
        "places": arena.take(most_sheets * sheet, place_bytes),
        "counts": arena.take(dealers, _WORD),
        "dealers": Divisor(dealers),
    }
    constants = {
        "QUEUE_BITS": queues.bit_length() - 1,
        "QUAD": policy.QUAD,
        "PLACE_BYTES": place_bytes,
        "DEALT_BYTES": dealt_bytes,
        "HASHED": False,
    }
    deal = layout.launch(
        "queue_deal",
        {
            "LOADS": loads,
            "SHEETS": sheets,
            "HOST_BITS": hosts.bit_length() - 1,
            "HOST_COPIES": copies,
            **constants,
            **accumulation.run_constants(layout, items),
        },
        {
            **shared,
            "items": items,
            "slot_cell_step": cells.slot_step,
            "stretch": stretch,
            "shortest_turn": shortest,
            "longest_turn": shortest * policy.LONGEST_TURN,
            "overflows_per_step": int(loads * share),
        },
        blocks=dealers,
        threads=threads,
        shared_bytes=sheets * sheet_bytes + queues * _WORD + hosts * (copies * size + 2 * _WORD),
    )
    collect = layout.launch(
        "queue_collect",
        {
            "LOADS": min(policy.WIDE_LOADS, floor_power_of_two(policy.COLLECTED_BYTES * queues // sheet_bytes)),
            **constants,
        },
        {
            **shared,
            "entries": places * WARP,
            "cells": cells.space,
            "updates": layout.space(layout.updates, ignoring=range(CELL, layout.operands)),
        },
        blocks=collectors,
        threads=threads,
        shared_bytes=places * WARP * size,
    )
    reasons = (
        f"a block keeps its busy cells, and deals the other updates into {queues} queues of {sheets * policy.QUAD}",
        "those that find no room go by atomics, which L2 does while DRAM is busy",
        f"a lane then accumulates the {places} cells of a queue in shared memory",
    )
    program = Program((accumulation.fill_launch(layout, cells.space.size, hashed=False), deal, collect), arena.size)
    return Choice(Variant.of("queued", b=collectors, s=dealers, d=sheets), program, reasons, not problem.rounds)
