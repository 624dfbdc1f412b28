"""Plans the perpendicular traversal, for a kept inner axis: each lane owns columns and walks down rows."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.finish import finishing_launch, part_steps
from warpfold.families.reductions.folding import Folding, folded_columns, folding_of, folds_whole_sets
from warpfold.families.reductions.launch import Vectors, covering, fetched_bytes, loads_for, reduction_launch
from warpfold.families.reductions.layout import INPUT, OUTPUT, POSITION, Layout, positions_ascend
from warpfold.family import Choice
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    STATE_BYTES_AT_FOUR_BLOCKS,
    THREADS,
    VECTOR_BYTES,
    Machine,
    blocks_for_state,
    shared_room,
)
from warpfold.program import WARP, Divisor, Launch, Offsets, Program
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

    period: int  # if rows are realigned, the number after which they are misaligned alike again; else 0
    one_output: bool  # whether all of a block's columns are folded from one set

    @property
    def vectors(self) -> Space:
        return _covering(self.columns, self.width) if self.period else self.columns.in_vectors(self.width)

    def state_bytes(self, layout: Layout) -> int:
        return self.width * self.spread * layout.accumulator_bytes

    def part_bytes(self, layout: Layout) -> int:
        """What one split leaves for the finishing launch."""
        return (layout.kept if self.one_output else self.columns).size * layout.accumulator_bytes


class BlockShape(NamedTuple):
    across: int
    down: int
    owned: int  # lanes from one block's first to the next one's
    blocks: int
    splits: int
    cost: float


def wanted_width(layout: Layout) -> int:
    """Columns a thread should own."""
    itemsize, accumulator = layout.itemsize, layout.accumulator_bytes
    # With only a few rows, wider loads are the one way to keep enough in flight. Wide outputs are the
    # exception: their stores would no longer be neighbours.
    is_heavy = layout.operation.drops and accumulator > policy.MEDIUM_ACCUMULATOR_BYTES
    if 0 < layout.reduced.size <= policy.MAX_EXACT_LOADS and len(layout.operation.instructions) == 1 and not is_heavy:
        in_flight = ceil_power_of_two(BYTES_IN_FLIGHT // (layout.reduced.size * itemsize))
        return max(
            policy.COLUMNS_PER_THREAD, min(in_flight, VECTOR_BYTES // itemsize, VECTOR_BYTES // layout.output_itemsize)
        )
    if layout.source and itemsize == 1 and accumulator <= policy.SMALL_ACCUMULATOR_BYTES:
        return 2 * policy.COLUMNS_PER_THREAD  # bytes are mapped one by one, so loads and addresses must cost less
    return min(policy.COLUMNS_PER_THREAD, floor_power_of_two(policy.ACCUMULATOR_BUDGET // accumulator))


def column_width(layout: Layout, columns: Space, rows: Space, limit: int) -> int:
    """The widest vector, up to `limit`, that every row's columns start and end on."""
    if columns.inner.strides[INPUT] != 1:
        return 1
    first = layout.start + columns.origin[INPUT] + rows.origin[INPUT]
    strides = [*columns.strides_of(INPUT)[:-1], *rows.strides_of(INPUT)]
    return common_width(min(limit, VECTOR_BYTES // layout.itemsize), columns.inner.size, first, *strides)


def _covering(columns: Space, width: int) -> Space:
    """Each vector has the number of its first column too."""
    return covering(columns.with_operand(row_major_strides([axis.size for axis in columns.axes])), width)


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
    if (shared_bytes := choice.program.launches[0].shared_bytes) > shared_room(spec) - layout.table_bytes:
        raise DoesNotFit(f"variant: a block's accumulators would take {shared_bytes} bytes of shared memory")
    return choice


def _realigns(layout: Layout, knobs: Mapping[str, int], columns: Space, rows: Space, wanted: int) -> bool:
    # Other inputs are misaligned otherwise, and might not reach as far.
    has_rows = len(rows.axes) == 1 and rows.size > 2 and rows.inner.strides[INPUT] >= wanted > 1
    if not has_rows or columns.inner.strides[INPUT] != 1 or layout.others:
        return False
    if "a" in knobs:
        return knobs["a"] == knobs.get("k", 1) == 1
    width = column_width(layout, columns, rows, wanted)
    crawls = width < wanted and width * layout.itemsize < policy.CRAWLING_LOAD_BYTES
    is_large = rows.size >= policy.MIN_REALIGNED_ROWS and layout.input_bytes >= policy.MIN_REALIGNED_BYTES
    # What covers a short run is half waste, which only one-byte loads are slow enough to repay.
    is_long = columns.inner.size >= wanted * (1 if width * layout.itemsize == 1 else 2)
    return crawls and is_large and is_long and not knobs.keys() & set("kxy")


def _short_run(layout: Layout, columns: Space, vectors: Space, row: Axis) -> int:
    """Short rows that follow one another in memory are read as one piece, a row to a block: its lanes, or else 0."""
    pitch = row.strides[INPUT]
    inside = max(1, sum(0 < stride < pitch for stride in columns.strides_of(INPUT)))
    if inside >= len(columns.axes) or row.size * pitch * layout.itemsize < LINE_BYTES:
        return 0
    span = columns.axes[-inside].size * columns.axes[-inside].strides[INPUT]
    is_short = 0 < pitch < 2 * span and 2 * span * layout.itemsize < LINE_BYTES
    return prod(axis.size for axis in vectors.axes[-inside:]) if is_short else 0


def _block_can_span(knobs: Mapping[str, int], run: int, period: int) -> bool:
    return knobs.get("k", 1) == 1 and knobs.get("x", run) == run and run * knobs.get("y", max(period, 1)) <= THREADS


def _spread_columns(layout: Layout, owned: int, width: int) -> int:
    """With so few rows that a batch is short of loads, more columns make up for them."""
    is_narrow = width == 1 and layout.itemsize < policy.CRAWLING_LOAD_BYTES
    room = floor_power_of_two(STATE_BYTES_AT_FOUR_BLOCKS // layout.accumulator_bytes)
    short = floor_power_of_two(policy.MOST_LOADS // max(layout.reduced.size, 1))
    return max(min(owned, policy.COLUMNS_PER_THREAD), min(short, room) if is_narrow else 0)


def _choose_reading(layout: Layout, knobs: Mapping[str, int], folding: Folding | None) -> Reading:
    rows = folding.rows if folding else layout.reduced
    columns = folded_columns(layout.kept, folding) if folding else layout.kept
    owned, period = knobs.get("v", wanted_width(layout)), 0
    width = min(owned, VECTOR_BYTES // layout.itemsize)
    if _realigns(layout, knobs, columns, rows, width):
        period = width // common_width(width, rows.inner.strides[INPUT])
        rows = rows.with_inner(rows.inner.every(1, rows.size - 2)).moved(rows.inner, 1)
        vectors = _covering(columns, width)
    else:
        width = column_width(layout, columns, rows, owned)
        # A thread's results go in one store, so that a warp's fill whole sectors, if they are most of the traffic.
        if "v" not in knobs and rows.size * layout.itemsize < layout.output_itemsize:
            width = min(width, VECTOR_BYTES // layout.output_itemsize)
        vectors = columns.in_vectors(width)
    one_output = folds_whole_sets(layout, folding) and _block_can_span(knobs, vectors.inner.size, period)
    one_output = one_output and columns.size == layout.kept.size * columns.inner.size
    run = vectors.inner.size if one_output else _short_run(layout, columns, vectors, rows.inner)
    # Where only narrow loads are aligned, a thread takes several vectors a row, if there are enough.
    is_narrow = width * layout.itemsize < VECTOR_BYTES and vectors.size >= WARP * 2 * owned and not (run or period)
    spread = knobs.get("k", max(1, _spread_columns(layout, owned, width) // width) if is_narrow else 1)
    # Fewer blocks an SM must each have more in flight.
    is_light = blocks_for_state(width * spread * layout.accumulator_bytes) == BLOCKS_PER_SM
    in_flight = BYTES_IN_FLIGHT * (1 if is_light else 2)
    # A load takes a register however few bytes it brings.
    loads = knobs.get(
        "u", clamp(in_flight // (spread * max(width * layout.itemsize, 2)), policy.LEAST_LOADS, policy.MOST_LOADS)
    )
    if layout.others and "u" not in knobs:
        loads = min(loads, loads_for(spread * layout.vector_bytes(columns.inner, width), in_flight))
    return Reading(rows, columns, width, spread, loads, run, period, one_output)


def _build(layout: Layout, spec: DeviceSpec, folding: Folding | None, reading: Reading, shape: BlockShape) -> Choice:
    rows, columns, width, spread, loads, _, period, one_output = reading
    leaves_parts = folding is not None or shape.splits > 1
    alone = shape.down == 1 and not leaves_parts and not period
    exact = alone and 0 < rows.size <= policy.MAX_EXACT_LOADS
    row = rows.inner
    end_rows = rows.with_axes([row.every(row.size + 1, 2)]).moved(row, -1) if period else rows.with_axes([])
    folded = folding.folded if folding else Axis(1, (0,) * layout.operands)
    threads = round_up(shape.across * shape.down, WARP)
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
            "REALIGNS": period > 0,
            "ONE_OUTPUT": one_output,
            "ASCENDING": positions_ascend(rows),
        },
        {
            "columns": reading.vectors,
            "part_steps": Offsets(part_steps((layout.kept if one_output else columns).size, shape.splits)),
            "run": columns.inner.size,
            "end_rows": end_rows,
            "owned_vectors": shape.owned,
            "rows": rows,
            "across": Divisor(shape.across),
            "down": shape.down,
            "output_step": columns.inner.strides[OUTPUT],
            "fold": Divisor(folded.size),
            "fold_inner": Divisor(layout.kept.inner.size if folding and folding.inside else 1),
            "fold_position_step": folded.strides[POSITION],
        },
        grid=(shape.blocks, shape.splits),
        threads=ceil_power_of_two(threads) if one_output else threads,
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
    if period:
        reasons.append("rows are not aligned, so a lane takes rows that are misaligned alike, and shifts its columns")
    if shape.splits > 1:
        reasons.append(f"too few columns fill the device: {shape.splits} blocks share each, then a small launch fuses")
    launches: tuple[Launch, ...] = (launch,)
    if leaves_parts:
        launches += (finishing_launch(layout, spec, None if one_output else folding, shape.splits),)
    traversal = "folded" if folding else "perpendicular"
    knobs = {"v": width, "k": spread, "u": loads, "x": shape.across, "y": shape.down, "s": shape.splits}
    variant = Variant.of(traversal, **knobs, **({"a": 1} if period else {}))
    return Choice(variant, Program(launches, reading.part_bytes(layout) * shape.splits * leaves_parts), tuple(reasons))


def _choose_block(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], reading: Reading) -> BlockShape:
    lanes, rows, loads = ceil_div(reading.vectors.size, reading.spread), reading.rows.size, reading.loads
    period = max(reading.period, 1)  # the depth is a multiple of it
    row_bytes = reading.spread * fetched_bytes(layout, reading.vectors, reading.width)
    machine = Machine.of(spec, blocks_for_state(reading.state_bytes(layout)), loads * row_bytes)

    def shape(across: int, down: int, penalty: float = 1.0) -> BlockShape:
        down = max(down // period, 1) * period
        overlaps = reading.period and across < lanes and across % reading.vectors.inner.size
        owned = across - bool(overlaps)
        if across * down > THREADS:
            raise DoesNotFit(f"variant: a block of {across} × {down} has more than {THREADS} threads")
        if not owned:
            raise DoesNotFit("variant: a1 needs two lanes across or more")
        blocks, batches = ceil_div(lanes, owned), ceil_div(max(rows, 1), down * loads)
        splits = knobs.get("s") or machine.best_splits(
            blocks, batches, layout.scratch_limit // reading.part_bytes(layout)
        )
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
    # Blocks one cache line wide are more, and may fill the device without a second launch.
    line_lanes = max(policy.LEAST_LANES_ACROSS, LINE_BYTES // row_bytes)
    narrow = shape(line_lanes, min(deepest, THREADS // line_lanes), policy.NARROW_BLOCK_PENALTY)
    return narrow if line_lanes < across and narrow.splits == 1 and narrow.cost < wide.cost else wide
