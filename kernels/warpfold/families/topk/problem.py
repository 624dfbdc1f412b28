"""A top-k call, checked."""

from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import as_size, checked_axis, checked_flag
from warpfold.dtypes import INT64
from warpfold.view import View


class Request(NamedTuple):
    k: Any
    axis: Any
    largest: Any


class Problem(NamedTuple):
    x: View
    k: int
    axis: int
    largest: bool
    values: View
    indices: View

    @property
    def length(self) -> int:
        return self.x.shape[self.axis]


def pose(request: Request, x: View) -> Problem:
    axis = checked_axis(request.axis, len(x.shape))
    if isinstance(request.k, bool | np.bool_) or not hasattr(request.k, "__index__"):
        raise TypeError(f"k must be an integer, not {request.k!r}")
    k = as_size(request.k)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to {x.shape[axis]}, the length of axis {axis}, not {k}")
    largest = checked_flag(request.largest, "largest")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return Problem(x, k, axis, largest, View.dense(shape, x.dtype), View.dense(shape, INT64))


def without_repeated_rows(problem: Problem) -> Problem:
    """Rows that a broadcast repeats have the same results, and are selected from once."""
    x, axis = problem.x, problem.axis
    shape = tuple(
        n if stride or a == axis else min(n, 1) for a, (n, stride) in enumerate(zip(x.shape, x.strides, strict=True))
    )
    if shape == x.shape:
        return problem
    return pose(Request(problem.k, axis, problem.largest), x._replace(shape=shape))
