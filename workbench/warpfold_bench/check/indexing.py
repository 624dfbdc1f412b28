"""The true result of each indexing op.

Every op is brought to one form: a table of rows, and for each row of values moved, the number of its table row.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, module_of, widen
from warpfold_bench.check.arithmetic import accumulator_eps, each, fold_runs, product_of, total_of
from warpfold_bench.check.expected import Expected
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case, Shape
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.ops import UFUNC_OF_FOLD
from warpfold_bench.spec.traffic import moved_shape

_SHORT_SUM = 256  # the longest partial sum of float32 values that may be kept in float32
_MARGIN = 4  # over the usual error of a running sum, so that the worst of many cells passes


def expect_indexing(case: Case, operands: Operands) -> list[Expected]:
    """`operands` are as the op sees them."""
    xp, op, dtype = module_of(operands.x), case.operation, operands.x.dtype
    by_slices = op.function in ("index_select", "index_add")
    width = 1
    if not op.is_along_axis and case.axes:
        width = math.prod(extent for axis, extent in enumerate(case.shape) if axis not in case.axes)

    def as_rows(array: Array) -> Array:
        return (xp.moveaxis(bits(array), case.axes[0], 0) if by_slices else bits(array)).reshape(-1, width)

    def flat(rows: Array, shape: Shape) -> Array:
        if by_slices:
            (axis,) = case.axes
            rows = xp.moveaxis(rows.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
        return rows.reshape(-1)

    table = as_rows(operands.x)
    cells, in_range = _cells(case, operands.indices, xp)
    if op.family == "read":
        picked = table[cells] * in_range[:, None].astype(table.dtype)
        return [Expected(moved_shape(case), case.dtype, flat(picked, moved_shape(case)).view(dtype))]

    updates = xp.flatnonzero(in_range)
    value, bound = _written(case, table.copy().view(dtype), cells[updates], as_rows(operands.src)[updates])
    if bound is None:
        return [Expected(case.shape, case.dtype, flat(value, case.shape).view(dtype))]
    return [Expected(case.shape, case.dtype, flat(value, case.shape), flat(bound, case.shape))]


def _written(case: Case, table: Array, cells: Array, updates: Array) -> tuple[Array, Array | None]:
    """The table after the updates: its bits, or float64 with a bound. Only the rows that are named get sorted."""
    xp = module_of(table)
    is_named = xp.zeros(len(table), "bool")
    is_named[cells] = True
    named = xp.flatnonzero(is_named)
    # The destination's own values come first, and the sort is stable, so the last writer is last in its run.
    keys = xp.concatenate([named, cells])
    order = np.argsort(keys, kind="stable") if xp is np else xp.argsort(keys)
    values = xp.concatenate([bits(table)[named], updates])[order].view(table.dtype)
    value, bound = _combine(case, keys[order], values)
    if bound is None:
        bits(table)[named] = bits(value)
        return bits(table), None
    wide, bounds = widen(table), xp.zeros(table.shape)
    wide[named], bounds[named] = value, bound
    return wide, bounds


def _cells(case: Case, indices: tuple[Array, ...], xp: Any) -> tuple[Array, Array]:
    """Flat: the table row of each row of values, and whether it takes part."""
    index_shape = case.index_shape or ()
    extents = [case.shape[axis] for axis in case.axes] or [math.prod(case.shape)]
    in_range = xp.ones(index_shape, "bool")
    coordinates = []
    for index, extent in zip(indices, extents, strict=True):
        position = index.astype("int64")
        position = xp.where(position < 0, position + extent, position)
        if case.mode == "drop":
            in_range &= (position >= 0) & (position < extent)
        coordinates.append(position % extent if case.mode == "wrap" else xp.clip(position, 0, extent - 1))
    if case.operation.is_along_axis:
        along = coordinates[0]
        coordinates = [
            along if axis in case.axes else xp.arange(extent).reshape(extent, *[1] * (len(index_shape) - axis - 1))
            for axis, extent in enumerate(index_shape)
        ]
        extents = list(case.shape)
    cells = xp.zeros(index_shape, "int64")
    for coordinate, extent in zip(coordinates, extents, strict=True):
        cells = cells * extent + coordinate
    return cells.reshape(-1), in_range.reshape(-1)


def _combine(case: Case, keys: Array, values: Array) -> tuple[Array, Array | None]:
    """One row for each distinct key, and its bound if it need not be exact."""
    xp, folded = module_of(keys), partial(fold_runs, keys)
    if not case.operation.folds:
        return folded(lambda earlier, later: later, (bits(values),))[0], None
    (name,) = case.operation.folds
    ufunc = getattr(xp, UFUNC_OF_FOLD[name])
    if not is_float(case.dtype):
        wraps = name in ("sum", "prod") and case.dtype != "bool"
        return folded(each(ufunc), (bits(values) if wraps else values,))[0], None
    wide = widen(values)
    if name in ("max", "min"):
        (value,) = folded(each(ufunc), (wide,))
        return value, xp.zeros_like(value)
    if name == "prod":
        (factors,) = folded(each(xp.add), ((xp.abs(wide) != 1).astype("float64"),))
        value = product_of(wide, folded)
        return value, xp.abs(value) * xp.maximum(factors - 1, 0.0) * accumulator_eps(case.dtype)
    counts, squares = folded(each(xp.add), (xp.ones((len(keys), 1)), wide * wide))
    value = total_of(wide, folded, compensated=case.dtype == "float64")
    # Atomics add one value at a time. The roundings of such a sum wander like the root of its length, each in
    # proportion to the sum so far. Σ|x| would overstate that so far that a float32 cell could drift unnoticed.
    roundings = xp.minimum(counts - 1, _SHORT_SUM) if case.dtype == "float32" else counts - 1
    return value, _MARGIN * xp.sqrt(roundings) * accumulator_eps(case.dtype) * (xp.abs(value) + xp.sqrt(squares))
