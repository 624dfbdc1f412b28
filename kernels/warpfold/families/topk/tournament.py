"""Plans the kernel for short rows, in which a thread plays a row's tournament in shared memory."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from math import hypot, inf
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import INDICES, INPUT, VALUES, Layout, Reading
from warpfold.families.topk.stage import Stage, writing_cost
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    register_budget,
    resident_blocks,
    shared_room,
)
from warpfold.program import WARP, Arena
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, round_up, row_major_strides
from warpfold.tiles import Tiles, order_in, tile_extents
from warpfold.variant import DoesNotFit, Variant, powers_of_two

SLOT = 3  # one more operand: where a result waits in shared memory


class Tile(NamedTuple):
    """A block's rows, and how their results are written."""

    extents: list[int]
    box: Space  # of rows
    places: Space  # of a round's results, in the output's order; the last operand is the place in a row
    slot_step: int
    per_round: int
    writes_own: bool
    log2_between_gaps: int

    @property
    def pitch(self) -> int:
        return ceil_power_of_two(self.box.size)


class Shape(NamedTuple):
    cost: float  # of a row
    reading: Reading
    lanes: int
    loads: int
    tile: Tile


def cost(layout: Layout, spec: DeviceSpec) -> float:
    return min((shape.cost for shape in _shapes(layout, spec, {})), default=inf)


