"""Plans the kernel in which a team selects and sorts in shared memory: over values, and then over pieces' keys."""

from collections.abc import Iterator, Mapping
from math import isqrt

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import Keys, Layout, Reading
from warpfold.families.topk.stage import Stage, cut_into_pieces
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    MAX_THREADS,
    THREADS,
    VECTOR_BYTES,
    filling_blocks,
    shared_room,
)
from warpfold.program import WARP, Arena, Field, Launch
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

BINS_PER_LANE = 4


def room_for(k: int) -> int:
    return round_up(k + max(k // policy.SLACK_SHARE, policy.LEAST_SLACK), WARP)


def tallies_bytes(layout: Layout, lanes: int) -> int:
    """Of `Tallies`, in collective/select.cuh."""
    return (4 + BINS_PER_LANE * lanes) * layout.index_bytes


def fits(layout: Layout, spec: DeviceSpec) -> bool:
    most = _team_bytes(layout, MAX_THREADS, room_for(layout.k), policy.MOST_RANK_BYTES // 2)
    return layout.k <= policy.MOST_SELECTED and most <= _block_room(spec)


def plan_select(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    """A sample always leaves keys, even with one piece."""
    if not fits(layout, spec):
        raise DoesNotFit(f"variant: {layout.k} keys do not fit in shared memory")
    k, rows, room = layout.k, layout.rows.size, room_for(layout.k)
    widest = VECTOR_BYTES // layout.itemsize if layout.is_contiguous else policy.COLUMN_CHUNK_VALUES
    reading = layout.reading(knobs.get("v", min(widest, max(floor_power_of_two(layout.length // (2 * room)), 2))))
    delegates = bool(knobs.get("d", reading.vectors >= 2 * room))

    teams = min(floor_power_of_two(layout.neighbours), policy.COLUMN_TEAMS) if delegates else 1
    while teams > 1 and teams * _team_bytes(layout, WARP, room, 4 * room * layout.itemsize) > _block_room(spec):
        teams //= 2
    is_across = teams > 1 and knobs.get("l", WARP) == WARP
    resident = filling_blocks(spec) * THREADS // (WARP if is_across else MAX_THREADS)
    per_piece = cut_into_pieces(layout, reading, resident, teams if is_across else 1, knobs.get("s"))
    piece_values = per_piece * reading.width
    lanes = (
        WARP if is_across else knobs.get("l", _lanes(layout, spec, piece_values, ceil_div(reading.vectors, per_piece)))
    )
    teams = teams if is_across else _teams(layout, spec, lanes, room)

    chunk = chunks = 0
    if delegates:
        spare = _block_room(spec) // teams - _team_bytes(layout, lanes, room, 0) + room * layout.key_bytes
        wanted = policy.MOST_RANK_BYTES * max(1, lanes * teams // THREADS) // teams
        most_chunks = (min(max(wanted, 4 * room * layout.itemsize), spare) - 16) // layout.itemsize
        # The chunks' delegates and the values that are read again then cost about the same.
        balanced = floor_power_of_two(isqrt(2 * piece_values // k) // reading.width)
        chunk = knobs.get("c", min(max(balanced, ceil_power_of_two(ceil_div(per_piece, most_chunks))), WARP))
        chunks = ceil_div(
            ceil_div(reading.vectors, ceil_div(reading.vectors, min(per_piece, most_chunks * chunk))), chunk
        )
        per_piece = chunks * chunk
    pieces = ceil_div(reading.vectors, per_piece)

    to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 or layout.stretch else None
    launch = select_launch(layout, reading, lanes, teams, room, pieces, per_piece, to, chunk=chunk, is_across=is_across)
    if launch.shared_bytes > _block_room(spec):
        raise DoesNotFit(f"variant: it needs {launch.shared_bytes:,} B of shared memory")
    reasons = [f"{lanes} lanes a row select up to {room} keys into shared memory, and sort them"]
    if delegates:
        reasons.append(f"each chunk of {chunk * reading.width} counts as its best value, and the best are read again")
    if is_across:
        reasons.append(f"a block reads {teams} columns side by side")
    variant = Variant.of("select", v=reading.width, l=lanes, d=int(delegates), c=max(chunk, 1), s=pieces)
    return Stage(launch, to, pieces, variant, reasons)


def merge_pieces(layout: Layout, spec: DeviceSpec, keys: Keys, arena: Arena) -> Iterator[tuple[Launch, int | None]]:
    """The launches that select from the pieces' keys, each with where it leaves its own."""
    k, rows, room = layout.k, layout.rows.size, room_for(layout.k)
    while keys.length > k:
        most = max(policy.UNCUT_ROW_BYTES // layout.key_bytes // k, policy.PIECE_SHARE) * k
        per_piece = keys.length if keys.length <= most else min(most, isqrt(keys.length // k) * k)
        pieces = ceil_div(keys.length, per_piece)
        lanes = _lanes(layout, spec, per_piece, pieces)
        to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 or layout.stretch else None
        yield select_launch(layout, keys, lanes, _teams(layout, spec, lanes, room), room, pieces, per_piece, to), to
        keys = Keys(to or 0, pieces * k)


def select_launch(
    layout: Layout,
    source: Reading | Keys,
    lanes: int,
    teams: int,
    room: int,
    pieces: int,
    per_piece: int,
    to: int | None,
    *,
    chunk: int = 0,
    is_across: bool = False,
) -> Launch:
    """`chunk` is in vectors, or 0 for no delegates."""
    reading = source if isinstance(source, Reading) else None
    team_bytes = _team_bytes(layout, lanes, room, per_piece // chunk * layout.itemsize if chunk else 0)
    fields: dict[str, Field] = {
        "pieces": pieces,
        "per_piece": per_piece,
        "log2_lanes": lanes.bit_length() - 1,
        "log2_chunk": max(chunk.bit_length() - 1, 0),
        "room": room,
        "team_bytes": team_bytes,
        "tallies_bytes": tallies_bytes(layout, lanes),
        "from": 0,
        "is_counted": False,
    }
    if isinstance(source, Keys):
        fields |= {"from": source.start, "length": source.length, "is_counted": source.counts is not None}
        fields["counts"] = source.counts or 0
    loads = clamp(BYTES_IN_FLIGHT // (reading.width * layout.itemsize), 2, 8) if reading and chunk else 1
    return layout.launch(
        "select",
        reading,
        {"FROM_KEYS": reading is None, "DELEGATES": chunk > 0, "ACROSS": is_across, "LOADS": loads},
        fields,
        to=to,
        blocks=ceil_div(layout.rows.size * pieces, teams),
        threads=lanes * teams,
        per_sm=BLOCKS_PER_SM,
        shared_bytes=teams * team_bytes,
    )


def _lanes(layout: Layout, spec: DeviceSpec, values: int, pieces: int) -> int:
    """As few as leave each lane a fair share of a piece and of its sort, unless the device would be left idle."""
    by_share = floor_power_of_two(values * layout.itemsize // policy.TEAM_LANE_BYTES)
    by_sort = floor_power_of_two(layout.k // 4)
    filling = floor_power_of_two(filling_blocks(spec) * THREADS // (layout.rows.size * pieces))
    return clamp(max(min(by_share, THREADS), by_sort, min(filling, ceil_power_of_two(values // 4))), WARP, MAX_THREADS)


def _teams(layout: Layout, spec: DeviceSpec, lanes: int, room: int) -> int:
    """Lone warps share a block."""
    is_small = _team_bytes(layout, lanes, room, 0) * THREADS // WARP <= policy.MOST_RANK_BYTES
    return THREADS // WARP if lanes == WARP and is_small else 1


def _team_bytes(layout: Layout, lanes: int, room: int, rank_bytes: int) -> int:
    keys = room * layout.key_bytes
    # An odd number of 16 bytes keeps neighbouring teams in different banks.
    return round_up(tallies_bytes(layout, lanes) + keys + max(keys, rank_bytes), 16) | 16


def _block_room(spec: DeviceSpec) -> int:
    return shared_room(spec) - 2048  # the collectives' own static arrays
