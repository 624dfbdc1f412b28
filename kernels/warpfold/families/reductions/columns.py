"""How the lanes of a perpendicular or tiled traversal read the columns that they own."""

from collections.abc import Mapping
from contextlib import suppress
from math import lcm, prod
from typing import NamedTuple

from warpfold.families.reductions import policy
from warpfold.families.reductions.folding import Folding, as_they_lie, folded_columns, folds_whole_sets
from warpfold.families.reductions.launch import covering, loads_for
from warpfold.families.reductions.layout import INPUT, OUTPUT, POSITION, Layout
from warpfold.policy import (
    BANK_BYTES,
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    STATE_BYTES_AT_FOUR_BLOCKS,
    THREADS,
    VECTOR_BYTES,
    blocks_for_state,
)
from warpfold.program import WARP, needs_wide_indices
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
from warpfold.variant import DoesNotFit

# The values of the knob `a`.
ALIGNED, REALIGNED, SHIFTED = range(3)


class Reading(NamedTuple):
    """What one thread loads."""

    rows: Space
    columns: Space
    vectors: Space
    width: int
    spread: int  # vectors a row
    loads: int  # rows in a batch
    run: int  # lanes of a run of columns that blocks should keep whole, or 0
    alignment: int
    period: int  # if rows are realigned, the number after which they are misaligned alike again; else 1
    group: int  # if blocks fuse their folded columns, the fewest vectors that hold whole sets; else 0
    one_output: bool  # whether a block takes one such group, which is one set

    def state_bytes(self, layout: Layout) -> int:
        return self.width * self.spread * layout.accumulator_bytes

    def part_bytes(self, layout: Layout) -> int:
        """What one split leaves for the finishing launch."""
        return (layout.kept if self.group else self.columns).size * layout.accumulator_bytes


def is_dear_to_fuse(layout: Layout) -> bool:
    """Whether the accumulator is several, or a statistic's in float64."""
    is_in_float64 = layout.itemsize == 8 or (layout.table_bytes > 0 and layout.itemsize > 1)
    return layout.accumulator_bytes > (
        policy.MEDIUM_ACCUMULATOR_BYTES if is_in_float64 else policy.HEAVY_ACCUMULATOR_BYTES
    )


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
    is_lone = len(layout.operation.instructions) == 1
    if layout.table_bytes and itemsize == 1 and is_lone and layout.reduced.size >= policy.MIN_REALIGNED_ROWS:
        return 2 * policy.COLUMNS_PER_THREAD  # look-ups leave L1 little time for loads
    if layout.table_bytes and itemsize > 1 and layout.is_large:
        return policy.COLUMNS_PER_THREAD // 2  # that leaves room for four blocks, which hide each other's look-ups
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


