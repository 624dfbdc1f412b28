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
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT64: DType = np.dtype(np.uint64)

# One row a dtype: its kind, and its type in core/types.cuh.
_ROWS: dict[DType, tuple[str, str]] = {
    FLOAT16: ("float", "f16"),
    BFLOAT16: ("float", "bf16"),
    FLOAT32: ("float", "float"),
    FLOAT64: ("float", "double"),
    **{np.dtype(f"{sign}{size}"): ("integer", f"{sign}{8 * size}") for sign in "iu" for size in (1, 2, 4, 8)},
    BOOL: ("bool", "boolean"),
    COMPLEX64: ("complex", "c64"),
    COMPLEX128: ("complex", "c128"),
    np.dtype(ml_dtypes.float8_e4m3fn): ("fp8", "e4m3"),
    np.dtype(ml_dtypes.float8_e5m2): ("fp8", "e5m2"),
}


def _of_kinds(*kinds: str) -> tuple[DType, ...]:
    return tuple(dtype for dtype, (kind, _) in _ROWS.items() if kind in kinds)


FLOATS, INTEGERS, COMPLEXES, FP8S = map(_of_kinds, ("float", "integer", "complex", "fp8"))
DTYPES = _of_kinds("float", "integer", "bool")  # what a family or an instruction takes, unless it says otherwise
ALL_DTYPES = tuple(_ROWS)
CUDA_NAMES = {dtype: name for dtype, (_, name) in _ROWS.items()}
_FLOAT_SET, _FP8_SET = frozenset(FLOATS + FP8S), frozenset(FP8S)
_ROUNDED_THROUGH_FLOAT32 = frozenset((BFLOAT16, *FP8S))  # by ml_dtypes
_CANONICAL = {dtype: dtype for dtype in ALL_DTYPES}


def checked_dtype(dtype: Any, argument: str) -> DType:
    """`dtype` as one of ALL_DTYPES. It may be anything that NumPy takes as a dtype, or PyTorch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        return _CANONICAL[np.dtype(dtype)]
    except (KeyError, TypeError):
        names = ", ".join(known.name for known in ALL_DTYPES)
        raise TypeError(f"{argument}: dtype {dtype} is not supported; use one of {names}") from None


def is_float(dtype: DType) -> bool:
    """Real floats, fp8 among them."""
    return dtype in _FLOAT_SET


def is_fp8(dtype: DType) -> bool:
    return dtype in _FP8_SET


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return dtype in _FLOAT_SET or dtype.kind == "c"


@cache
def unsigned(size: int) -> DType:
    """A type in which to move elements of `size` bytes. No integer has 16, and NumPy moves complex numbers as bits."""
    return COMPLEX128 if size == 16 else np.dtype(f"u{size}")


def widened(dtype: DType) -> DType:
    """The type that holds a value in a register, exactly: `Wide<T>` in CUDA."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if is_float(dtype) else np.dtype("i4" if dtype.kind == "i" else "u4")


def real(dtype: DType) -> DType:
    """The floating-point type in which statistics are worked out: `Real<T>` in CUDA."""
    return widened(dtype) if is_float(dtype) else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def converted(values: Any, dtype: DType) -> np.ndarray:
    """NumPy's `astype`, except that float64, and the integers that it holds, reach bfloat16 and fp8 in one rounding."""
    values = np.asarray(values)
    if dtype in _ROUNDED_THROUGH_FLOAT32 and values.itemsize >= 4 and values.dtype != FLOAT32:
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
