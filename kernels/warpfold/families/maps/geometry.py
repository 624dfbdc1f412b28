"""Chooses how threads share a stage's sets."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.maps import policy
from warpfold.families.maps.layout import Layout
from warpfold.families.maps.stage import Arrays
from warpfold.families.maps.staging import Slabs
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_THREADS,
    PATCH,
    RESERVED_SHARED_BYTES,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    Machine,
    blocks_for_state,
    filling_blocks,
    shared_room,
)
from warpfold.program import WARP
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit

REGISTER_BYTES = 4


class Geometry(NamedTuple):
    """A block is `slots` × `lanes` threads, and the lanes of a slot share its set."""

    layout: Layout
    accumulator_bytes: int
    width: int
    peels: bool = False
    slabs: Slabs | None = None  # if they are staged
    lanes: int = 1
    slots: int = 1
    held: int = 0  # vectors that a thread keeps in registers
    stashed: int = 0  # and in shared memory
    turns: int = 1  # sets that it takes one after another
    splits: int = 1
    most_loads: int = policy.MOST_LOADS

    @property
    def staged(self) -> bool:
        return self.slabs is not None

    @property
    def slabs_per_tile(self) -> int:
        return max(self.slots * self.turns // (self.slabs.sets if self.slabs else 1), 1)

    @property
    def threads(self) -> int:
        return self.slots * self.lanes

    @property
    def sets_a_thread(self) -> int:
        return self.width if self.layout.columns else 1

    @property
    def groups(self) -> int:
        """The slots that all sets need."""
        return self.layout.sets.size // self.sets_a_thread

    @property
    def tiles(self) -> int:
        sets, per_run, _ = self.slabs or (1, self.groups, ())
        return self.groups // (sets * per_run) * ceil_div(per_run, self.slabs_per_tile)

    @property
    def vectors(self) -> int:
        """In a set. Peeled, those that it has wherever it starts."""
        count = self.layout.reduced.size
        return count if self.layout.columns else (count - (self.width - 1) * self.peels) // self.width

    @property
    def edges(self) -> int:
        return ceil_div(self.layout.reduced.size - self.vectors * self.width, self.lanes) if self.peels else 0

    @property
    def items(self) -> int:
        """The most vectors that a thread has."""
        return ceil_div(self.vectors, self.lanes * self.splits)

    @property
    def rereads(self) -> bool:
        return self.items > self.held + self.stashed

    def life(self, k: int) -> str:
        """When input k is loaded: a `Life` of operands.cuh."""
        if self.layout.is_per_set(k):
            return "PER_SET"
        return "STREAMED" if self.layout.operands[k].is_full else "FRESH"

    def inputs(self, life: str) -> list[int]:
        return [k for k, one in enumerate(self.layout.operands) if one.output is None and self.life(k) == life]

    @property
    def item_bytes(self) -> int:
        return sum(self.width * self.layout.operands[k].dtype.itemsize for k in self.inputs("STREAMED"))

    @property
    def item_registers(self) -> int:
        sizes = (self.width * self.layout.operands[k].dtype.itemsize for k in self.inputs("STREAMED"))
        return max(sum(ceil_div(size, REGISTER_BYTES) for size in sizes), ceil_div(self.width, 2))

    @property
    def loads(self) -> int:
        """The batch of a thread's vectors that are not held."""
        most = self.most_loads if self.layout.columns else min(self.most_loads, WARP // self.width)
        if self.stashed and not self.rereads:
            return policy.LEAST_LOADS  # shared memory answers at once
        # Columns take more registers, so fewer threads must each have more in flight.
        registers = BYTES_IN_FLIGHT // REGISTER_BYTES * (2 if self.layout.columns else 1)
        per_item = self.item_registers + self.layout.columns * len(self.inputs("FRESH"))
        return min(max(floor_power_of_two(registers // per_item), policy.LEAST_LOADS), most)

    @property
    def sum_bytes(self) -> int:
        """What the sums of one vector's elements take."""
        sums = sum(one.summed and not one.per_set for one in self.layout.stage.outputs)
        return sums * self.width // self.sets_a_thread * self.layout.stage.working.itemsize

    @property
    def per_sm(self) -> int:
        stage, size = self.layout.stage, self.layout.stage.working.itemsize
        known = len(self.inputs("PER_SET")) + sum(len(one.names) for one in stage.statistics)
        loaded = self.held * (1 if self.staged else self.turns) + self.loads * (self.items > self.held)
        beyond_usual = max(loaded * self.item_registers - policy.HELD_REGISTERS, 0) * REGISTER_BYTES
        return blocks_for_state(
            self.sets_a_thread * max(self.accumulator_bytes, known * size) * (size // REGISTER_BYTES)
            + self.held * self.sum_bytes
            + beyond_usual
        )

    @property
    def exchange_bytes(self) -> int:
        """The dynamic shared memory in which lanes fuse accumulators, or slots their sums."""
        stage, columns = self.layout.stage, self.layout.columns
        fusing = self.width * self.accumulator_bytes * (columns and self.lanes > 1 and bool(stage.statistics))
        adding = self.width * stage.working.itemsize * (self.slots > 1 and self.sum_bytes > 0)
        return round_up(self.threads * max(fusing, adding), VECTOR_BYTES)

    @property
    def tile_bytes(self) -> list[int]:
        """Of each operand."""
        return [lie.tile_bytes(self.slabs_per_tile) for lie in self.slabs.lies] if self.slabs else []

    @property
    def shared_bytes(self) -> int:
        return self.exchange_bytes + self.stashed * self.threads * self.item_bytes + sum(self.tile_bytes)


def reading(arrays: Arrays, layout: Layout, knobs: Mapping[str, int], slabs: Slabs | None = None) -> Geometry:
    """The widest vectors that all large operands allow."""
    stage, lead = layout.stage, layout.lead
    sizes = [
        one.instruction.accumulator_bytes(stage.term_dtype(arrays, one), 8 if layout.wide else 4)
        for one in stage.statistics
    ]
    accumulator_bytes = sum(round_up(size, 8) for size in sizes) if len(sizes) > 1 else max(sizes, default=1)
    large = layout.full or [lead]
    most = (
        min(policy.COLUMN_WIDTH, floor_power_of_two(policy.COLUMN_STATE_BYTES // accumulator_bytes))
        if layout.columns
        else policy.MOST_WIDTH
    )
    widest = min(most, knobs.get("v", most), VECTOR_BYTES // max(layout.operands[k].dtype.itemsize for k in large))

    def serves(width: int, peels: bool = False) -> bool:
        return (peels or layout.along.size % width == 0) and all(
            layout.access(k, width, peels) == "VECTOR" for k in large if k not in layout.crossing
        )

    width = next(width for width in (8, 4, 2, 1) if width <= widest and serves(width))
    is_run = not layout.columns and len(layout.reduced.axes) == 1 and not slabs
    if width < widest and is_run and layout.reduced.size >= policy.PEEL_FROM_VECTORS * widest and serves(widest, True):
        # An operand that is out of step with the others is loaded element by element, which narrow vectors keep close.
        is_out_of_step = any(layout.access(k, widest, True) == "EACH" for k in range(len(layout.operands)))
        return Geometry(
            layout,
            accumulator_bytes,
            max(widest // 2, 2) if is_out_of_step and "v" not in knobs else widest,
            peels=True,
        )
    return Geometry(layout, accumulator_bytes, width, slabs=slabs)


def whole_sets(start: Geometry, spec: DeviceSpec, knobs: Mapping[str, int]) -> Geometry:
    """One block, or a part of one, for each set."""
    layout = start.layout
    fastest, keeps = _least_inner(start), start.staged or any(not one.per_set for one in layout.stage.outputs)
    lanes = ceil_power_of_two(ceil_div(start.vectors, _most_held(start)))
    if not keeps:
        lanes = min(lanes, floor_power_of_two(start.vectors // policy.LEAST_ITEMS_TO_REDUCE), THREADS)
    elif start.peels:  # unaligned stores end within sectors, so fewer and longer ones waste less
        lanes = max(lanes, LINE_BYTES // VECTOR_BYTES)
    # Few sets are bound by latency, and are best spread over as many threads as there are.
    idle = floor_power_of_two(filling_blocks(spec) * THREADS // (2 * start.groups))
    lanes = max(lanes, 1 if layout.columns else fastest, min(idle, floor_power_of_two(start.vectors), THREADS))
    if layout.crossing:
        knobs = {"x": _patch_slots(start), **knobs}
        lanes = max(lanes, WARP // knobs["x"])
    least_slots = knobs.get("x", fastest if layout.columns else 1)
    lanes = knobs.get("l") or min(lanes, _most_threads(start, spec, least_slots) // least_slots)
    slots = knobs.get("x") or _slots(start, lanes, least_slots)
    if (narrow := narrow_slots(start)) and not knobs:
        lanes, slots = clamp(lanes, WARP // narrow, _most_threads(start, spec, narrow) // narrow), narrow
    while (
        start.staged
        and "x" not in knobs
        and lanes * slots > WARP
        and start._replace(slots=slots).shared_bytes > policy.TILE_BYTES
    ):
        slots //= 2
    if not WARP <= lanes * slots <= MAX_THREADS:
        raise DoesNotFit(f"variant: a block cannot have {slots} × {lanes} threads")
    chosen = start._replace(lanes=lanes, slots=slots)
    if chosen.items <= _most_held(start):
        return _with_turns(chosen._replace(held=chosen.items), spec)
    if not (keeps and layout.stage.statistics) and not start.sum_bytes:
        return chosen
    if start.sum_bytes or start.staged:
        raise DoesNotFit("variant: the sets do not fit in registers")
    chosen = chosen._replace(held=min(_most_held(start), chosen.items - 1) // 2)
    of_warps = 2 * chosen.threads // WARP * start.accumulator_bytes  # group_all_reduce's, which is static
    room = _room(spec, chosen.threads) - chosen.exchange_bytes - of_warps
    fits = room // (chosen.threads * start.item_bytes) if start.item_bytes and not layout.crossing else 0
    return chosen._replace(stashed=clamp(fits, 0, chosen.items - chosen.held))


def split_sets(start: Geometry, spec: DeviceSpec, knobs: Mapping[str, int]) -> Geometry:
    """As many blocks for each set as fill the device. Nothing is kept."""
    knobs = {"x": _patch_slots(start), **knobs} if start.layout.crossing else knobs
    start = start if start.layout.stage.statistics else _with_short_batches(start, spec)
    least_slots = knobs.get(
        "x", min(_least_inner(start) * 4, WARP, even_slots(start.groups)) if start.layout.columns else 1
    )
    lanes = knobs.get("l") or clamp(floor_power_of_two(start.vectors // start.loads), 1, max(THREADS // least_slots, 1))
    chosen = start._replace(lanes=lanes, slots=knobs.get("x") or _slots(start, lanes, least_slots))
    if not WARP <= chosen.threads <= MAX_THREADS:
        raise DoesNotFit(f"variant: a block cannot have {chosen.slots} × {lanes} threads")
    batches = max(ceil_div(chosen.items, chosen.loads), 1)
    machine = Machine.of(spec, chosen.per_sm, chosen.loads * max(chosen.item_bytes, _lead_bytes(start)))
    splits = min(knobs.get("s") or machine.best_splits(chosen.tiles, batches, batches), batches)
    return chosen._replace(splits=ceil_div(batches, ceil_div(batches, splits)))  # none is left empty


def splitting_pays(whole: Geometry, spec: DeviceSpec) -> bool:
    """Splitting fills the device, but it takes more launches and reads the sets twice."""
    layout = whole.layout
    large = layout.full or [layout.lead]  # a broadcast set takes a block as long as one that is stored
    sizes = [(layout.operands[k].dtype.itemsize, layout.operands[k].output is None) for k in large]
    elements = layout.sets.size * layout.reduced.size
    moved, read = (elements * sum(size for size, is_input in sizes if is_input or every) for every in (True, False))
    maps = any(not one.per_set for one in layout.stage.outputs)
    twice = read * (maps and bool(layout.stage.statistics))
    in_l2 = policy.L2_SHARE * spec.l2_bytes
    busy = min(whole.tiles, spec.sm_count)
    not_kept = twice * max(whole.items - whole.held - whole.stashed, 0) / max(whole.items, 1)
    missed = max(not_kept - in_l2 * whole.tiles / busy, 0)
    waves = ceil_div(whole.tiles, spec.sm_count)
    by_sm = (
        waves
        * (moved + not_kept)
        / whole.tiles
        * spec.sm_count
        / policy.SM_SHARES
        * max(THREADS / whole.threads * (busy == whole.tiles), 1)
    )
    by_issue = waves * spec.sm_count * elements / whole.width / whole.tiles * policy.MAPPED_LOAD_BYTES * maps
    launches = bool(layout.stage.statistics) * (1 + maps)
    split = moved + max(twice - in_l2, 0) + launches * policy.LAUNCH_SECONDS * spec.peak_bytes_per_second
    return whole.items > whole.held and split < max(moved + missed, by_sm, by_issue)


def _lead_bytes(start: Geometry) -> int:
    return start.width * start.layout.operands[start.layout.lead].dtype.itemsize


def _most_held(start: Geometry) -> int:
    registers = policy.HELD_COLUMN_REGISTERS if start.layout.columns or start.sum_bytes else policy.HELD_REGISTERS
    if start.sum_bytes and start.vectors > registers // start.item_registers * policy.MOST_SUM_THREADS:
        registers = policy.HELD_BESIDE_SUMS
    if start.inputs("FRESH") and not start.layout.columns and not start.sum_bytes:
        registers = BYTES_IN_FLIGHT // REGISTER_BYTES  # the rest are for the weights
    fits = start.vectors * start.sum_bytes <= policy.MOST_SUM_THREADS * policy.SUM_REGISTERS * REGISTER_BYTES
    by_sums = (policy.SUM_REGISTERS if fits else policy.MOST_SUM_REGISTERS) * REGISTER_BYTES // max(start.sum_bytes, 1)
    return clamp(min(registers // start.item_registers, by_sums), 1, policy.MOST_HELD)


def _with_short_batches(start: Geometry, spec: DeviceSpec) -> Geometry:
    """A thread maps its batch item after item, so a small launch is best spread over all threads that there are."""
    each = ceil_div(start.groups * start.vectors, filling_blocks(spec) * THREADS)
    return start._replace(most_loads=min(ceil_power_of_two(each), policy.MOST_LOADS))


def _least_inner(start: Geometry) -> int:
    """The neighbouring threads that use whole sectors in each access, or with columns whole lines."""
    if start.layout.columns:
        return min(LINE_BYTES // _lead_bytes(start), WARP, even_slots(start.groups))
    piece_bytes = SECTOR_BYTES * (2 if start.vectors * _lead_bytes(start) >= LINE_BYTES else 1)
    wanted = (
        start.slabs.sets_in_a_bank(start.width) // policy.BANK_QUEUE
        if start.slabs
        else piece_bytes // _lead_bytes(start)
    )
    return clamp(wanted, 1, floor_power_of_two(start.vectors))


def _patch_slots(start: Geometry) -> int:
    """A warp's other lanes go along the sets, and fill the sectors of what crosses. Stores need more of them."""
    is_written = any(start.layout.operands[k].output for k in start.layout.crossing)
    return PATCH // start.width // (2 if is_written else 1)


def narrow_slots(start: Geometry) -> int:
    """Where short rows of columns follow one another, the slots of one row, so a warp reads one piece. Else 0."""
    layout = start.layout
    run, slots = layout.sets.inner, ceil_power_of_two(layout.sets.inner.size // start.width)
    is_packed = layout.columns and layout.reduced.inner.strides[layout.lead] == run.size * run.strides[layout.lead]
    is_deep = start.vectors * slots >= WARP * policy.LEAST_LOADS
    return slots if is_packed and is_deep and slots * _lead_bytes(start) < 2 * SECTOR_BYTES else 0


def even_slots(groups: int) -> int:
    """The most slots a block that leave at most a quarter of all slots idle."""
    return next(slots for slots in (256, 128, 64, 32, 16, 8, 4, 2, 1) if 3 * round_up(groups, slots) <= 4 * groups)


def _slots(start: Geometry, lanes: int, least: int) -> int:
    return max(least, WARP // lanes, min(THREADS // lanes, even_slots(start.groups)), 1)


def _room(spec: DeviceSpec, threads: int) -> int:
    """The shared memory that a block can take while the SM has all of its threads."""
    blocks = max(BLOCKS_PER_SM * THREADS // threads, 1)
    return (shared_room(spec) + RESERVED_SHARED_BYTES) // blocks - 2 * RESERVED_SHARED_BYTES


def _most_threads(start: Geometry, spec: DeviceSpec, slots: int) -> int:
    """The smallest block that keeps its sets on the chip, since several blocks hide each other's waits."""
    if start.sum_bytes:
        return policy.MOST_SUM_THREADS
    most = policy.MOST_SUM_THREADS if start._replace(lanes=MAX_THREADS).per_sm < BLOCKS_PER_SM else MAX_THREADS
    if start.layout.columns:  # each thread's accumulators meet in shared memory
        most = clamp(floor_power_of_two(shared_room(spec) // 2 // (start.width * start.accumulator_bytes)), WARP, most)
    if start.groups < slots * spec.sm_count:
        return most
    needed = start.vectors * slots * start.item_bytes
    kept = {
        threads: _room(spec, threads) + threads * _most_held(start) // 2 * start.item_bytes
        for threads in (THREADS, 2 * THREADS)
    }
    return min(next((threads for threads, size in kept.items() if needed <= size), most), most)


def _with_turns(chosen: Geometry, spec: DeviceSpec) -> Geometry:
    """Threads with short sets take several, or too little would be in flight."""
    spare = chosen.tiles // filling_blocks(spec)
    if chosen.staged:
        turn_bytes = chosen.shared_bytes - chosen.exchange_bytes
        return chosen._replace(turns=clamp(min(policy.TILE_BYTES // turn_bytes, spare), 1, policy.TILE_BYTES))
    if chosen.sum_bytes or chosen.peels or chosen.lanes > (1 if chosen.layout.columns else WARP):
        return chosen
    wanted = BYTES_IN_FLIGHT // REGISTER_BYTES // max(chosen.held * chosen.item_registers, 1)
    return chosen._replace(turns=floor_power_of_two(min(wanted, spare, policy.MOST_TURNS)))
