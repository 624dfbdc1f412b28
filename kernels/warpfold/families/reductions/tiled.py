"""Plans the tiled traversal: small sets, whose results pass through shared memory into the output's order."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.columns import (
    SHIFTED,
    column_width,
    is_bytewise,
    is_dear_to_fuse,
    shifted_width,
    shifting_fields,
)
from warpfold.families.reductions.cutting import best_cut
from warpfold.families.reductions.launch import Vectors, covering, loads_for, reduction_launch
from warpfold.families.reductions.layout import INPUT, Layout, positions_ascend
from warpfold.families.reductions.parallel import aligned_width
from warpfold.families.reductions.slots import slot_bytes, slots_of
from warpfold.family import Choice
from warpfold.policy import (
    BANK_BYTES,
    BYTES_IN_FLIGHT,
    THREADS,
    VECTOR_BYTES,
    blocks_for_state,
    filling_blocks,
    shared_room,
)
from warpfold.program import WARP, Program
from warpfold.space import (
    Axis,
    Space,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    round_up,
)
from warpfold.tiles import Tiles
from warpfold.variant import DoesNotFit, Variant


def plan_tiled(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    kept, rows = layout.kept, layout.reduced
    if len(kept.axes) < 2 or rows.size > policy.MAX_TILED_ROWS:
        raise DoesNotFit(f"variant: tiled needs two kept axes, and sets of at most {policy.MAX_TILED_ROWS} values")
    owned = _owned_columns(layout, spec)
    width = column_width(layout, kept, rows, knobs.get("v", owned))
    shifted = shifted_width(
        layout, kept, knobs.get("v", owned if kept.inner.size > 2 * WARP else min(owned, BANK_BYTES))
    )
    crawls = is_bytewise(layout, kept, width) and layout.input_bytes >= policy.MIN_REALIGNED_BYTES and "k" not in knobs
    crawls = crawls and kept.inner.size > 2 * BANK_BYTES  # a warp's vectors of shorter runs lie in many lines
    shifts = 0 < shifted <= kept.inner.size and knobs.get("a", SHIFTED * crawls) == SHIFTED
    width = shifted if shifts else width
    if row_width := _row_width(layout) if width == 1 else 0:
        owned = min(owned, floor_power_of_two(BYTES_IN_FLIGHT // (layout.itemsize * round_up(rows.size, row_width))))
    spread = clamp(owned // width, 1, policy.MOST_VECTOR_LOADS)
    loads = _loads(layout, width, spread, shifts)
    least_loads = policy.LEAST_LOADS * (2 if is_dear_to_fuse(layout) or layout.table_bytes else 1)
    has_short_batches = loads < least_loads or (width > 1 and is_dear_to_fuse(layout))
    if spread > 1 and not row_width and rows.size > 2 * loads and has_short_batches:
        spread //= 2  # or a thread would wait for memory, or merge, every few rows
    spread = knobs.get("k", spread)
    return _build(layout, spec, knobs, width, spread, shifts)


def _loads(layout: Layout, width: int, spread: int, shifts: bool) -> int:
    vector_bytes = layout.vector_bytes(layout.kept.inner, width) * (1 + shifts)
    return min(loads_for(spread * max(vector_bytes, 4)), policy.MOST_LOADS)  # a load takes a register, however narrow


def _as_one_run(layout: Layout) -> Layout:
    """Axes whose positions lie in another order may still be one run in memory."""
    return layout._replace(reduced=layout.reduced.only(INPUT).merged())


def _row_width(layout: Layout) -> int:
    """The vectors in which a lane reads a set that is one short run; else 0."""
    layout = _as_one_run(layout)
    rows, set_bytes = layout.reduced, layout.reduced.size * layout.itemsize
    if len(rows.axes) != 1 or set_bytes > policy.MAX_TILED_RUN_BYTES or layout.others:
        return 0
    aligned = aligned_width(layout, VECTOR_BYTES // layout.itemsize)
    if aligned > 1 and aligned * layout.itemsize >= min(set_bytes, BANK_BYTES):
        return aligned
    return shifted_width(layout, rows, ceil_power_of_two(rows.size)) if set_bytes > 2 else 0


def _owned_columns(layout: Layout, spec: DeviceSpec) -> int:
    fit = floor_power_of_two(policy.TILED_STATE_BYTES // max(layout.accumulator_bytes, layout.itemsize))
    few_rows = layout.reduced.size * layout.itemsize * policy.COLUMNS_PER_THREAD < BYTES_IN_FLIGHT
    # Where sets and results are both narrow, only many columns repay a step's arithmetic.
    is_copy = max(layout.reduced.size * layout.itemsize, layout.output_itemsize) < BANK_BYTES
    most = policy.COLUMNS_PER_THREAD * (4 if is_copy else 2 if few_rows else 1)
    return min(most, fit, floor_power_of_two(layout.kept.size // (filling_blocks(spec) * THREADS)))


def _build(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], width: int, spread: int, shifts: bool) -> Choice:
    kept, rows = layout.kept, layout.reduced
    extents, step, depth = best_cut(layout, spec, width, spread, knobs.get("r"))
    tiles, box = Tiles.of(kept, extents), [axis.every(1, size) for axis, size in zip(kept.axes, extents, strict=True)]
    slots = slots_of(layout, box, step, width)
    to_slots = [
        Axis(axis.size, (axis.strides[INPUT], slots.strides[i], *axis.strides[2:])) for i, axis in enumerate(box)
    ]
    whole = Space(tuple(to_slots), (0,) * layout.operands)
    steps = Tiles.of(whole, step)
    columns = whole.with_axes(axis.every(1, size) for axis, size in zip(to_slots, step, strict=True))
    columns = (covering(columns, width, ceil_div(step[-1], width)) if shifts else columns.in_vectors(width)).merged()

    loads = knobs.get("u", _loads(layout, width, spread, shifts))
    row_width = _row_width(layout) if width == 1 else 0
    row_shifts = row_width > 0 and aligned_width(_as_one_run(layout), row_width) < row_width
    exact = row_width > 0 or 0 < rows.size <= min(policy.MAX_EXACT_LOADS, 2 * loads)
    threads, shared_bytes = round_up(ceil_div(columns.size, spread), WARP), slots.size * slot_bytes(layout)
    if shared_bytes > shared_room(spec) - layout.table_bytes:
        raise DoesNotFit(f"variant: a tile's results would take {shared_bytes} bytes of shared memory")
    launch = reduction_launch(
        "tiled",
        layout,
        {
            "WIDTH": width,
            "SPREAD": spread,
            "LOADS": rows.size if exact else loads,
            "EXACT": exact,
            "SHIFTS": shifts,
            "PACKED": slots.packed,
            "SWIZZLES": slots.swizzle.mask > 0,
            "ROW_WIDTH": row_width,
            "ROW_SHIFTS": row_shifts,
            "ASCENDING": positions_ascend(rows),
        },
        {
            **tiles.fields,
            "steps": steps.origins,
            "step_cut": steps.cuts[0],
            "columns": columns,
            "rows": rows,
            **slots.fields,
            "slot_step": slots.strides[-1],
            "last_vector": step[-1] - width,
            **(shifting_fields(layout, row_width or width) if shifts or row_shifts else {}),
        },
        grid=(tiles.size, 1),
        threads=threads,
        per_sm=blocks_for_state(width * spread * (layout.accumulator_bytes + 4 * len(layout.order))),
        shared_bytes=shared_bytes,
        vectors=Vectors(width, kept, rows),
    )
    reasons = (
        "the output's order is not the input's, and sets are too small to hide scattered stores",
        f"a block reduces tiles of {' × '.join(str(axis.size) for axis in box)} outputs, "
        "and writes each through shared memory",
    )
    variant = Variant.of("tiled", v=width, k=spread, u=loads, r=depth, **({"a": SHIFTED} if shifts else {}))
    return Choice(variant, Program((launch,)), reasons)
