"""The little of NumPy, CuPy and PyTorch that gradients need besides warpfold's own ops, under one spelling."""

import sys
from typing import Any

import numpy as np

from warpfold.backends.adoption import is_cupy, is_tensor
from warpfold.backends.base import Array
from warpfold.backends.lists import ArrayList


def dtype_name(array: Array) -> str:
    return str((array[0] if type(array) is ArrayList else array).dtype).removeprefix("torch.")


def is_float_array(array: Any) -> bool:
    if type(array) is ArrayList:
        return any(map(is_float_array, array))
    return hasattr(array, "dtype") and "float" in dtype_name(array)


def zeros(shape: Any, dtype: str, beside: Array) -> Array:
    return _made("zeros", tuple(shape), dtype, beside)


def arange(count: int, beside: Array) -> Array:
    return _made("arange", count, "int64", beside)


def count_up_to(rising: Array, values: Array) -> Array:
    """For each value, how many of `rising` are at most that."""
    return _library(values).searchsorted(rising, values, side="right")


def broadcast_to(array: Array, shape: Any) -> Array:
    return _library(array).broadcast_to(array, tuple(shape))


def moveaxis(array: Array, source: Any, destination: Any) -> Array:
    return _library(array).moveaxis(array, source, destination)


def _library(array: Array) -> Any:
    return sys.modules["torch"] if is_tensor(array) else sys.modules["cupy"] if is_cupy(array) else np


def _made(function: str, size: Any, dtype: str, beside: Array) -> Array:
    library = _library(beside)
    if is_tensor(beside):
        return getattr(library, function)(size, dtype=getattr(library, dtype), device=beside.device)
    if library is np:
        return getattr(np, function)(size, dtype=dtype)
    with beside.device:
        return getattr(library, function)(size, dtype=np.dtype(dtype))
