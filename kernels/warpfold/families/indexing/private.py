"""Plans the writes in which a block combines its lines' updates in shared memory."""

from collections.abc import Mapping
from contextlib import suppress

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy, tiling
from warpfold.families.indexing.accumulation import (
    NO_RUNS,
    accumulated_lines,
    refuse_unless_atomics_serve,
    run_constants,
    store_beats_check,
    through_store,
)
from warpfold.families.indexing.checks import checks_before
from warpfold.families.indexing.layout import TABLE, VALUES, Cells, Layout
from warpfold.family import Choice
from warpfold.policy import LINE_BYTES, VECTOR_BYTES, shared_room
from warpfold.program import WARP, Launch, Program
from warpfold.space import Space, ceil_power_of_two, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant


def _ordered_lines(layout: Layout, cells: Cells) -> Space:
    """Where each line's updates fill sectors of their own, a tile may take the lines that share the table's."""
    lines = layout.space(cells.lines, order_by=VALUES)
    run_bytes = layout.space(layout.updates, order_by=VALUES).inner.size * layout.problem.values.dtype.itemsize
    is_free = not tiling.lines_are_inner(layout, lines) and run_bytes >= policy.OWN_RUN_BYTES
    return layout.space(cells.lines, order_by=TABLE) if is_free and cells.slot_step > 1 else lines


def _dense_tiles(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], cells: Cells) -> tiling.Tiling:
    """Lines too long for shared memory are cut into windows, each of whose blocks reads all of the line's indices."""
    lines, size = _ordered_lines(layout, cells), layout.accumulator_bytes
    for windows in range(1, policy.MAX_WINDOWS):
        with suppress(DoesNotFit):
            return tiling.tiling_for(layout, spec, {"p": windows, **knobs}, lines, size)
    return tiling.tiling_for(layout, spec, {"p": policy.MAX_WINDOWS, **knobs}, lines, size)


