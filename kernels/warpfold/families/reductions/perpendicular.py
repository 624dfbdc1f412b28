"""Plans the perpendicular traversal, for a kept inner axis: each lane owns columns and walks down rows."""

from collections.abc import Mapping
from contextlib import suppress
from math import pow
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.columns import (
    REALIGNED,
    SHIFTED,
    Reading,
    choose_reading,
    shifting_fields,
    wanted_width,
)
from warpfold.families.reductions.finish import finishing_launch, part_steps
from warpfold.families.reductions.folding import Folding, folding_of, with_longer_run
from warpfold.families.reductions.launch import Vectors, fetched_bytes, reduction_launch
from warpfold.families.reductions.layout import OUTPUT, Layout, positions_ascend
from warpfold.family import Choice
from warpfold.policy import (
    BANK_BYTES,
    LINE_BYTES,
    PATCH,
    THREADS,
    VECTOR_BYTES,
    Machine,
    blocks_for_state,
    shared_room,
)
from warpfold.program import COUNTER_WORDS, WARP, Divisor, Field, Launch, Offsets, Program
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant


class BlockShape(NamedTuple):
    across: int
    down: int
    owned: int  # vectors from one block's first to the next one's
    blocks: int
    splits: int
    cost: float


def plan_perpendicular(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _plan(_in_patches(layout), spec, knobs, None)


def _in_patches(layout: Layout) -> Layout:
    """Where inputs cross along two kept axes, neighbouring lanes take a few columns of each."""
    crossing, kept = layout.crossing(layout.kept), layout.kept
    piece = common_width(PATCH, kept.inner.size)
    if crossing is None or layout.inner_axis_is_reduced or piece < policy.COLUMNS_PER_THREAD:
        return layout
    outer = [axis for axis in kept.axes[:-1] if axis is not crossing.axis]
    pieces = kept.inner.every(piece, kept.inner.size // piece)
    return layout._replace(kept=kept.with_axes([*outer, pieces, crossing.axis, kept.inner.every(1, piece)]).merged())


def plan_folded(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    # A variant names the width that alignment left, so a narrower one must not change the fold.
    wanted, widest = wanted_width(layout), VECTOR_BYTES // layout.itemsize
    pinned = min(knobs.get("v", wanted), widest)
    folding = folding_of(layout, max(pinned, min(wanted, widest))) or folding_of(layout, pinned)
    if folding is None:
        raise DoesNotFit("variant: folded needs an inner reduced axis that is next in memory to a kept one")
    if (longer := with_longer_run(layout, folding)).joined:
        with suppress(DoesNotFit):
            return _plan(layout, spec, knobs, longer)
    return _plan(layout, spec, knobs, folding)


def _plan(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], folding: Folding | None) -> Choice:
    reading = choose_reading(layout, knobs, folding)
    shape = _choose_block(layout, spec, knobs, reading, folding is not None)
    if _leaves_parts(folding, reading, shape) and shape.splits * reading.part_bytes(layout) > layout.scratch_limit:
        raise DoesNotFit(f"variant: the parts of {reading.columns.size} columns would pass the limit on scratch memory")
    choice = _build(layout, spec, folding, reading, shape)
    of_warps = THREADS // WARP * layout.accumulator_bytes if folding else 0  # group_reduce's, which is static
    if (shared_bytes := choice.program.launches[0].shared_bytes + of_warps) > shared_room(spec) - layout.table_bytes:
        raise DoesNotFit(f"variant: a block's accumulators would take {shared_bytes} bytes of shared memory")
    return choice


def _leaves_parts(folding: Folding | None, reading: Reading, shape: BlockShape) -> bool:
    return shape.splits > 1 or (folding is not None and (not reading.group or folding.loose_rows > 0))


def _build(layout: Layout, spec: DeviceSpec, folding: Folding | None, reading: Reading, shape: BlockShape) -> Choice:
    rows, columns, vectors, width, spread, loads, _, alignment, _, group, _ = reading
    leaves_parts, realigns = _leaves_parts(folding, reading, shape), alignment == REALIGNED
    has_outputs = not folding and columns.axes[-1:] == layout.kept.axes[-1:]
    alone = shape.down == 1 and has_outputs and not (leaves_parts or realigns)
    exact = alone and 0 < rows.size <= policy.MAX_EXACT_LOADS
    row = rows.inner
    end_rows = rows.with_axes([row.every(row.size + 1, 2)]).moved(row, -1) if realigns else rows.with_axes([])
    folded = folding.folded if folding else Axis(1, (0,) * layout.operands)
    threads = round_up(shape.across * shape.down, WARP)
    fusing, threads = _fusing(layout, reading, shape, folded.size, threads) if group else ({}, threads)
    parts = (layout.kept if group else columns).size
    closing_loads = clamp(floor_power_of_two(policy.CLOSING_BYTES // layout.accumulator_bytes), 1, policy.MOST_LOADS)
    closes = (
        not folding and 1 < shape.splits <= policy.MAX_CLOSING_BATCHES * closing_loads and shape.blocks <= COUNTER_WORDS
    )
    # Atomics queue at a cache line, so where there is room, each counter has its own.
    counter_step = clamp(COUNTER_WORDS // shape.blocks, 1, LINE_BYTES // 4) * closes
    launch = reduction_launch(
        "perpendicular",
        layout,
        {
            "WIDTH": width,
            "SPREAD": spread,
            "LOADS": rows.size if exact else loads,
            "EXACT": exact,
            "ALONE": alone,
            "BACKWARDS": alone and columns.inner.strides[OUTPUT] == -1,
            "FOLDS": folding is not None,
            "REALIGNS": realigns,
            "SHIFTS": alignment == SHIFTED,
            "FUSES_FOLDS": group > 0,
            "CLOSES": closes,
            "CLOSING_LOADS": closing_loads,
            "ASCENDING": positions_ascend(rows),
        },
        {
            "kept": layout.kept,
            "columns": vectors,
            "part_steps": Offsets((parts, 1) if closes else part_steps(parts, shape.splits)),
            "run": columns.inner.size,
            "end_rows": end_rows,
            "owned_vectors": shape.owned,
            "rows": rows,
            "across": Divisor(shape.across),
            "down": shape.down,
            "counter_step": counter_step,
            "output_step": columns.inner.strides[OUTPUT],
            "fold": Divisor(folded.size),
            "fold_inner": Divisor(layout.kept.inner.size if folding and folding.inside else 1),
            "fold_positions": folding.positions if folding else Space((), (0,)),
            **(shifting_fields(layout, width) if alignment == SHIFTED else {}),
            "leaves_parts": leaves_parts,
            **fusing,
        },
        grid=(shape.blocks, shape.splits),
        threads=threads,
        per_sm=blocks_for_state(reading.state_bytes(layout)),
        shared_bytes=0 if alone else shape.across * shape.down * reading.state_bytes(layout),
        vectors=Vectors(width, columns, rows),
    )
    reasons = _reasons(layout, folding, reading, shape, closes)
    traversal = "folded" if folding else "perpendicular"
    launches: tuple[Launch, ...] = (launch,)
    if leaves_parts and not closes:
        if folding and group:  # only its loose rows are left
            folding = folding._replace(folded=folded.every(1, 1)) if folding.loose_rows else None
        launches += (finishing_launch(layout, spec, folding, shape.splits),)
    knobs = {"v": width, "k": spread, "u": loads, "x": shape.across, "y": shape.down, "s": shape.splits}
    options = {"a": alignment, "f": int(group > 0 and not reading.one_output)}
    variant = Variant.of(traversal, **knobs, **{name: value for name, value in options.items() if value})
    scratch = reading.part_bytes(layout) * shape.splits * leaves_parts
    return Choice(variant, Program(launches, scratch, shape.blocks * counter_step), reasons)


def _fusing(
    layout: Layout, reading: Reading, shape: BlockShape, fold: int, threads: int
) -> tuple[dict[str, Field], int]:
    """What `fuse_folds` reads, in reduce/perpendicular.cuh, and threads that make whole groups of its lanes."""
    columns = reading.group * reading.width
    group_sets = max(1, (min(columns, reading.columns.inner.size) if reading.alignment else columns) // fold)
    block_sets = shape.owned // reading.group * group_sets
    lanes = min(floor_power_of_two(ceil_power_of_two(threads) // block_sets), ceil_power_of_two(fold))
    fields: dict[str, Field] = {
        "group_vectors": reading.group,
        "group_sets": Divisor(group_sets),
        "block_sets": block_sets,
        "log2_lanes": lanes.bit_length() - 1,
    }
    return fields, ceil_power_of_two(threads) if lanes > WARP or lanes * block_sets > threads else threads


def _reasons(
    layout: Layout, folding: Folding | None, reading: Reading, shape: BlockShape, closes: bool
) -> tuple[str, ...]:
    reasons = [
        f"folding {folding.folded.size} of the reduced values into the columns "
        f"makes rows of {reading.columns.size} elements"
        if folding
        else "the inner axis is kept: each lane owns columns and walks down the rows",
        f"a block is {shape.across} lanes across and {shape.down} down, with {reading.width * reading.spread} columns "
        f"a lane in loads of {reading.width * layout.itemsize} bytes",
    ]
    if reading.alignment == REALIGNED:
        reasons.append("rows are not aligned, so a lane takes rows that are misaligned alike, and shifts its columns")
    if reading.alignment == SHIFTED:
        reasons.append("rows are not aligned, so each vector is shifted out of two aligned ones")
    if reading.group:
        reasons.append("a block holds all the columns of its sets, and fuses them")
    if shape.splits > 1:
        ending = "and the last fuses their parts" if closes else "then a small launch fuses"
        reasons.append(f"too few columns fill the device: {shape.splits} blocks share each, {ending}")
    return tuple(reasons)


def _even_splits(machine: Machine, blocks: int, batches: int, least: int, limit: int) -> int:
    """Where arithmetic comes between a thread's loads, a wave takes as long however few blocks it has."""

    def cost(splits: int) -> int:
        return ceil_div(blocks * splits, machine.resident) * (ceil_div(batches, splits) + policy.SPLIT_BATCHES)

    most = min(limit, batches // policy.BATCHES_PER_THREAD)
    return min((least, *(max(least, min(waves * machine.resident // blocks, most)) for waves in (1, 2, 3))), key=cost)


def _load_of_busiest_sm(shape: BlockShape, spec: DeviceSpec) -> float:
    """In lanes that go down all rows. Each layer and each split has accumulators to fuse."""
    lanes = ceil_div(shape.blocks * shape.splits, spec.sm_count) * shape.across / shape.splits
    return lanes * pow(shape.down * shape.splits, policy.FUSING_POWER)


def _choose_block(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], reading: Reading, is_folded: bool
) -> BlockShape:
    lanes, rows, loads = ceil_div(reading.vectors.size, reading.spread), reading.rows.size, reading.loads
    period, group = reading.period, reading.group
    row_bytes = reading.spread * fetched_bytes(layout, reading.vectors, reading.width)
    machine = Machine.of(spec, blocks_for_state(reading.state_bytes(layout)), loads * row_bytes)
    is_heavy = layout.is_large and (layout.accumulator_bytes > policy.MEDIUM_ACCUMULATOR_BYTES or layout.table_bytes)
    crawls = layout.is_large and reading.spread > 1 and reading.width * layout.itemsize <= policy.CRAWLING_LOAD_BYTES

    def shape(across: int, down: int, penalty: float = 1.0) -> BlockShape:
        if group:
            owned = max(1, across * reading.spread // group) * group
            across = ceil_div(owned, reading.spread)
            down = min(down, THREADS // across) if "y" not in knobs else down
        else:
            overlaps = reading.alignment == REALIGNED and across < lanes and across % reading.vectors.inner.size
            owned = across * reading.spread - bool(overlaps)
        down = max(down // period, 1) * period
        if across * down > THREADS:
            raise DoesNotFit(f"variant: a block of {across} × {down} has more than {THREADS} threads")
        if not owned:
            raise DoesNotFit("variant: a1 needs two lanes across or more")
        blocks, batches = ceil_div(reading.vectors.size, owned), ceil_div(max(rows, 1), down * loads)
        limit = layout.scratch_limit // reading.part_bytes(layout)
        splits = knobs.get("s") or machine.best_splits(blocks, batches, limit)
        if (is_heavy or (crawls and layout.itemsize < BANK_BYTES and splits > 1)) and "s" not in knobs:
            splits = _even_splits(machine, blocks, batches, splits, limit)
        return BlockShape(across, down, owned, blocks, splits, penalty * machine.rounds(blocks, batches, splits))

    if "x" in knobs or "y" in knobs:
        across = knobs.get("x") or (reading.run if reading.one_output else THREADS // knobs["y"])
        return shape(across, knobs.get("y", THREADS // across))

    deepest = max(
        rows // (loads * policy.BATCHES_PER_THREAD), min(machine.resident * THREADS // lanes, rows // loads), 1
    )
    if rows <= policy.MAX_EXACT_LOADS:
        deepest = 1
    deepest = max(deepest, period)
    if reading.one_output:
        return shape(reading.run, min(deepest, THREADS // reading.run))
    if layout.crossing(reading.rows) and rows >= PATCH:
        # A warp takes a patch, of which both inputs fill their sectors.
        across = clamp(PATCH // (reading.width * reading.spread), 1, lanes)
        return shape(across, clamp(ceil_power_of_two(rows // loads), WARP // across, THREADS // across))
    if reading.run:
        across = min(lanes, reading.run * max(1, THREADS // (reading.run * deepest)))
    else:  # a block that spans whole rows reads one contiguous piece of memory
        across = lanes if lanes <= 2 * WARP else min(lanes, max(WARP, THREADS // floor_power_of_two(deepest)))
        if across > WARP and lanes < THREADS * policy.EVEN_BLOCKS_UP_TO:
            across = ceil_div(lanes, ceil_div(lanes, across))  # equal blocks, not full ones and a sliver
    across = min(across, THREADS // period)
    wide = shape(across, min(deepest, THREADS // across))
    if (
        wide.splits == 1
        and period < wide.down
        and machine.resident < wide.blocks <= 2 * machine.resident
        and across == WARP
    ):
        return shape(2 * across, wide.down // 2)  # one wave: a short second one can cost a quarter
    if (crawls or is_heavy) and not group and across >= 2 * WARP and 2 * wide.down <= rows // loads:
        # The SMs are nearly as busy as memory, so it shows if some have a block more than the others.
        wide = min(wide, shape(across // 2, 2 * wide.down), key=lambda one: _load_of_busiest_sm(one, spec))
    # Blocks one cache line wide are more, and may fill the device without a second launch.
    line_lanes = max(policy.LEAST_LANES_ACROSS, LINE_BYTES // row_bytes)
    narrow = shape(line_lanes, min(deepest, THREADS // line_lanes), policy.NARROW_BLOCK_PENALTY)
    if crawls:
        return wide  # a narrow block would spread each of a warp's loads over several lines
    if layout.is_large and is_folded and not group and narrow.blocks < 2 * spec.sm_count:
        return wide  # the second launch is paid already, so splits are a cheap way to more blocks
    return narrow if line_lanes < across and narrow.splits == 1 and narrow.cost < wide.cost else wide
