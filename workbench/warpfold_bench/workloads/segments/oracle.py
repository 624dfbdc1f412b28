"""The true result by segment or group. Sets of one length make a matrix, which a reduction's own oracle takes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, module_of, to_host, widen
from warpfold_bench.check.arithmetic import pairwise
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.workloads.op import Arguments, Result
from warpfold_bench.workloads.reductions.rows import Rows
from warpfold_bench.workloads.reductions.table import REDUCTIONS


def expect(reduction: str, case: Case, result: Result, seen: Arguments, device: Device) -> Expected:
    xp, (axis,), x = device.xp, case.axes, seen["x"]
    table = xp.moveaxis(bits(x), axis, 0).reshape(case.shape[axis], -1)
    width, count = table.shape[1], result.shape[axis]
    rows, positions, bounds = _sets(case, seen, count)
    lengths = bounds[1:] - bounds[:-1]

    nothing = 0 if "index" in seen or reduction == "softmax" else _of_nothing(reduction, result.dtype)
    value = xp.full((count, width), np.array(nothing).astype("float64" if is_float(result.dtype) else result.dtype))
    bound = xp.zeros(value.shape) if is_float(result.dtype) else None
    for numbers, length in _by_length(lengths, device.block_items // width):
        places = bounds[numbers][:, None] + xp.arange(length)
        block = table[rows[places]].transpose(0, 2, 1).reshape(-1, length).view(x.dtype)
        if "weights" in seen:
            weights = xp.repeat(widen(seen["weights"])[positions[places]], width, 0)
            block = (widen(block) * weights).astype("float64" if case.dtype == "float64" else "float32")
        if reduction == "softmax":
            found, margin = (part.reshape(-1, width, length).transpose(0, 2, 1) for part in _softmax(Rows(block)))
            numbers = places
        else:
            found, margin = REDUCTIONS[reduction].oracle(Rows(block))
            found, margin = found.reshape(-1, width), None if margin is None else margin.reshape(-1, width)
        value[numbers] = positions[places[:, :1] + found] if reduction.startswith("arg") else found
        if bound is not None:
            bound[numbers] = margin

    def flat(by_set: Array) -> Array:
        others = (*case.shape[:axis], *case.shape[axis + 1 :])
        return xp.moveaxis(by_set.reshape(count, *others), 0, axis).reshape(-1)

    def too_short(_: Array) -> Array:
        """Each peer has its own answer for a set with nothing to reduce."""
        return flat(xp.broadcast_to((lengths <= (reduction == "var"))[:, None], value.shape))

    unpromised = None if reduction == "softmax" else too_short
    return Expected(
        result.shape, result.dtype, flat(value), None if bound is None else flat(bound), unpromised=unpromised
    )


def _sets(case: Case, seen: Arguments, count: int) -> tuple[Array, Array, Array]:
    """For the items in the order of their sets, each one's row of x and its position; and where the sets start."""
    xp, size = module_of(seen["x"]), case.shape[case.axes[0]]
    if "groups" in seen:
        groups, positions = _kept(case, seen["groups"].astype("int64"), count)
        order = np.argsort(groups, kind="stable") if xp is np else xp.argsort(groups)
        return positions[order], positions[order], xp.searchsorted(groups[order], xp.arange(count + 1))
    offsets = seen["offsets"].astype("int64")
    if "index" not in seen:
        positions = xp.arange(size)
        return positions, positions, offsets
    index = seen["index"].astype("int64")
    rows, positions = _kept(case, xp.where(index < 0, index + size, index), size)
    return rows, positions, xp.searchsorted(positions, offsets)


def _kept(case: Case, given: Array, size: int) -> tuple[Array, Array]:
    xp = module_of(given)
    positions = xp.flatnonzero((given >= 0) & (given < size)) if case.mode == "drop" else xp.arange(len(given))
    return (given % size if case.mode == "wrap" else xp.clip(given, 0, size - 1))[positions], positions


def _by_length(lengths: Array, most_items: int) -> Iterator[tuple[Array, int]]:
    """The numbers of sets that have one length, a few at a time. Empty ones are left out."""
    order = module_of(lengths).argsort(lengths)
    distinct, firsts = np.unique(to_host(lengths[order]), return_index=True)
    for length, first, end in zip(distinct.tolist(), firsts, [*firsts[1:], len(order)], strict=True):
        step = max(1, most_items // max(1, length))
        for start in range(first, end if length else first, step):
            yield order[start : min(start + step, end)], length


def _of_nothing(reduction: str, dtype: str) -> Any:
    if (defined := REDUCTIONS[reduction].of_nothing) is not None:
        return defined
    if is_float(dtype) or reduction.startswith("arg"):
        return math.nan if is_float(dtype) else -1
    return False if dtype == "bool" else np.iinfo(dtype).min


def _softmax(rows: Rows) -> tuple[Array, Array]:
    xp = rows.xp
    gaps = rows.wide - pairwise(xp.maximum, rows.wide)[:, None]
    terms = xp.exp(gaps)
    value = terms / rows.total(terms)[:, None]
    # The gap is rounded before its exponential is taken.
    return value, value * (rows.gamma + 2 * rows.eps * xp.minimum(-gaps, 1000.0))
