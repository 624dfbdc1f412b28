"""Checks of the arguments that several families take. Each raises what NumPy would, and names the argument."""

import numbers
import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from warpfold.dtypes import checked_dtype
from warpfold.space import row_major_strides
from warpfold.view import Shape, View


def checked_axis(axis: Any, ndim: int) -> int:
    if isinstance(axis, bool | np.bool_) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    if not -ndim <= operator.index(axis) < ndim:
        raise np.exceptions.AxisError(operator.index(axis), ndim)
    return operator.index(axis) % ndim


def checked_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Ascending."""
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, list):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not the list {axis!r}")
    if not isinstance(axis, tuple):
        return (checked_axis(axis, max(ndim, 1)),)[:ndim]  # as in NumPy, a 0-d array has an axis 0 or −1
    axes = sorted(checked_axis(one, ndim) for one in axis)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis: {axis} names an axis twice")
    return tuple(axes)


def checked_flag(flag: Any, argument: str) -> bool:
    if not isinstance(flag, numbers.Number | np.bool_):
        raise TypeError(f"{argument} must be True or False, not {flag!r}")
    return bool(flag)


def as_size(size: Any) -> int:
    """`operator.index`, except that a size which PyTorch is tracing stays a symbol."""
    return size if type(size).__name__ == "SymInt" else operator.index(size)


def checked_shape(shape: Any, argument: str) -> Shape:
    try:
        sizes = tuple(map(as_size, shape if isinstance(shape, Iterable) else (shape,)))
    except TypeError:
        raise TypeError(f"{argument} must be a sequence of integers, not {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ValueError(f"{argument}: negative dimensions are not allowed, as in {sizes}")
    return sizes


def broadcast_shape(shapes: Iterable[Shape]) -> Shape | None:
    """None if they do not broadcast together. By hand, since np.broadcast_shapes stops at 32 axes."""
    extents = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        extent, *others = [size for size in sizes if size != 1] or [1]  # no set: a symbolic size has no hash
        if any(size != extent for size in others):
            return None
        extents.append(extent)
    return tuple(reversed(extents))


def planned_view(shape: Any, dtype: Any, strides: Sequence[int] | None, offset: int = 0) -> View:
    shape, dtype = checked_shape(shape, "shape"), checked_dtype(dtype, "dtype")
    strides = row_major_strides(shape, dtype.itemsize) if strides is None else tuple(map(operator.index, strides))
    if len(strides) != len(shape):
        raise ValueError(f"strides: {strides} does not give one stride for each axis of shape {shape}")
    return View(shape, strides, dtype, operator.index(offset) % 16)
