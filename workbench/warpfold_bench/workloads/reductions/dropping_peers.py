"""A peer's answer to a reduction that drops values: under a mask, or where they are NaN."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, is_float, size_of
from warpfold_bench.workloads.op import axis_argument
from warpfold_bench.workloads.reductions import peers
from warpfold_bench.workloads.reductions.table import Reduction

Masked = Callable[[Array, Array], Array]
_TAKE_WHERE = ("sum", "prod", "mean", "var", "std", "any", "all")


def masked_forms(peer: str, member: Reduction, case: Case, library: Any) -> dict[str, Masked]:
    xp, name, axis = peers.namespace(peer, library), member.name, axis_argument(case)
    forms = {"filled": _filled(peer, member, case, library)}
    if peer in ("numpy", "jax") and name in _TAKE_WHERE:
        function = partial(getattr(xp, name), axis=axis, **_correction(name))
        forms = {"where": lambda x, mask: function(x, where=mask), **forms}
    if name in ("mean", "var", "std") and is_float(case.dtype) and (skip := _skipping(peer, name, case, library)):
        forms["as-nan"] = lambda x, mask: skip(xp.where(mask, x, math.nan))
    return forms


def nan_forms(peer: str, member: Reduction, case: Case, library: Any) -> dict[str, Callable[[Array], Array]]:
    filled, own = _filled(peer, member, case, library), _skipping(peer, member.name, case, library)
    return ({"usual": own} if own else {}) | {"filled": lambda x: filled(x, x == x)}


def _correction(name: str) -> dict[str, int]:
    return {"ddof": 1} if name in ("var", "std") else {}


def _skipping(peer: str, name: str, case: Case, library: Any) -> Callable[[Array], Array] | None:
    function, axis = getattr(peers.namespace(peer, library), f"nan{name}", None), axis_argument(case)
    if function is None or (name.startswith("arg") and isinstance(axis, tuple)):
        return None
    return partial(function, dim=axis) if peer == "torch" else partial(function, axis=axis, **_correction(name))


def _filled(peer: str, member: Reduction, case: Case, library: Any) -> Masked:
    """Dropped values are replaced by one that changes nothing, and for a mean or a spread the others are counted."""
    xp, name, axis = peers.namespace(peer, library), member.name, axis_argument(case)
    widened = peers.widening(peer, case.dtype, library)
    if name not in ("mean", "var", "std"):
        step, neutral = peers.step_of(peer, member, case, library), _neutral(name, case.dtype)
        return lambda x, mask: step(xp.where(mask, x, xp.full((), neutral, **peers.like(peer, x))))
    finish, is_spread = peers.conversion(peer, member.result_dtype(case.dtype), library), name != "mean"

    def statistic(x: Array, mask: Array) -> Array:
        x = widened(x)
        count = xp.broadcast_to(mask, x.shape).sum(axis=axis, keepdims=is_spread)
        count = count.to(x.real.dtype) if peer == "torch" else count.astype(x.real.dtype)
        mean = xp.where(mask, x, 0).sum(axis=axis, keepdims=is_spread) / count
        if not is_spread:
            return finish(mean)
        deviations = xp.where(mask, x - mean, 0)
        squares = (deviations * deviations.conj()).real.sum(axis=axis, keepdims=True)
        variance = (squares / xp.where(count > 1, count - 1, math.nan)).squeeze(case.axes)
        return finish(xp.sqrt(variance) if name == "std" else variance)

    return statistic


def _neutral(name: str, dtype: str) -> Any:
    if name not in ("max", "argmax", "logsumexp", "min", "argmin"):
        return (
            (1 << 8 * size_of(dtype)) - 1
            if name == "bitwise_and" and DTYPES[dtype].kind == "uint"
            else _ONES.get(name, 0)
        )
    if is_float(dtype) or dtype == "bool":
        lowest, highest = (False, True) if dtype == "bool" else (-math.inf, math.inf)
        return highest if "min" in name else lowest
    return np.iinfo(dtype).max if "min" in name else np.iinfo(dtype).min


_ONES = {"prod": 1, "all": 1, "bitwise_and": -1}
