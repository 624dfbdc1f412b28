"""Chooses a traversal. A pure function of the layout and a description of the device."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.columns import choose_reading, column_width, wanted_width
from warpfold.families.reductions.folding import folding_of
from warpfold.families.reductions.layout import INPUT, OUTPUT, Layout, positions_ascend
from warpfold.families.reductions.parallel import aligned_width, has_padded_runs, peeled_width, plan_parallel
from warpfold.families.reductions.perpendicular import plan_folded, plan_perpendicular
from warpfold.families.reductions.repeat import repeating_launch, without_repeated_outputs
from warpfold.families.reductions.staged import plan_staged, slabs_of
from warpfold.families.reductions.tiled import plan_tiled
from warpfold.family import Choice
from warpfold.policy import (
    BANK_BYTES,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_SPLITS,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
)
from warpfold.program import WARP
from warpfold.space import Space, ceil_div
from warpfold.variant import DoesNotFit, Grammar, Variant, powers_of_two

_WIDTHS, _LOADS, _SPLITS = powers_of_two(1, 16), powers_of_two(1, 16), range(1, MAX_SPLITS + 1)
_COLUMN_KNOBS = {
    "v": _WIDTHS,
    "k": powers_of_two(1, 16),
    "u": _LOADS,
    "x": range(1, THREADS + 1),
    "y": range(1, THREADS + 1),
    "s": _SPLITS,
    "a": range(3),
}
GRAMMAR: Grammar = {
    "parallel": {"v": _WIDTHS, "u": _LOADS, "l": powers_of_two(1, MAX_THREADS), "s": _SPLITS},
    "perpendicular": _COLUMN_KNOBS,
    "folded": _COLUMN_KNOBS | {"f": range(2)},
    "staged": {"v": _WIDTHS, "l": powers_of_two(1, 32), "r": range(1, 1 << 16), "a": (0, 2)},
    "tiled": {"v": _WIDTHS, "k": powers_of_two(1, 16), "u": _LOADS, "r": range(1, 1 << 16), "a": (0, 2)},
    "numpy": {},
    "none": {},
}
_TRAVERSALS: dict[str, Callable[[Layout, DeviceSpec, Mapping[str, int]], Choice]] = {
    "parallel": plan_parallel,
    "perpendicular": plan_perpendicular,
    "folded": plan_folded,
    "staged": plan_staged,
    "tiled": plan_tiled,
}


def choose(layout: Layout, spec: DeviceSpec, pinned: Variant | None = None) -> Choice:
    once = without_repeated_outputs(layout)
    choice = _choose_traversal(once, spec, pinned)
    if once is layout:
        return choice
    program = choice.program._replace(launches=(*choice.program.launches, repeating_launch(layout)))
    reason = f"each result stands {layout.kept.size // once.kept.size} times in the output: a last launch repeats it"
    return choice._replace(program=program, reasons=(*choice.reasons, reason))


def _choose_traversal(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    if pinned:
        if pinned.traversal not in _TRAVERSALS:
            raise DoesNotFit(f"variant: {pinned} launches no kernel, and this problem needs one")
        return _TRAVERSALS[pinned.traversal](layout, spec, dict(pinned.knobs))
    if layout.crossing(layout.reduced) or (layout.crossing(layout.kept) and not layout.inner_axis_is_reduced):
        with suppress(DoesNotFit):
            return (plan_folded if layout.inner_axis_is_reduced else plan_perpendicular)(layout, spec, {})
    if _scatters_stores(layout, spec):
        with suppress(DoesNotFit):
            return plan_tiled(layout, spec, {})
    return (_choose_along_runs if layout.inner_axis_is_reduced else _choose_down_columns)(layout, spec)


def _choose_along_runs(layout: Layout, spec: DeviceSpec) -> Choice:
    if _has_padded_rows_of_wide_items(layout):
        return plan_parallel(layout, spec, {})
    if _suits_staging(layout):
        return plan_staged(layout, spec, {})
    is_close, is_short = _has_short_runs_close_by(layout), _inner_run_is_short(layout)
    plain, rows = plan_parallel(layout, spec, {}), layout.reduced.size // layout.reduced.inner.size
    is_packed = is_close and layout.reduced.inner.strides[INPUT] == 1 and not layout.others
    if is_packed and (unfolded := _quicker_than_folding(layout, spec, rows, plain)):
        return unfolded
    has_rows = (is_close and rows >= policy.MIN_FUSED_ROWS) or (is_short and rows >= policy.MIN_FOLDED_ROWS)
    if has_rows or _gains_from_folding_runs(layout, plain):
        with suppress(DoesNotFit):
            return plan_folded(layout, spec, {})
    has_tiny_runs = is_close and _has_layers_of_tiny_runs(layout)
    if has_tiny_runs and not _has_words_of_bytes(layout):
        return plan_perpendicular(layout, spec, {})
    if (is_close or is_short or _crawls_through_layers(layout, plain)) and _suits_layers(layout, spec):
        return plan_staged(layout, spec, {})
    if has_tiny_runs and is_packed and _crawls(layout, plain):
        return plan_perpendicular(layout, spec, {})
    if layout.is_large and dict(plain.variant.knobs)["l"] < WARP and _revisits_runs(layout):
        return plan_parallel(layout, spec, {"l": WARP})
    # Where a lane would read a set alone, an item at a time, several sets can share the offsets of their values.
    knobs = dict(plain.variant.knobs)
    is_itemwise = knobs["l"] == knobs["v"] == 1 and layout.itemsize < policy.CRAWLING_LOAD_BYTES
    shares_offsets = len(layout.reduced.axes) > 1 or layout.reduced.size <= policy.MAX_EXACT_LOADS
    return plan_perpendicular(layout, spec, {}) if layout.is_large and is_itemwise and shares_offsets else plain


def _choose_down_columns(layout: Layout, spec: DeviceSpec) -> Choice:
    if (_suits_staging(layout) and not _has_rows_of_bytes(layout)) or _has_layers_of_short_rows(layout, spec):
        return plan_staged(layout, spec, {})
    plain = plan_perpendicular(layout, spec, {})
    if _gains_from_folding_whole(layout) or _gains_from_folding_rows(layout, plain):
        with suppress(DoesNotFit):
            return plan_folded(layout, spec, {})
    return plain


def _scatters_stores(layout: Layout, spec: DeviceSpec) -> bool:
    """Whether L2 would be busier with the lines that stores touch than memory is with the bytes."""
    set_bytes, outputs = layout.reduced.size * layout.itemsize, len(layout.operation.output_dtypes)
    if layout.kept.size < spec.sm_count * THREADS:
        return False
    if layout.inner_axis_is_reduced and set_bytes > policy.MAX_TILED_RUN_BYTES:
        return False
    lines = max(
        len({at * layout.output_itemsize // LINE_BYTES for at in lanes.first_offsets(OUTPUT, WARP)})
        for lanes in (layout.kept, _storing_lanes(layout))
    )
    least_lines = ceil_div(WARP * layout.output_itemsize, LINE_BYTES)
    moved = WARP * (set_bytes + outputs * layout.output_itemsize)
    return lines > 2 * least_lines and outputs * lines * policy.STORED_LINE_BYTES > moved


def _storing_lanes(layout: Layout) -> Space:
    """A lane that owns several columns stores them one by one, unless they are neighbours in the output too."""
    kept = layout.kept
    if layout.inner_axis_is_reduced or abs(kept.inner.strides[OUTPUT]) == 1:
        return kept
    width = choose_reading(layout, {}, None).width
    return kept.with_inner(kept.inner.every(width, ceil_div(kept.inner.size, width)))


def _suits_staging(layout: Layout) -> bool:
    slabs = slabs_of(layout)
    if slabs is None or layout.reduced.size < 2:
        return False
    itemsize = layout.itemsize
    output_bytes = layout.reduced.size * itemsize
    slab_bytes, used_bytes = slabs.pitch * itemsize, slabs.inner.size * output_bytes
    # Staging reads the gaps too, which is free only where they share sectors with values.
    is_dense = slab_bytes <= max(
        used_bytes + used_bytes // policy.STAGED_GAP_SHARE + SECTOR_BYTES, _touched_bytes(layout, slabs.span)
    )
    # A block cannot take slabs from two runs, so short runs would make tiny tiles.
    fills_tiles = not slabs.outer.axes or slabs.axis.size * slab_bytes >= policy.LEAST_TILE_BYTES
    if not is_dense or not fills_tiles or output_bytes > policy.MAX_STAGED_OUTPUT_BYTES:
        return False
    if not layout.inner_axis_is_reduced:
        wanted = min(wanted_width(layout), VECTOR_BYTES // itemsize)
        is_aligned = column_width(layout, layout.kept, layout.reduced, wanted) == wanted
        return not is_aligned or layout.kept.inner.size * itemsize < 2 * SECTOR_BYTES
    # In place, a row is best read as whole batches of aligned 16-byte loads, by one lane or by four or more.
    run_bytes = layout.reduced.inner.size * itemsize
    is_aligned = aligned_width(layout, VECTOR_BYTES // itemsize) * itemsize == VECTOR_BYTES
    batches, loose = divmod(run_bytes, BYTES_IN_FLIGHT)
    return not is_aligned or (run_bytes < policy.RAGGED_ROW_BYTES and (loose != 0 or 1 < batches < policy.SECTOR_LANES))


def _has_padded_rows_of_wide_items(layout: Layout) -> bool:
    """Staged, they would meet in the banks. In place, they have few items to peel."""
    is_padded = layout.itemsize >= BANK_BYTES and len(layout.reduced.axes) == 1 and has_padded_runs(layout)
    return is_padded and peeled_width(layout, VECTOR_BYTES // layout.itemsize) > 0


def _has_rows_of_bytes(layout: Layout) -> bool:
    """Staged, columns are read an item at a time. In place, these are read in words."""
    if layout.itemsize > 1 or layout.input_bytes < policy.MIN_REALIGNED_BYTES:
        return False
    reading = choose_reading(layout, {}, None)
    is_deep = layout.reduced.size >= policy.DEEP_ROWS
    least_columns = WARP if reading.alignment else BANK_BYTES if is_deep else WARP // 2
    return reading.width >= BANK_BYTES and layout.kept.inner.size >= least_columns


def _has_layers_of_short_rows(layout: Layout, spec: DeviceSpec) -> bool:
    """With too few layers to fold, short unaligned rows would leave each of a warp's loads in many lines."""
    slabs, row_bytes = slabs_of(layout, layered=True), layout.kept.inner.size * layout.itemsize
    if slabs is None or not 1 < slabs.layers.size < policy.MIN_FUSED_ROWS or row_bytes >= SECTOR_BYTES // 2:
        return False
    if slabs.reduced.size < policy.LEAST_LAYER_VALUES and slabs.reduced.size * layout.itemsize <= VECTOR_BYTES:
        return False
    width = column_width(layout, layout.kept, layout.reduced, VECTOR_BYTES)
    is_narrow = width == 1 or width * layout.itemsize < policy.CRAWLING_LOAD_BYTES
    return is_narrow and slabs.is_dense and layout.is_large and _suits_layers(layout, spec)


