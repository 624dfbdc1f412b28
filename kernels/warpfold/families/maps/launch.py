"""One launch of map/stage.cuh: its constants and its parameters."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from warpfold.families.maps import policy
from warpfold.families.maps.geometry import Geometry
from warpfold.families.maps.source import definitions
from warpfold.families.maps.stage import Arrays, operands_of
from warpfold.policy import THREADS
from warpfold.program import Divisor, Field, Launch, make_launch
from warpfold.space import Space, round_up


class Parts(NamedTuple):
    """Accumulators in scratch memory, one for each split and column."""

    start: int  # in units of 16 bytes
    per_set: int  # columns
    of_set: Space  # from a set's first part to its others


def launch_of(
    arrays: Arrays, geometry: Geometry, parts: Parts | None, *, leaves: bool, maps: bool, tiles: int, wide: bool
) -> Launch:
    """It `leaves` the parts, or else fuses any that are given. With `tiles`, that many blocks go round all the sets."""
    layout = geometry.layout
    stage, extra = layout.stage, len(layout.operands)
    fresh = {layout.operands[k].name for k in geometry.inputs("FRESH")}
    most_threads = max(geometry.threads, THREADS)
    constants = {
        "MAX_THREADS": most_threads,
        "MIN_BLOCKS": max(1, geometry.per_sm * THREADS // most_threads),
        "ACCUMULATOR_BYTES": geometry.accumulator_bytes,
        "LEAD": layout.lead,
        "EXTRA": extra,
        "COLUMNS": layout.columns,
        "WIDTH": geometry.width,
        "HELD": geometry.held,
        "FULL": min(geometry.held, geometry.vectors // geometry.lanes),
        "EDGES": geometry.edges,
        "LOADS": geometry.loads if maps or not parts or leaves else policy.LEAST_LOADS,
        "TURNS": 1 if geometry.staged else geometry.turns,
        "STAGED": geometry.staged,
        "STASHES": geometry.stashed > 0,
        "REREADS": geometry.rereads,
        "LOOPS": tiles > 0,
        "REDUCES": bool(stage.statistics),
        "LEAVES_PARTS": leaves,
        "FUSES_PARTS": parts is not None and not leaves,
        "MAPS_ELEMENTS": maps and any(not one.per_set for one in stage.outputs),
        "TERMS_USE_FRESH": any(name in fresh for one in stage.statistics for name in operands_of(one.of)),
        "HAS_MARK": stage.mark is not None,
        "IN_ORDER": sum(layout.is_in_order(k) << k for k in range(extra)),
        "LOG2_LANES": geometry.lanes.bit_length() - 1,
        "LOG2_SLOTS": geometry.slots.bit_length() - 1,
        "POSITION_IS_ELEMENT": layout.is_in_order(extra) and not layout.sets.reach(extra),
    }
    fields: Mapping[str, Field] = {
        **{f"parameter{i}": float(one.instruction.parameter) for i, one in enumerate(stage.statistics)},
        **{f"number_{name}": _as_field(value) for name, value in stage.numbers.items()},
        "sets": layout.sets,
        "reduced": layout.reduced,
        "count": stage.count,
        "groups": geometry.groups,
        "vectors": geometry.vectors,
        "per_split": round_up(geometry.items, geometry.loads if geometry.splits > 1 else 1) * geometry.lanes,
        "tiles": Divisor(tiles or geometry.tiles),
        "turns": geometry.turns,
        "tile_elements": geometry.tile_elements,
        "stashed": geometry.stashed,
        "stash_start": geometry.exchange_bytes,
        **dict(zip(("parts_start", "parts_per_set", "parts"), parts or Parts(0, 1, Space.of((), 1)), strict=True)),
    }
    name = "_".join(filter(None, ("warpfold", stage.name, "parts" * leaves, layout.operands[layout.lead].dtype.name)))
    grid = ((tiles or geometry.tiles) * geometry.splits, 1)
    return make_launch(
        name,
        "map/stage.cuh",
        definitions(arrays, geometry),
        constants,
        fields,
        wide=wide,
        grid=grid,
        threads=geometry.threads,
        shared_bytes=geometry.shared_bytes,
    )


def _as_field(number: float) -> float:
    """An integer travels in a double's 64 bits."""
    return float(np.int64(number).view(np.float64)) if isinstance(number, int) else number
