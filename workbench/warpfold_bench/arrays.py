"""Array helpers that work alike on NumPy and CuPy.

Floats are copied and compared as their bits: CuPy's kernels flush float32 subnormals, and few take bfloat16.
"""

import sys
from typing import Any

import ml_dtypes
import numpy as np

Array = Any
"""A NumPy or a CuPy array."""


def module_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def bits(array: Array) -> Array:
    return array.view(f"uint{8 * array.dtype.itemsize}")


def copy_of(array: Array) -> Array:
    """Row-major."""
    return bits(array).copy().view(array.dtype)


def assign(destination: Array, source: Array) -> None:
    module_of(destination).copyto(bits(destination), bits(source))


def any_set(mask: Array) -> bool:
    """CuPy ships a compiled `max`, but takes seconds to compile `any`."""
    return bool(mask.size and mask.view("uint8").max())


def same_bits(left: Array, right: Array) -> bool:
    return left.shape == right.shape and left.dtype == right.dtype and not any_set(bits(left) != bits(right))


def to_host(array: Array) -> np.ndarray[Any, Any]:
    return np.asarray(array if module_of(array) is np else bits(array).get().view(array.dtype))


def from_host(xp: Any, array: np.ndarray[Any, Any]) -> Array:
    return xp.asarray(bits(array)).view(array.dtype)


def widen(array: Array) -> Array:
    """The same values as float64, subnormals included. The array has at least one axis."""
    if array.dtype.name == "bfloat16":
        array = (bits(array).astype("uint32") << 16).view("float32")
    wide = array.astype("float64", copy=False)
    if array.dtype.name == "float32":
        magnitude = bits(array) & 0x7FFFFFFF
        subnormal = (magnitude > 0) & (magnitude < 0x00800000)
        if any_set(subnormal):
            xp = module_of(array)
            sign = xp.where(bits(array) != magnitude, -1.0, 1.0)
            return xp.where(subnormal, sign * magnitude * 2.0**-149, wide)
    return wide


def narrow(array: Array, dtype: str) -> Array:
    """Values near the given ones in `dtype`, for making inputs: bfloat16 is cut off, not rounded."""
    if dtype == "bfloat16":
        return (bits(array.astype("float32", copy=False)) >> 16).astype("uint16").view(numpy_dtype(dtype))
    return array.astype(dtype, copy=False)
