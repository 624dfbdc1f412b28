"""Plans the kernel in which a team selects and sorts in shared memory: over values, and then over pieces' keys."""

from collections.abc import Iterator, Mapping
from math import hypot, inf, isqrt
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import Keys, Layout, Reading
from warpfold.families.topk.stage import Stage, cut_into_pieces, writing_cost
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    filling_blocks,
    shared_room,
)
from warpfold.program import COUNTER_WORDS, WARP, Arena, Field, Launch
from warpfold.space import Axis, ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

BINS_PER_LANE, STATIC_BYTES = 4, 2048  # as in the collectives, and the most that their own arrays take


class Teams(NamedTuple):
    """How a launch shares out its work."""

    lanes: int
    per_block: int
    room: int  # for keys, in each of a team's two buffers
    pieces: int  # of a row
    per_piece: int  # vectors, or keys
    chunk: int = 0  # vectors; 0 for no delegates
    is_across: bool = False
    together: int = 1  # blocks that rank one piece's chunks
    pooled: int = 0  # where in scratch they leave them

    @property
    def ranks(self) -> int:
        """That a team stores, with padding."""
        return round_up(ceil_div(self.per_piece, self.chunk) + 3, 4) if self.chunk else 0


def room_for(k: int) -> int:
    return round_up(k + max(k // policy.SLACK_SHARE, policy.LEAST_SLACK), WARP)


def tallies_bytes(layout: Layout, lanes: int) -> int:
    """Of `Tallies`, in collective/select.cuh."""
    return (4 + BINS_PER_LANE * lanes) * layout.index_bytes


def fits(layout: Layout, spec: DeviceSpec) -> bool:
    return layout.k <= policy.MOST_SELECTED and _most_ranks(layout, spec, MAX_THREADS, 1) >= 4 * layout.k


def has_few_columns(layout: Layout) -> bool:
    """Whether blocks read a column each, a sector for every value, sooner than lone warps would order their results."""
    is_few = layout.rows.size * _strided_reads(layout) <= policy.STRIDED_VALUES_PER_RESULT * layout.k
    is_long = layout.length >= policy.LEAST_BLOCK_COLUMN and layout.k > policy.SHORT_LIST
    return is_few and is_long and layout.neighbours > 1


def _has_delegates(layout: Layout) -> bool:
    return layout.length >= 2 * room_for(layout.k) * policy.STRIDED_VECTOR_VALUES


def _strided_reads(layout: Layout) -> int:
    """Of a row's values."""
    return layout.length * (1 if _has_delegates(layout) else 3)


def cost(layout: Layout, spec: DeviceSpec) -> float:
    """Of a row, roughly."""
    if not fits(layout, spec):
        return inf
    least, per_result, per_value = policy.SELECT_COSTS
    work = (least + per_result * layout.k) * (1 + layout.key_bytes // 8 / 2) + per_value * layout.length
    if _has_delegates(layout) and (columns := _columns(layout, spec)) > 1:
        reading, resident = layout.reading(1), filling_blocks(spec) * THREADS // WARP
        results = layout.k * ceil_div(layout.length, cut_into_pieces(layout, reading, resident, columns, None))
        per_value, per_value_read_again = policy.ACROSS_COSTS
        work = per_result * results + per_value * layout.length + per_value_read_again * isqrt(layout.length * results)
        work += policy.TILE_LINE_COST * layout.length * (layout.lines(layout.rows, columns, LINE_BYTES) - 2)
    elif not layout.is_contiguous:
        sectors = min(abs(layout.step) * layout.itemsize / SECTOR_BYTES, 1)
        work += _strided_reads(layout) * (policy.KEY_COST + policy.SECTOR_COST * sectors)
    return hypot(work, layout.k * writing_cost(layout.rows.with_axes([Axis(layout.k, layout.steps)])))


def plan_select(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    """A sample always leaves keys, even with one piece."""
    if not fits(layout, spec):
        raise DoesNotFit(f"variant: {layout.k} keys do not fit in shared memory")
    k, rows, room = layout.k, layout.rows.size, room_for(layout.k)
    widest = VECTOR_BYTES // layout.itemsize if layout.is_contiguous else policy.STRIDED_VECTOR_VALUES
    reading = layout.reading(knobs.get("v", min(widest, max(floor_power_of_two(layout.length // (2 * room)), 4))))
    delegates = bool(knobs.get("d", reading.vectors >= 2 * room))
    least_lanes = 2 * WARP if has_few_columns(layout) else WARP
    columns = _columns(layout, spec) if delegates and knobs.get("l", least_lanes) == WARP else 1

    resident = filling_blocks(spec) * THREADS // (WARP if columns > 1 else MAX_THREADS)
    per_piece = cut_into_pieces(layout, reading, resident, columns, knobs.get("s"))
    together = 1
    if delegates and columns == 1:
        # Blocks that rank one piece together leave fewer pieces to merge, and for most rows only one.
        longest_chunk = clamp(policy.MOST_READ_AGAIN // (k * reading.width), 1, WARP)
        fewest = knobs.get("s", ceil_div(reading.vectors, longest_chunk * _most_ranks(layout, spec, THREADS, 1)))
        row_bytes = layout.length * layout.itemsize
        blocks = clamp(resident // rows, 1, row_bytes // policy.LEAST_SHARE_BYTES)
        repays = blocks >= policy.LEAST_SHARES or row_bytes >= policy.LEAST_HALVED_BYTES
        repays &= fewest == 1 or blocks * k > policy.FEW_KEYS
        together = knobs.get("b", max(blocks // fewest, 1) if repays else 1)
        if together > 1 and "s" not in knobs:
            per_piece = cut_into_pieces(layout, reading, resident, 1, max(blocks // together, 1) if fewest > 1 else 1)
    lanes = _lanes(layout, spec, per_piece * reading.width, ceil_div(reading.vectors, per_piece))
    if together > 1:  # no more than a share fills, or than the last block can use: its barriers wait for them all
        lanes = min(lanes, max(ceil_power_of_two(max(per_piece // together // 4, 2 * k)), THREADS))
    lanes = WARP if columns > 1 else knobs.get("l", max(lanes, least_lanes))
    per_block = columns if columns > 1 or together > 1 else _per_block(layout, lanes)

    chunk = 0
    if delegates:
        most = _most_ranks(layout, spec, lanes, per_block)
        # The chunks' delegates and the values that are read again then cost about the same.
        balanced = floor_power_of_two(isqrt(per_piece * reading.width // k) // reading.width)
        chunk = knobs.get("c", min(max(balanced, ceil_power_of_two(ceil_div(per_piece, most))), WARP))
        per_piece = round_up(ceil_div(reading.vectors, ceil_div(reading.vectors, min(per_piece, most * chunk))), chunk)
    pieces = ceil_div(reading.vectors, per_piece)
    teams = Teams(lanes, per_block, room, pieces, per_piece, chunk, columns > 1)
    if together > 1 and rows * pieces <= COUNTER_WORDS:
        teams = teams._replace(together=together, pooled=arena.take(rows * pieces * teams.ranks, layout.rank_bytes))

    to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 or layout.stretch else None
    reasons = [f"{lanes} lanes a row select up to {room} keys into shared memory, and sort them"]
    if delegates:
        reasons.append(f"each chunk of {chunk * reading.width} counts as its best value, and the best are read again")
    if columns > 1:
        reasons.append(f"a block reads {columns} columns side by side")
    if teams.together > 1:
        reasons.append(f"{together} blocks read each row, and the last to finish selects")
    variant = Variant.of("select", v=reading.width, l=lanes, d=int(delegates), c=chunk or 1, b=teams.together, s=pieces)
    return Stage(select_launch(layout, reading, teams, to), to, pieces, variant, reasons)


def merge_pieces(layout: Layout, spec: DeviceSpec, keys: Keys, arena: Arena) -> Iterator[tuple[Launch, int | None]]:
    """The launches that select from the pieces' keys, each with where it leaves its own."""
    k, rows = layout.k, layout.rows.size
    while keys.length > k:
        most = max(policy.UNCUT_ROW_BYTES // layout.key_bytes // k, policy.PIECE_SHARE) * k
        per_piece = keys.length if keys.length <= most else min(most, isqrt(keys.length // k) * k)
        pieces = ceil_div(keys.length, per_piece)
        lanes = _lanes(layout, spec, per_piece, pieces)
        to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 or layout.stretch else None
        yield (
            select_launch(layout, keys, Teams(lanes, _per_block(layout, lanes), room_for(k), pieces, per_piece), to),
            to,
        )
        keys = Keys(to or 0, pieces * k)


def select_launch(layout: Layout, source: Reading | Keys, teams: Teams, to: int | None) -> Launch:
    reading = source if isinstance(source, Reading) else None
    team_bytes = _team_bytes(layout, teams.lanes, teams.room, teams.ranks)
    fields: dict[str, Field] = {
        "pieces": teams.pieces,
        "per_piece": teams.per_piece,
        "log2_lanes": teams.lanes.bit_length() - 1,
        "log2_chunk": max(teams.chunk.bit_length() - 1, 0),
        "room": teams.room,
        "team_bytes": team_bytes,
        "tallies_bytes": tallies_bytes(layout, teams.lanes),
        "per_block": round_up(ceil_div(teams.per_piece, teams.together), WARP),
        "pooled": teams.pooled,
        "pooled_pitch": teams.ranks,
        "from": 0,
        "is_counted": False,
    }
    if isinstance(source, Keys):
        fields |= {"from": source.start, "length": source.length, "is_counted": source.counts is not None}
        fields["counts"] = source.counts or 0
    loads = clamp(BYTES_IN_FLIGHT // (reading.width * layout.itemsize), 2, 4) if reading and teams.chunk else 1
    modes = {"FROM_KEYS": not reading, "DELEGATES": teams.chunk > 0, "ACROSS": teams.is_across}
    return layout.launch(
        "select",
        reading,
        {**modes, "TOGETHER": teams.together > 1, "LOADS": loads},
        fields,
        to=to,
        blocks=ceil_div(layout.rows.size * teams.pieces, teams.per_block),
        together=teams.together,
        threads=teams.lanes * teams.per_block,
        per_sm=BLOCKS_PER_SM,
        shared_bytes=teams.per_block * team_bytes,
    )


def _columns(layout: Layout, spec: DeviceSpec) -> int:
    """That a block reads side by side, with a warp for each. Very narrow arrays gain nothing by it."""
    columns = min(floor_power_of_two(layout.neighbours), policy.COLUMN_TEAMS)
    while columns > 1 and _most_ranks(layout, spec, WARP, columns) < 4 * layout.k:
        columns //= 2
    return columns if layout.neighbours * layout.itemsize >= VECTOR_BYTES else 1


def _lanes(layout: Layout, spec: DeviceSpec, values: int, pieces: int) -> int:
    """As few as leave each lane a fair share of a piece and of its sort, unless the device would be left idle."""
    by_share = floor_power_of_two(values * layout.itemsize // policy.TEAM_LANE_BYTES)
    by_sort = ceil_power_of_two(layout.k // 4)
    filling = floor_power_of_two(filling_blocks(spec) * THREADS // (layout.rows.size * pieces))
    return clamp(max(min(by_share, THREADS), by_sort, min(filling, ceil_power_of_two(values // 4))), WARP, MAX_THREADS)


def _per_block(layout: Layout, lanes: int) -> int:
    """Lone warps share a block."""
    is_small = _team_bytes(layout, lanes, room_for(layout.k), 0) * THREADS // WARP <= policy.MOST_RANK_BYTES
    return THREADS // WARP if lanes == WARP and is_small else 1


def _most_ranks(layout: Layout, spec: DeviceSpec, lanes: int, per_block: int) -> int:
    """How many chunks a team may have; 0 if even its keys do not fit."""
    room = room_for(layout.k)
    spare = (shared_room(spec) - STATIC_BYTES) // per_block - _team_bytes(layout, lanes, room, 0)
    wanted = policy.MOST_RANK_BYTES * max(1, lanes * per_block // THREADS) // per_block // layout.rank_bytes
    return min(max(wanted, 4 * room), (spare + room * layout.key_bytes) // layout.rank_bytes - 16) if spare >= 0 else 0


def _team_bytes(layout: Layout, lanes: int, room: int, ranks: int) -> int:
    keys = room * layout.key_bytes
    # An odd number of 16 bytes keeps neighbouring teams in different banks.
    return round_up(tallies_bytes(layout, lanes) + keys + max(keys, ranks * layout.rank_bytes), 16) | 16
