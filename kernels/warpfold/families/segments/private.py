"""Plans reductions by group whose sets lie in each warp's shared memory. shares.cuh has the terms."""

from collections.abc import Mapping
from itertools import product
from math import isqrt
from operator import mul
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.radix import MAX_DIGIT_BITS, NO_RECORD, Dealer, Record
from warpfold.families.segments import policy
from warpfold.families.segments.borrowed import of_scatter, sort_layout
from warpfold.families.segments.layout import INPUT, Layout, filling_blocks, warps_for
from warpfold.family import Choice
from warpfold.policy import SECTOR_BYTES, VECTOR_BYTES
from warpfold.program import WARP, Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant, powers_of_two


class Warp(NamedTuple):
    """What each warp keeps: for each of `groups`, `copies` of the sets of `across` lanes of `width` columns."""

    layout: Layout
    record: Record
    groups: int
    across: int = 1
    copies: int = 1

    @property
    def width(self) -> int:
        return len(self.record.columns)

    @property
    def sets(self) -> int:
        return self.groups * self.across * self.width

    @property
    def keys(self) -> int:
        return round_up(self.groups * self.across * self.copies, 4)  # which keeps each array of the shelf aligned

    @property
    def key_bits(self) -> int:
        """0 if no two lanes can meet."""
        return (self.copies * self.across < WARP) * max((self.groups * self.across * self.copies - 1).bit_length(), 1)

    @property
    def loads(self) -> int:
        return policy.PRIVATE_LOADS // (1 if self.record.size <= policy.LIGHT_RECORD_BYTES else 2)

    @property
    def stack_bytes(self) -> int:
        batch = max(self.loads * WARP * self.record.size, self.record.room_bytes(self.loads))
        return round_up(bool(self.key_bits) * (WARP * self.record.size + batch), VECTOR_BYTES)

    @property
    def shared_bytes(self) -> int:
        return self.stack_bytes + (self.keys + bool(self.key_bits) * WARP) * _set_bytes(self.layout, self.width)

    @property
    def per_sm(self) -> int:
        state = self.width * self.layout.accumulator_bytes
        return next((warps for most, warps in policy.PRIVATE_WARPS.items() if state <= most), warps_for(state))

    @property
    def part_bytes(self) -> int:
        return round_up(self.sets, 4) * _set_bytes(self.layout, 1)

    def check_fit(self, spec: DeviceSpec) -> None:
        size = _set_bytes(self.layout, self.width)
        if size > policy.MAX_SET_BYTES or self.keys * size > _most_bytes(spec):
            columns = self.across * self.width
            raise DoesNotFit(f"variant: {self.groups} groups of {columns} columns do not fit in shared memory")

    def chunks(self, spec: DeviceSpec, items: int, strips: int = 1) -> int:
        """Enough to fill the device, unless their parts would cost more than they save of a warp's steps."""
        steps = ceil_div(items * self.across, WARP)
        worth = policy.STEP_AS_BYTES if self.key_bits else policy.STEP_AS_BYTES // 3
        balanced = isqrt(steps * worth // (strips * (self.part_bytes + policy.BLOCK_AS_BYTES)))
        filling = max(filling_blocks(spec, self.per_sm, self.shared_bytes, WARP) // strips, 1)
        return 1 if steps * worth <= policy.LAUNCH_AS_BYTES else clamp(balanced, 1, filling)

    def launches(self, fields: Mapping[str, Field], is_dealt: bool, blocks: int, finishers: int) -> tuple[Launch, ...]:
        layout, record = self.layout, self.record
        fields = {
            **fields,
            "groups": self.groups,
            "width": self.width,
            "part_sets": round_up(self.sets, 4),
            "log2_across": self.across.bit_length() - 1,
        }
        accumulate = layout.launch(
            "private",
            {
                **record.constants,
                "DEALT": is_dealt,
                "WIDTH": self.width,
                "LOADS": self.loads,
                "KEY_BITS": self.key_bits,
                "VALUES_AT": record.values_at,
                "ORIGIN_AT": record.origin_at * record.has_origin,
                "STACK_BYTES": self.stack_bytes,
            },
            {**fields, "keys": self.keys, "log2_copies": self.copies.bit_length() - 1},
            blocks=blocks,
            threads=WARP,
            shared_bytes=self.shared_bytes,
            warps_per_sm=self.per_sm,
        )
        constants, per_sm = {**NO_RECORD.constants, "DEALT": is_dealt}, warps_for(layout.accumulator_bytes)
        has_many_parts = blocks >= policy.MANY_PARTS * finishers and layout.set_bytes <= policy.LIGHT_SET_BYTES
        threads = policy.WIDE_FINISH_THREADS if has_many_parts else policy.THREADS
        finish = layout.launch(
            "private_finish", constants, fields, blocks=finishers, threads=threads, warps_per_sm=per_sm
        )
        return (accumulate, finish) if finishers else (accumulate,)


def _width(layout: Layout, spec: DeviceSpec) -> int:
    """A lane takes a narrow row whole, and of long lines a few, which then share the work of finding their sets."""
    if lane_keeps_row(layout, spec):
        return layout.columns.size
    if has_rows(layout) or layout.problem.x.size <= policy.PRIVATE_ROWS_UP_TO:
        return 1
    # A copy for each lane is worth more still.
    widths = powers_of_two(1, clamp(policy.LANE_ROW_STATE_BYTES // layout.accumulator_bytes, 1, policy.LANE_ROW))
    fitting = ([one for one in widths if _fits(layout, spec, one, copies)] for copies in (WARP, 1))
    return max(next(filter(None, fitting), [1]))


def plan_private(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    """Each warp keeps every group, for a strip of the columns."""
    problem, columns, itemsize = layout.problem, layout.columns.size, layout.problem.x.dtype.itemsize
    most = _most_bytes(spec)
    width = min(knobs.get("v", _width(layout, spec)), columns)
    size = problem.sets * _set_bytes(layout, width)
    across = min(ceil_power_of_two(ceil_div(columns, width)), WARP) if has_rows(layout) else 1
    least = min(across, max(SECTOR_BYTES // (width * itemsize), 1))
    across = knobs.get("x", clamp(floor_power_of_two(policy.PRIVATE_BYTES // size), least, across))
    copies = WARP if size * WARP <= most else floor_power_of_two(policy.PRIVATE_BYTES // (across * size))
    copies = min(knobs.get("c", copies), WARP // across)
    warp = Warp(layout, _record(layout, 2, (0,) * width), problem.sets, across, copies)
    warp.check_fit(spec)

    strips = ceil_div(columns, across * width)
    # Fusing a key for each lane takes about a step, so copies pay only in chunks that have more items than keys.
    if "c" not in knobs and problem.items * across < warp.keys * warp.chunks(spec, problem.items, strips):
        warp = warp._replace(copies=1)
    chunk = round_up(ceil_div(problem.items, knobs.get("s", warp.chunks(spec, problem.items, strips))), WARP // across)
    chunks = ceil_div(problem.items, chunk)
    fields: dict[str, Field] = {"buckets": strips, "bucket_cost": 0, "chunk": Divisor(chunk), "parts_at": 0}
    sharers = (chunks > 1) * min(chunks, warp.sets, max(warp.sets // policy.SETS_PER_FINISHER, WARP))
    launches = warp.launches(fields, False, strips * chunks, strips * sharers)
    program = Program(launches, (chunks > 1) * chunks * strips * warp.part_bytes)
    reason = f"each warp keeps {warp.copies} copies of {warp.sets} sets in shared memory, so nothing is sorted"
    return Choice(Variant.of("private", v=width, x=across, c=warp.copies, s=chunks), program, (reason,))


def plan_dealt(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    """The items are dealt by the high bits of their groups, until a warp can keep all of a bucket's."""
    problem, columns, arena = layout.problem, layout.columns, Arena()
    if not lane_holds_row(layout) or problem.sets <= 4:
        raise DoesNotFit(f"variant: dealt takes over four groups, in rows of up to {VECTOR_BYTES} bytes")
    shifts = _shifts(layout, spec, knobs)
    coordinates = product(*(range(axis.size) for axis in columns.axes))
    offsets = tuple(sum(map(mul, at, columns.strides_of(INPUT))) for at in coordinates)
    record = _record(layout, 2 if shifts[0] <= 16 else layout.index_bytes, offsets)
    if record.keys_apart and shifts[0] <= 8:
        record = record._replace(key_bytes=1)
    warp = Warp(layout, record, 1 << shifts[-1])
    warp.check_fit(spec)

    scatter = sort_layout(layout, carries=True)
    dealer, dealt = Dealer(scatter, spec, scatter.cells(()), warp.record, arena), None
    for above, shift in zip([None, *shifts], shifts, strict=False):
        buckets = ceil_div(problem.sets, 1 << shift)
        dealt = dealer.deal(dealt, shift, 1 << above - shift if above else buckets)._replace(buckets=buckets)
    assert dealt

    cost = warp.groups // policy.GROUPS_PER_ITEM
    path = problem.items + dealt.buckets * cost
    chunk = ceil_div(path, knobs.get("s", warp.chunks(spec, path)))
    chunks = ceil_div(path, chunk)
    fields: dict[str, Field] = {
        **dealt._asdict(),
        "chunk": Divisor(chunk),
        "bucket_cost": cost,
        "parts_at": dealer.take((chunks > 1) * (chunks + min(chunks, dealt.buckets)), warp.part_bytes),
    }
    if not layout.wide and arena.size >= VECTOR_BYTES << 32:
        raise DoesNotFit("variant: the dealt rows would take more scratch than 32 bits can address")
    launches = (*of_scatter(dealer.launches, problem), *warp.launches(fields, True, chunks, chunks - 1))
    reasons = (
        f"the items are dealt into {dealt.buckets} buckets of {warp.groups} groups, in {len(shifts)} radix passes",
        f"{chunks} warps then take equal chunks, and keep a bucket's sets in shared memory",
    )
    return Choice(Variant.of("dealt", g=warp.groups, s=chunks), Program(launches, arena.size), reasons)


def _record(layout: Layout, key_bytes: int, columns: tuple[int, ...]) -> Record:
    problem = layout.problem
    return Record(key_bytes, problem.x.dtype.itemsize, columns, problem.operation.needs_coordinates, layout.index_bytes)


def _shifts(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> list[int]:
    """For each pass, the bits of a group that are left below its digit."""
    columns, bits = layout.columns.size, (layout.problem.sets - 1).bit_length()
    room = min(policy.MAX_BUCKET_BYTES, _most_bytes(spec))
    most = floor_power_of_two(room // _set_bytes(layout, columns)).bit_length() - 1
    passes = ceil_div(bits - most, MAX_DIGIT_BITS)
    usual = policy.BUCKET_BITS if columns == 1 else policy.ROW_BUCKET_BITS
    left = min(max(usual, bits - max(passes, 1) * policy.USUAL_DIGIT_BITS), most)
    left = clamp(knobs["g"].bit_length() - 1 if "g" in knobs else left, 2, bits - 1)
    passes = ceil_div(bits - left, MAX_DIGIT_BITS)
    return [left + (bits - left) * later // passes for later in reversed(range(passes))]


def has_rows(layout: Layout) -> bool:
    """Whether neighbouring columns lie closer than neighbouring items, or items are broadcast."""
    return not layout.item_stride or 0 < abs(layout.columns.inner.strides[INPUT]) < abs(layout.item_stride)


def lane_holds_row(layout: Layout) -> bool:
    columns = layout.columns.size
    is_narrow = columns * layout.problem.x.dtype.itemsize <= VECTOR_BYTES
    return columns == 1 or (is_narrow and columns * layout.accumulator_bytes <= policy.LANE_ROW_STATE_BYTES)


def lane_keeps_row(layout: Layout, spec: DeviceSpec) -> bool:
    """With no dealing, so for every group."""
    return lane_holds_row(layout) and _fits(layout, spec, layout.columns.size)


def _fits(layout: Layout, spec: DeviceSpec, width: int, copies: int = 1) -> bool:
    return copies * layout.problem.sets * _set_bytes(layout, width) <= _most_bytes(spec)


def _most_bytes(spec: DeviceSpec) -> int:
    return min(policy.MAX_PRIVATE_BYTES, spec.shared_bytes // policy.LEAST_PRIVATE_WARPS)


def _set_bytes(layout: Layout, width: int) -> int:
    """On a shelf."""
    return round_up(width * layout.accumulator_bytes, 4) + layout.index_bytes
