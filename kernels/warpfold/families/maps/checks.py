"""Checks that this family's requests share."""

import numbers
from math import inf
from typing import Any

from warpfold.arguments import broadcast_shape
from warpfold.dtypes import FLOATS, DType, checked_dtype
from warpfold.view import Shape, View


def check_float(name: str, dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {dtype}")
    return dtype


def result_dtype(requested: Any, default: DType) -> DType:
    return default if requested is None else check_float("dtype", checked_dtype(requested, "dtype"))


def check_broadcasts(name: str, view: View, shape: Shape) -> None:
    if broadcast_shape((view.shape, shape)) != shape:
        raise ValueError(f"{name} of shape {view.shape} does not broadcast to {shape}")


def checked_number(name: str, value: Any, most: float = inf) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) <= most or value == inf:
        raise ValueError(
            f"{name} must be {'finite and not negative' if most == inf else f'from 0 to {most}'}, not {value}"
        )
    return float(value)


def like(view: View, dtype: DType | None = None) -> View:
    """A result of this array's shape and memory order."""
    return View.dense(view.shape, dtype or view.dtype, view.order)
