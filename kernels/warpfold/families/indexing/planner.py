"""Chooses an indexing strategy from shapes and strides alone: the indices' values are never looked at."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import (
    accumulation,
    ascending,
    buckets,
    checks,
    direct,
    local,
    nearby,
    policy,
    private,
    queues,
    reordered,
    repeated,
    repeated_write,
    shifted,
    sifted,
    sorting,
    stretches,
    survey,
    transposed,
)
from warpfold.families.indexing.layout import TABLE, VALUES, Layout
from warpfold.families.indexing.problem import Problem
from warpfold.families.indexing.tiling import lines_are_inner
from warpfold.family import NOTHING_TO_DO, Choice
from warpfold.policy import SECTOR_BYTES, shared_room
from warpfold.program import WARP, Program
from warpfold.space import ceil_div
from warpfold.variant import DoesNotFit, Grammar, Variant, powers_of_two

_WIDTHS, _LOADS, _COUNTS = powers_of_two(1, 16), powers_of_two(1, 8), range(1, 1 << 31)
GRAMMAR: Grammar = {
    "direct": {"v": _WIDTHS, "u": _LOADS},
    "shifted": {"u": powers_of_two(1, 4)},
    "staged": {"c": _COUNTS, "s": _COUNTS},
    "strips": {"c": _COUNTS, "s": _COUNTS},
    "repeated": {"m": (0, 1), "r": _COUNTS},
    "stretches": {"c": _COUNTS, "s": _COUNTS},
    "transposed": {},
    "reordered": {},
    "serial": {},
    "private": {"c": _COUNTS, "s": _COUNTS, "p": range(1, policy.MAX_WINDOWS + 1), "w": (0, 1)},
    "owned": {"w": (0, 1)},
    "keyed": {"c": _COUNTS},
    "sifted": {"b": powers_of_two(1, 256), "u": _LOADS},
    "cached": {"u": _LOADS},
    "hashed": {"u": _LOADS},
    "inplace": {"u": _LOADS},
    "bucketed": {"b": powers_of_two(32, 8192), "h": (0, 1), "s": _COUNTS},
    "queued": {"b": powers_of_two(4, 256), "s": _COUNTS, "d": range(1, 5)},
    "sorted": {"v": _WIDTHS, "k": powers_of_two(1, 4), "r": powers_of_two(8, 1024)},
    "check": {},
    "numpy": {},
    "none": {},
}
GRAMMAR = survey.with_knobs(GRAMMAR, ascending.STRATEGIES, survey.BLOCKS_KNOB)
GRAMMAR = survey.with_knobs(GRAMMAR, local.STRATEGIES, local.KNOB)
_Strategies = dict[str, Callable[[Layout, DeviceSpec, Mapping[str, int]], Choice]]


def _plan_reordered(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return reordered.plan_reordered(layout, spec, lambda problem: choose(problem, spec, pinned=None))


READS: _Strategies = {
    "direct": direct.plan_direct,
    "shifted": shifted.plan_shifted,
    "staged": direct.plan_staged,
    "strips": direct.plan_strips,
    "repeated": repeated.plan_repeated,
    "transposed": transposed.plan_transposed_read,
    "reordered": _plan_reordered,
}
WRITES: _Strategies = {
    "direct": direct.plan_direct,
    "repeated": repeated_write.plan_repeated_write,
    "stretches": stretches.plan_stretches,
    "transposed": transposed.plan_transposed_write,
    "reordered": _plan_reordered,
    "serial": direct.plan_serial,
    "private": private.plan_private,
    "owned": private.plan_owned,
    "keyed": private.plan_keyed,
    "sifted": sifted.plan_sifted,
    "cached": accumulation.plan_cached,
    "hashed": accumulation.plan_hashed,
    "inplace": accumulation.plan_in_place,
    "bucketed": buckets.plan_bucketed,
    "queued": queues.plan_queued,
    "sorted": sorting.plan_sorted,
}


def choose(problem: Problem, spec: DeviceSpec, pinned: Variant | None = None) -> Choice:
    layout, reads = Layout(problem), problem.request.reads
    if layout.item_count == 0 or (layout.slots.size == 0 and not reads):
        if not problem.raises or problem.index_count == 0:
            return NOTHING_TO_DO
        return Choice(Variant("check"), Program((checks.check_launch(layout, spec),)), ("only the indices are read",))
    choice = _plan(layout, spec, pinned)
    if shortcuts := list(_shortcuts(choice.variant.traversal, layout, spec)):
        return survey.with_shortcuts(choice, pinned, layout.pointer_count, *shortcuts)
    if narrow := checks.narrowed(layout, spec, choice.program):
        program = _plan(Layout(narrow), spec, choice.variant).program
        reason = f"the check leaves the slots as {narrow.indices[0].dtype}, so that the indices are read only once"
        program = checks.after_narrowing(layout, spec, narrow.indices[0], program)
        return choice._replace(program=program, reasons=(*choice.reasons, reason))
    return choice


def _shortcuts(strategy: str, layout: Layout, spec: DeviceSpec) -> Iterator[survey.Shortcut]:
    if strategy == "bucketed" and nearby.serves(layout):
        yield nearby.shortcut(layout, spec)
    elif strategy in ascending.STRATEGIES:
        yield ascending.shortcut(strategy, layout, spec)
    if strategy in local.STRATEGIES:
        yield local.shortcut(layout, spec)


def _plan(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    reads = layout.problem.request.reads
    strategies = READS if reads else WRITES
    if pinned:
        if pinned.traversal not in strategies:
            raise DoesNotFit(f"variant: this problem takes one of {', '.join(strategies)}")
        return strategies[pinned.traversal](layout, spec, dict(pinned.knobs))
    choice = _first_that_pays(strategies, layout, spec)
    if not reads and sifted.beats(choice, layout, spec):
        with suppress(DoesNotFit):
            return sifted.plan_sifted(layout, spec, {})
    if reordered.beats(choice, layout):
        with suppress(DoesNotFit):
            return _plan_reordered(layout, spec, {})
    return choice


def _first_that_pays(strategies: _Strategies, layout: Layout, spec: DeviceSpec) -> Choice:
    reads = layout.problem.request.reads
    *preferred, last = _reading_order(layout, spec) if reads else _writing_order(layout, spec)
    for strategy in preferred:
        with suppress(DoesNotFit):
            choice = strategies[strategy](layout, spec, {})
            if strategy not in ("staged", "private", "keyed") or _tiles_pay(choice, layout, spec):
                return choice
    return strategies[last](layout, spec, {})


def _reading_order(layout: Layout, spec: DeviceSpec) -> Iterator[str]:
    slots, itemsize = layout.slots.size, layout.table_dtype.itemsize
    lines = layout.lines
    updates = layout.item_count // lines.size
    if direct.crossing_row(layout):
        yield "direct"
    if transposed.pays(layout, spec):
        yield "transposed"
    if repeated.pays(layout):
        yield "repeated"
    if shifted.pays(layout):
        yield "shifted"
    # Rows of a sector waste nothing in place; nor do lines so short that a warp's picks share cache lines.
    interleaved = lines_are_inner(layout, lines)
    is_scattered = layout.contiguous_row_bytes < SECTOR_BYTES and (
        slots > policy.SHORT_LINE_SLOTS if interleaved else slots * itemsize > policy.SHORT_LINE_BYTES
    )
    if (
        is_scattered
        and layout.item_count >= policy.STAGE_FROM_ITEMS
        and policy.STAGE_FROM_SLOTS_PER_PICK * updates >= slots
        and direct.staging_pays(layout, spec)
    ):
        yield "staged"
        if interleaved and layout.batch and slots * SECTOR_BYTES < spec.l2_bytes / 2 < lines.size * slots * itemsize:
            yield "strips"
    yield "direct"


def _writing_order(layout: Layout, spec: DeviceSpec) -> Iterator[str]:
    problem, is_dense = layout.problem, accumulation.is_dense_enough(layout)
    has_rows, is_large = layout.contiguous_row_bytes >= SECTOR_BYTES, layout.item_count >= policy.SORT_FROM_ITEMS
    updates = layout.update_count
    if direct.names_cells_once(layout):
        yield "direct"
    if problem.op and _has_long_rows(layout):
        yield "sorted"
    if repeated_write.pays(layout, spec):
        yield "repeated"
    if stretches.pays(layout, spec):
        yield "stretches"
    if transposed.pays(layout, spec):
        yield "transposed"
    if _threads_own_lines(layout) and not (problem.op and has_rows and is_large):
        yield "owned"
    if updates <= policy.SERIAL_BATCH and not (is_large and _serial_accesses_are_narrow(layout)):
        yield "serial"
    if problem.needs_order and is_dense and _threads_beat_a_sort(layout):
        yield "owned"
    sorts_rows = (has_rows and is_large) or _rows_outnumber_updates(layout) or _only_values_have_rows(layout)
    if problem.needs_order or (problem.op and sorts_rows):
        yield "sorted"
    yield from _dense_order(layout, spec) if is_dense else ()
    if accumulation.suits_in_place(layout):
        yield "inplace"
    if not is_dense and not has_rows:
        yield "keyed"
        if layout.item_count // updates >= policy.SERIAL_LINES_PER_UPDATE * updates:
            yield "serial"
    if not is_dense and _sorts_short_rows(layout, spec):
        yield "sorted"
    if not is_dense and buckets.buckets_pay(layout, spec):
        yield "bucketed"
    yield "cached" if is_dense else "hashed"


def _dense_order(layout: Layout, spec: DeviceSpec) -> list[str]:
    """Each window of a private tile reads its lines' updates again, so the more there are, the later it comes."""
    buckets_pay = buckets.buckets_pay(layout, spec)
    queues_pay = (buckets_pay or queues.atomics_are_wasted(layout)) and queues.queues_pay(layout)
    dealt = ["queued"] * (queues_pay and layout.contiguous_row < policy.SORTED_ROW)
    dealt += ["sorted"] * _sorts_short_rows(layout, spec)
    # With nothing to check, native atomics are one launch, and take runs of equal indices as fast as they are read.
    beats_atomics = not accumulation.needs_only_atomics(layout) or nearby.pays(layout, spec)
    bucketed = ["bucketed"] * (buckets_pay and beats_atomics)
    windows = ceil_div(layout.slots.size * layout.accumulator_bytes, shared_room(spec))
    if windows <= policy.WINDOWS_BEFORE_QUEUES:
        return ["private", *dealt, *bucketed]
    if windows <= policy.WINDOWS_BEFORE_BUCKETS:
        return [*dealt, "private", *bucketed]
    return [*dealt, *bucketed, "private"]


