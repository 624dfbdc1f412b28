"""Segments, groups and bags as each peer's users write them.

Beyond sums and extremes, no peer has these ops, so users build them from a few *folds*. The formulas are written once,
and each library's ways to fold make a form.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float, size_of
from warpfold_bench.workloads.reductions.table import REDUCTIONS

Forms = dict[str, Callable[..., Any]]


class Sets(NamedTuple):
    """One call's sets, in one library. Arrays have the items first."""

    fold: Callable[[str, Array], Array]  # by "sum", "max" or "min"
    spread: Callable[[Array], Array]  # gives each item its set's row
    lengths: Callable[[], Array]
    positions: Callable[[], Array]
    cast: Callable[[Array, str], Array]
    xp: Any


def forms(peer: str, library: Any, reduction: str, case: Case, count: int, names: list[str]) -> Forms:
    by_offsets = "offsets" in names
    ways: dict[str, Callable[..., Sets]]
    if peer == "torch":
        ways = {how: partial(_torch_sets, library, how) for how in ("scatter", "index")}
        if by_offsets and is_float(case.dtype):
            ways["segment_reduce"] = partial(_torch_sets, library, "segment_reduce")
    elif peer == "jax":
        ways = {"segment": partial(_jax_sets, library)}
    else:
        ways = {how: partial(_numpy_sets, library, how) for how in ("at", "bincount", *["reduceat"] * by_offsets)}

    def form(make: Callable[..., Sets], working: str, x: Array, cuts: Array, *picks: Array) -> Array:
        (axis,), items = case.axes, len(picks[0]) if picks else case.shape[case.axes[0]]
        sets = make(cuts, by_offsets, count, items)
        x = sets.xp.moveaxis(x, axis, 0)
        x = sets.cast(x[picks[0]] if picks else x, working)
        x = x * _down(sets.cast(picks[1], working), x) if len(picks) > 1 else x
        return sets.xp.moveaxis(sets.cast(_formula(reduction, sets, x), result_dtype), 0, axis)

    result_dtype = case.dtype if reduction == "softmax" else REDUCTIONS[reduction].result_dtype(case.dtype)
    compares = reduction in ("max", "argmax")
    working = ("uint8" if case.dtype == "bool" else case.dtype) if compares else result_dtype
    # A half is often too coarse to add in, and CuPy has no atomics for one. Whichever form is right and faster counts.
    is_half = is_float(working) and size_of(working) == 2
    dtypes = {"-float32": "float32", "": working} if is_half else {"": working}
    found: Forms = {
        how + tag: partial(form, make, dtype) for how, make in ways.items() for tag, dtype in dtypes.items()
    }
    return found | (_torch_kernels(library, reduction, case, names) if peer == "torch" and by_offsets else {})


def _formula(reduction: str, sets: Sets, x: Array) -> Array:
    def mean() -> Array:
        totals = sets.fold("sum", x)
        return totals / _down(sets.lengths(), x)

    if reduction in ("sum", "max"):
        return sets.fold(reduction, x)
    if reduction == "mean":
        return mean()
    if reduction == "var":
        deviations = x - sets.spread(mean())
        return sets.fold("sum", deviations * deviations) / _down(sets.lengths() - 1, x)
    if reduction == "softmax":
        terms = sets.xp.exp(x - sets.spread(sets.fold("max", x)))
        return terms / sets.spread(sets.fold("sum", terms))
    is_best = x == sets.spread(sets.fold("max", x))
    return sets.fold("min", sets.xp.where(is_best, _down(sets.positions(), x), len(x)))


def _down(column: Array, like: Array) -> Array:
    return column.reshape(-1, *[1] * (like.ndim - 1))


def _once(make: Callable[[], Array]) -> Callable[[], Array]:
    """`functools.cache`, in a form that compilers can trace."""
    made: list[Array] = []

    def get() -> Array:
        if not made:
            made.append(make())
        return made[0]

    return get


def _counter(items: int) -> str:
    return "int32" if items < 2**31 else "int64"