def plan_tournament(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    shape = min(_shapes(layout, spec, knobs), key=lambda shape: shape.cost, default=None)
    if shape is None:
        raise DoesNotFit(f"variant: a block cannot hold that many rows of {layout.length} values, or their lanes")
    _, reading, lanes, loads, tile = shape
    tiles, (leaves_at, results_at, shared_bytes) = Tiles.of(layout.rows, tile.extents), _storage(layout, reading, tile)
    has_rounds = tile.per_round < layout.k
    launch = layout.launch(
        "tournament",
        reading,
        {
            "PITCH": tile.pitch,
            "LOADS": loads,
            "LEVELS": _levels(reading),
            "WRITES_OWN": tile.writes_own,
            "ROUNDS": has_rounds,
        },
        {
            **tiles.fields,
            "box": tile.box,
            "places": tile.places.only(VALUES, INDICES, SLOT if has_rounds else VALUES).merged(),
            "rows_of_places": tile.places.only(INPUT).merged(),
            "per_round": tile.per_round,
            "vectors": reading.vectors,
            "log2_lanes": lanes.bit_length() - 1,
            "log2_across": _across(layout, tile, lanes).bit_length() - 1,
            "first_leaf": leaves_at // layout.itemsize,
            "first_result": results_at // layout.key_bytes,
            "slot_step": tile.slot_step,
            "log2_between_gaps": tile.log2_between_gaps,
        },
        to=None,
        blocks=tiles.size,
        threads=tile.pitch * lanes,
        per_sm=BLOCKS_PER_SM,
        shared_bytes=shared_bytes,
    )
    reasons = [
        f"a block ranks {tile.box.size} rows into shared memory, with {lanes} lanes each",
        f"a thread draws a row's results from a tournament among its {reading.vectors} vectors of {reading.width}",
    ]
    variant = Variant.of("tournament", v=reading.width, u=loads, l=lanes, r=tile.pitch)
    return Stage(launch, None, 1, variant, reasons)


def _shapes(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Iterator[Shape]:
    """Each that the knobs allow and a block can hold."""

    def options(knob: str, low: int, high: int) -> tuple[int, ...]:
        return (knobs[knob],) if knob in knobs else powers_of_two(min(low, high), high)

    if layout.length * layout.itemsize * policy.LEAST_PLAYERS > shared_room(spec):
        return
    widest = min(policy.MOST_VECTOR_BYTES // layout.itemsize, 16, ceil_power_of_two(layout.length))
    readings = [layout.reading(width) for width in options("v", policy.LEAST_LEAF, widest)]
    for most in options("r", policy.LEAST_PLAYERS, THREADS):
        tile = _tile(layout, most)
        for reading, lanes in product(readings, options("l", ceil_div(WARP, tile.pitch), THREADS // tile.pitch)):
            shared_bytes = _storage(layout, reading, tile)[-1]
            if shared_bytes > shared_room(spec) or not WARP <= tile.pitch * lanes <= MAX_THREADS:
                continue
            per_lane = ceil_div(reading.vectors, lanes)
            in_flight = reading.width * (layout.itemsize if reading.packed else max(layout.itemsize, 2))
            loads = knobs.get("u", ceil_div(per_lane, ceil_div(per_lane, clamp(BYTES_IN_FLIGHT // in_flight, 1, 4))))
            blocks = resident_blocks(spec, tile.pitch * lanes, register_budget(BLOCKS_PER_SM), shared_bytes)
            shape = Shape(0, reading, lanes, loads, tile)
            yield shape._replace(cost=_cost(layout, spec, shape, blocks))


def _cost(layout: Layout, spec: DeviceSpec, shape: Shape, blocks: int) -> float:
    """Instructions, loads and waiting overlap in part. An SM holds `blocks` blocks."""
    _, reading, lanes, loads, tile = shape
    order, width, k = policy.ORDER_COSTS[layout.key_bytes], reading.width, layout.k
    batches, tiles = ceil_div(reading.vectors, lanes * loads), Tiles.of(layout.rows, tile.extents).size
    entering = policy.ENTRY_COST + order + width * (order / 2 + 2 + 2 * (not reading.packed))
    helping = policy.LANE_COST + batches * loads * entering + k * policy.RESULT_COST / lanes
    playing = k * (policy.PLAY_COST + width * (order + 1) + _levels(reading) * (order + 4))
    instructions = policy.INTEGER_SHARE * (tile.pitch * lanes * helping + round_up(tile.box.size, WARP) * playing)

    lines = layout.lines(tile.box, _across(layout, tile, lanes), width)
    loading = reading.vectors * tile.box.size * layout.requests(reading) * (lines + 2) * policy.TILE_LINE_COST

    waiting = (helping + playing) * policy.LONE_COST + batches * policy.TRIP_COST
    in_step = min(blocks, ceil_div(tiles, spec.sm_count))
    per_tile = hypot(instructions, policy.BLOCK_COST, loading, waiting / in_step)
    return hypot(per_tile * max(tiles, spec.sm_count) / layout.rows.size, writing_cost(tile.places) * k)


def _levels(reading: Reading) -> int:
    return max((reading.vectors - 1).bit_length(), 1)


def _across(layout: Layout, tile: Tile, lanes: int) -> int:
    """Rows that neighbouring threads read. Eight keep the stores of their vectors out of each other's banks."""
    return min(WARP if layout.neighbours >= WARP // 2 else max(WARP // lanes, LINE_BYTES // VECTOR_BYTES), tile.pitch)


def _storage(layout: Layout, reading: Reading, tile: Tile) -> tuple[int, int, int]:
    """Where in shared memory the matches end, the vectors, and the results with their gaps."""
    matches = round_up((reading.vectors + 1) * tile.pitch * layout.key_bytes, VECTOR_BYTES)
    leaves = matches + round_up(reading.vectors * tile.pitch * reading.width * layout.itemsize, VECTOR_BYTES)
    slots = 0 if tile.writes_own else tile.places.size + (tile.places.size >> tile.log2_between_gaps)
    return matches, leaves, leaves + slots * layout.key_bytes


def _tile(layout: Layout, most: int) -> Tile:
    rows, k = layout.rows, layout.k
    read_step, written_step = rows.inner.strides[INPUT], min(map(abs, rows.strides_of(VALUES)), default=0)

    def input_loses_more(read: int, written: int) -> bool:
        """A row's values each end a run, unless they lie within one. That wastes part of a sector, or of a line."""
        read_ends = 1 if abs(layout.step) <= read * read_step else layout.length
        written_ends = 1 if abs(layout.steps[VALUES]) <= written * written_step else k
        return read_ends * SECTOR_BYTES * written >= written_ends * LINE_BYTES * read

    extents = tile_extents(rows, VALUES, most, input_loses_more)
    axes = [axis.every(1, extent) for axis, extent in zip(rows.axes, extents, strict=True)]
    in_input_order = Space(tuple(axes), (0, 0, 0))
    # Stores that are near enough to coalesced need no turn through shared memory.
    writes_own = in_input_order.only(VALUES).merged().inner.size >= WARP // 2 and rows.inner.strides[VALUES] == 1
    per_round = k if writes_own or k <= policy.MOST_WAITING else WARP
    axes.append(Axis(per_round, (0, *layout.steps[VALUES:])))
    order = order_in(axes, VALUES)
    slots = dict(zip(order, row_major_strides([axes[i].size for i in order]), strict=True))
    box = in_input_order.with_operand([slots[i] for i in range(len(extents))]).merged()
    places = Space(tuple(axes[i] for i in order), (0, 0, 0)).with_operand([int(i == len(extents)) for i in order])
    return Tile(extents, box, places, slots[len(extents)], per_round, writes_own, _log2_between_gaps(layout, box))


def _log2_between_gaps(layout: Layout, box: Space) -> int:
    """Whichever keeps neighbouring rows' results out of each other's banks best. At 31 there is no gap."""
    per_pass = LINE_BYTES // layout.key_bytes
    slots = set(box.first_offsets(SLOT, per_pass))
    return min((31, *range(3, 10)), key=lambda n: max(Counter((at + (at >> n)) % per_pass for at in slots).values()))