def shifted_width(layout: Layout, along: Space, wanted: int) -> int:
    """The vector, up to `wanted`, that could be shifted out of aligned ones; 0 if none could."""
    words = 2 if along.inner.size * layout.itemsize > BANK_BYTES else 1
    width = min(wanted, words * BANK_BYTES // layout.itemsize)
    # Other inputs are misaligned otherwise.
    can_shift = along.inner.strides[INPUT] == 1 and not layout.others and layout.itemsize < BANK_BYTES
    return width if can_shift and width * layout.itemsize >= BANK_BYTES and _bounds(layout)[1] >= 3 * width else 0


def is_bytewise(layout: Layout, columns: Space, width: int) -> bool:
    """Whether loads would bring one byte, of a run that is most of a word or more."""
    return width * layout.itemsize == 1 and columns.inner.size > 2


def _bounds(layout: Layout) -> tuple[int, int]:
    """The input's lowest offset, and the elements from there to its last."""
    spaces = (layout.kept, layout.reduced)
    span = sum(axis.strides[INPUT] * (axis.size - 1) for space in spaces for axis in space.axes)
    return sum(space.origin[INPUT] for space in spaces), span


def shifting_fields(layout: Layout, width: int) -> dict[str, int]:
    """What reduce/unaligned.cuh must know of the input's ends."""
    (lowest, span), head = _bounds(layout), -layout.first_element % width
    last_offset = (span + 1 - head) // width * width - width - 1
    return {"first_aligned": lowest + head, "last_offset": last_offset, "last_item": span - head}


def _alignment(layout: Layout, knobs: Mapping[str, int], columns: Space, rows: Space, wanted: int, fuses: bool) -> int:
    # Other inputs are misaligned otherwise, and might not reach as far.
    has_rows = len(rows.axes) == 1 and rows.size > 2 and abs(rows.inner.strides[INPUT]) >= wanted > 1
    can_realign = has_rows and columns.inner.strides[INPUT] == 1 and not layout.others
    can_shift = shifted_width(layout, columns, wanted) > 0
    if "a" in knobs:
        return knobs["a"] if (True, can_realign and knobs.get("k", 1) == 1, can_shift)[knobs["a"]] else ALIGNED
    width = column_width(layout, columns, rows, wanted)
    crawls = width < wanted and width * layout.itemsize < policy.CRAWLING_LOAD_BYTES
    if not crawls or layout.input_bytes < policy.MIN_REALIGNED_BYTES or knobs.keys() & set("kxy"):
        return ALIGNED
    # What covers a short run is half waste, which only one-byte loads are slow enough to repay.
    is_long = columns.inner.size >= wanted * (1 if width * layout.itemsize == 1 else 2)
    # To fuse realigned columns, a block needs the whole run, in each of the ways that rows are misaligned.
    period = wanted // common_width(wanted, rows.inner.strides[INPUT])
    can_fuse = not fuses or (columns.inner.size // wanted + 2) * period <= THREADS
    if can_realign and is_long and rows.size >= policy.MIN_REALIGNED_ROWS and can_fuse:
        return REALIGNED
    # A lane's results are neighbours, so unless they are aligned, each of a warp's stores touches the same sectors.
    unaligned_rows = policy.SHIFTED_ROWS_PER_BYTE * max(layout.output_itemsize, BANK_BYTES)
    is_aligned = len(columns.axes) == 1 and (columns.inner.strides[OUTPUT] > 0 or columns.size % wanted == 0)
    hides_stores = fuses or rows.size >= (layout.output_itemsize if is_aligned else unaligned_rows)
    has_pairs_of_bytes = layout.is_large and layout.itemsize == 1 and _shares_divisions(layout, columns, rows, fuses)
    gains = is_bytewise(layout, columns, width) or has_pairs_of_bytes
    return SHIFTED if can_shift and gains and hides_stores else ALIGNED


def _shares_divisions(layout: Layout, columns: Space, rows: Space, fuses: bool) -> bool:
    """Rows on several axes take divisions to find, which more columns share, unless those make a run much longer."""
    is_light = layout.accumulator_bytes <= policy.SMALL_ACCUMULATOR_BYTES and not fuses
    return is_light and len(rows.axes) > 1 and min(columns.inner.size, rows.size) >= 2 * WARP


def _short_run(layout: Layout, columns: Space, vectors: Space, row: Axis) -> int:
    """Short rows that follow one another in memory are read as one piece, a row to a block: its lanes, or else 0."""
    pitch = abs(row.strides[INPUT])
    inside = max(1, sum(0 < stride < pitch for stride in columns.strides_of(INPUT)))
    if inside >= len(columns.axes) or row.size * pitch * layout.itemsize < LINE_BYTES:
        return 0
    span = columns.axes[-inside].size * columns.axes[-inside].strides[INPUT]
    is_short = 0 < pitch < 2 * span and 2 * span * layout.itemsize < LINE_BYTES
    return prod(axis.size for axis in vectors.axes[-inside:]) if is_short else 0


def _block_can_span(knobs: Mapping[str, int], run: int, period: int) -> bool:
    return knobs.get("k", 1) == 1 and knobs.get("x", run) == run and run * knobs.get("y", period) <= THREADS


def _spread_columns(layout: Layout, owned: int, width: int) -> int:
    """With so few rows that a batch is short of loads, more columns make up for them."""
    if layout.is_large and is_dear_to_fuse(layout) and layout.itemsize >= policy.CRAWLING_LOAD_BYTES:
        return VECTOR_BYTES // 2 // layout.itemsize  # more would leave no registers for batches that repay a merge
    load_bytes = width * layout.itemsize
    is_starved = layout.is_large and layout.itemsize < 8 and layout.reduced.size * load_bytes < VECTOR_BYTES
    is_narrow = load_bytes < policy.CRAWLING_LOAD_BYTES or is_starved
    room = floor_power_of_two(STATE_BYTES_AT_FOUR_BLOCKS // layout.accumulator_bytes)
    short = floor_power_of_two(policy.MOST_LOADS // max(layout.reduced.size, 1))
    return max(min(owned, policy.COLUMNS_PER_THREAD), min(short, room) if is_narrow else 0)


def _in_order_of_positions(layout: Layout, rows: Space, columns: Space) -> Space:
    """Bytes tie so often that `argmax` should meet rows in this order, if that leaves whole sectors to be read."""
    if layout.itemsize > 1 or not layout.operation.needs_coordinates or not rows.axes:
        return rows
    ordered, pitch = rows.in_memory_order(POSITION), rows.inner.strides[INPUT]
    between = prod(axis.size for axis in ordered.axes if axis.strides[POSITION] < abs(rows.inner.strides[POSITION]))
    fills_sectors = min(pitch, as_they_lie(columns).inner.size) >= LINE_BYTES // 2
    return ordered if between <= policy.MOST_LOADS or fills_sectors else rows


def choose_reading(layout: Layout, knobs: Mapping[str, int], folding: Folding | None) -> Reading:
    """Blocks fuse their folded columns where, as parts, those would be much traffic or slow to finish."""
    reading = _reading(layout, knobs, folding)
    if not folding or reading.group or knobs.keys() & set("fkxy") or not layout.is_large:
        return reading
    is_heavy = reading.part_bytes(layout) > min(layout.input_bytes // policy.FOLDED_PARTS_SHARE, layout.scratch_limit)
    is_one_run = not (folding.inside or folding.joined)
    can_peel = is_one_run and folding.folded.size * layout.itemsize >= policy.PEEL_FROM_VECTORS * VECTOR_BYTES
    is_lonely = not folding.inside and layout.kept.size < policy.LEAST_FINISHED_OUTPUTS
    if (is_heavy and not can_peel) or is_lonely or (reading.alignment != REALIGNED and reading.vectors.size <= WARP):
        with suppress(DoesNotFit):
            return _reading(layout, {**knobs, "f": 1}, folding)
    return reading


def _unfolded_columns(layout: Layout) -> Space:
    """A short unaligned run is joined to its neighbours, if there are rows enough to hide finding each output."""
    kept, wanted = layout.kept, min(wanted_width(layout), VECTOR_BYTES // layout.itemsize)
    is_ragged = kept.inner.size < 2 * WARP and column_width(layout, kept, layout.reduced, wanted) < wanted
    joined = as_they_lie(kept)
    gains = is_ragged and layout.is_large and layout.reduced.size >= policy.MIN_FOLDED_ROWS
    return joined if gains and joined.inner.size > kept.inner.size else kept


def _reading(layout: Layout, knobs: Mapping[str, int], folding: Folding | None) -> Reading:
    columns = folded_columns(layout.kept, folding) if folding else _unfolded_columns(layout)
    rows = _in_order_of_positions(layout, folding.rows if folding else layout.reduced, columns)
    if crossing := layout.crossing(rows):
        rows = rows.in_memory_order(crossing.operand)
    owned, period, fuses = knobs.get("v", wanted_width(layout)), 1, bool(folding and knobs.get("f"))
    width = min(owned, VECTOR_BYTES // layout.itemsize)
    alignment = _alignment(layout, knobs, columns, rows, width, fuses)
    # The columns that hold whole sets.
    closed = folding.folded.size * (layout.kept.inner.size if folding.inside else 1) if folding else 1
    if fuses and alignment and columns.inner.size % closed:
        raise DoesNotFit("variant: f1 needs aligned vectors, or each set's columns in one run")
    if fuses and alignment == SHIFTED and min(lcm(closed, BANK_BYTES), columns.inner.size) > THREADS * BANK_BYTES:
        # Vectors start anew with each set, so that a group fits in a block.
        inner = columns.inner
        columns = columns.with_inner(inner.every(closed, inner.size // closed), inner.every(1, closed))
    numbered = columns.with_operand(row_major_strides([axis.size for axis in columns.axes]))
    if alignment == REALIGNED:
        period = width // common_width(width, rows.inner.strides[INPUT])
        rows = rows.with_inner(rows.inner.every(1, rows.size - 2)).moved(rows.inner, 1)
        vectors = covering(numbered, width)
        group = vectors.inner.size
    elif alignment == SHIFTED:
        width = shifted_width(
            layout,
            columns,
            2 * width if "v" not in knobs and _shares_divisions(layout, columns, rows, fuses) else width,
        )
        count = ceil_div(columns.inner.size, width)
        group = min(lcm(closed, width) // width, count) if fuses else count
        vectors = covering(numbered, width, round_up(count, group))
    else:
        width = column_width(layout, columns, rows, owned)
        # A thread's results go in one store, so that a warp's fill whole sectors, if they are most of the traffic.
        if "v" not in knobs and rows.size * layout.itemsize < layout.output_itemsize:
            width = min(width, VECTOR_BYTES // layout.output_itemsize)
        vectors, group = columns.in_vectors(width), lcm(closed, width) // width
    one_output = folds_whole_sets(layout, folding) and _block_can_span(knobs, vectors.inner.size, period)
    fills_block = not layout.is_large or rows.size * vectors.inner.size >= THREADS * policy.LEAST_LOADS
    one_output = one_output and fills_block and not crossing and columns.size == layout.kept.size * columns.inner.size
    run = vectors.inner.size if one_output else _short_run(layout, columns, vectors, rows.inner)
    # Where only narrow loads are aligned, a thread takes several vectors a row, if there are enough.
    is_narrow = width * layout.itemsize < VECTOR_BYTES and vectors.size >= WARP * 2 * owned and not (run or alignment)
    spread = knobs.get("k", max(1, _spread_columns(layout, owned, width) // width) if is_narrow else 1)
    if fuses and (group * period > THREADS * spread or needs_wide_indices(columns.size) > layout.wide):
        raise DoesNotFit("variant: f1 needs a block to hold all the columns of a set")
    # Fewer blocks an SM must each have more in flight.
    is_light = blocks_for_state(width * spread * layout.accumulator_bytes) == BLOCKS_PER_SM
    in_flight = BYTES_IN_FLIGHT * (1 if is_light else 2)
    # A load takes a register however few bytes it brings, and a shifted vector is two loads.
    row_bytes = spread * max(width * layout.itemsize, 2) * (2 if alignment == SHIFTED else 1)
    least_loads = policy.LEAST_LOADS * (2 if alignment == SHIFTED and layout.itemsize == 1 else 1)
    loads = knobs.get("u", clamp(in_flight // row_bytes, least_loads, policy.MOST_LOADS))
    if layout.others and "u" not in knobs:
        loads = min(loads, loads_for(spread * layout.vector_bytes(columns.inner, width), in_flight))
    group = group if fuses or one_output else 0
    return Reading(rows, columns, vectors, width, spread, loads, run, alignment, period, group, one_output)