def _serial_accesses_are_narrow(layout: Layout) -> bool:
    """Whether rows allow wider ones; or each would be a sector of a busy line, which a tile writes all at once."""
    if layout.contiguous_row_bytes >= SECTOR_BYTES:
        return layout.row_width(layout.space(layout.row, order_by=VALUES)) > policy.SERIAL_ROW_WIDTH
    is_busy = layout.update_count >= policy.TILED_FROM_UPDATES and accumulation.is_dense_enough(layout)
    is_light = not (layout.problem.needs_order or layout.problem.counts)
    return is_busy and is_light and layout.row_size == 1 and layout.slots.strides_of(0) == [1]


def _threads_beat_a_sort(layout: Layout) -> bool:
    """A thread takes its line's updates, and then its slots, one after another."""
    updates = layout.update_count
    if layout.row_size == 1 and layout.item_count >= policy.ORDERED_LINES * updates:
        return True
    if layout.item_count >= policy.SORT_FROM_ITEMS:
        return False
    if layout.problem.index_count <= policy.LONE_TILE_ITEMS:
        return updates + layout.slots.size <= policy.ORDERED_STEPS
    return updates <= policy.ORDERED_UPDATES


def _sorts_short_rows(layout: Layout, spec: DeviceSpec) -> bool:
    """A sort costs the same for each index, and the other ways cost for each item of its row."""
    row = layout.contiguous_row
    if not layout.problem.op or layout.item_count < policy.SORT_FROM_ITEMS:
        return False
    is_sparse = row >= policy.SORTED_SPARSE_ROW and accumulation.wastes_a_store(layout)
    is_heavy = row * layout.accumulator_bytes >= policy.SORTED_ROW_ACCUMULATOR_BYTES
    is_far = row >= policy.SORTED_FAR_ROW and accumulation.store_crowds_l2(layout, spec)
    is_read_whole = layout.row_of_values >= row and not accumulation.suits_in_place(layout)
    return row >= policy.SORTED_ROW or is_sparse or (is_read_whole and (is_heavy or is_far))


