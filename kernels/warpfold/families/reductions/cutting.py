"""Cuts the outputs of a tiled traversal into tiles, and a tile into the steps that a block takes through it."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.layout import INPUT, OUTPUT, Layout
from warpfold.families.reductions.slots import per_word, slot_bytes
from warpfold.policy import THREADS, filling_blocks
from warpfold.program import WARP
from warpfold.space import ceil_div, clamp, round_up
from warpfold.tiles import order_in, run_in, tile_extents

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


class Cut(NamedTuple):
    tile: list[int]
    step: list[int]
    depth: int  # the tile has at most as many outputs as so many full steps


def best_cut(layout: Layout, spec: DeviceSpec, width: int, spread: int, depth: int | None) -> Cut:
    """Each lane takes `spread` vectors of `width` outputs in a step."""
    share = layout.kept.size // width // filling_blocks(spec)
    at_once = clamp(share, 2 * WARP * spread, THREADS * spread)
    most = min(share // policy.TILED_WAVES, policy.TILED_RESULT_BYTES // slot_bytes(layout) // width)
    depths = [depth] if depth else [each for each in _DEPTHS if each == 1 or each * at_once <= most]
    cuts = (
        Cut(tile, step, each)
        for each in depths
        for tile in _tiles(layout, width, each * at_once)
        for step in _steps(tile, width, at_once)
    )
    return min(cuts, key=lambda cut: _cost(layout, cut, width, spread))


def _read_run_bytes(layout: Layout) -> int:
    """What the ends of a run of outputs cost in the input, where it has a piece in each row that lies apart."""
    pitch = layout.kept.inner.strides[INPUT]
    return policy.READ_RUN_BYTES * prod(axis.size for axis in layout.reduced.axes if axis.strides[INPUT] > pitch)


def _tiles(layout: Layout, width: int, most_vectors: int) -> Iterator[list[int]]:
    kept, weight = layout.kept, _read_run_bytes(layout) / policy.WRITTEN_RUN_BYTES
    vectors = kept.with_inner(kept.inner.every(width, ceil_div(kept.inner.size, width)))
    *outer, inner = tile_extents(vectors, OUTPUT, most_vectors, lambda read, written: read <= written * weight, width)
    extents = [*outer, min(inner * width, kept.inner.size)]
    yield extents
    # Cut at a word instead, results may leave in words, but the last tile may repeat more of them.
    along = order_in(kept.axes, OUTPUT)[-1]
    whole = extents[along] - extents[along] % per_word(layout)
    if along < len(outer) and 0 < whole < extents[along] < kept.axes[along].size:
        yield [*extents[:along], whole, *extents[along + 1 :]]


def _steps(tile: Sequence[int], width: int, most_vectors: int) -> Iterator[list[int]]:
    """Each has the tile's inner axes, and a part of the next."""
    sizes = [*tile[:-1], ceil_div(tile[-1], width)]
    cut = next((i for i in reversed(range(len(sizes))) if prod(sizes[i:]) > most_vectors), 0)
    fewest = ceil_div(sizes[cut], most_vectors // prod(sizes[cut + 1 :]))
    for count in range(fewest, fewest + (3 if prod(sizes) > most_vectors else 1)):
        step = [*[1] * cut, ceil_div(sizes[cut], count), *sizes[cut + 1 :]]
        yield [*step[:-1], min(step[-1] * width, tile[-1])]


def _cost(layout: Layout, cut: Cut, width: int, spread: int) -> float:
    """In bytes for each output. Idle lanes count, and so does what the last tile or step along an axis repeats."""
    kept, (tile, step, _) = layout.kept, cut
    sizes = [axis.size for axis in kept.axes]
    read, written = (run_in(order, sizes, tile)[0] for order in (range(len(sizes)), order_in(kept.axes, OUTPUT)))
    threads = round_up(ceil_div(prod(step[:-1]) * ceil_div(step[-1], width), spread), WARP)
    tiles, steps = prod(map(ceil_div, sizes, tile)), prod(map(ceil_div, tile, step))
    is_ragged = written % per_word(layout) > 0
    ends = _read_run_bytes(layout) / read + policy.WRITTEN_RUN_BYTES * (1 + is_ragged) / written
    reading = steps * threads * spread * width * layout.reduced.size * layout.itemsize
    start = policy.TILE_START_BYTES + threads * policy.LANE_START_BYTES
    return tiles * (start + reading + prod(tile) * (slot_bytes(layout) + ends)) / kept.size
