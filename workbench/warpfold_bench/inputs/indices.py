"""The draws of `spec.case.DRAWS`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.devices.device import Generator
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.views import Shape

_LOCAL_SPREAD = 64


def draw_indices(
    draw: str, layout: Operand, extents: Shape, along: int | None, xp: Any, generator: Generator
) -> tuple[Array, ...]:
    """One stored array for each of the extents that are indexed. Order and uniqueness hold `along` an axis, or all."""
    shape, dtype = layout.stored_shape, layout.dtype
    if 0 in shape:
        return tuple(xp.empty(shape, dtype) for _ in extents)
    limits, reachable = np.iinfo(dtype), reachable_extents(extents, dtype)
    length = math.prod(shape) if along is None else shape[along]
    positions = _positions(draw, math.prod(shape) // length, length, math.prod(reachable), xp, generator)
    if along is not None:
        positions = xp.moveaxis(positions.reshape(*shape[:along], *shape[along + 1 :], length), -1, along)

    indices = []
    for number, extent in enumerate(extents):
        index = coordinate(positions, reachable, number).reshape(shape)
        if draw == "stray":
            # A quarter count from the end, and a few miss the array on either side.
            chance = generator.random(index.size).reshape(shape)
            turns = xp.where(chance < 0.03, -2, xp.where(chance < 0.28, -1, xp.where(chance > 0.97, 1, 0)))
            index = xp.clip(index + turns * extent, limits.min, min(limits.max, 2**63 - 1))
        indices.append(index.astype(dtype, order="C"))
    return tuple(indices)


def reachable_extents(extents: Shape, dtype: str) -> list[int]:
    return [min(extent, np.iinfo(dtype).max + 1) for extent in extents]


def coordinate(positions: Array, extents: Sequence[int], axis: int) -> Array:
    return positions // math.prod(extents[axis + 1 :]) % extents[axis]


def local_positions(steps: Array, length: int, extent: int, chance: Array) -> Array:
    return (steps * (extent / length) + chance * _LOCAL_SPREAD).astype("int64") % extent


def mean_distinct(draw: str, length: int, extent: int) -> float:
    """How many places `length` indices name, on average. The few strays that miss the array count too."""
    if draw in ("same", "permutation") or extent == 1:
        return min(length, extent if draw == "permutation" else 1)
    if draw != "zipf":
        return -extent * math.expm1(length * math.log1p(-1 / extent))
    # Neighbouring ranks are about as likely, and so are summed together.
    edges = np.unique(np.geomspace(1, extent + 1, 4096).round())
    ranks = np.diff(edges)
    chance = np.diff(np.log(edges)) / math.log(extent + 1) / ranks
    return float(ranks @ -np.expm1(length * np.log1p(-chance)))


def _positions(draw: str, lines: int, length: int, extent: int, xp: Any, generator: Generator) -> Array:
    """int64 in [0, extent), of shape (lines, length). Order and uniqueness hold within a line."""

    def uniform(rows: int, columns: int) -> Array:
        return generator.random(rows * columns).reshape(rows, columns)

    def below_extent(rows: int, columns: int) -> Array:
        return (uniform(rows, columns) * float(extent)).astype("int64")

    if draw in ("zipf", "permutation"):
        spread = xp.argsort(generator.random(extent))
        if draw == "zipf":
            ranks = xp.exp(uniform(lines, length) * math.log(extent + 1)).astype("int64") - 1
            return spread[xp.minimum(ranks, extent - 1)]
        return spread[(xp.argsort(uniform(lines, length), axis=1) + below_extent(lines, 1)) % extent]
    if draw == "local":
        return local_positions(xp.arange(length), length, extent, uniform(lines, length))
    if draw == "same":
        return xp.zeros((lines, length), "int64") + below_extent(1, 1)
    positions = below_extent(lines, length)
    return xp.sort(positions, axis=1) if draw == "sorted" else positions
