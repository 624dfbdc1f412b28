"""Plans the small write in which every block sifts all of the indices for its own cells. sifted.cuh has the terms."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.accumulation import NO_RUNS, refuse_unless_atomics_serve
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, VALUES, Layout
from warpfold.family import Choice
from warpfold.policy import MAX_THREADS, VECTOR_BYTES, filling_blocks, shared_room
from warpfold.program import WARP, Divisor, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

_NUMBER_BYTES = 2  # of an update, or of an entry of the hash table
_SPARE_ENTRIES = 8  # small classes vary the most


def beats(other: Choice, layout: Layout, spec: DeviceSpec) -> bool:
    """It spares the launches round a store, and a lone block's clearing and scanning of a large tile."""
    strategy, (first, *later) = other.variant.traversal, other.program.launches
    if strategy in ("keyed", "hashed", "bucketed"):
        most_updates, most_strips = policy.SIFTED_SPARSE_UPDATES, filling_blocks(spec)
    elif strategy in ("private", "cached", "inplace", "sorted"):
        most_updates, most_strips = policy.SIFTED_UPDATES, spec.sm_count
    else:
        return False
    most_items = policy.SIFTED_OVERWRITES if layout.problem.overwrites else policy.SIFTED_ITEMS
    has_large_tile = strategy != "inplace" and not layout.batch and first.shared_bytes > policy.QUICK_TILE_BYTES
    return (
        (bool(later) or has_large_tile)
        and layout.item_count <= min(most_items, most_updates * layout.row_size)
        and layout.row_size <= most_strips * policy.SIFTED_STRIP
    )


def plan_sifted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    refuse_unless_atomics_serve(layout)
    cells, row = layout.cells(layout.batch), layout.space(layout.row, order_by=VALUES)
    items = layout.space([*cells.lines, *layout.updates], ignoring=[TABLE], order_by=INDICES)
    strips = ceil_div(row.size, policy.SIFTED_STRIP)
    strip, named = ceil_div(row.size, strips), min(items.size, cells.space.size)
    most_classes = min(spec.sm_count // strips, named, items.size * strip // policy.LEAST_CLASS)
    classes = knobs.get("b", floor_power_of_two(most_classes))
    entries = ceil_power_of_two(2 * ceil_div(named, classes) + _SPARE_ENTRIES * (classes > 1))
    totals = 1 if layout.problem.overwrites else strip
    keys_at = round_up(entries * totals * layout.accumulator_bytes, VECTOR_BYTES)
    kept_at = keys_at + entries * layout.index_bytes
    shared_bytes = kept_at + 2 * _NUMBER_BYTES * items.size
    if max(items.size, entries) > 1 << 8 * _NUMBER_BYTES or shared_bytes > shared_room(spec):
        raise DoesNotFit(f"variant: a block cannot keep {items.size} updates, and {entries} cells of {strip} elements")
    blocks, most_items = classes * strips, max(items.size, ceil_div(items.size, classes) * totals, entries * strip)
    for_one_wave = ceil_power_of_two(ceil_div(most_items * ceil_div(blocks, spec.sm_count), MAX_THREADS))
    loads = knobs.get("u", min(for_one_wave, policy.WIDE_LOADS))
    launch = layout.launch(
        "sifted",
        {**NO_RUNS, "LOADS": loads, "STRIP": strip, "RUN_STEP": totals, "HASHED": False},
        {
            "items": items,
            "cells": cells.space,
            "slot_cell_step": cells.slot_step,
            "row": row,
            "updates": layout.space(layout.updates, ignoring=range(CELL, layout.operands)),
            "strips": Divisor(strips),
            "class_bits": classes.bit_length() - 1,
            "entries": entries * totals,
            "hash_bits": entries.bit_length() - 1,
            "keys_at": keys_at,
            "kept_at": kept_at,
        },
        blocks=blocks,
        threads=clamp(round_up(ceil_div(most_items, loads), WARP), WARP, MAX_THREADS),
        shared_bytes=shared_bytes,
    )
    reason = (
        f"each block reads all {items.size} indices, and combines one of {classes} classes of cells in shared memory"
    )
    return Choice(Variant.of("sifted", b=classes, u=loads), Program((launch,)), (reason,), not layout.problem.rounds)
