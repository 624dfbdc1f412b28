"""Plans the write that sorts its updates by cell and then reduces each segment."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import VALUES, Cells, Layout
from warpfold.families.indexing.radix import sort_by_cell
from warpfold.family import Choice
from warpfold.policy import THREADS, filling_blocks
from warpfold.program import Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant


class _Share(NamedTuple):
    """What a thread takes of a row."""

    width: int
    pieces: int
    threads: int  # for the whole row


def plan_sorted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    if layout.problem.op is None:
        raise DoesNotFit("variant: sorted serves reductions; an overwrite has no use for it")
    cells, arena = layout.cells(layout.batch), Arena()
    row = layout.space(layout.row, order_by=VALUES)
    width = layout.row_width(row, min(knobs.get("v", 8), policy.TOTALS_BYTES // _total_bytes(layout)))
    vectors = row.in_vectors(width)
    pieces = knobs.get("k", _pieces(layout, width))
    share = _Share(width, pieces, ceil_div(vectors.size, pieces))
    # A lone value travels with its entry, which spares a random read after the sort.
    carries = layout.row_size == 1 and layout.problem.values.dtype.itemsize <= layout.index_bytes

    sort, count, entries, passes, *_ = sort_by_cell(layout, spec, cells, carries, arena)
    # Long chunks leave few parts, but there must be threads enough.
    filling = floor_power_of_two(count * vectors.size // (filling_blocks(spec) * THREADS))
    longest = policy.MAX_CHUNK if vectors.size >= policy.LONG_CHUNK_VECTORS else policy.PARTS_CHUNK
    chunk = knobs.get("r", clamp(filling, policy.MIN_CHUNK, longest))
    variant = Variant.of("sorted", v=width, k=pieces, r=chunk)
    summing = f"each thread then sums {chunk} of them, {width * pieces} elements of the row wide"
    if layout.row_size == 1:
        chunk = _block_chunk(layout)
        variant, summing = Variant("sorted"), f"each block then sums {chunk} of them"
    segments = list(_segment_launches(layout, cells, share, carries, count, chunk, entries, arena))
    reasons = (f"{count} indices are sorted by cell in {passes} radix passes", f"{summing}, with no atomics")
    return Choice(variant, Program((*sort, *segments), arena.size), reasons)


def _pieces(layout: Layout, width: int) -> int:
    """Of narrow vectors a thread takes several, so that each does not pay for reading the entries."""
    pieces = max(1, min(policy.LIGHT_ROW_WIDTH, policy.TOTALS_BYTES // _total_bytes(layout)) // width)
    has_threads = layout.row_size >= width * pieces * policy.PIECES_FROM_THREADS
    return pieces if has_threads and layout.item_count >= policy.SORT_FROM_ITEMS else 1


def _block_chunk(layout: Layout) -> int:
    return THREADS * (policy.LOADS if layout.accumulator_bytes <= 8 and not layout.wide else policy.WIDE_LOADS)


def _total_bytes(layout: Layout) -> int:
    """In registers, where the elements of a vector share one count."""
    return layout.accumulator_dtype.itemsize * (2 if layout.problem.multiplies else 1)


def _segment_launches(
    layout: Layout,
    cells: Cells,
    share: _Share,
    carries: bool,
    count: int,
    chunk: int,
    entries: int,
    arena: Arena,
) -> Iterator[Launch]:
    parts: int | None = None
    by_blocks, row = layout.row_size == 1, layout.space(layout.row, order_by=VALUES)
    while True:
        chunks = ceil_div(count, chunk)
        left = 2 * chunks if chunks > 1 else 0
        next_entries = arena.take(left, 2 * layout.index_bytes)
        next_parts = arena.take(ceil_div(left * layout.row_size * layout.accumulator_bytes, 16), 16)
        fields: dict[str, Field] = {
            "cells": cells.space,
            "dropped": cells.space.size,
            "count": count,
            "chunks": chunks,
            "from": entries,
            "to": next_entries,
            "parts_from": parts or 0,
            "parts_to": next_parts,
        }
        if by_blocks:
            fields |= {"row": row, "elements": Divisor(row.size)}
            constants = {"LOADS": chunk // THREADS, "FROM_PARTS": parts is not None, "CARRIES_VALUES": carries}
            yield layout.launch("lone_segments", constants, fields, blocks=chunks * row.size, per_sm=3)
        else:
            width, pieces, threads = share if parts is None else (share.width, 1, row.size // share.width)
            loads = policy.LOADS if threads == 1 and not layout.wide else policy.WIDE_LOADS
            yield layout.launch(
                "segments",
                {"LOADS": loads, "WIDTH": width, "PIECES": pieces, "FROM_PARTS": parts is not None},
                {**fields, "row": row.in_vectors(width), "vectors": Divisor(threads), "per_chunk": chunk},
                blocks=ceil_div(chunks * threads, THREADS),
                per_sm=3 if parts is None and threads > 1 and pieces == 1 and width <= policy.LIGHT_ROW_WIDTH else 2,
            )
            are_few = policy.PARTS_CHUNK < left <= policy.FEW_PARTS // row.size
            by_blocks = row.size <= policy.MAX_ROW_BY_BLOCKS or are_few
            chunk = _block_chunk(layout) if by_blocks else policy.PARTS_CHUNK
        if not left:
            return
        count, entries, parts = left, next_entries, next_parts
