"""What the planners of a first launch share."""

from collections.abc import Sequence
from typing import NamedTuple

from warpfold.dtypes import INT64
from warpfold.families.topk import policy
from warpfold.families.topk.layout import INDICES, Layout, Reading
from warpfold.policy import LINE_BYTES
from warpfold.program import WARP, Launch
from warpfold.space import Space, ceil_div, clamp
from warpfold.variant import Variant


class Stage(NamedTuple):
    launch: Launch
    to: int | None  # where it leaves k keys for each piece, unless it writes the results
    pieces: int
    variant: Variant
    reasons: list[str]


def cut_into_pieces(layout: Layout, reading: Reading, resident: int, per_block: int, pinned: int | None) -> int:
    """The vectors in a piece. Few rows are cut until they fill the device, which holds `resident` pieces at once."""
    block_bytes = layout.length * layout.itemsize * min(per_block, layout.rows.size)
    most = min(layout.length // (policy.PIECE_SHARE * layout.k), block_bytes // policy.LEAST_PIECE_BYTES)
    wanted = clamp(resident // layout.rows.size, 1, most) if block_bytes > policy.UNCUT_ROW_BYTES else 1
    # Only the last piece may have fewer than k values.
    return max(ceil_div(reading.vectors, pinned or wanted), min(layout.k // reading.width + 2, reading.vectors))


def writing_cost(places: Space) -> float:
    """For each result, of the cache lines that a warp's stores touch if it takes the results in this order."""
    count = min(places.size, WARP)
    lines = {at * INT64.itemsize // LINE_BYTES for at in places.first_offsets(INDICES, count)}
    return policy.STORED_LINE_COST * len(lines) / count


def counter_words(launches: Sequence[Launch]) -> int:
    """Blocks that share a piece count their arrivals in one word."""
    return max((launch.grid[0] for launch in launches if launch.grid[1] > 1), default=0)
