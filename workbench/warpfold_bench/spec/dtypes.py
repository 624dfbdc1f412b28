"""The element types, by their NumPy names."""

DTYPES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    **{f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)},
    "bool": 1,
}
"""Name to bytes an item."""

INDEX_DTYPES = tuple(name for name in DTYPES if "int" in name)

DTYPE_ALIASES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{prefix}{bits}": f"int{bits}" for prefix in ("i", "s") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "half": "float16",
    "bf16": "bfloat16",
    "float": "float32",  # as in CUDA and PyTorch
    "single": "float32",
    "double": "float64",
    "int": "int32",
    "long": "int64",
    "boolean": "bool",
}


def is_float(dtype: str) -> bool:
    return "float" in dtype
