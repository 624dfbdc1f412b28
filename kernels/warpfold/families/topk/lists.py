"""Plans the kernel for a small k, whose threads keep sorted lists in registers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import hypot, inf
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import INPUT, VALUES, Layout, Reading
from warpfold.families.topk.stage import Stage, cut_into_pieces, writing_cost
from warpfold.policy import LINE_BYTES, THREADS, filling_blocks, shared_room
from warpfold.program import WARP, Arena, Divisor
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant, powers_of_two

SORTING_STEPS = {1: 0, 2: 1, 4: 5, 8: 19, 16: 63}  # in Batcher's network, by the length of a run


class Shape(NamedTuple):
    cost: float  # of a row
    reading: Reading
    lanes: int
    loads: int
    second_loads: int  # 0 for no delegates
    per_piece: int


def keeps_up_with_reads(layout: Layout) -> bool:
    return _list_bytes(layout) <= policy.QUICK_LIST_BYTES


def cost(layout: Layout, spec: DeviceSpec) -> float:
    """Of a row."""
    if not _fits(layout):
        return inf
    work = min(_shapes(layout, spec, {})).cost + layout.k * policy.RESULT_COST
    if layout.k <= policy.SHORT_LIST:
        work *= policy.SHORT_LIST_SHARE
    elif _list_bytes(layout) > policy.LIGHT_LIST_BYTES:
        work *= policy.HEAVY_LIST_PENALTY
    return hypot(work, layout.k * writing_cost(layout.places))


def plan_lists(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    if not _fits(layout):
        raise DoesNotFit(f"variant: lists of {layout.k} keys do not fit in registers")
    shape = min(_shapes(layout, spec, knobs), default=None)
    if shape is None:
        raise DoesNotFit("variant: it has more lanes than a block, or more loads than fit in registers")
    _, reading, lanes, loads, second_loads, per_piece = shape
    k, size, rows, threads = layout.k, ceil_power_of_two(layout.k), layout.rows.size, _threads(layout, spec)
    per_block, pieces = threads // lanes, ceil_div(reading.vectors, per_piece)
    is_even = loads == 1 or (not reading.ragged and pieces == 1 and reading.vectors % (lanes * loads) == 0)
    is_even &= second_loads <= 1 or (pieces == 1 and k < reading.vectors and k % (lanes * second_loads) == 0)
    places_first = pieces > 1 or layout.places_first
    # Stores that are near enough to coalesced need no turn through shared memory.
    writes_own = lanes == 1 and (k == 1 or k == layout.rows.inner.strides[VALUES] == 2 or (k <= 8 and not places_first))

    to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 else None
    pitch = threads + max(1, WARP // size)  # so that neighbouring results lie in different banks
    registers = (size + min(size, 16)) * layout.key_bytes // 4 + loads * _registers(layout, reading) + 24
    registers += size // 2 if lanes > 1 else 0  # to merge
    registers += 8 if reading.ragged and not reading.packed and layout.itemsize < 4 else 0  # to pad and pack them
    launch = layout.launch(
        "lists",
        reading,
        {
            "K": size,
            "LOADS": loads,
            "SECOND_LOADS": max(second_loads, 1),
            "DELEGATES": second_loads > 0,
            "CUT": pieces > 1,
            "ALONE": lanes == 1,
            "ONCE": per_piece <= lanes * loads,
            "EVEN": is_even,
            "WRITES_OWN": writes_own,
        },
        {
            "pieces": pieces,
            "per_piece": per_piece,
            "log2_lanes": lanes.bit_length() - 1,
            "log2_across": min(ceil_power_of_two(layout.neighbours), WARP, per_block).bit_length() - 1,
            "log2_per_block": per_block.bit_length() - 1,
            "pitch": pitch,
            "places": Divisor(k),
            "places_first": places_first,
        },
        to=to,
        blocks=ceil_div(rows * pieces, per_block),
        threads=threads,
        per_sm=clamp(256 // registers, 1, 4),
        shared_bytes=0 if writes_own and not second_loads else size * pitch * layout.key_bytes,
    )
    reasons = [f"{lanes} lanes a row each keep their best {size} in registers"]
    if second_loads:
        reasons.append(f"each vector of {reading.width} counts as its best value, and the best {k} are read again")
    variant = Variant.of("lists", v=reading.width, u=loads, l=lanes, d=int(second_loads > 0), s=pieces)
    return Stage(launch, to, pieces, variant, reasons)


def _list_bytes(layout: Layout) -> int:
    return ceil_power_of_two(layout.k) * layout.key_bytes


def _fits(layout: Layout) -> bool:
    return layout.k <= policy.LONGEST_LIST and _list_bytes(layout) <= policy.LIST_BYTES


def _threads(layout: Layout, spec: DeviceSpec) -> int:
    """So that the lists of several blocks fit in an SM's shared memory."""
    return clamp(floor_power_of_two(shared_room(spec) // 4 // _list_bytes(layout)), WARP, THREADS)


def _registers(layout: Layout, reading: Reading) -> int:
    """Of one vector in flight."""
    return ceil_div(reading.width * layout.itemsize, 4) if reading.packed else reading.width * layout.rank_bytes // 4


def _shapes(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Iterator[Shape]:
    """Each way to read a row that the knobs allow, with lanes enough to fill the device."""
    threads, rows = _threads(layout, spec), layout.rows.size
    resident = filling_blocks(spec) * threads
    most_lanes = max(threads // min(ceil_power_of_two(layout.neighbours), WARP), 1)
    least_lanes = min(ceil_power_of_two(ceil_div(resident // 2, rows)), most_lanes)

    def options(knob: str, own: Sequence[int]) -> Sequence[int]:
        return (knobs[knob],) if knob in knobs else own

    for width in options("v", powers_of_two(1, min(policy.MOST_VECTOR_BYTES // layout.itemsize, 16))):
        reading = layout.reading(width)
        useful = floor_power_of_two(reading.vectors)
        own_lanes = powers_of_two(min(least_lanes, useful), min(max(least_lanes, WARP), most_lanes, useful))
        for lanes, delegates in product(options("l", own_lanes), options("d", (0, 1))):
            if lanes > threads:
                continue
            per_piece = cut_into_pieces(layout, reading, resident // lanes, threads // lanes, knobs.get("s"))
            pieces, with_keys = ceil_div(reading.vectors, per_piece), max(policy.MOST_BATCH_KEYS // width, 1)
            in_flight = max(policy.MOST_BATCH_BYTES // 4 // _registers(layout, reading), 1)
            most = min(in_flight if delegates else with_keys, policy.MOST_LOADS)
            second_loads = min(ceil_div(layout.k, lanes), with_keys, policy.MOST_LOADS) if delegates else 0
            for loads in options("u", range(1, most + 1)):
                cost = _pass_cost(layout, reading, lanes, loads, per_piece, delegates=bool(delegates))
                if delegates:
                    cost += _pass_cost(layout, reading, lanes, second_loads, layout.k, scattered=True)
                if loads <= 2 * most:
                    yield Shape(pieces * cost, reading, lanes, loads, second_loads, per_piece)


def _pass_cost(
    layout: Layout,
    reading: Reading,
    lanes: int,
    loads: int,
    vectors: int,
    *,
    delegates: bool = False,
    scattered: bool = False,
) -> float:
    """Of taking so many vectors into the lanes' lists, and merging those."""
    size, width = ceil_power_of_two(layout.k), reading.width
    order, keys = policy.ORDER_COSTS[layout.key_bytes], loads if delegates else loads * width
    run, merge = min(size, 16), size * (size.bit_length() - 1) / 2
    ordering = order * (keys * (SORTING_STEPS[run] / run + 0.5) + ceil_div(keys, run) * merge)

    # A warp's load touches a line for each of its rows, unless they are close; and more, if a row's lanes are not.
    apart = abs(layout.rows.inner.strides[INPUT]) * layout.itemsize
    along = lanes * width * abs(layout.step) * layout.itemsize
    if layout.neighbours > 1:
        across = max(min(ceil_power_of_two(layout.neighbours), WARP), WARP // lanes)
        lines: float = WARP if scattered else 1 + layout.lines(layout.rows, across, width)
    else:
        lines = (
            WARP / lanes * min(apart / LINE_BYTES or 1, lanes if scattered else clamp(along // LINE_BYTES, 1, lanes))
        )
    requests = layout.requests(reading)
    vector = policy.VECTOR_COST + requests * (1 + policy.LINE_COST * lines) + delegates * width * policy.BEST_COST
    batch = policy.BATCH_COST + loads * vector + keys * (policy.KEY_COST + 2 * reading.ragged) + ordering
    merging = (lanes - 1) * (order * (size / 2 + merge) + 3 * size) + (lanes.bit_length() - 1) * lanes * 8
    return ceil_div(vectors, lanes * loads) * lanes * batch + merging + lanes * policy.BATCH_COST
