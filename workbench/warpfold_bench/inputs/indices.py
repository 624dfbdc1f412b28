"""The draws of `spec.case.DRAWS`."""

import math
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.devices.device import Generator
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.traffic import fold_length, index_storage_shape


def draw_indices(case: Case, xp: Any, generator: Generator) -> tuple[Array, ...]:
    """One row-major array for each indexed axis."""
    shape = index_storage_shape(case)
    extents = [case.shape[axis] for axis in case.axes] or [math.prod(case.shape)]
    if 0 in shape:
        return tuple(xp.empty(shape, case.index_dtype) for _ in extents)
    limits = np.iinfo(case.index_dtype)
    reachable = [min(extent, limits.max + 1) for extent in extents]
    length = fold_length(case)
    positions = _positions(case.draw, math.prod(shape) // length, length, math.prod(reachable), xp, generator)
    if case.operation.is_along_axis:
        (axis,) = case.axes
        positions = xp.moveaxis(positions.reshape(*shape[:axis], *shape[axis + 1 :], length), -1, axis)

    indices = []
    for number, extent in enumerate(extents):
        index = (positions // math.prod(reachable[number + 1 :]) % reachable[number]).reshape(shape)
        if case.draw == "stray":
            # A quarter count from the end, and a few miss the array on either side.
            chance = generator.random(index.size).reshape(shape)
            turns = xp.where(chance < 0.03, -2, xp.where(chance < 0.28, -1, xp.where(chance > 0.97, 1, 0)))
            index = xp.clip(index + turns * extent, limits.min, min(limits.max, 2**63 - 1))
        indices.append(index.astype(case.index_dtype, order="C"))
    return tuple(indices)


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
    if draw == "same":
        return xp.zeros((lines, length), "int64") + below_extent(1, 1)
    positions = below_extent(lines, length)
    return xp.sort(positions, axis=1) if draw == "sorted" else positions
