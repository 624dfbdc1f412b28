"""Python lists and numbers, given where an index or values are expected."""

from typing import Any

import numpy as np

from warpfold.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    checked_dtype,
    converted,
    is_complex,
    is_inexact,
)
from warpfold.families.indexing.problem import check_cast

_LISTS = (list, tuple, range)


def literal_as_array(literal: Any, name: str, table_dtype: DType, saturates: bool = False) -> np.ndarray:
    """A Python list or number, given as the argument `name`. `saturates` says that the op is min or max."""
    is_values = name in ("src", "values")
    if not is_values and isinstance(literal, _LISTS) and any(getattr(item, "ndim", 0) for item in literal):
        raise TypeError(f"{name} is a list of arrays; pass one array, or to index_put a tuple with one for each axis")
    has_floats = any(map(is_inexact, _dtypes_in([literal], name)))
    array = np.asarray(literal)
    if isinstance(literal, np.generic):  # it keeps its dtype, as an array does
        return array
    if array.dtype.kind in "fO" and not has_floats:  # integers for which NumPy found no dtype, or none at all
        array = np.asarray(literal, object)
    if is_values:
        if array.size:
            check_cast(
                COMPLEX128
                if is_complex(array.dtype)
                else FLOAT64
                if has_floats
                else BOOL
                if array.dtype == BOOL
                else INT64,
                table_dtype,
                name,
            )
        return _values_for(table_dtype, array, name, saturates)
    if array.dtype != object:
        return array
    return array.astype(FLOAT64) if has_floats else _integers_as(_index_dtype(array), array, name)


def _dtypes_in(items: Any, name: str) -> set[DType]:
    found: set[DType] = set()
    for kind in set(map(type, items)):
        if issubclass(kind, _LISTS):
            found.update(*(_dtypes_in(item, name) for item in items if type(item) is kind))
        elif kind is np.ndarray:
            found.update(checked_dtype(item.dtype, name) for item in items if type(item) is kind)
        else:  # a number
            found.add(INT64 if issubclass(kind, int) else checked_dtype(np.dtype(kind), name))
    return found


def _values_for(dtype: DType, array: np.ndarray, name: str, saturates: bool) -> np.ndarray:
    if dtype == BOOL:
        return array.astype(BOOL)
    if not is_inexact(dtype):
        limits = np.iinfo(dtype)
        fitted = np.asarray(array.astype(object).clip(limits.min, limits.max), object) if saturates else array
        return _integers_as(dtype, fitted, name)
    # Numbers are not rounded before they are combined. Those that lose nothing share the kernels of the table's dtype.
    wide = array.astype(COMPLEX128 if is_complex(dtype) else FLOAT64)
    with np.errstate(all="ignore"):
        narrow = converted(wide, dtype)
    return narrow if ((narrow.astype(wide.dtype) == wide) | (wide != wide)).all() else wide


def _index_dtype(integers: np.ndarray) -> DType:
    return UINT64 if integers.size and integers.min() >= 0 else INT64


def _integers_as(dtype: DType, array: np.ndarray, name: str) -> np.ndarray:
    limits = np.iinfo(dtype)
    for extreme in map(int, (array.min(), array.max()) if array.size else ()):
        if not limits.min <= extreme <= limits.max:
            raise OverflowError(f"{name}: the integer {extreme} is out of bounds for {dtype}")
    return array.astype(dtype)