def _has_layers_of_tiny_runs(layout: Layout) -> bool:
    """As a pooling's windows are. Neighbouring lanes then share a load's sectors, and L1 keeps them for the next."""
    return layout.reduced.inner.size * layout.itemsize <= policy.TINY_RUN_BYTES and len(layout.reduced.axes) > 1


def _has_words_of_bytes(layout: Layout) -> bool:
    """The other traversals take them at once, which repays all but a tiny set."""
    is_tiny = layout.reduced.size <= policy.TINY_RUN_BYTES
    return layout.itemsize == 1 and layout.reduced.inner.size >= BANK_BYTES and not is_tiny


def _crawls(layout: Layout, choice: Choice) -> bool:
    """Whether a large input would be read in narrow loads."""
    return layout.is_large and dict(choice.variant.knobs)["v"] * layout.itemsize < policy.CRAWLING_LOAD_BYTES


def _crawls_through_layers(layout: Layout, plain: Choice) -> bool:
    """Whether it would, though each layer of a set is a dense slab."""
    slabs = slabs_of(layout, layered=True)
    return _crawls(layout, plain) and slabs is not None and slabs.is_dense


def _revisits_runs(layout: Layout) -> bool:
    """The ends of a set's many short runs are read last. With few lanes a set, L2 cannot hold all that are open."""
    set_bytes, is_together = (
        layout.reduced.size * layout.itemsize,
        layout.reduced.reach(INPUT) < 2 * layout.reduced.size,
    )
    is_peeled = len(layout.reduced.axes) > 1 and peeled_width(layout, VECTOR_BYTES // layout.itemsize) > 0
    return is_peeled and layout.itemsize < BANK_BYTES and is_together and set_bytes > policy.MAX_STAGED_OUTPUT_BYTES


def _has_short_runs_close_by(layout: Layout) -> bool:
    """Whether a large input's runs are unaligned and too short to peel, with those of the next output beside them."""
    run, itemsize = layout.reduced.inner, layout.itemsize
    run_bytes = run.size * run.strides[INPUT] * itemsize
    is_close = 0 < layout.kept.inner.strides[INPUT] * itemsize <= run_bytes + SECTOR_BYTES
    is_aligned = aligned_width(layout, VECTOR_BYTES) * itemsize >= VECTOR_BYTES
    return layout.is_large and is_close and not is_aligned and run_bytes < policy.PEEL_FROM_VECTORS * VECTOR_BYTES


def _quicker_than_folding(layout: Layout, spec: DeviceSpec, rows: int, plain: Choice) -> Choice | None:
    """Folded, each item of a run has an accumulator to fuse. Along the runs, each row has a cost of its own instead."""
    run, kept = layout.reduced.inner.size, layout.kept
    is_heavy = rows * layout.itemsize < policy.COLUMN_BYTES_PER_FUSED_BYTE * layout.accumulator_bytes
    if not (is_heavy and policy.MIN_FUSED_ROWS <= rows < run):
        return None
    has_sets = kept.size >= spec.sm_count * policy.LAYERED_SETS_PER_SM and kept.inner.size >= 2 * WARP
    options = [plan_staged(layout, spec, {})] if has_sets and _suits_layers(layout, spec) else []
    options += [plain] * (run >= policy.UNFOLDED_RUN_PER_ROW * rows)
    return next((choice for choice in options if not _crawls(layout, choice)), None)


def _gains_from_folding_whole(layout: Layout) -> bool:
    """A short reduced axis among kept ones leaves each set in small pieces. As columns, those are read together."""
    folding = folding_of(layout, 1)
    if folding is None or len(layout.reduced.axes) < 2 or not layout.is_large:
        return False
    if len(folding.rows.axes) == len(layout.reduced.axes) or folding.rows.size < policy.MIN_FUSED_ROWS:
        return False
    is_reordered = layout.itemsize == 1 and not positions_ascend(layout.reduced)
    return layout.kept.inner.size * layout.itemsize < (LINE_BYTES if is_reordered else SECTOR_BYTES)


def _touched_bytes(layout: Layout, span: int) -> int:
    """A slab's span if no gap within it can skip a sector, else 0."""
    strides = [*layout.reduced.strides_of(INPUT)]
    is_one_run = len(strides) == 1 and strides[0] * layout.itemsize <= SECTOR_BYTES
    return span * layout.itemsize + SECTOR_BYTES if is_one_run else 0


def _inner_run_is_short(layout: Layout) -> bool:
    """Runs that are under a cache line, or unaligned and too short to peel, are best read with their neighbours."""
    if folding_of(layout, 1) is None:
        return False
    run, full_width = layout.reduced.inner, VECTOR_BYTES // layout.itemsize
    if layout.kept.inner.strides[INPUT] != run.size * run.strides[INPUT]:
        return False
    is_aligned = aligned_width(layout, full_width) == full_width
    return run.size * layout.itemsize < (LINE_BYTES if is_aligned else policy.PEEL_FROM_VECTORS * BYTES_IN_FLIGHT)


def _gains_from_folding_runs(layout: Layout, unfolded: Choice) -> bool:
    """Runs with gaps between them, too short to peel, would be read in narrow loads with a division for each."""
    folding = folding_of(layout, 1)
    if folding is None or folding.folded.strides[INPUT] != 1 or not _crawls(layout, unfolded):
        return False
    return folding.rows.size * layout.itemsize >= policy.FOLDED_PARTS_SHARE * layout.accumulator_bytes


def _suits_layers(layout: Layout, spec: DeviceSpec) -> bool:
    """A layer must be enough to have in flight, and layers are not split, so the outputs must fill the device."""
    slabs = slabs_of(layout, layered=True)
    if slabs is None or aligned_width(layout, VECTOR_BYTES) * layout.itemsize >= VECTOR_BYTES:
        return False
    if layout.kept.size < spec.sm_count * THREADS and layout.reduced.inner.size >= WARP:
        return False  # SMs would be short of threads, and a warp can read such a run where it lies
    slab_bytes = slabs.pitch * layout.itemsize
    tile_bytes = min(slabs.axis.size, THREADS) * slab_bytes
    layer_bytes = layout.kept.size // slabs.inner.size * slab_bytes
    return (
        tile_bytes >= policy.LEAST_LAYER_TILE_BYTES and layer_bytes >= spec.sm_count * policy.LEAST_LAYER_BYTES_PER_SM
    )


def _gains_from_folding_rows(layout: Layout, unfolded: Choice) -> bool:
    wanted = min(wanted_width(layout), VECTOR_BYTES // layout.itemsize)
    folding, width = folding_of(layout, wanted), column_width(layout, layout.kept, layout.reduced, wanted)
    if folding is None or not folding.inside or folding.folded.size == 1 or folding.rows.size < policy.MIN_FOLDED_ROWS:
        return False
    outer_strides = [*layout.kept.strides_of(INPUT)[:-1], *folding.rows.strides_of(INPUT)]
    first = layout.start + layout.kept.origin[INPUT] + folding.rows.origin[INPUT]
    can_widen = not any(offset % (2 * width) for offset in (first, *outer_strides))
    if width == wanted or not (can_widen or (layout.is_large and layout.kept.inner.size < 2 * wanted)):
        return False
    # Folding needs the second launch: take it if that is paid already, or if a large input would be slow otherwise.
    part_bytes = layout.kept.size * folding.folded.size * layout.accumulator_bytes
    load_bytes, is_split = width * layout.itemsize, unfolded.program.scratch_bytes > 0
    is_slow = layout.is_large and load_bytes < policy.CRAWLING_LOAD_BYTES * (2 if is_split else 1)
    has_small_parts = policy.FOLDED_PARTS_SHARE * part_bytes <= layout.input_bytes
    return has_small_parts and (len(unfolded.program.launches) > 1 or is_slow)
