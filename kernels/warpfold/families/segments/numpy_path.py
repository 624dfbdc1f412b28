"""Segments and groups on the CPU, with the kernels' semantics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS
from warpfold.dtypes import converted, widened
from warpfold.families.indexing import numpy_path as indexing_path
from warpfold.families.indexing.numpy_cells import is_plain, slots_of
from warpfold.families.segments.numpy_sets import Items, reduce_segments
from warpfold.families.segments.problem import Problem, check_offsets, check_picks
from warpfold.families.segments.scattering import as_scatter

Arrays: TypeAlias = Sequence[np.ndarray]


def prepare(problem: Problem) -> Callable[[Arrays, Arrays], None]:
    """A function of the inputs and the results."""
    scatter = None if problem.offsets else as_scatter(problem)
    if scatter:
        return partial(_by_scatter, problem, indexing_path.prepare(scatter))
    compute = _softmax if problem.normalises else _by_offsets if problem.offsets else _by_groups
    rest = [axis for axis in problem.x.order if axis != problem.axis]

    @np.errstate(all="ignore")
    def with_items_first(inputs: Arrays, results: Arrays) -> None:
        x, *results = (array.transpose(problem.axis, *rest) for array in (inputs[0], *results))
        compute(problem, results, x, *inputs[1:])

    return with_items_first


def _by_scatter(problem: Problem, scatter: indexing_path.Compute, inputs: Arrays, results: Arrays) -> None:
    x, groups = inputs
    if problem.raises and not is_plain(groups, problem.sets):
        check_picks(problem, groups)
    results[0][...] = problem.fills[0]
    scatter(results[0], [groups], x)


def _bounds(problem: Problem, offsets: np.ndarray) -> np.ndarray:
    """The offsets, made to rise within the items."""
    if problem.raises:
        check_offsets(problem, offsets)
    elif (offsets[1:] < offsets[:-1]).any() or not is_plain(offsets[[0, -1]], problem.items + 1):
        wide = offsets.astype(np.uint64 if offsets.dtype.kind == "u" else np.int64)
        offsets = np.maximum.accumulate(wide.clip(0, problem.items))
    return offsets.astype(np.intp, copy=False)


def _resolved(problem: Problem, picks: np.ndarray, first: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
    """The slots of the picks that are kept, and the places of those if some are dropped."""
    limit, request = problem.pick_limit, problem.request
    if is_plain(picks, limit):
        return picks.astype(np.intp, copy=False), None
    if problem.raises:
        check_picks(problem, picks, first)
    slots, kept = slots_of(picks, limit, request.mode, request.wrap_negative_indices)
    return (slots, None) if kept is None else (slots[kept], kept.nonzero()[0])


def _by_offsets(
    problem: Problem,
    results: Arrays,
    x: np.ndarray,
    offsets: np.ndarray,
    index: np.ndarray | None,
    weights: np.ndarray | None,
) -> None:
    bounds = _bounds(problem, offsets)
    if index is None:
        reduce_segments(problem, Items(x, None, weights, None), bounds, results)
        return
    first, end = int(bounds[0]), int(bounds[-1])
    rows, kept = _resolved(problem, index[first:end], first)
    positions = np.arange(first, end) if kept is None else kept + first
    items = Items(x, rows, None if weights is None else weights[positions], positions)
    reduce_segments(problem, items, bounds - first if kept is None else positions.searchsorted(bounds), results)


def _by_groups(problem: Problem, results: Arrays, x: np.ndarray, groups: np.ndarray) -> None:
    slots, kept = _resolved(problem, groups)
    bounds = np.zeros(problem.sets + 1, np.intp)
    np.cumsum(np.bincount(slots, minlength=problem.sets), out=bounds[1:])
    bits = len(slots).bit_length()
    if problem.sets.bit_length() + bits < 64:  # sorting with the place in the low bits is far quicker than argsort
        order = np.sort(slots << bits | np.arange(len(slots))) & (1 << bits) - 1
    else:
        order = slots.argsort(kind="stable")
    rows = order if kept is None else kept[order]
    reduce_segments(problem, Items(x, rows, None, rows), bounds, results)


def _softmax(problem: Problem, results: Arrays, x: np.ndarray, offsets: np.ndarray) -> None:
    """A block of whole segments at a time."""
    bounds, (result,) = _bounds(problem, offsets), results
    result[: bounds[0]] = result[bounds[-1] :] = 0
    bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
    per_block, first = BLOCK_ELEMENTS * len(x) // max(x.size, 1), 0
    while x.size and first + 1 < len(bounds):
        end = max(int(bounds.searchsorted(bounds[first] + per_block, "right")) - 1, first + 1)
        starts, lengths = bounds[first:end] - bounds[first], np.diff(bounds[first : end + 1])
        some = slice(bounds[first], bounds[end])
        terms = x[some].astype(widened(x.dtype))
        terms -= np.maximum.reduceat(terms, starts).repeat(lengths, 0)
        np.exp(terms, out=terms)
        terms /= np.add.reduceat(terms, starts).repeat(lengths, 0)
        result[some], first = converted(terms, x.dtype), end
