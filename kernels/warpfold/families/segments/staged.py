"""Plans the staged traversal: tiles of whole lines, which share their offsets. staged.cuh has the terms."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.segments import policy
from warpfold.families.segments.layout import INPUT, OUTPUT, Layout, filling_blocks, warps_for
from warpfold.family import Choice
from warpfold.policy import (
    BANK_BYTES,
    BLOCKS_PER_SM,
    LINE_BYTES,
    MAX_THREADS,
    THREADS,
    VECTOR_BYTES,
    bank_passes,
    resident_blocks,
    shared_room,
)
from warpfold.program import WARP, Arena, Divisor, Program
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

_MOST_ITEMS = 0xFFFE  # the lists hold 16 bits an item, and the greatest marks a dropped one


class Tile(NamedTuple):
    lines: int
    width: int  # columns a lane
    across: int  # lanes
    strips: int  # of so many columns


class Copy(NamedTuple):
    piece: int  # elements at once, or 0 if a tile is copied as it lies, or -1 if each of its lines is
    pitch: int  # from line to line in shared memory


def pays(layout: Layout, spec: DeviceSpec) -> bool:
    problem, (lines, row) = layout.problem, layout.lines_and_row
    length = problem.x.shape[problem.axis]
    is_used = abs(layout.item_stride) * length <= policy.STAGED_SPAN_PER_VALUE * row.size * problem.items
    results_lie_along_lines = abs(layout.output_stride) <= abs(lines.inner.strides[OUTPUT])
    sets_suit_a_warp = problem.items <= max(problem.sets, 1) * WARP * policy.LONG_SHARE
    if lines.size == 1 or not (is_used and results_lie_along_lines and sets_suit_a_warp):
        return False
    fills_device = lines.size >= spec.sm_count
    if problem.offsets is None:
        repays_sort = problem.x.size > policy.PRIVATE_ROWS_UP_TO or lines.size > policy.LIGHT_WARPS * spec.sm_count
        return fills_device and repays_sort
    longest = policy.STAGED_SOFTMAX_VALUES if problem.normalises else policy.STAGED_LINE_VALUES
    is_short = problem.items * min(row.size, policy.STAGED_ROW) <= longest
    is_brief = problem.items * row.size <= policy.BRIEF_LINE_VALUES and problem.x.size <= policy.BRIEF_VALUES
    return is_short or is_brief or (fills_device and bool(problem.picks))


def _tile(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], line_bytes: int) -> Tile:
    lines, row = layout.lines_and_row
    fitting = min(policy.STAGED_TILE_BYTES, spec.shared_bytes // BLOCKS_PER_SM) // line_bytes
    fitting = min(fitting, lines.size // (policy.STAGED_TILES_PER_SM * spec.sm_count))
    count = knobs.get("r", max(floor_power_of_two(fitting * row.size) // row.size, 1))
    widest = clamp(floor_power_of_two(policy.STAGED_STATE_BYTES // layout.accumulator_bytes), 1, policy.LANE_ROW)
    busy_warps = min(layout.problem.sets, THREADS // WARP)  # of a strip, at most
    width = knobs.get("v", min(widest, ceil_power_of_two(ceil_div(count * row.size * busy_warps, THREADS))))
    count = min(count, THREADS * width // row.size)
    lanes = ceil_power_of_two(ceil_div(count * row.size, width))
    return Tile(count, width, min(lanes, WARP), ceil_div(lanes, WARP))


def _passes(pitch: int, row: Space, lanes: int, itemsize: int) -> int:
    """Through the banks, when these lanes take one item of neighbouring columns."""
    columns = Space((Axis(WARP, (pitch,)), *row.only(0).axes), (0,))
    return bank_passes(columns.first_offsets(0, lanes), itemsize)


def _padded(least: int, step: int, row: Space, lanes: int, itemsize: int) -> int:
    pitches = range(least, least + ceil_div(LINE_BYTES, itemsize), step)
    return min(pitches, key=lambda pitch: _passes(pitch, row, lanes, itemsize))


def _copy(layout: Layout, below: int, span: int, across: int) -> Copy:
    (lines, row), x = layout.lines_and_row, layout.problem.x
    itemsize, pace = x.dtype.itemsize, lines.inner.strides[INPUT]
    piece = common_width(VECTOR_BYTES // itemsize, span, x.offset // itemsize - below, *lines.strides_of(INPUT))
    lies_together = len(lines.axes) <= 1 and 0 < pace <= span + ceil_div(span, policy.STAGED_GAP_SHARE)
    options, chunk = [Copy(0, pace)] * lies_together, VECTOR_BYTES // itemsize
    if piece * itemsize < BANK_BYTES and span >= policy.STAGED_RUN:
        least = span + chunk * (len(lines.axes) > 1)  # along one axis, all lines get the same skew
        options.append(Copy(-1, _padded(least + (pace - least) % chunk, chunk, row, across, itemsize)))
    while piece * itemsize >= BANK_BYTES or not options:  # narrower pieces would pass through registers
        options.append(Copy(piece, _padded(span, piece, row, across, itemsize)))
        piece //= 2
    return _cheapest(options, row, across, itemsize)


def _flush(layout: Layout, places: Space, tile: Tile) -> Copy:
    """Results leave one by one, unless each tile of them is a run that starts at a 16-byte boundary."""
    (lines, row), results = layout.lines_and_row, layout.problem.results
    slots, itemsize = Space.of([Axis(row.size, (1,))], 1), max(result.dtype.itemsize for result in results)
    is_dense = places.with_axes((*lines.only(OUTPUT).axes, *places.axes)).merged().strides_of(0) == [1]
    starts = (at for result in results for at in (result.offset, tile.lines * places.size * result.dtype.itemsize))
    options = [Copy(0, places.size)] * (is_dense and common_width(VECTOR_BYTES, *starts) == VECTOR_BYTES)
    options.append(Copy(1, _padded(places.size, 1, slots, tile.across, itemsize)))
    return _cheapest(options, slots, tile.across, itemsize)


def _cheapest(options: list[Copy], row: Space, across: int, itemsize: int) -> Copy:
    """The first that leaves few lanes to queue at a bank, or else the one that leaves the fewest."""
    few = policy.STAGED_PASSES_PER_BYTE * itemsize * across // WARP
    return min(options, key=lambda copy: max(_passes(copy.pitch, row, across, itemsize), few))


def plan_staged(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena | None = None, sorted_groups: bool = False
) -> Choice:
    """With `sorted_groups`, a sort has made the offsets and the index, and has checked the groups."""
    problem, (lines, row), itemsize = layout.problem, layout.lines_and_row, layout.problem.x.dtype.itemsize
    length = problem.x.shape[problem.axis]
    if not (0 < length <= _MOST_ITEMS and 0 < problem.items <= _MOST_ITEMS) or row.size > THREADS:
        raise DoesNotFit(f"variant: staged takes lines of 1 to {_MOST_ITEMS} rows, of at most {THREADS} columns")
    line = Space((Axis(length, (layout.item_stride,)), *row.only(INPUT).axes), (0,))
    below, span = -line.in_memory_order(0).origin[0], line.reach(0) + 1
    results = Axis(problem.results[0].shape[problem.axis], (layout.output_stride,))
    places = Space((results, *row.only(OUTPUT).axes), (0,))
    result_sizes = [result.dtype.itemsize for result in problem.results]

    tile = _tile(layout, spec, knobs, span * itemsize + places.size * sum(result_sizes))
    copy = _copy(layout, below, span, tile.across)
    flush = _flush(layout, places, tile)
    result_slots, room = round_up(tile.lines * flush.pitch, VECTOR_BYTES), Arena()
    starts = {
        "bounds_at": room.take(2 * (problem.sets + 1), 1),
        "sources_at": room.take(2 * problem.items * bool(problem.picks), 1),
        "factors_at": room.take(problem.operation.dtype.itemsize * problem.items * bool(problem.weights), 1),
        "values_at": room.take(((tile.lines - 1) * copy.pitch + span) * itemsize + VECTOR_BYTES, 1),
        "results_at": room.take(result_slots * sum(result_sizes), 1),
    }
    if room.size > shared_room(spec):
        raise DoesNotFit(f"variant: {tile.lines} of these lines do not fit in shared memory")

    # Where shared memory leaves room for few blocks, each has more warps.
    per_sm = warps_for(tile.width * layout.accumulator_bytes, policy.STAGED_WARPS_BY_STATE)
    threads = floor_power_of_two(per_sm * WARP // resident_blocks(spec, THREADS, 1, room.size))
    threads, sets = clamp(threads, THREADS, MAX_THREADS), max(problem.sets, 1)
    down = max(problem.items // sets // policy.STAGED_SHARE, threads // (tile.across * tile.strips * sets))
    down = min(knobs.get("y", floor_power_of_two(down)), WARP // tile.across)
    tiles = ceil_div(lines.size, tile.lines)
    rounds = ceil_div(tiles, filling_blocks(spec, per_sm, room.size, threads))

    steps = row_major_strides([axis.size for axis in row.axes])
    in_row = (Axis(size, (strides[INPUT], step)) for (size, strides), step in zip(row.axes, steps, strict=True))
    launch = layout.launch(
        "staged",
        {
            "WIDTH": tile.width,
            "ACROSS": tile.across,
            "DOWN": down,
            "BATCH": policy.STAGED_BATCH,
            "LONG_SHARE": policy.LONG_SHARE,
            "PACKED_RESULTS": not flush.piece,
            "HAS_ROWS": row.size > 1,
            "PIECE": copy.piece,
            "PACKED_ITEMS": layout.item_stride == 1,
            **layout.listing(sorted_groups),
        },
        {
            **starts,
            "lines": lines,
            "row": row,
            "columns": Space((Axis(tile.lines, (copy.pitch, flush.pitch)), *in_row), (0, 0)),
            "places": places.merged(),
            "per_line": Divisor(places.size),
            "pieces": Divisor(span // max(copy.piece, 1)),
            "strips": Divisor(tile.strips),
            "sets_per_round": threads // (tile.strips * tile.across * down),
            "lines_per_tile": tile.lines,
            "below": below,
            "span": span,
            "pitch": copy.pitch,
            "result_pitch": flush.pitch,
            "result_slots": result_slots,
            "checked_before": sorted_groups,
        },
        blocks=ceil_div(tiles, rounds),
        threads=threads,
        shared_bytes=room.size,
        warps_per_sm=per_sm,
    )
    reasons = (
        f"{lines.size} lines share their sets, so a block copies {tile.lines} whole lines at a time to shared memory",
        f"{tile.across} lanes take a set in different columns, and {down} such teams share its items",
    )
    variant = Variant.of("staged", v=tile.width, y=down, r=tile.lines)
    return Choice(variant, Program((launch,), arena.size if arena else 0), reasons)
