"""The element types. A new one is a row of `DTYPES`."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["float", "int", "uint", "bool", "fp8", "complex"]

PLAIN_KINDS: tuple[Kind, ...] = ("float", "int", "uint", "bool")
"""What an op takes unless it says otherwise."""


@dataclass(frozen=True)
class DType:
    name: str
    """In NumPy or ml_dtypes."""
    size: int
    kind: Kind
    aliases: tuple[str, ...] = ()
    large_mean: float = 0.0
    """So large that E[x²] − E[x]² loses most of its digits, and so small that the type still resolves a spread of 1."""


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float16", 2, "float", ("f16", "fp16", "half"), 100.0),
        DType("bfloat16", 2, "float", ("bf16",), 30.0),
        DType("float32", 4, "float", ("f32", "fp32", "float", "single"), 1e3),  # `float` as in CUDA and PyTorch
        DType("float64", 8, "float", ("f64", "fp64", "double"), 1e8),
        DType("int8", 1, "int", ("i8", "s8")),
        DType("int16", 2, "int", ("i16", "s16")),
        DType("int32", 4, "int", ("i32", "s32", "int")),
        DType("int64", 8, "int", ("i64", "s64", "long")),
        *(DType(f"uint{8 * size}", size, "uint", (f"u{8 * size}",)) for size in (1, 2, 4, 8)),
        DType("bool", 1, "bool", ("boolean",)),
        DType("complex64", 8, "complex", ("c64",), 1e3),
        DType("complex128", 16, "complex", ("c128",), 1e8),
        DType("float8_e4m3fn", 1, "fp8", ("e4m3", "fp8"), 6.0),
        DType("float8_e5m2", 1, "fp8", ("e5m2",), 3.0),
    )
}

INDEX_DTYPES = tuple(name for name, dtype in DTYPES.items() if dtype.kind in ("int", "uint"))
DTYPE_ALIASES = {alias: name for name, dtype in DTYPES.items() for alias in dtype.aliases}


def size_of(dtype: str) -> int:
    return DTYPES[dtype].size


def is_float(dtype: str) -> bool:
    """Of any width, real or complex."""
    return DTYPES[dtype].kind in ("float", "fp8", "complex")


def is_complex(dtype: str) -> bool:
    return DTYPES[dtype].kind == "complex"
