"""One launch of map/stage.cuh: its constants and its parameters."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from warpfold.families.maps import policy
from warpfold.families.maps.geometry import Geometry
from warpfold.families.maps.source import definitions
from warpfold.families.maps.stage import Arrays, operands_of
from warpfold.families.maps.staging import Lie, Slabs
from warpfold.policy import THREADS
from warpfold.program import Divisor, Field, Launch, Offsets, make_launch
from warpfold.space import Axis, Space, ceil_div, round_up, row_major_strides


class Parts(NamedTuple):
    """Accumulators in scratch memory, one for each split and column."""

    start: int  # in units of 16 bytes
    first_of_set: Space
    of_set: Space  # from a set's first part to its others

    @staticmethod
    def of(geometry: Geometry, start: int) -> "Parts":
        """They are numbered as the sets of the launch that leaves them."""
        sets, borrowed = geometry.layout.sets, geometry.layout.borrowed
        sizes = [axis.size for axis in sets.axes]
        axes = [Axis(size, (step,)) for size, step in zip(sizes, row_major_strides(sizes), strict=True)]
        own = Space.of(axes[: borrowed.start] + axes[borrowed.stop :], 1).merged()
        return Parts(start, own, Space.of([Axis(geometry.splits, (sets.size,)), *(axes[i] for i in borrowed)], 1))


def launch_of(
    arrays: Arrays, geometry: Geometry, parts: Parts | None, *, leaves: bool, maps: bool, tiles: int, wide: bool
) -> Launch:
    """It `leaves` the parts, or else fuses any that are given. With `tiles`, that many blocks go round all the sets."""
    layout = geometry.layout
    stage, extra = layout.stage, len(layout.operands)
    fresh = {layout.operands[k].name for k in geometry.inputs("FRESH")}
    varying = fresh | {layout.operands[k].name for k in geometry.inputs("STREAMED")}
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
        "DERIVES_EACH": any(name in varying for one in stage.derived for name in one.operands),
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
        **_staging_fields(geometry),
        "stashed": geometry.stashed,
        "stash_start": geometry.exchange_bytes,
        **dict(zip(("parts_start", "first_parts", "parts"), parts or Parts(0, *[Space.of((), 1)] * 2), strict=True)),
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


def _staging_fields(geometry: Geometry) -> dict[str, Field]:
    slabs = geometry.slabs or Slabs(1, 1, (Lie(),))
    return {
        "staged_tiles": geometry.tiles,
        "sets_per_slab": slabs.sets,
        "sets_per_tile": slabs.sets * geometry.slabs_per_tile,
        "sets_per_run": slabs.sets * slabs.per_run,
        "tiles_per_run": Divisor(ceil_div(slabs.per_run, geometry.slabs_per_tile)),
        "slab_lows": Offsets(tuple(lie.low for lie in slabs.lies)),
        "slab_spans": Offsets(tuple(lie.span for lie in slabs.lies)),
        "tile_offsets": Offsets(tuple(accumulate(geometry.tile_bytes, initial=geometry.exchange_bytes))),
    }


def _as_field(number: float) -> float:
    """An integer travels in a double's 64 bits."""
    return float(np.int64(number).view(np.float64)) if isinstance(number, int) else number
