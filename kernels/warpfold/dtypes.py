"""The element types that warpfold takes, and their names in CUDA source."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT64: DType = np.dtype(np.uint64)

FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
DTYPES: tuple[DType, ...] = (*FLOATS, *INTEGERS, BOOL)

CUDA_NAMES: dict[DType, str] = {
    FLOAT16: "f16",
    BFLOAT16: "bf16",
    FLOAT32: "float",
    FLOAT64: "double",
    BOOL: "boolean",
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in INTEGERS},
}
_FLOAT_SET = frozenset(FLOATS)
_CANONICAL = {dtype: dtype for dtype in DTYPES}


def checked_dtype(dtype: Any, argument: str) -> DType:
    """`dtype` as one of DTYPES. It may be anything that NumPy takes as a dtype, or PyTorch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        return _CANONICAL[np.dtype(dtype)]
    except (KeyError, TypeError):
        names = ", ".join(known.name for known in DTYPES)
        raise TypeError(f"{argument}: dtype {dtype} is not supported; use one of {names}") from None


def is_float(dtype: DType) -> bool:
    return dtype in _FLOAT_SET


@cache
def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def widened(dtype: DType) -> DType:
    """The type that holds a value in a register, exactly: `Wide<T>` in CUDA."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if is_float(dtype) else np.dtype("i4" if dtype.kind == "i" else "u4")


def real(dtype: DType) -> DType:
    """The floating-point type in which statistics are worked out: `Real<T>` in CUDA."""
    return widened(dtype) if is_float(dtype) else FLOAT64


def converted(values: Any, dtype: DType) -> np.ndarray:
    """NumPy's `astype`, except that float64, and the integers that it holds, reach bfloat16 in one rounding."""
    values = np.asarray(values)
    if dtype == BFLOAT16 and values.itemsize >= 4 and values.dtype != FLOAT32:
        values = values.astype(FLOAT64, copy=False)
        nearest = values.astype(FLOAT32)
        toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(values))
        values = np.where(nearest == values, nearest, np.asarray(toward_zero | np.uint32(1)).view(FLOAT32))
    return np.asarray(values.astype(dtype, copy=False))


def saturated(values: np.ndarray, dtype: DType) -> np.ndarray:
    """`converted`, except that an integer which `dtype` cannot hold becomes the nearest that it can."""
    if dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        held, given = np.iinfo(dtype), np.iinfo(values.dtype)
        values = values.clip(max(held.min, given.min), min(held.max, given.max))
    return converted(values, dtype)
