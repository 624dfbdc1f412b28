"""The true result of each indexing op.

Every op is brought to one form: a table of rows, and for each row of values moved, the number of its table row.
"""

import math
from functools import partial

import numpy as np

from warpfold_bench.arrays import Array, bits, differs, module_of, widen
from warpfold_bench.check.arithmetic import accumulator_eps, each, product_of, reduce_runs, total_of
from warpfold_bench.check.expected import Expected
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads.indexing.access import COMBINERS, Access, flat_position, indexed_extents

_SHORT_SUM = 256  # the longest partial sum of float32 values that may be kept in float32
_MARGIN = 4  # over the usual error of a running sum, so that the worst of many cells passes


def expect(access: Access, case: Case, x: Array, indices: tuple[Array, ...], src: Array) -> Expected:
    xp, dtype, width = module_of(x), x.dtype, _width(access, case)
    by_slices = access.function in ("index_select", "index_add")

    def as_rows(array: Array) -> Array:
        return (xp.moveaxis(bits(array), case.axes[0], 0) if by_slices else bits(array)).reshape(-1, width)

    def flat(rows: Array, shape: Shape) -> Array:
        if by_slices:
            (axis,) = case.axes
            rows = xp.moveaxis(rows.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
        return rows.reshape(-1)

    table = as_rows(x)
    cells, in_range = _cells(access, case, indices)
    if not access.writes:
        picked, shape = table[cells] * in_range[:, None].astype(table.dtype), access.moved_shape(case)
        return Expected(shape, case.dtype, flat(picked, shape).view(dtype))

    updates = xp.flatnonzero(in_range)
    value, bound = _written(access.combine, table.copy().view(dtype), cells[updates], as_rows(src)[updates])
    if bound is not None:
        return Expected(case.shape, case.dtype, flat(value, case.shape), flat(bound, case.shape))

    def another_winner(result: Array) -> Array:
        """Where a cell holds any of the values that were aimed at it."""
        rows, (aimed_at, taking_part) = as_rows(result.reshape(case.shape)), _cells(access, case, indices)
        update, column = xp.nonzero(~differs(rows[aimed_at], as_rows(src)) & taking_part[:, None])
        found = xp.zeros(rows.shape, "bool")
        found[aimed_at[update], column] = True
        return flat(found, case.shape)

    unpromised = None if access.combine else another_winner
    return Expected(case.shape, case.dtype, flat(value, case.shape).view(dtype), unpromised=unpromised)


def items_named(access: Access, case: Case, indices: tuple[Array, ...]) -> int:
    """How many distinct items of the table the indices name."""
    (cells, in_range), width = _cells(access, case, indices), _width(access, case)
    xp = module_of(cells)
    is_named = xp.zeros(math.prod(case.shape) // width, "bool")
    is_named[cells[xp.flatnonzero(in_range)]] = True
    return int(xp.flatnonzero(is_named).size) * width


def _width(access: Access, case: Case) -> int:
    if access.along_axis or not case.axes:
        return 1
    return math.prod(extent for axis, extent in enumerate(case.shape) if axis not in case.axes)


def _written(combine: str | None, table: Array, cells: Array, updates: Array) -> tuple[Array, Array | None]:
    """The table after the updates: its bits, or float64 with a bound. Only the rows that are named get sorted."""
    xp = module_of(table)
    is_named = xp.zeros(len(table), "bool")
    is_named[cells] = True
    named = xp.flatnonzero(is_named)
    # The destination's own values come first, and the sort is stable, so the last writer is last in its run.
    keys = xp.concatenate([named, cells])
    order = np.argsort(keys, kind="stable") if xp is np else xp.argsort(keys)
    values = xp.concatenate([bits(table)[named], updates])[order].view(table.dtype)
    value, bound = _combine(combine, keys[order], values)
    if bound is None:
        bits(table)[named] = bits(value)
        return bits(table), None
    wide, bounds = widen(table), xp.zeros(table.shape)
    wide[named], bounds[named] = value, bound
    return wide, bounds


def _cells(access: Access, case: Case, indices: tuple[Array, ...]) -> tuple[Array, Array]:
    """Flat: the table row of each row of values, and whether it takes part."""
    xp, index_shape, extents = module_of(indices[0]), case.index_shape or (), indexed_extents(case)
    in_range = xp.ones(index_shape, "bool")
    coordinates = []
    for index, extent in zip(indices, extents, strict=True):
        position = index.astype("int64")
        position = xp.where(position < 0, position + extent, position)
        if case.mode == "drop":
            in_range &= (position >= 0) & (position < extent)
        coordinates.append(position % extent if case.mode == "wrap" else xp.clip(position, 0, extent - 1))
    if access.along_axis:
        cells = flat_position(access.subscript(xp, case)(coordinates), case.shape)
    else:
        cells = flat_position(tuple(coordinates), extents)
    return cells.reshape(-1), in_range.reshape(-1)


def _combine(name: str | None, keys: Array, values: Array) -> tuple[Array, Array | None]:
    """One row for each distinct key, and its bound if it need not be exact."""
    xp, dtype, by_cell = module_of(keys), values.dtype.name, partial(reduce_runs, keys)
    if not name:
        return by_cell(lambda earlier, later: later, (bits(values),))[0], None
    ufunc = getattr(xp, COMBINERS[name].ufunc)
    if not is_float(dtype):
        wraps = name in ("add", "prod") and dtype != "bool"
        return by_cell(each(ufunc), (bits(values) if wraps else values,))[0], None
    wide = widen(values)
    if name in ("max", "min"):
        (value,) = by_cell(each(ufunc), (wide,))
        return value, xp.zeros_like(value)
    if name == "prod":
        (factors,) = by_cell(each(xp.add), ((xp.abs(wide) != 1).astype("float64"),))
        value = product_of(wide, by_cell)
        return value, xp.abs(value) * xp.maximum(factors - 1, 0.0) * accumulator_eps(dtype)
    counts, squares = by_cell(each(xp.add), (xp.ones((len(keys), 1)), wide * wide))
    value = total_of(wide, by_cell, compensated=dtype == "float64")
    # Atomics add one value at a time. The roundings of such a sum wander like the root of its length, each in
    # proportion to the sum so far. Σ|x| would overstate that so far that a float32 cell could drift unnoticed.
    roundings = xp.minimum(counts - 1, _SHORT_SUM) if dtype == "float32" else counts - 1
    bound = _MARGIN * xp.sqrt(roundings) * accumulator_eps(dtype) * (xp.abs(value) + xp.sqrt(squares))
    return (value / counts, bound / counts) if name == "mean" else (value, bound)
