"""The indexing functions.

Negative indices count from the end, unless `wrap_negative_indices` is False. For one that is out of range, `mode` is
"raise" (IndexError, with nothing written; it waits for the stream), "clip", "wrap" or "drop" (a read gives 0).
"""

from typing import Any

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.indexing.family import OPS


def index_select(
    x: Array,
    index: Array,
    axis: int = 0,
    *,
    out: Array | None = None,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """The slices of `x` along `axis` that `index` names. Its axes take the place of `axis`, as in numpy.take."""
    return run(OPS["index_select"], (axis, mode, wrap_negative_indices), (x, index), out)


def gather(
    x: Array,
    index: Array,
    axis: int,
    *,
    out: Array | None = None,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """For axis 1: result[i, j] = x[i, index[i, j]]. The other axes of `index` may be shorter than x's."""
    return run(OPS["gather"], (axis, mode, wrap_negative_indices), (x, index), out)


def scatter(
    out: Array,
    index: Array,
    src: Any,
    axis: int,
    *,
    reduction: Any = "none",
    include_self: bool = True,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """For axis 1: out[i, index[i, j]] = src[i, j], in place. Duplicates combine by `reduction`, or the last wins."""
    settings = (axis, mode, wrap_negative_indices, reduction, unique_indices, deterministic, False, include_self)
    return run(OPS["scatter"], settings, (out, index, src))


def index_add(
    out: Array,
    index: Array,
    src: Any,
    axis: int = 0,
    *,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """Adds the slices of `src` to the slices of `out` that `index` names, in place."""
    settings = (axis, mode, wrap_negative_indices, "add", unique_indices, deterministic)
    return run(OPS["index_add"], settings, (out, index, src))


def index_put(
    out: Array,
    indices: Array | tuple[Array, ...],
    values: Any,
    *,
    accumulate: bool = False,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
    unique_indices: bool = False,
    deterministic: bool = False,
) -> Array:
    """Writes or adds in place. One array holds flat row-major positions; a tuple has one array a leading axis."""
    per_axis = isinstance(indices, tuple)
    settings = (None, mode, wrap_negative_indices, accumulate, unique_indices, deterministic, per_axis)
    return run(OPS["index_put"], settings, (out, *indices, values) if per_axis else (out, indices, values))
