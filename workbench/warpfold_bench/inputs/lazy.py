"""Large operands for an estimate. Only the items that sampled blocks read ever exist."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from warpfold.emulator import lazy_array
from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.devices.device import Device, Generator
from warpfold_bench.inputs.indices import coordinate, draw_indices, local_positions, reachable_extents
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.inputs.values import Sets, draw_values
from warpfold_bench.spec.views import Shape

# So many indices are really drawn, and then repeat. It is no power of two, so as not to keep step with a grid.
_DRAWN = 384 * 2039
_SCRAMBLER = 2654435761
# Draws that cost as much as the extent; and those for which the same items over again would not do.
_SHUFFLES_EXTENT, _BY_POSITION = ("zipf", "permutation"), ("uniform", "sorted", "permutation")


def lazy_values(draw: str, layout: Operand, sets: Sets, device: Device, generator: Generator) -> Array:
    # The first block of a draw always holds a rare value, which must not repeat.
    values = draw_values(draw, layout.dtype, 2 * device.block_items, sets, device, generator)[device.block_items :]
    return lazy_array(layout.stored_shape, values.dtype, values)


def lazy_indices(
    draw: str, layout: Operand, extents: Shape, along: int | None, generator: Generator
) -> tuple[Array, ...]:
    """As `draw_indices`. A few lines are drawn; one that is too long is drawn in part, or on a smaller scale."""
    shape, dtype = layout.stored_shape, numpy_dtype(layout.dtype)
    length = math.prod(shape) if along is None else shape[along]
    inner = 1 if along is None else math.prod(shape[along + 1 :])
    reaches = reachable_extents(extents, layout.dtype)
    if draw == "local":
        chance = generator.random(_DRAWN)

        def near(axis: int, positions: Array) -> Array:
            flat = local_positions(positions // inner % length, length, math.prod(reaches), chance[positions % _DRAWN])
            return coordinate(flat, reaches, axis)

        return tuple(lazy_array(shape, dtype, partial(near, axis)) for axis in range(len(extents)))
    kept = min(length, _DRAWN)
    lines = min(math.prod(shape) // length, _DRAWN // kept)
    stretch = max(1, min(reaches[0], math.prod(extents) // _DRAWN)) if draw in _SHUFFLES_EXTENT else 1
    few = replace(layout, shape=(lines, kept), view="contiguous", broadcast_from=None)
    first, *others = draw_indices(draw, few, (reaches[0] // stretch, *extents[1:]), 1, np, generator)
    if stretch > 1:
        first = first.astype("int64") * stretch + first.astype("int64") * _SCRAMBLER // 1024 % stretch

    def at(drawn: Array, extent: int, positions: Array) -> Array:
        line, step = positions // (inner * length) * inner + positions % inner, positions // inner % length
        if draw == "sorted" and kept < length:
            before, past = np.divmod(step * (kept - 1) / length, 1)
            low, high = (drawn[0, before.astype("int64") + i].astype("float64") for i in (0, 1))
            return low + (high - low) * past
        items = drawn[line % lines, step % kept]
        # Each repeat is turned by another amount, or blocks would seem to share what they pick.
        return (
            items
            if draw == "sorted"
            else (items.astype("int64") + (line // lines + step // kept) * _SCRAMBLER) % extent
        )

    return tuple(
        lazy_array(shape, dtype, partial(at, drawn, extent) if draw in _BY_POSITION else drawn)
        for drawn, extent in zip((first, *others), reaches, strict=True)
    )
