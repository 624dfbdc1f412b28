"""Plans reductions by group whose sets lie in each warp's shared memory. shares.cuh has the terms."""

from collections.abc import Mapping
from itertools import product
from operator import mul

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.radix import Dealer, Record
from warpfold.families.segments import policy
from warpfold.families.segments.borrowed import of_scatter, sort_layout
from warpfold.families.segments.layout import INPUT, Layout, filling_blocks, warps_for
from warpfold.family import Choice
from warpfold.policy import SECTOR_BYTES, VECTOR_BYTES
from warpfold.program import WARP, Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant


def plan_private(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    """Each warp keeps every group, for a strip of the columns."""
    problem, columns, itemsize = layout.problem, layout.columns.size, layout.problem.x.dtype.itemsize
    most = min(policy.MAX_PRIVATE_BYTES, spec.shared_bytes // policy.LEAST_PRIVATE_WARPS)
    is_row = 0 < abs(layout.columns.inner.strides[INPUT]) < abs(layout.item_stride)
    width = columns if _lane_holds_row(layout) and problem.sets * _set_bytes(layout, columns) <= most else 1
    width = min(knobs.get("v", width), columns)
    size = _set_bytes(layout, width)
    across = min(ceil_power_of_two(ceil_div(columns, width)), WARP) if is_row else 1
    least = min(across, max(SECTOR_BYTES // (width * itemsize), 1))
    across = knobs.get("x", clamp(floor_power_of_two(policy.PRIVATE_BYTES // (problem.sets * size)), least, across))
    copies = floor_power_of_two(knobs.get("c", most // 2 // (problem.sets * across * size)))
    copies = min(copies, WARP // across)
    keys = problem.sets * across * copies
    if keys * size > most:
        raise DoesNotFit(f"variant: {problem.sets} groups of {across * width} columns do not fit in shared memory")

    strips, batch = ceil_div(columns, across * width), WARP // across * policy.PRIVATE_LOADS
    resident = filling_blocks(spec, _warps_per_sm(layout, width), keys * size, WARP)
    pieces = knobs.get("s", clamp(problem.items // (policy.ITEMS_PER_GROUP * problem.sets), 1, resident // strips or 1))
    piece = round_up(ceil_div(problem.items, pieces), batch)
    pieces, cells = ceil_div(problem.items, piece), problem.sets * across * width
    shared: dict[str, Field] = {
        "groups": problem.sets,
        "columns": across * width,
        "strips": Divisor(strips),
        "piece": Divisor(piece),
        "parts_at": 0,
        "checked_before": False,
    }
    sharers = min(pieces, ceil_div(cells * WARP, policy.THREADS))
    launches = _launches(layout, None, shared, width, across, copies, strips * pieces, strips * sharers * (pieces > 1))
    program = Program(launches, (pieces > 1) * pieces * strips * cells * layout.set_bytes)
    reason = f"each warp keeps {copies} copies of {cells} sets in shared memory, so nothing is sorted"
    return Choice(Variant.of("private", v=width, x=across, c=copies, s=pieces), program, (reason,))


def plan_dealt(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    """The items are dealt by the high bits of their groups, until a warp can keep all of a bucket's."""
    problem, columns, x = layout.problem, layout.columns.size, layout.problem.x
    if not _lane_holds_row(layout) or problem.sets < 2:
        raise DoesNotFit(f"variant: dealt takes two groups or more, in rows of up to {VECTOR_BYTES} bytes")
    size, arena = _set_bytes(layout, columns), Arena()
    shifts = _shifts(layout, spec, knobs)
    groups = 1 << shifts[-1]
    if groups * size > spec.shared_bytes // policy.LEAST_PRIVATE_WARPS:
        raise DoesNotFit(f"variant: buckets of {groups} groups do not fit in shared memory")

    scatter, word = sort_layout(layout, carries=True), layout.index_bytes
    steps = (range(axis.size) for axis in layout.columns.axes)
    offsets = tuple(sum(map(mul, at, layout.columns.strides_of(INPUT))) for at in product(*steps))
    key_bytes = 2 if shifts[0] <= 16 else word
    record = Record(key_bytes, x.dtype.itemsize, offsets, problem.operation.needs_coordinates, word)
    dealer = Dealer(scatter, spec, scatter.cells(()), record, arena)
    dealt = None
    for above, shift in zip([None, *shifts], shifts, strict=False):
        dealt = dealer.deal(dealt, shift, 1 << above - shift if above else ceil_div(problem.sets, 1 << shift))
        dealt = dealt._replace(buckets=ceil_div(problem.sets, 1 << shift))
    assert dealt

    room = groups * size + record.room_bytes(policy.PRIVATE_LOADS)
    resident = filling_blocks(spec, _warps_per_sm(layout, columns), room, WARP)
    # Pieces fill the device once. Where buckets alone come near that, the pieces of a busy one must end among them.
    pieces = resident - dealt.buckets if dealt.buckets <= resident // 4 else policy.PIECES_PER_WARP * resident
    piece = max(ceil_div(problem.items, pieces), policy.ITEMS_PER_GROUP * groups)
    piece = round_up(ceil_div(problem.items, knobs["s"]) if "s" in knobs else piece, WARP * policy.PRIVATE_LOADS)
    stretches = ceil_div(problem.items, piece)
    shared: dict[str, Field] = {
        **dealt.fields(piece),
        "groups": groups,
        "columns": columns,
        "parts_at": dealer.take(2 * stretches * groups * columns, layout.set_bytes),
        "checked_before": True,
    }
    launches = _launches(layout, record, shared, columns, 1, 1, dealt.tasks(piece), stretches - 1)
    reasons = (
        f"the items are dealt into {dealt.buckets} buckets of {groups} groups, in {len(shifts)} radix passes",
        f"a warp then keeps a bucket's sets in shared memory, and takes up to {piece} of its items",
    )
    program = Program((*of_scatter(dealer.launches, problem), *launches), arena.size)
    return Choice(Variant.of("dealt", g=groups, s=stretches), program, reasons)


def _shifts(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> list[int]:
    """For each pass, the bits of a group that are left below its digit."""
    problem, size = layout.problem, _set_bytes(layout, layout.columns.size)
    bits = (problem.sets - 1).bit_length()

    def fitting(room: int) -> int:
        return floor_power_of_two(room // size).bit_length() - 1

    most = fitting(min(policy.MAX_DEALT_BYTES, spec.shared_bytes // policy.LEAST_PRIVATE_WARPS))
    passes = max(ceil_div(bits - most, policy.DEALT_DIGIT_BITS), 1)
    # A small problem has small buckets, since each warp clears and writes its own.
    usual = min(policy.PRIVATE_BYTES, problem.items * size // (spec.sm_count * policy.LIGHT_WARPS))
    left = clamp(fitting(max(usual, WARP * size)), min(bits - passes * policy.DEALT_DIGIT_BITS, most), most)
    left = clamp(knobs["g"].bit_length() - 1 if "g" in knobs else left, 1, max(bits - 1, 1))
    passes = max(ceil_div(bits - left, policy.DEALT_DIGIT_BITS), 1)
    return [left + (bits - left) * later // passes for later in reversed(range(passes))]


def _lane_holds_row(layout: Layout) -> bool:
    columns = layout.columns.size
    is_narrow = columns * layout.problem.x.dtype.itemsize <= VECTOR_BYTES
    return columns == 1 or (is_narrow and columns * layout.accumulator_bytes <= policy.LANE_ROW_STATE_BYTES)


def _set_bytes(layout: Layout, width: int) -> int:
    """At least the size of `Sets<width>`."""
    grain = layout.set_bytes - round_up(layout.accumulator_bytes, 4)
    return round_up(width * layout.accumulator_bytes, grain) + grain


def _warps_per_sm(layout: Layout, width: int) -> int:
    state = width * layout.accumulator_bytes
    return policy.LIGHT_WARPS if state <= policy.LIGHT_STATE_BYTES else warps_for(state)


def _launches(
    layout: Layout,
    record: Record | None,
    shared: Mapping[str, Field],
    width: int,
    across: int,
    copies: int,
    tasks: int,
    finishers: int,
) -> tuple[Launch, ...]:
    groups = shared["groups"]
    assert isinstance(groups, int)
    keys = groups * across * copies
    constants = {"DEALT": bool(record), **(record.constants if record else {"RECORD_WORDS": 1, "KEY_BYTES": 4})}
    accumulate = layout.launch(
        "private",
        {
            **constants,
            "WIDTH": width,
            "LOADS": policy.PRIVATE_LOADS,
            "KEY_BITS": (copies * across < WARP) * max((keys - 1).bit_length(), 1),
            "VALUES_AT": record.values_at if record else 0,
            "ORIGIN_AT": record.origin_at * record.has_origin if record else 0,
        },
        {**shared, "log2_across": across.bit_length() - 1, "log2_copies": copies.bit_length() - 1},
        blocks=tasks,
        threads=WARP,
        shared_bytes=keys * _set_bytes(layout, width),
        warps_per_sm=_warps_per_sm(layout, width),
    )
    per_sm = warps_for(layout.accumulator_bytes)
    finish = layout.launch("private_finish", constants, shared, blocks=finishers, warps_per_sm=per_sm)
    return (accumulate, finish) if finishers else (accumulate,)
