"""Python lists and numbers, given where an index or values are expected."""

from typing import Any

import numpy as np

from warpfold.dtypes import INT64, DType, checked_dtype, converted
from warpfold.families.indexing.problem import check_cast

_LITERALS = (list, tuple, range, bool, int, float, np.generic)


def literal_as_array(literal: Any, name: str, table_dtype: DType) -> np.ndarray:
    """A Python list or number, given as the argument `name`."""
    if name in ("src", "values"):
        array = _values_as(literal, table_dtype, name)
    elif isinstance(literal, list | tuple) and any(getattr(item, "ndim", 0) for item in literal):
        raise TypeError(f"{name} is a list of arrays; pass one array, or to index_put a tuple with one for each axis")
    else:
        array = np.asarray(literal)
        array = array if array.size else array.astype(INT64)
    checked_dtype(array.dtype, name)
    return array


def _values_as(literal: Any, dtype: DType, name: str) -> np.ndarray:
    """Python numbers take the table's dtype, as in NumPy; a NumPy scalar keeps its own."""
    array = np.asarray(literal)
    if isinstance(literal, np.generic) or array.dtype.kind not in "biuf":
        return array
    if array.size:
        check_cast(array.dtype, dtype, name)
    with np.errstate(over="ignore"):
        return converted(array, dtype) if array.dtype.kind == "f" else np.asarray(literal, dtype)


def is_literal(name: str, array: Any) -> bool:
    return name not in ("x", "out") and isinstance(array, _LITERALS)
