"""Array helpers that work alike on NumPy and CuPy.

Floats are copied and compared as their bits: CuPy's kernels flush float32 subnormals, and few take bfloat16.
"""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from warpfold_bench.spec.dtypes import DTYPES, is_complex

Array = Any
"""A NumPy or a CuPy array."""


def module_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(array: Array) -> Array:
    """A view that is copied exactly. No integer is as wide as a complex128, which is copied exactly as it is."""
    return array.view(f"uint{8 * array.dtype.itemsize}") if array.dtype.itemsize <= 8 else array


def empty(xp: Any, shape: Any, dtype: str) -> Array:
    return xp.empty(shape, bits(np.empty(0, numpy_dtype(dtype))).dtype).view(numpy_dtype(dtype))


def differs(left: Array, right: Array) -> Array:
    """Where the bits are not the same."""
    if left.dtype.itemsize > 8:
        return differs(left.real, right.real) | differs(left.imag, right.imag)
    return bits(left) != bits(right)


def copy_of(array: Array) -> Array:
    """Row-major."""
    return bits(array).copy().view(array.dtype)


def assign(destination: Array, source: Array) -> None:
    module_of(destination).copyto(bits(destination), bits(source))


def any_set(mask: Array) -> bool:
    """CuPy ships a compiled `max`, but takes seconds to compile `any`."""
    return bool(mask.size and mask.view("uint8").max())


def same_bits(left: Array, right: Array) -> bool:
    return left.shape == right.shape and left.dtype == right.dtype and not any_set(differs(left, right))


def to_host(array: Array) -> np.ndarray[Any, Any]:
    return np.asarray(array if module_of(array) is np else bits(array).get().view(array.dtype))


def from_host(xp: Any, array: np.ndarray[Any, Any]) -> Array:
    return xp.asarray(bits(array)).view(array.dtype)


def widen(array: Array) -> Array:
    """The same values as float64 or complex128, subnormals included. The array has at least one axis."""
    if is_complex(array.dtype.name):
        wide = module_of(array).empty(array.shape, "complex128")
        wide.real, wide.imag = widen(array.real), widen(array.imag)
        return wide
    if DTYPES[array.dtype.name].kind == "fp8":
        return module_of(array).asarray(np.arange(256, dtype="uint8").view(array.dtype).astype("float64"))[bits(array)]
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


def narrow(array: Array, dtype: str, *, nearest: bool = False) -> Array:
    """Values near the given ones in `dtype`. bfloat16 is cut off, which is good enough for inputs, unless `nearest`."""
    if dtype == "bfloat16":
        words = bits(array.astype("float32", copy=False))
        return ((words + 0x8000 if nearest else words) >> 16).astype("uint16").view(numpy_dtype(dtype))
    if DTYPES[dtype].kind == "fp8":  # CuPy converts to none of them
        return from_host(module_of(array), to_host(array).astype(numpy_dtype(dtype)))
    return array.astype(dtype, copy=False)
