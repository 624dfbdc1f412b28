"""The segment and group functions.

In mode "raise", a bad offset, index or group is an error, and the call waits for the stream to learn of one. The
modes "clip", "wrap" and "drop" never wait; they treat an index or a group as the indexing functions do.
"""

from typing import Any

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.segments.family import OPS


def segment_reduce(
    x: Array,
    offsets: Array,
    op: Any,
    axis: int = 0,
    *,
    index: Array | None = None,
    weights: Array | None = None,
    empty: Any = None,
    correction: float = 1,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
    out: Any = None,
) -> Any:
    """Reduces each `x[offsets[i]:offsets[i + 1]]` along `axis`, by anything that `reduce` takes as `op`.

    With `index`, the offsets cut `x[index]`, which is never stored. `weights` has a factor for each position that they
    cut. `empty` is the result of a segment with nothing in it.
    """
    settings = (axis, mode, op, empty, repr(empty), correction, wrap_negative_indices)
    return run(OPS["segment_reduce"], settings, (x, offsets, index, weights), out)


def group_reduce(
    x: Array,
    groups: Array,
    size: int,
    op: Any,
    axis: int = 0,
    *,
    empty: Any = None,
    correction: float = 1,
    mode: str = "raise",
    deterministic: bool = True,
    out: Any = None,
) -> Any:
    """Reduces each `x[groups == i]` along `axis`, for i below `size`. A negative group is out of range.

    `deterministic=False` lets a float sum or mean use atomics, whose order can change its last bit.
    """
    settings = (axis, mode, op, empty, repr(empty), correction, False, size, deterministic)
    return run(OPS["group_reduce"], settings, (x, groups), out)


def segment_softmax(x: Array, offsets: Array, axis: int = 0, *, mode: str = "raise", out: Array | None = None) -> Array:
    """The softmax of each `x[offsets[i]:offsets[i + 1]]` along `axis`. Positions outside every segment get 0."""
    return run(OPS["segment_softmax"], (axis, mode), (x, offsets), out)