def _torch_sets(torch: Any, how: str, cuts: Array, by_offsets: bool, count: int, items: int) -> Sets:
    ids = _once(lambda: torch.repeat_interleave(cuts.diff().long(), output_size=items) if by_offsets else cuts.long())

    def fold(op: str, x: Array) -> Array:
        if how == "segment_reduce" and x.is_floating_point():
            return torch.segment_reduce(x, op, offsets=cuts, unsafe=True)
        lowest, highest = (
            (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        )
        start = x.new_full((count, *x.shape[1:]), {"sum": 0, "max": lowest, "min": highest}[op])
        if how == "index":
            return start.index_add_(0, ids(), x) if op == "sum" else start.index_reduce_(0, ids(), x, f"a{op}")
        return start.scatter_reduce_(0, _down(ids(), x).expand_as(x), x, op if op == "sum" else f"a{op}")

    def lengths() -> Array:
        if by_offsets:
            return cuts.diff()
        zeros = cuts.new_zeros(count, dtype=getattr(torch, _counter(items)))
        return zeros.scatter_add_(0, ids(), zeros.new_ones(1).expand(items))

    return Sets(
        fold,
        lambda by_set: by_set.index_select(0, ids()),
        _once(lengths),
        lambda: torch.arange(items, dtype=getattr(torch, _counter(items)), device=cuts.device),
        lambda array, dtype: array.to(getattr(torch, dtype)),
        torch,
    )


def _torch_kernels(torch: Any, reduction: str, case: Case, names: list[str]) -> Forms:
    """The fused kernels that PyTorch has for some of these."""
    is_matrix = len(case.shape) <= 2 and case.axes == (0,) and is_float(case.dtype)
    if not is_matrix or reduction not in ("sum", "mean", "max"):
        return {}

    def embedding_bag(x: Array, offsets: Array, index: Array = None, weights: Array = None) -> Array:
        index = torch.arange(len(x), dtype=offsets.dtype, device=x.device) if index is None else index
        mode = reduction if weights is None else "sum"  # which alone takes weights
        options = {"mode": mode, "per_sample_weights": weights, "include_last_offset": True}
        bags = torch.nn.functional.embedding_bag(index, x.reshape(len(x), -1), offsets, **options)
        return (bags if mode == reduction else bags / offsets.diff()[:, None]).reshape(-1, *x.shape[1:])

    def sparse_product(x: Array, offsets: Array, index: Array = None, weights: Array = None) -> Array:
        index = torch.arange(len(x), dtype=offsets.dtype, device=x.device) if index is None else index
        weights = x.new_ones(len(index)) if weights is None else weights
        totals = (
            torch.sparse_csr_tensor(offsets, index, weights, (len(offsets) - 1, len(x)), check_invariants=False) @ x
        )
        return totals if reduction == "sum" else totals / _down(offsets.diff(), x)

    found: Forms = {"embedding_bag": embedding_bag}
    if reduction != "max":
        found["sparse"] = sparse_product
    if "index" not in names:
        found["whole_segment_reduce"] = lambda x, offsets: torch.segment_reduce(
            x, reduction, offsets=offsets, unsafe=True
        )
    return found


def _jax_sets(jax: Any, cuts: Array, by_offsets: bool, count: int, items: int) -> Sets:
    jnp, counter = jax.numpy, _counter(items)
    numbers = jnp.arange(count, dtype=counter)
    ids = jnp.repeat(numbers, jnp.diff(cuts), total_repeat_length=items) if by_offsets else cuts

    def fold(op: str, x: Array) -> Array:
        return getattr(jax.ops, f"segment_{op}")(x, ids, count, indices_are_sorted=by_offsets, mode="promise_in_bounds")

    return Sets(
        fold,
        lambda by_set: by_set.at[ids].get(indices_are_sorted=by_offsets, mode="promise_in_bounds"),
        lambda: jnp.diff(cuts).astype(counter) if by_offsets else fold("sum", jnp.ones(items, counter)),
        lambda: jnp.arange(items, dtype=counter),
        lambda array, dtype: array.astype(dtype),
        jnp,
    )


def _numpy_sets(xp: Any, how: str, cuts: Array, by_offsets: bool, count: int, items: int) -> Sets:
    lengths = _once(lambda: xp.diff(cuts) if by_offsets else xp.bincount(cuts, minlength=count))

    def numbered() -> Array:
        if xp is np:
            return np.repeat(np.arange(count), lengths())
        return xp.searchsorted(cuts[1:], xp.arange(items, dtype=cuts.dtype), "right")  # its repeat wants a list

    ids = _once(numbered if by_offsets else lambda: cuts)

    def fold(op: str, x: Array) -> Array:
        ufunc = {"sum": xp.add, "max": xp.maximum, "min": xp.minimum}[op]
        if how == "reduceat" and (xp is np or op == "sum"):
            # It takes no start at the very end, and gives an empty segment some value.
            filled = int(xp.searchsorted(cuts, cuts[-1]))
            folded = xp.zeros((count, *x.shape[1:]), x.dtype)
            ufunc.reduceat(x, cuts[:filled], out=folded[:filled])
            return folded
        if how == "bincount":
            if x.ndim > 1 or op != "sum" or not is_float(x.dtype.name):
                raise Unsupported("bincount adds single floats")
            return xp.bincount(ids(), x, count).astype(x.dtype)
        lowest, highest = (
            (-math.inf, math.inf) if is_float(x.dtype.name) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        folded = xp.full((count, *x.shape[1:]), {"sum": 0, "max": lowest, "min": highest}[op], x.dtype)
        ufunc.at(folded, ids(), x)
        return folded

    return Sets(
        fold,
        lambda by_set: by_set.repeat(lengths(), 0) if by_offsets and xp is np else by_set[ids()],
        lengths,
        lambda: xp.arange(items, dtype=_counter(items)),
        lambda array, dtype: array.astype(dtype, copy=False),
        xp,
    )
