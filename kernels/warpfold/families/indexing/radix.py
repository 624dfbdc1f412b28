"""Plans the stable radix sort of updates by cell, which scatters and groups share. sort_runs.cuh has the terms."""

from typing import NamedTuple

from warpfold.architectures import KIB, DeviceSpec
from warpfold.families.indexing.layout import CELL, INDICES, TABLE, Cells, Layout
from warpfold.policy import MAX_THREADS, RESERVED_SHARED_BYTES, THREADS, VECTOR_BYTES, shared_room
from warpfold.program import WARP, Arena, Divisor, Field, Launch, Offsets
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit

# These follow from an H100's limits and from estimates; no GPU has timed them.
DEAL_THREADS = 512
DEAL_BLOCKS = 2  # on an SM, so that one's loads hide the other's barriers
MAX_DIGIT_BITS = 10  # a thread sums two digits
LEAST_DIGIT_BITS = 6  # of a kernel: a lane clears two
HELD_WORDS = 32  # of records, in a thread's registers
DEAL_LOADS = (2, 4, 8, 16)
TILE_AS_LOADS = 3  # what a tile costs however small it is
LOADS = 8  # of the kernels that only read
SCAN_ACROSS, LANDMARK = 4, 256  # as in the kernels
MAX_STRETCH_SLOTS = 0xFFFF  # an entry of a stretch has half a word for its slot
SCAN_TILES_PER_WARP = 32  # of a large block; a small one is quicker with a step for each


