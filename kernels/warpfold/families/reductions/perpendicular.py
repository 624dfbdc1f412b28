"""Plans the perpendicular traversal, for a kept inner axis: each lane owns columns and walks down rows."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.folding import Folding, folding_of
from warpfold.families.reductions.launch import Vectors, fetched_bytes, loads_for, reduction_launch
from warpfold.families.reductions.layout import INPUT, OUTPUT, POSITION, Layout, positions_ascend
from warpfold.family import Choice
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    THREADS,
    VECTOR_BYTES,
    Machine,
    blocks_for_state,
    shared_room,
)
from warpfold.program import WARP, Divisor, Launch, Program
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
from warpfold.variant import DoesNotFit, Variant


class Reading(NamedTuple):
    """What one thread loads."""

    rows: Space
    columns: Space
    width: int
    spread: int  # vectors a row
    loads: int  # rows in a batch
    run: int  # lanes of a run of columns that blocks should keep whole, or 0

    @property
    def vectors(self) -> Space:
        return self.columns.in_vectors(self.width)

    def state_bytes(self, layout: Layout) -> int:
        return self.width * self.spread * layout.accumulator_bytes

    def part_bytes(self, layout: Layout) -> int:
        """What one split leaves for the finishing launch."""
        return self.columns.size * layout.accumulator_bytes


class BlockShape(NamedTuple):
    across: int
    down: int
    blocks: int
    splits: int
    cost: float


def wanted_width(layout: Layout) -> int:
    """Columns a thread should own."""
    itemsize, accumulator = layout.itemsize, layout.accumulator_bytes
    # With only a few rows, wider loads are the one way to keep enough in flight. Wide outputs are the
    # exception: their stores would no longer be neighbours.
    if 0 < layout.reduced.size <= policy.MAX_EXACT_LOADS and len(layout.operation.instructions) == 1:
        in_flight = ceil_power_of_two(BYTES_IN_FLIGHT // (layout.reduced.size * itemsize))
        return max(
            policy.COLUMNS_PER_THREAD, min(in_flight, VECTOR_BYTES // itemsize, VECTOR_BYTES // layout.output_itemsize)
        )
    return min(policy.COLUMNS_PER_THREAD, floor_power_of_two(policy.ACCUMULATOR_BUDGET // accumulator))


def column_width(layout: Layout, columns: Space, rows: Space, limit: int) -> int:
    """The widest vector, up to `limit`, that every row's columns start and end on."""
    if columns.inner.strides[INPUT] != 1:
        return 1
    first = layout.start + columns.origin[INPUT] + rows.origin[INPUT]
    strides = [*columns.strides_of(INPUT)[:-1], *rows.strides_of(INPUT)]
    return common_width(min(limit, VECTOR_BYTES // layout.itemsize), columns.inner.size, first, *strides)


def plan_perpendicular(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _plan(layout, spec, knobs, None)


def plan_folded(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    folding = folding_of(layout, min(knobs.get("v", wanted_width(layout)), VECTOR_BYTES // layout.itemsize))
    if folding is None:
        raise DoesNotFit("variant: folded needs an inner reduced axis that is next in memory to a kept one")
    return _plan(layout, spec, knobs, folding)


def _plan(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], folding: Folding | None) -> Choice:
    reading = _choose_reading(layout, knobs, folding)
    shape = _choose_block(layout, spec, knobs, reading)
    if (folding or shape.splits > 1) and shape.splits * reading.part_bytes(layout) > layout.scratch_limit:
        raise DoesNotFit(f"variant: the parts of {reading.columns.size} columns would pass the limit on scratch memory")
    choice = _build(layout, spec, folding, reading, shape)
    if (shared_bytes := choice.program.launches[0].shared_bytes) > shared_room(spec):
        raise DoesNotFit(f"variant: a block's accumulators would take {shared_bytes} bytes of shared memory")
    return choice


def _choose_reading(layout: Layout, knobs: Mapping[str, int], folding: Folding | None) -> Reading:
    rows = folding.rows if folding else layout.reduced
    columns = _folded_columns(layout.kept, folding) if folding else layout.kept
    owned = knobs.get("v", wanted_width(layout))
    width = column_width(layout, columns, rows, owned)
    vectors = columns.in_vectors(width)
    # A short run of columns whose rows follow one another in memory is read as one piece, a run to a block.
    run_bytes = columns.inner.size * columns.inner.strides[INPUT] * layout.itemsize
    is_short_run = (
        len(vectors.axes) > 1 and 0 < rows.inner.strides[INPUT] * layout.itemsize < 2 * run_bytes < LINE_BYTES
    )
    run = vectors.inner.size if is_short_run else 0
    # Where only narrow loads are aligned, a thread takes several vectors a row, if there are enough.
    is_narrow = width * layout.itemsize < VECTOR_BYTES and vectors.size >= WARP * 2 * owned and not run
    spread = knobs.get("k", max(1, min(owned, policy.COLUMNS_PER_THREAD) // width) if is_narrow else 1)
    # Fewer blocks an SM must each have more in flight.
    is_light = blocks_for_state(width * spread * layout.accumulator_bytes) == BLOCKS_PER_SM
    in_flight = BYTES_IN_FLIGHT * (1 if is_light else 2)
    # A load takes a register however few bytes it brings.
    loads = knobs.get(
        "u", clamp(in_flight // (spread * max(width * layout.itemsize, 2)), policy.LEAST_LOADS, policy.MOST_LOADS)
    )
    if layout.others and "u" not in knobs:
        loads = min(loads, loads_for(spread * layout.vector_bytes(columns.inner, width), in_flight))
    return Reading(rows, columns, width, spread, loads, run)


def _build(layout: Layout, spec: DeviceSpec, folding: Folding | None, reading: Reading, shape: BlockShape) -> Choice:
    rows, columns, width, spread, loads, _ = reading
    leaves_parts = folding is not None or shape.splits > 1
    alone = shape.down == 1 and not leaves_parts
    exact = alone and 0 < rows.size <= policy.MAX_EXACT_LOADS
    vectors = reading.vectors
    folded = folding.folded if folding else Axis(1, (0,) * layout.operands)
    launch = reduction_launch(
        "perpendicular",
        layout,
        {
            "WIDTH": width,
            "SPREAD": spread,
            "LOADS": rows.size if exact else loads,
            "EXACT": exact,
            "ALONE": alone,
            "FOLDS": folding is not None,
            "ASCENDING": positions_ascend(rows),
        },
        {
            "columns": vectors,
            "rows": rows,
            "across": Divisor(shape.across),
            "down": shape.down,
            "output_step": columns.inner.strides[OUTPUT],
            "fold": Divisor(folded.size),
            "fold_inner": Divisor(layout.kept.inner.size if folding and folding.inside else 1),
            "fold_position_step": folded.strides[POSITION],
        },
        grid=(shape.blocks, shape.splits),
        threads=round_up(shape.across * shape.down, WARP),
        per_sm=blocks_for_state(reading.state_bytes(layout)),
        shared_bytes=0 if alone else shape.across * shape.down * reading.state_bytes(layout),
        vectors=Vectors(width, columns, rows),
    )
    reasons = [
        f"folding {folded.size} of the reduced values into the columns makes rows of {columns.size} elements"
        if folding
        else "the inner axis is kept: each lane owns columns and walks down the rows",
        f"a block is {shape.across} lanes across and {shape.down} down, with {width * spread} columns a lane "
        f"in loads of {width * layout.itemsize} bytes",
    ]
    if shape.splits > 1:
        reasons.append(f"too few columns fill the device: {shape.splits} blocks share each, then a small launch fuses")
    launches = (launch, _finish(layout, spec, folding, shape.splits)) if leaves_parts else (launch,)
    traversal = "folded" if folding else "perpendicular"
    variant = Variant.of(traversal, v=width, k=spread, u=loads, x=shape.across, y=shape.down, s=shape.splits)
    return Choice(variant, Program(launches, reading.part_bytes(layout) * shape.splits * leaves_parts), tuple(reasons))


def _with_folded(kept: Space, folding: Folding) -> tuple[list[Axis], int]:
    """The kept axes with the folded one among them, and its place."""
    place = len(kept.axes) - folding.inside
    return [*kept.axes[:place], folding.folded, *kept.axes[place:]], place


def _folded_columns(kept: Space, folding: Folding) -> Space:
    axes, _ = _with_folded(kept, folding)
    return kept.with_axes(Axis(axis.size, (axis.strides[INPUT], 0, *axis.strides[2:])) for axis in axes).merged()


def _choose_block(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], reading: Reading) -> BlockShape:
    lanes, rows, loads = ceil_div(reading.vectors.size, reading.spread), reading.rows.size, reading.loads
    row_bytes = reading.spread * fetched_bytes(layout, reading.vectors, reading.width)
    machine = Machine.of(spec, blocks_for_state(reading.state_bytes(layout)), loads * row_bytes)

    def shape(across: int, down: int, penalty: float = 1.0) -> BlockShape:
        blocks, batches = ceil_div(lanes, across), ceil_div(max(rows, 1), down * loads)
        splits = knobs.get("s") or machine.best_splits(
            blocks, batches, layout.scratch_limit // reading.part_bytes(layout)
        )
        return BlockShape(across, down, blocks, splits, penalty * machine.rounds(blocks, batches, splits))

    if "x" in knobs or "y" in knobs:
        across = knobs.get("x") or THREADS // knobs["y"]
        down = knobs.get("y", THREADS // across)
        if across * down > THREADS:
            raise DoesNotFit(f"variant: a block of {across} × {down} has more than {THREADS} threads")
        return shape(across, down)

    deepest = max(
        rows // (loads * policy.BATCHES_PER_THREAD), min(machine.resident * THREADS // lanes, rows // loads), 1
    )
    if rows <= policy.MAX_EXACT_LOADS:
        deepest = 1
    if reading.run:
        across = min(lanes, reading.run * max(1, THREADS // (reading.run * deepest)))
    else:  # a block that spans whole rows reads one contiguous piece of memory
        across = lanes if lanes <= 2 * WARP else min(lanes, max(WARP, THREADS // floor_power_of_two(deepest)))
        if across > WARP and lanes < THREADS * policy.EVEN_BLOCKS_UP_TO:
            across = ceil_div(lanes, ceil_div(lanes, across))  # equal blocks, not full ones and a sliver
    wide = shape(across, min(deepest, THREADS // across))
    if wide.splits == 1 < wide.down and machine.resident < wide.blocks <= 2 * machine.resident and across == WARP:
        return shape(2 * across, wide.down // 2)  # one wave: a short second one can cost a quarter
    # Blocks one cache line wide are more, and may fill the device without a second launch.
    line_lanes = max(policy.LEAST_LANES_ACROSS, LINE_BYTES // row_bytes)
    narrow = shape(line_lanes, min(deepest, THREADS // line_lanes), policy.NARROW_BLOCK_PENALTY)
    return narrow if line_lanes < across and narrow.splits == 1 and narrow.cost < wide.cost else wide


def _finish(layout: Layout, spec: DeviceSpec, folding: Folding | None, splits: int) -> Launch:
    axes, place = _with_folded(layout.kept, folding) if folding else (list(layout.kept.axes), None)
    part_strides = list(row_major_strides([axis.size for axis in axes]))
    parts = [Axis(splits, (prod(axis.size for axis in axes),))]
    if place is not None:
        parts.append(Axis(axes[place].size, (part_strides.pop(place),)))
    kept, parts_space = layout.kept.with_operand(part_strides), Space(tuple(parts), (0,))
    # The launch is short and bound by latency, so it takes as many lanes as the device has idle.
    idle_lanes = floor_power_of_two(spec.sm_count * policy.FINISH_BLOCKS_PER_SM * THREADS // kept.size)
    lanes = min(THREADS, ceil_power_of_two(ceil_div(parts_space.size, 2)), max(idle_lanes, 1))
    row = layout.reduced.inner
    loose_rows = folding.loose_rows if folding else 0
    return reduction_launch(
        "finish",
        layout,
        {"FOLDS": folding is not None},
        {
            "kept": kept,
            "parts": parts_space,
            "log2_lanes": lanes.bit_length() - 1,
            "loose_rows": layout.reduced.with_axes([Axis(loose_rows, row.strides)]),
            "rows_before": folding.rows_before if folding else 0,
            "rows_folded": row.size - loose_rows,
        },
        grid=(ceil_div(kept.size * lanes, THREADS), 1),
        threads=THREADS,
        per_sm=1,
    )
