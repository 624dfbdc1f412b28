"""Plans the strategies that need no scratch: items straight to or from the table, and reads of staged lines."""

from collections.abc import Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.checks import checks_before
from warpfold.families.indexing.layout import CELL, TABLE, UPDATE, VALUES, Layout
from warpfold.families.indexing.tiling import Tiling, tiling_for
from warpfold.family import Choice
from warpfold.policy import BANK_BYTES, BLOCKS_PER_SM, LINE_BYTES, SECTOR_BYTES, THREADS, VECTOR_BYTES, shared_room
from warpfold.program import WARP, Field, Program, needs_wide_indices
from warpfold.space import Axis, Space, ceil_div, clamp, common_width, floor_power_of_two, round_up
from warpfold.tiles import order_in, tile_extents
from warpfold.variant import DoesNotFit, Variant


def names_cells_once(layout: Layout) -> bool:
    return bool(layout.problem.request.unique_indices) or layout.update_count == 1


def plan_direct(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    request = layout.problem.request
    if not request.reads and not names_cells_once(layout):
        raise DoesNotFit("variant: a direct write needs unique_indices=True, or one update a line")
    widest, crossing = knobs.get("v", VECTOR_BYTES), crossing_row(layout)
    items, width, in_boxes = _across_rows(layout, crossing, widest) if crossing else _along_rows(layout, widest)
    vector_bytes = width * layout.table_dtype.itemsize
    most_loads = policy.LOADS if vector_bytes <= policy.NARROW_ITEM_BYTES and request.reads else policy.WIDE_LOADS
    loads = knobs.get("u", policy.batch_size(items.size, spec, most_loads))
    checks = checks_before(layout, spec, blocks_see_all=not request.reads and layout.problem.index_count == 1)
    constants = {
        "WIDTH": width,
        "READS": request.reads,
        "IN_BOXES": in_boxes,
        "CROSSES": bool(crossing),
        "DENSE": request.reads
        and not (in_boxes or crossing)
        and items.only(VALUES).merged().strides_of(0) in ([], [width]),
        "STREAMS": request.reads and table_may_stay(layout, spec),
    }
    fields: dict[str, Field] = {
        "checked_before": len(checks),
        "value_step": crossing.strides[VALUES] if crossing else 1,
    }
    launch = layout.flat_launch("direct", items.size, loads, constants, items=items, slots=layout.slots, **fields)
    reason = f"each item goes straight {'from' if request.reads else 'to'} the table, {loads} a thread"
    reasons: tuple[str, ...] = (reason + (f", in row pieces of {vector_bytes} bytes" if width > 1 else ""),)
    reasons += ("the table's order is not the values', so items go box by box",) * in_boxes
    return Choice(Variant.of("direct", v=width, u=loads), Program((*checks, launch)), reasons)


def _along_rows(layout: Layout, widest: int) -> tuple[Space, int, bool]:
    """The items, in vectors of the width that is given next; and whether they go in boxes."""
    order = VALUES if layout.problem.request.reads or layout.update_count > 1 else _order_of_lines(layout)
    row = layout.space(layout.row, order_by=order)
    width = layout.row_width(row, widest)
    items = layout.space(
        [*layout.batch, *layout.updates, *row.in_vectors(width).axes], ignoring=[UPDATE], order_by=order
    )
    boxes = _even_boxes(layout, items) if width == 1 and _orders_cross(layout, items) else None
    return boxes or items, width, bool(boxes)


def crossing_row(layout: Layout) -> Axis | None:
    """The axis of a row that lies together in the table, if in the values it is the picks that do."""
    row = layout.space(layout.row, order_by=TABLE).inner
    picks = layout.space([*layout.batch, *layout.updates], ignoring=[UPDATE], order_by=VALUES).inner
    has_picks = layout.update_count > 1 and picks.size >= WARP and abs(picks.strides[VALUES]) == 1
    crosses = has_picks and abs(row.strides[TABLE]) == 1 and abs(row.strides[VALUES]) > 1
    is_palette = row.size % 2 == 1 and layout.problem.table.distinct_bytes <= policy.PALETTE_BYTES
    return row if crosses and not is_palette else None


def _across_rows(layout: Layout, crossing: Axis, widest: int) -> tuple[Space, int, bool]:
    """As `_along_rows`. Lanes take neighbouring picks, and each goes along its row, in vectors of the table alone."""
    row = layout.space(layout.row, order_by=TABLE)
    width = layout.row_width(row, widest, [TABLE])
    row = row.in_vectors(width)
    items = layout.space([*layout.batch, *layout.updates, *row.axes], ignoring=[UPDATE], order_by=VALUES)
    pieces = ceil_div(crossing.size * layout.table_dtype.itemsize, policy.CROSSED_ROW_BYTES)
    extents = [ceil_div(axis.size, pieces) if axis == row.inner else 1 for axis in items.axes[:-1]]
    boxes = _in_boxes(layout, items, [*extents, WARP], range(len(items.axes))) if row.inner.size > 1 else None
    return boxes or items, width, bool(boxes)


def _orders_cross(layout: Layout, items: Space) -> bool:
    """Whether neighbouring lines would share the table's cache lines, but not in the values' order."""
    lines = items.with_axes(axis for axis in items.axes if axis.strides[TABLE])
    reads, itemsize = layout.problem.request.reads, layout.table_dtype.itemsize
    near = min(policy.NEAR_LINES if reads else WARP, lines.size)
    as_values, as_table = (
        len({offset * itemsize // LINE_BYTES for offset in space.first_offsets(TABLE, near)})
        for space in (lines, lines.in_memory_order(TABLE))
    )
    table_matters = not reads or layout.update_count < policy.PICKS_PER_FAR_SLOT * layout.slots.size
    return layout.item_count >= policy.BOXES_FROM_ITEMS and table_matters and as_values >= 2 * as_table


def _even_boxes(layout: Layout, items: Space) -> Space | None:
    """With long runs in both arrays. Within a box, lanes follow the one that is written."""
    slot_pace = layout.slots.inner.strides[0]
    paced = items.with_operand([axis.strides[TABLE] or slot_pace for axis in items.axes])
    extents = tile_extents(paced, layout.operands, policy.BOX_ITEMS, lambda values, table: values <= table)
    order = range(len(extents)) if layout.problem.request.reads else order_in(paced.axes, layout.operands)
    return _in_boxes(layout, items, extents, order)


def _in_boxes(layout: Layout, items: Space, extents: Sequence[int], order: Sequence[int]) -> Space | None:
    """The items box by box. CELL and UPDATE are positive where a box reaches past the end of an axis."""
    axes, origin = list(items.axes), list(items.origin)
    for i, operand in zip((i for i, axis in enumerate(axes) if axis.size % extents[i]), (CELL, UPDATE), strict=False):
        size, strides = axes[i]
        axes[i], origin[operand] = Axis(size, (*strides[:operand], 1, *strides[operand + 1 :])), 1 - size
    corners = (axis.every(extent, ceil_div(axis.size, extent)) for axis, extent in zip(axes, extents, strict=True))
    boxes = Space((*corners, *(axes[i].every(1, extents[i]) for i in order)), tuple(origin)).merged()
    return (
        boxes if layout.wide or not needs_wide_indices(boxes.size, *map(boxes.reach, range(layout.operands))) else None
    )


def table_may_stay(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether picks come back to a table that L2 could keep much of, were it not for the results that pass through."""
    table, results = layout.problem.table.distinct_bytes, layout.item_count * layout.table_dtype.itemsize
    least, most = (share * spec.l2_bytes for share in policy.CROWDED_L2_SHARES)
    return least <= table <= most and results >= max(table, most / 2)


def _order_of_lines(layout: Layout) -> int:
    """Where values and table are laid out differently, scattered loads cost less than scattered stores."""
    return VALUES if layout.batch else TABLE


def plan_serial(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    lines = layout.space([*layout.batch, *layout.row], order_by=_order_of_lines(layout))
    updates = layout.space(layout.updates)
    loads = next((size for size in policy.SERIAL_BATCHES if size >= updates.size), policy.SERIAL_BATCH)
    if (layout.problem.rounds or layout.problem.counts) and updates.size > loads:
        raise DoesNotFit(
            f"variant: serial can round or count once only if a line has at most {policy.SERIAL_BATCH} updates"
        )
    threads = _serial_threads(lines.size, spec)
    checks_itself = (lines.size <= threads or not layout.batch) and updates.size <= loads
    checks = checks_before(layout, spec, checks_itself)
    launch = layout.launch(
        "serial",
        {"LOADS": loads},
        {
            "lines": lines,
            "updates": updates,
            "slots": layout.slots,
            "checked_before": len(checks),
            "checks_itself": checks_itself and layout.problem.raises,
        },
        blocks=ceil_div(lines.size, threads),
        threads=threads,
        per_sm=BLOCKS_PER_SM // 2 if loads > policy.LOADS else BLOCKS_PER_SM,
    )
    reason = f"a line has only {updates.size} updates, so one thread applies them in order, with no atomics or scratch"
    return Choice(Variant("serial"), Program((*checks, launch)), (reason,))


def _serial_threads(lines: int, spec: DeviceSpec) -> int:
    """One block can check its own indices. Else blocks are small, until there are two full ones for each SM."""
    if lines <= THREADS:
        return round_up(lines, WARP)
    return THREADS if lines >= 2 * THREADS * spec.sm_count else 2 * WARP


def plan_staged(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _plan_tiled_read(layout, spec, knobs, stages=True)


def staging_pays(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether a tile's copy costs less than the scattered loads that it spares. A copy of whole vectors always does."""
    if not layout.has_slots_apart:
        return True
    lines, itemsize, slots = layout.lines, layout.table_dtype.itemsize, layout.slots.size
    lanes, sectors = min(WARP, lines.size), layout.sectors_of_a_warp(lines)
    if sectors > ceil_div(lanes * itemsize, SECTOR_BYTES) and sectors * slots >= lanes * layout.update_count:
        return False
    is_sparse = itemsize < BANK_BYTES and slots >= policy.NARROW_COPIES_PER_PICK * itemsize * layout.update_count
    fits = slots * SECTOR_BYTES <= shared_room(spec)
    return not (is_sparse and fits and _staging_copies(tiling_for(layout, spec, {}, lines, itemsize)) == (False, 1))


def plan_strips(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _plan_tiled_read(layout, spec, knobs, stages=False)


def _plan_tiled_read(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], stages: bool) -> Choice:
    itemsize, slots = layout.table_dtype.itemsize, layout.slots
    lines = layout.lines
    if not stages:
        # Strips are as wide as lets the few that are in flight stay in L2, and at least fill its sectors.
        strip = floor_power_of_two(spec.l2_bytes // (policy.STRIPS_IN_L2 * max(slots.size, 1) * itemsize))
        knobs = {"c": clamp(strip, SECTOR_BYTES // itemsize, THREADS), **knobs}
    tiling = tiling_for(layout, spec, knobs, lines, itemsize if stages else 0)
    contiguous, width = _staging_copies(tiling) if stages else (False, 1)
    tiling = tiling.off_the_banks(spec, itemsize, width) if stages else tiling
    checks = checks_before(layout, spec)
    launch = tiling.launch(
        "staged",
        {"STAGES": stages, "CONTIGUOUS": contiguous, "WIDTH": width},
        {"checked_before": len(checks)},
        tiling.cells * itemsize + VECTOR_BYTES if stages else 0,
    )
    reason = (
        f"a block copies {tiling.lines_per_tile} lines of {slots.size} slots to shared memory, and picks from there"
        if stages
        else f"lines are too long for shared memory: blocks in flight share strips of {tiling.lines_per_tile} in L2"
    )
    return Choice(tiling.variant("staged" if stages else "strips"), Program((*checks, launch)), (reason,))


def _staging_copies(tiling: Tiling) -> tuple[bool, int]:
    """Whether a tile is one piece of the table; if not, the widest vectors in which it can be copied."""
    lines, slots, table = tiling.lines, tiling.layout.slots, tiling.layout.problem.table
    line_stride, itemsize = lines.inner.strides[TABLE], table.dtype.itemsize
    is_packed = tiling.lines_per_tile == 1 or (len(lines.axes) == 1 and line_stride == slots.size)
    if tiling.slots_inner and slots.strides_of(0) == [1] and is_packed:
        return True, 1
    inner, inner_stride = (slots.inner, slots.inner.strides[0]) if tiling.slots_inner else (lines.inner, line_stride)
    if inner_stride != 1:
        return False, 1
    strides = [*slots.strides_of(0), *lines.strides_of(TABLE)]
    strides.remove(1)
    sizes = (inner.size, slots.size if tiling.slots_inner else tiling.lines_per_tile)
    return False, common_width(VECTOR_BYTES // itemsize, table.offset // itemsize, *sizes, *strides)
