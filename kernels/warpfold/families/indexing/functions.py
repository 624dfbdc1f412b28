"""The indexing functions.

Negative indices count from the end. For one that is still out of range, `mode` is "raise" (IndexError, with
nothing written; it waits for the stream), "clip", "wrap" or "drop" (a read gives 0).
"""

from typing import Any

from warpfold.backends.base import Array
from warpfold.families.indexing.call import run


def index_select(x: Array, index: Array, axis: int = 0, *, out: Array | None = None, mode: str = "raise") -> Array:
    """The slices of `x` along `axis` that the 1-D `index` names."""
    return run(("index_select", axis, None, False, mode, type(axis), None), x, (index,), out)


def gather(x: Array, index: Array, axis: int, *, out: Array | None = None, mode: str = "raise") -> Array:
    """For axis 1: result[i, j] = x[i, index[i, j]]. The other axes of `index` may be shorter than x's."""
    return run(("gather", axis, None, False, mode, type(axis), None), x, (index,), out)


def scatter(
    out: Array,
    index: Array,
    src: Any,
    axis: int,
    *,
    reduction: Any = "none",
    mode: str = "raise",
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """For axis 1: out[i, index[i, j]] = src[i, j], in place. Duplicates combine by `reduction`, or the last wins."""
    request = ("scatter", axis, reduction, False, mode, unique_indices, deterministic, type(axis), None)
    return run(request, out, (index,), src)


def index_add(
    out: Array,
    index: Array,
    src: Any,
    axis: int = 0,
    *,
    mode: str = "raise",
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """Adds the slices of `src` to the slices of `out` that the 1-D `index` names, in place."""
    request = ("index_add", axis, "add", False, mode, unique_indices, deterministic, type(axis), None)
    return run(request, out, (index,), src)


def index_put(
    out: Array,
    indices: Array | tuple[Array, ...],
    values: Any,
    *,
    accumulate: bool = False,
    mode: str = "raise",
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """Writes or adds in place. One array holds flat row-major positions; a tuple has one array a leading axis."""
    per_axis = isinstance(indices, tuple)
    request = ("index_put", None, accumulate, per_axis, mode, unique_indices, deterministic, None, None)
    return run(request, out, tuple(indices) if per_axis else (indices,), values)
