"""Plans the tiled traversal: small sets, whose results pass through shared memory into the output's order."""

from collections.abc import Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.columns import SHIFTED, column_width, is_bytewise, shifted_width, shifting_fields
from warpfold.families.reductions.launch import Vectors, covering, loads_for, reduction_launch
from warpfold.families.reductions.layout import INPUT, OUTPUT, Layout, positions_ascend
from warpfold.families.reductions.parallel import aligned_width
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
    common_width,
    floor_power_of_two,
    round_up,
    row_major_strides,
)
from warpfold.tiles import Tiles, order_in, tile_extents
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
    shifts = shifted > 0 and knobs.get("a", SHIFTED * crawls) == SHIFTED
    width = shifted if shifts else width
    if row_width := _row_width(layout) if width == 1 else 0:
        owned = min(owned, floor_power_of_two(BYTES_IN_FLIGHT // (layout.itemsize * round_up(rows.size, row_width))))
    spread = max(1, owned // width)
    if spread > 1 and not row_width and rows.size > 2 * _loads(layout, width, spread, shifts) < 2 * policy.LEAST_LOADS:
        spread //= 2  # or a thread would wait for memory every few rows
    spread = knobs.get("k", spread)
    vectors = kept.with_inner(kept.inner.every(width, ceil_div(kept.inner.size, width)))
    most_vectors = clamp(vectors.size // filling_blocks(spec), 2 * WARP * spread, THREADS * spread)
    # A run of the input wastes part of a sector in each row, and a run of the output part of a line.
    weight = ceil_div(rows.size, policy.ROWS_PER_STORE)
    extents = tile_extents(vectors, OUTPUT, most_vectors, lambda read, written: read <= written * weight, width)
    return _build(layout, spec, knobs, width, spread, extents, shifts)


def _loads(layout: Layout, width: int, spread: int, shifts: bool) -> int:
    vector_bytes = layout.vector_bytes(layout.kept.inner, width) * (1 + shifts)
    return min(loads_for(spread * max(vector_bytes, 4)), policy.MOST_LOADS)  # a load takes a register, however narrow


def _row_width(layout: Layout) -> int:
    """The vectors in which a lane reads a set that is one short run; else 0."""
    rows, set_bytes = layout.reduced, layout.reduced.size * layout.itemsize
    if len(rows.axes) != 1 or set_bytes > policy.MAX_TILED_RUN_BYTES or layout.others:
        return 0
    aligned = aligned_width(layout, VECTOR_BYTES // layout.itemsize)
    if aligned > 1 and aligned * layout.itemsize >= min(set_bytes, BANK_BYTES):
        return aligned
    return shifted_width(layout, rows, ceil_power_of_two(rows.size)) if set_bytes >= BANK_BYTES else 0


def _owned_columns(layout: Layout, spec: DeviceSpec) -> int:
    fit = floor_power_of_two(policy.TILED_STATE_BYTES // max(layout.accumulator_bytes, layout.itemsize))
    few_rows = layout.reduced.size * layout.itemsize * policy.COLUMNS_PER_THREAD < BYTES_IN_FLIGHT
    # Where narrow results are much of the traffic, only a larger tile has runs of them that fill sectors.
    is_copy = max(layout.reduced.size * layout.itemsize, layout.output_itemsize) < BANK_BYTES
    most = policy.COLUMNS_PER_THREAD * (4 if is_copy else 2 if few_rows else 1)
    return min(most, fit, floor_power_of_two(layout.kept.size // (filling_blocks(spec) * THREADS)))


def _packed(layout: Layout, extents: Sequence[int]) -> tuple[list[int], int]:
    """Narrow results are stored a word at a time, if tiles can be cut so that each run of them is whole words."""
    kept, extents = layout.kept, list(extents)
    *others, along = order_in(kept.axes, OUTPUT)
    most = BANK_BYTES // layout.output_itemsize
    if most < 2 or len(layout.operation.output_dtypes) > 1 or kept.axes[along].strides[OUTPUT] != 1:
        return extents, 1
    offsets = (kept.origin[OUTPUT], *(kept.axes[i].strides[OUTPUT] for i in others))
    packed = common_width(min(most, floor_power_of_two(extents[along])), kept.axes[along].size, *offsets)
    size, whole = kept.axes[along].size, extents[along] - extents[along] % packed
    # The last tile repeats results, so one more tile costs a short axis much.
    if along < len(extents) - 1 and (size >= WARP * whole or ceil_div(size, whole) == ceil_div(size, extents[along])):
        extents[along] = whole
    return extents, common_width(packed, extents[along])


def _build(
    layout: Layout,
    spec: DeviceSpec,
    knobs: Mapping[str, int],
    width: int,
    spread: int,
    extents: Sequence[int],
    shifts: bool,
) -> Choice:
    kept, rows = layout.kept, layout.reduced
    extents = [*extents[:-1], min(extents[-1] * width, kept.inner.size)]
    extents, packed = _packed(layout, extents)
    tiles, box = Tiles.of(kept, extents), [axis.every(1, size) for axis, size in zip(kept.axes, extents, strict=True)]
    order = order_in(box, OUTPUT)
    places = Space.of((box[i] for i in order), layout.operands).only(OUTPUT).merged()
    slot_strides = dict(zip(order, row_major_strides([box[i].size for i in order]), strict=True))
    to_slots = [
        Axis(axis.size, (axis.strides[INPUT], slot_strides[i], *axis.strides[2:])) for i, axis in enumerate(box)
    ]
    columns = Space(tuple(to_slots), (0,) * layout.operands)
    columns = (covering(columns, width, ceil_div(extents[-1], width)) if shifts else columns.in_vectors(width)).merged()

    loads = knobs.get("u", _loads(layout, width, spread, shifts))
    row_width = _row_width(layout) if width == 1 else 0
    row_shifts = row_width > 0 and aligned_width(layout, row_width) < row_width
    exact = row_width > 0 or 0 < rows.size <= min(policy.MAX_EXACT_LOADS, 2 * loads)
    # Each output takes a multiple of the widest one's size, at most.
    slot_bytes = len(layout.operation.output_dtypes) * layout.output_itemsize
    per_row, per_gap = floor_power_of_two(WARP * BANK_BYTES // min(slot_bytes, 4)), ceil_div(BANK_BYTES, slot_bytes)
    shared_bytes = (places.size + places.size // per_row * per_gap) * slot_bytes
    if shared_bytes > shared_room(spec) - layout.table_bytes:
        raise DoesNotFit(f"variant: a tile's results would take {shared_bytes} bytes of shared memory")
    per_block = knobs.get("r", clamp(tiles.size // (policy.TILED_WAVES * filling_blocks(spec)), 1, policy.MOST_TILES))
    launch = reduction_launch(
        "tiled",
        layout,
        {
            "WIDTH": width,
            "SPREAD": spread,
            "LOADS": rows.size if exact else loads,
            "EXACT": exact,
            "SHIFTS": shifts,
            "PACKED": packed,
            "ROW_WIDTH": row_width,
            "ROW_SHIFTS": row_shifts,
            "ASCENDING": positions_ascend(rows),
            "SLOTS_PER_ROW": per_row,
            "SLOTS_PER_GAP": per_gap,
        },
        {
            **tiles.fields,
            "columns": columns,
            "rows": rows,
            "places": places.in_vectors(packed),
            "slot_step": slot_strides[len(box) - 1],
            "run": extents[-1],
            **(shifting_fields(layout, row_width or width) if shifts or row_shifts else {}),
        },
        grid=(ceil_div(tiles.size, per_block), 1),
        threads=round_up(ceil_div(columns.size, spread), WARP),
        per_sm=blocks_for_state(width * spread * (layout.accumulator_bytes + 4 * len(layout.order))),
        shared_bytes=shared_bytes,
        vectors=Vectors(width, kept, rows),
    )
    reasons = (
        "the output's order is not the input's, and sets are too small to hide scattered stores",
        f"a block reduces tiles of {' × '.join(str(axis.size) for axis in box)} outputs, "
        "and writes each through shared memory",
    )
    variant = Variant.of("tiled", v=width, k=spread, u=loads, r=per_block, **({"a": SHIFTED} if shifts else {}))
    return Choice(variant, Program((launch,)), reasons)