def plan_private(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    refuse_unless_atomics_serve(layout)
    cells, size = layout.cells(accumulated_lines(layout)), layout.accumulator_bytes
    tiles = _dense_tiles(layout, spec, knobs, cells).off_the_banks(spec, size)
    # Each copy is cleared and fused, so there are no more of them than the updates can use.
    per_cell = tiles.updates_per_tile // layout.slots.size
    copies = floor_power_of_two(
        min(policy.TILE_BYTES // (tiles.cells * size), tiles.threads, per_cell // policy.UPDATES_PER_COPY)
    )
    # With a copy for each bank, no two lanes meet in one. That repays a copy for each update.
    for_banks = LINE_BYTES // size
    if size > 4 and not tiles.lines_inner and min(policy.TILE_BYTES // (tiles.cells * size), per_cell) >= for_banks:
        copies = max(copies, for_banks)
    # With a copy for each thread, there are no atomics, which repays twice as many.
    if copies * 2 == tiles.threads and tiles.threads * tiles.cells * size <= policy.TILE_BYTES:
        copies = tiles.threads
    choice = _plan_dense(tiles, spec, knobs, cells, copies)
    return choice._replace(deterministic=not layout.problem.rounds)


def plan_owned(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    cells = layout.cells(accumulated_lines(layout))
    return _plan_dense(
        tiling.owned_tiling(layout, spec, layout.space(cells.lines, order_by=VALUES)), spec, knobs, cells, 1
    )


def _plan_dense(tiles: tiling.Tiling, spec: DeviceSpec, knobs: Mapping[str, int], cells: Cells, copies: int) -> Choice:
    layout = tiles.layout
    has_whole_cells = tiles.splits == 1 and (layout.row_size == 1 or not layout.problem.overwrites)
    prefers_store = store_beats_check(layout) and not (tiles.blocks_see_all_indices or _winners_lie_far(tiles, spec))
    commits = has_whole_cells and bool(knobs.get("w", not prefers_store))
    accumulate = _private_launch(tiles, cells, tiles.cells * copies, copies, commits=commits, hashed=False)
    reasons = [f"a block accumulates {tiles.cells} cells in shared memory"]
    if tiles.owned:
        reasons.append("each line has a thread, which takes its updates in order, with no atomics")
    if copies > 1:
        reasons.append(f"{copies} copies of them are spread over its lanes, so that few lanes meet at a cell")
    if commits:
        reasons.append("it sees all of their updates, so it writes them to the table itself")
        program = _checked(tiles, spec, accumulate)
    else:
        reasons.append("the totals go to scratch, and to the table once every index is known to be good")
        program = through_store(layout, spec, cells, accumulate, cells.space.size, False, fills=tiles.splits > 1)
    variant = (
        Variant.of("owned", w=int(commits))
        if tiles.owned
        else tiles.variant("private", p=tiles.windows, w=int(commits))
    )
    return Choice(variant, program, tuple(reasons))


def _winners_lie_far(tiles: tiling.Tiling, spec: DeviceSpec) -> bool:
    """Whether a later launch, going slot by slot across the lines, would fetch each winner from DRAM."""
    layout = tiles.layout
    slab = tiling.lines_side_by_side(layout, tiles.lines) * layout.update_count * layout.problem.values.dtype.itemsize
    many_win = layout.problem.overwrites and layout.update_count <= policy.FAR_UPDATES_PER_SLOT * layout.slots.size
    return many_win and tiles.lines_inner and 4 * slab >= spec.l2_bytes


def plan_keyed(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    """Private tiles that are hash tables. A block takes all of its lines' updates, an overwritten row's included."""
    refuse_unless_atomics_serve(layout)
    cells = layout.cells((*layout.batch, *layout.row))
    lines, entry_bytes = (
        _ordered_lines(layout, cells),
        layout.accumulator_bytes + layout.index_bytes,
    )
    per_line = 2 * ceil_power_of_two(layout.item_count // lines.size)
    tiles = tiling.tiling_for(layout, spec, {**knobs, "s": 1}, lines, entry_bytes, per_line)
    entries = ceil_power_of_two(tiles.lines_per_tile) * per_line
    if entries * entry_bytes > shared_room(spec) or tiles.cells >= 1 << 31:
        raise DoesNotFit(f"variant: a hash table of {entries} entries for {tiles.cells} cells does not fit a block")
    program = _checked(tiles, spec, _private_launch(tiles, cells, entries, 1, commits=True, hashed=True))
    reason = f"a block combines the updates of {tiles.lines_per_tile} long lines in a hash table in shared memory"
    return Choice(Variant.of("keyed", c=tiles.lines_per_tile), program, (reason,), not layout.problem.rounds)


def _private_launch(
    tiles: tiling.Tiling, cells: Cells, entries: int, copies: int, commits: bool, hashed: bool
) -> Launch:
    layout = tiles.layout
    held = round_up(entries * (layout.accumulator_bytes + hashed * layout.index_bytes), VECTOR_BYTES)
    carries = commits and layout.has_room_for_winner and layout.update_count <= policy.CARRIED_PER_SLOT * tiles.window
    if carries:
        tiles = tiles._replace(layout=Layout(layout.problem, carries_winner=True))
    staged = _staged_bytes(tiles) if commits and not (hashed or tiles.owned or carries) else 0
    keeps_line = (1 if tiles.slots_inner else WARP) % (tiles.lines_per_tile + tiles.gap) == 0
    return tiles.launch(
        "private",
        {
            "STAGES": staged > 0,
            "COMMITS": commits,
            "HASHED": hashed,
            "OWNED": tiles.owned,
            "MEETS": not tiles.owned and copies < tiles.threads,
            "COPIES": copies,
            "KEEPS_LINE": commits and not hashed and keeps_line,
            "WINDOWED": tiles.windows > 1,
            **_run_constants(tiles),
        },
        {
            "entries": entries,
            "hash_bits": entries.bit_length() - 1,
            "slot_cell_step": cells.slot_step,
            "checked_before": commits and not tiles.blocks_see_all_indices,
            "staged_at": held,
        },
        held + staged,
    )


def _run_constants(tiles: tiling.Tiling) -> dict[str, int]:
    layout = tiles.layout
    if not tiles.lines_inner:
        return run_constants(layout, tiles.updates, tiles.updates_per_tile, tiles.lines)
    row, _ = tiles.lanes
    return {**NO_RUNS, "RUN_STEP": row if not layout.batch and row <= policy.MERGED_ROW else 1}


def _values_lie_together(tiles: tiling.Tiling) -> bool:
    """Whether those of each tile are one piece of memory, be its lines side by side or one after another."""
    lines, updates = tiles.lines.only(VALUES), tiles.updates.only(VALUES)
    outer = [axis for axis in lines.axes if not 0 < axis.strides[0] < updates.inner.strides[0]]
    piece = lines.with_axes([*updates.axes, *lines.axes[len(outer) :]]).merged()
    pieces, loose = divmod(tiles.lines_per_tile * updates.size, piece.size)
    follow = lines.with_axes(outer).merged().strides_of(0) == [piece.size]
    return piece.strides_of(0) == [1] and not loose and (pieces == 1 or follow)


def _staged_bytes(tiles: tiling.Tiling) -> int:
    """Winners' values are fetched at random. So a small tile's are staged, if they lie together and many may win."""
    layout, updates = tiles.layout, tiles.updates
    if not layout.problem.overwrites or not _values_lie_together(tiles):
        return 0
    size = tiles.lines_per_tile * updates.size * layout.problem.values.dtype.itemsize
    pays = tiles.windows == 1 and updates.size <= 2 * layout.slots.size
    return (
        size + 2 * VECTOR_BYTES
        if pays and max(size, tiles.cells * layout.accumulator_bytes) <= policy.TILE_BYTES
        else 0
    )


def _checked(tiles: tiling.Tiling, spec: DeviceSpec, launch: Launch) -> Program:
    return Program((*checks_before(tiles.layout, spec, tiles.blocks_see_all_indices), launch))