class Record(NamedTuple):
    """A key; then the values at `columns`, if there are any; then, if it `has_origin`, where they came from.

    That is the item's number if values are carried, and else their offset.
    """

    key_bytes: int
    value_bytes: int
    columns: tuple[int, ...]
    has_origin: bool
    index_bytes: int

    @property
    def values_at(self) -> int:
        return round_up(self.key_bytes, min(self.value_bytes, 4))

    @property
    def origin_at(self) -> int:
        return round_up(self.values_at + len(self.columns) * self.value_bytes, 4)

    @property
    def size(self) -> int:
        return self.origin_at + self.has_origin * self.index_bytes

    @property
    def keys_apart(self) -> bool:
        """Whether a short key has a word to itself, and the rest moves in one piece without it."""
        return self.key_bytes < 4 and self.values_at == 4 and self.size - 4 in (4, 8, 16)

    @property
    def stored_bytes(self) -> int:
        return self.size - (4 - self.key_bytes) * self.keys_apart

    @property
    def constants(self) -> dict[str, int]:
        return {"RECORD_WORDS": self.size // 4, "KEY_BYTES": self.key_bytes, "KEYS_APART": self.keys_apart}

    def room_bytes(self, loads: int) -> int:
        """Of a warp that fetches so many a lane."""
        return round_up(4 * loads, self.index_bytes) + loads * WARP * self.index_bytes


NO_RECORD = Record(4, 4, (), False, 4)  # for the kernels that touch none


class Dealt(NamedTuple):
    """What a pass leaves, with places in scratch in units of 16 bytes."""

    records_at: int
    keys_at: int
    room: int  # for so many records
    runs_at: int
    landmarks_at: int
    starts_at: int
    runs: int
    buckets: int
    start_step: int
    items: int

    def as_one_bucket(self) -> "Dealt":
        return self._replace(buckets=1, start_step=self.buckets)

    def tasks(self, piece: int) -> int:
        return self.items // piece + self.buckets if self.buckets > 1 else ceil_div(self.items, piece)

    def fields(self, piece: int) -> dict[str, Field]:
        """Those of a kernel that reads it, in pieces of so many records."""
        return {**self._asdict(), "piece": Divisor(piece), "whole_pieces": self.items // piece}


def _digits_of(cells: Cells) -> tuple[int, int, int]:
    """The bits of a key, the passes over them, and the bits of each."""
    key_bits = max((cells.space.size - 1).bit_length(), 1)
    passes = ceil_div(key_bits, MAX_DIGIT_BITS)
    return key_bits, passes, ceil_div(key_bits, passes)


class Dealer:
    """Collects the launches of passes over the same items."""

    def __init__(self, layout: Layout, spec: DeviceSpec, cells: Cells, record: Record, arena: Arena) -> None:
        self.layout, self.spec, self.cells, self.record, self.arena = layout, spec, cells, record, arena
        self.items = layout.space([*cells.lines, *layout.updates], ignoring=[TABLE], order_by=INDICES)
        self.launches: list[Launch] = []
        self.spare: Dealt | None = None  # whose records have been read
        room = (spec.shared_bytes - RESERVED_SHARED_BYTES) // DEAL_BLOCKS - KIB * DEAL_THREADS // WARP
        fitting = min(4 * HELD_WORDS // record.size, room // (DEAL_THREADS * record.stored_bytes))
        self.most_loads = clamp(fitting, DEAL_LOADS[0], DEAL_LOADS[-1])
        self.loads = min((*(one for one in DEAL_LOADS if one < self.most_loads), self.most_loads), key=self._cost)

    def _cost(self, loads: int) -> int:
        """The work of the busiest SM, in loads."""
        return ceil_div(self.items.size, self.spec.sm_count * DEAL_THREADS * loads) * (loads + TILE_AS_LOADS)

    def take(self, count: int, unit: int) -> int:
        return self.arena.take(ceil_div(count * unit, VECTOR_BYTES), VECTOR_BYTES)

    def take_records(self, count: int) -> tuple[int, int]:
        if self.spare and self.spare.room >= count:
            return self.spare.records_at, self.spare.keys_at
        apart = self.record.keys_apart
        return self.take(count, self.record.size - 4 * apart), self.take(count, self.record.key_bytes * apart)

    def deal(self, before: Dealt | None, shift: int, digits: int) -> Dealt:
        """Deals each bucket of the pass `before` by the digit that starts at bit `shift` of the key."""
        count, word, tile = self.items.size, self.record.index_bytes, DEAL_THREADS * self.loads
        bits, digits = (digits - 1).bit_length(), round_up(digits, SCAN_ACROSS)
        buckets, tiles = (before.buckets, before.tasks(tile)) if before else (1, ceil_div(count, tile))
        runs, pitch = tiles * digits, tile + WARP  # so that the runs of a digit do not lie a power of two apart
        left = Dealt(
            *self.take_records(tiles * pitch),
            tiles * pitch,
            self.take(runs, 2 * word),
            self.take(ceil_div(count, LANDMARK), word),
            self.take(buckets * digits + 1, word),
            runs,
            buckets * digits,
            1,
            count,
        )
        self.spare = before
        fields: dict[str, Field] = {"table_at": self.take(runs, 4), "digits": digits, "pitch": pitch}
        fields |= before.fields(tile) if before else {}
        stored = {"new_records_at": left.records_at, "new_keys_at": left.keys_at}
        self.order_tiles(before is None, tiles, bits, {**fields, **stored, "shift": shift})
        fields |= {
            "tiles": tiles,
            "blocks_per_bucket": Divisor(digits // SCAN_ACROSS),
            "new_runs_at": left.runs_at,
            "new_landmarks_at": left.landmarks_at,
            "new_starts_at": left.starts_at,
        }
        least = clamp(tiles // buckets * SCAN_ACROSS // WARP, 2, THREADS // WARP if buckets == 1 else 2)
        warps = floor_power_of_two(clamp(tiles // (buckets * SCAN_TILES_PER_WARP), least, MAX_THREADS // WARP))
        constants = {**NO_RECORD.constants, "LOADS": LOADS, "FIRST_PASS": before is None}
        self.launches.append(
            self.layout.launch(
                "sort_scan",
                constants | {"MAX_THREADS": MAX_THREADS, "MIN_BLOCKS": 1},
                fields,
                blocks=buckets * digits // SCAN_ACROSS,
                threads=warps * WARP,
                uses_values=False,
            )
        )
        return left

    def order_alone(self, tiles: int, sorted_at: int, fields: dict[str, Field]) -> None:
        """Sorts each tile by its whole keys, in one launch."""
        key_bits, _, bits = _digits_of(self.cells)
        stored = {"new_records_at": sorted_at, "new_keys_at": 0, "pitch": DEAL_THREADS * self.loads}
        keys = {"shift": 0, "key_bits": key_bits, "dropped": self.cells.space.size}
        self.order_tiles(True, tiles, bits, {**fields, **stored, **keys}, alone=True)

    def order_tiles(self, is_first: bool, tiles: int, bits: int, fields: dict[str, Field], alone: bool = False) -> None:
        record, cells = self.record, self.cells
        carried = len(record.columns) * is_first
        constants = {
            **record.constants,
            "MAX_THREADS": DEAL_THREADS,
            "MIN_BLOCKS": DEAL_BLOCKS if tiles > self.spec.sm_count else 1,
            "LOADS": self.loads,
            "DIGIT_BITS": max(bits if self.loads == self.most_loads else round_up(bits, 2), LEAST_DIGIT_BITS),
            "FIRST_PASS": is_first,
            "ALONE": alone,
            "IN_STRETCHES": "stretches" in fields,
            "CARRIED": carried,
            "VALUE_BYTES": self.layout.problem.values.dtype.itemsize if carried else 1,
            "VALUES_AT": record.values_at if carried else 0,
            "ORIGIN_AT": record.origin_at * (record.has_origin and is_first),
            "HAS_LINES": is_first and (cells.slot_step != 1 or any(self.items.strides_of(CELL))),
        }
        fields = {**fields, "digit_mask": (1 << bits) - 1}
        if is_first:
            columns = Offsets(record.columns or (0,))
            fields |= {"items": self.items, "slot_cell_step": cells.slot_step, "columns": columns}
        rooms = DEAL_THREADS // WARP * record.room_bytes(self.loads) * (not is_first)
        shared_bytes = max(DEAL_THREADS * self.loads * record.stored_bytes, rooms)
        if shared_bytes + DEAL_THREADS // WARP * (2 << constants["DIGIT_BITS"]) > shared_room(self.spec):
            raise DoesNotFit(f"variant: records of {record.size} bytes leave no shared memory for a tile's tallies")
        self.launches.append(
            self.layout.launch(
                "sort_deal",
                constants,
                fields,
                blocks=tiles,
                threads=DEAL_THREADS,
                shared_bytes=shared_bytes,
                uses_values=False,
            )
        )


class Sort(NamedTuple):
    launches: list[Launch]
    entry_count: int
    first_entry: int  # where they end up in scratch, counted in entries
    passes: int
    last_pass: Dealt | None  # whose buckets are the highest digits; a lone tile has none
    last_shift: int


def entry_record(layout: Layout, carries: bool = False) -> Record:
    """An entry is a cell, then the value if it `carries`, and else the value's offset."""
    word = layout.index_bytes
    return Record(word, word, (0,) * carries, not carries, word)


def sort_by_cell(
    layout: Layout, spec: DeviceSpec, cells: Cells, carries: bool, arena: Arena, gathers: bool = True
) -> Sort:
    """A stable sort of the updates' entries. Unless it `gathers` them, they stay in the runs of its last pass."""
    record = entry_record(layout, carries)
    dealer = Dealer(layout, spec, cells, record, arena)
    count, (key_bits, passes, bits) = dealer.items.size, _digits_of(cells)
    dealt: Dealt | None = None
    if count <= DEAL_THREADS * dealer.most_loads // 2:
        dealer.loads = max(ceil_power_of_two(ceil_div(count, DEAL_THREADS)), DEAL_LOADS[0])
        sorted_at, _ = dealer.take_records(count)
        dealer.order_alone(1, sorted_at, {})
    else:
        for shift in range(0, key_bits, bits):
            digits = clamp(ceil_div(cells.space.size, 1 << shift), 2, 1 << bits)
            dealt = dealer.deal(dealt, shift, digits).as_one_bucket()
        assert dealt
        if not gathers:
            return Sort(dealer.launches, count, 0, passes, dealt, (passes - 1) * bits)
        sorted_at, _ = dealer.take_records(count)
        fields = {**dealt.fields(count), "count": count, "sorted_at": sorted_at, "dropped": cells.space.size}
        constants, blocks = {**record.constants, "LOADS": LOADS}, ceil_div(count, THREADS * LOADS)
        dealer.launches.append(layout.launch("sort_gather", constants, fields, blocks=blocks, uses_values=False))
    return Sort(dealer.launches, count, sorted_at * VECTOR_BYTES // record.size, passes, dealt, (passes - 1) * bits)


def sort_stretches(
    layout: Layout, spec: DeviceSpec, lists: list[Axis], updates: Space, loads: int, arena: Arena
) -> tuple[Launch, int]:
    """Sorts each stretch of each list of indices on its own. Also gives where the entries lie, counted in entries."""
    record, stretch = Record(2, 2, (), False, layout.index_bytes), DEAL_THREADS * loads
    dealer = Dealer(layout, spec, layout.cells(()), record, arena)
    dealer.loads, dealer.items = loads, layout.space([*lists, *updates.axes], ignoring=range(INDICES))
    stretches = ceil_div(updates.size, stretch)
    tiles = dealer.items.size // updates.size * stretches
    sorted_at, _ = dealer.take_records(tiles * stretch)
    fields: dict[str, Field] = {"stretches": Divisor(stretches), "line_length": updates.size}
    dealer.order_alone(tiles, sorted_at, fields)
    return dealer.launches[0], sorted_at * VECTOR_BYTES // record.size