def _has_long_rows(layout: Layout) -> bool:
    """Whether so many lines share their indices that a sort is nothing, and a warp's lanes can take one each."""
    lines, itemsize = layout.space(layout.row, order_by=VALUES), layout.table_dtype.itemsize
    in_table = layout.space(layout.row, ignoring=[VALUES], order_by=TABLE).inner
    interleave = abs(in_table.strides[TABLE]) < abs(layout.slots.inner.strides[0]) and 2 * in_table.size >= WARP
    return (
        layout.item_count >= policy.LONG_ROWS_FROM_ITEMS
        and layout.row_size >= policy.LONG_ROW
        and layout.update_count >= policy.LONG_ROWS_FROM_UPDATES
        and (interleave or layout.slots.size * itemsize <= policy.NEAR_LINE_BYTES)
        and (lines_are_inner(layout, lines) or layout.update_count * itemsize <= policy.NEAR_LINE_BYTES)
    )


def _rows_outnumber_updates(layout: Layout) -> bool:
    """A store would then be mostly empty, and cost more to fill and scan than the indices do to sort."""
    is_quick = layout.problem.index_count <= policy.LONE_TILE_ITEMS
    return (
        layout.slots.size > layout.update_count
        and layout.contiguous_row_bytes >= (SECTOR_BYTES // 2 if layout.problem.rounds else SECTOR_BYTES)
        and layout.item_count >= (policy.SORT_FROM_SPARSE_ITEMS if is_quick else policy.SORT_FROM_ITEMS // 2)
    )


def _only_values_have_rows(layout: Layout) -> bool:
    """After a sort they are read whole, and neighbouring cells still share the table's sectors if most are named."""
    return (
        layout.contiguous_row == 1
        and layout.row_of_values >= policy.SORTED_ROW
        and layout.item_count >= policy.LONG_ROWS_FROM_ITEMS
        and layout.update_count * policy.CROSSED_SLOTS_PER_UPDATE >= layout.slots.size
    )


def _threads_own_lines(layout: Layout) -> bool:
    """Whether lines are many, short and busy, and a warp's loads of them lie together."""
    lines = layout.space(accumulation.accumulated_lines(layout), order_by=VALUES)
    slots, updates = layout.slots.size, layout.update_count
    return (
        lines.size >= policy.OWNED_FROM_LINES
        and updates >= max(policy.OWNED_FROM_UPDATES, slots / policy.OWNED_SLOTS_PER_UPDATE)
        and slots * layout.accumulator_bytes <= policy.OWNED_LINE_BYTES
        and (updates <= policy.SERIAL_BATCH or lines_are_inner(layout, lines))
    )


def _tiles_pay(choice: Choice, layout: Layout, spec: DeviceSpec) -> bool:
    """Tiles need enough blocks, or short ones. And few lines do not repay reading their indices for many windows."""
    knobs = dict(choice.variant.knobs)
    (blocks,) = (launch.grid[0] for launch in choice.program.launches if launch.shared_bytes)
    quick_items = blocks // knobs.get("p", 1) * policy.TILE_ITEMS * (policy.QUICK_TILES if knobs.get("s", 1) > 1 else 1)
    is_quick = not layout.problem.request.reads and accumulation.accumulated_items(layout) <= quick_items
    return (2 * blocks >= spec.sm_count or is_quick) and (
        knobs.get("p", 1) <= policy.WINDOWS_WITH_SPLITS or knobs["s"] == 1
    )
