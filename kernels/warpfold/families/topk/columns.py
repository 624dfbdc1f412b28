"""Plans the kernel for long columns, which a block reads side by side under a rising floor."""

from collections.abc import Mapping
from math import hypot, inf, isqrt
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import Layout, Reading
from warpfold.families.topk.selection import STATIC_BYTES, fits, room_for, tallies_bytes
from warpfold.families.topk.stage import Stage, cut_into_pieces, writing_cost
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_THREADS,
    register_budget,
    resident_blocks,
    shared_room,
)
from warpfold.program import WARP, Arena, Divisor
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant


class Shape(NamedTuple):
    reading: Reading
    teams: int  # columns that a block reads side by side, with a warp for each
    threads: int
    per_piece: int


def cost(layout: Layout, spec: DeviceSpec) -> float:
    """Of a row, roughly."""
    if layout.k <= policy.MOST_READ_ACROSS_AGAIN or min(layout.neighbours, _most_teams(layout, spec)) < 2:
        return inf
    for_round, for_result, for_value = policy.COLUMN_COSTS
    reading, teams, _, per_piece = _shape(layout, spec, {})
    # The sort at the end counts as a round.
    rounds = (_per_stretch(layout, reading, per_piece).bit_length() + 1) * ceil_div(reading.vectors, per_piece)
    idle = max(policy.COLUMN_TEAMS / teams, 1)  # while a few warps raise floors
    work = rounds * (for_round + for_result * layout.k) * idle + for_value * layout.length
    lines = layout.lines(layout.rows, teams, LINE_BYTES)  # a round's vectors lie far apart
    return hypot(work, policy.TILE_LINE_COST * lines * layout.length, layout.k * writing_cost(layout.places))


def plan_columns(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    if knobs.get("w", 1) > _most_teams(layout, spec):
        raise DoesNotFit(f"variant: {layout.k} keys for each of those columns do not fit in shared memory")
    reading, teams, threads, per_piece = _shape(layout, spec, knobs)
    k, rows, (most, room), team_bytes = layout.k, layout.rows.size, _rooms(layout.k), _team_bytes(layout)
    pieces, per_stretch = ceil_div(reading.vectors, per_piece), _per_stretch(layout, reading, per_piece)
    to = arena.take(rows * pieces * k, layout.key_bytes) if pieces > 1 else None
    launch = layout.launch(
        "columns",
        reading,
        {"LOADS": max(BYTES_IN_FLIGHT // layout.rank_bytes // reading.width, 1), "CUT": pieces > 1},
        {
            "pieces": pieces,
            "per_piece": per_piece,
            "in_stretches": round_up(per_piece, per_stretch),
            "per_stretch": per_stretch,
            "log2_teams": teams.bit_length() - 1,
            "most": most,
            "room": room,
            "team_bytes": team_bytes,
            "tallies_bytes": tallies_bytes(layout, WARP),
            "places": Divisor(k),
            "places_first": pieces > 1 or layout.places_first,
        },
        to=to,
        blocks=ceil_div(rows * pieces, teams),
        threads=threads,
        per_sm=BLOCKS_PER_SM,
        shared_bytes=teams * team_bytes,
    )
    reasons = [
        f"a block reads {teams} columns side by side, in {per_stretch.bit_length()} rounds",
        f"each keeps up to {room} keys that reach its floor, which rises after each round",
    ]
    return Stage(launch, to, pieces, Variant.of("columns", v=reading.width, w=teams, s=pieces), reasons)


def _shape(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Shape:
    teams = knobs.get("w", min(ceil_power_of_two(layout.neighbours), policy.COLUMN_TEAMS, _most_teams(layout, spec)))
    # A round takes lone vectors, which should fill lines even where the array is narrow.
    filling = floor_power_of_two(LINE_BYTES // max(abs(layout.step) * layout.itemsize, 1))
    reading = layout.reading(knobs.get("v", clamp(filling, *policy.COLUMN_VECTOR_VALUES)))
    shared_bytes = teams * _team_bytes(layout)
    # A block that has an SM to itself takes more warps, which only read.
    is_alone = 2 * shared_bytes > shared_room(spec) or teams < policy.COLUMN_TEAMS
    threads = MAX_THREADS if is_alone else teams * WARP
    resident = spec.sm_count * resident_blocks(spec, threads, register_budget(BLOCKS_PER_SM), shared_bytes) * teams
    return Shape(reading, teams, threads, cut_into_pieces(layout, reading, resident, teams, knobs.get("s")))


def _per_stretch(layout: Layout, reading: Reading, per_piece: int) -> int:
    """The first round takes one vector of each stretch, and keeps them all."""
    return ceil_power_of_two(ceil_div(per_piece, _rooms(layout.k)[1] // reading.width))


def _rooms(k: int) -> tuple[int, int]:
    """For the keys that are left after a round, and for those at the end of the next."""
    most = (k + room_for(k)) // 2
    return most, round_up(2 * most + policy.ROUND_MARGIN * isqrt(most), WARP)


def _team_bytes(layout: Layout) -> int:
    """An odd number of 16 bytes keeps neighbouring columns in different banks."""
    return round_up(tallies_bytes(layout, WARP) + (1 + sum(_rooms(layout.k))) * layout.key_bytes, 16) | 16


def _most_teams(layout: Layout, spec: DeviceSpec) -> int:
    fitting = (shared_room(spec) - STATIC_BYTES) // _team_bytes(layout)
    return floor_power_of_two(fitting) if fitting and fits(layout, spec) else 0  # `select` merges its pieces
