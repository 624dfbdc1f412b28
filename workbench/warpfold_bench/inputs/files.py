"""The user's own values: one array in a `.npy` file, or one tensor in a `.pt` file."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from warpfold_bench.arrays import numpy_dtype
from warpfold_bench.errors import UsageError
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.views import view_with


def describe_file(path: str) -> Operand:
    status = Path(path).stat()
    return _describe(path, (status.st_ino, status.st_mtime_ns, status.st_size))


def load_file(path: str, dtype: str) -> np.ndarray[Any, Any]:
    """Row-major."""
    return np.array(_open(path)).astype(numpy_dtype(dtype), order="C", copy=False)


@lru_cache
def _describe(path: str, version: object) -> Operand:
    array = _open(path)
    return Operand(
        array.shape, array.dtype.name, view_with(array.shape, tuple(s // array.itemsize for s in array.strides))
    )


def _open(path: str) -> np.ndarray[Any, Any]:
    array = _open_npy(path) if path.lower().endswith(".npy") else _open_tensor(path)
    _require_dtype(path, array.dtype.name)
    return array


def _open_npy(path: str) -> np.ndarray[Any, Any]:
    try:
        array: np.ndarray[Any, Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path} is cut short, or not a .npy file of numbers: {error}") from None
    return array.view(numpy_dtype("bfloat16")) if array.dtype == "V2" else array  # .npy has no name for bfloat16


def _open_tensor(path: str) -> np.ndarray[Any, Any]:
    try:
        import torch
    except ImportError:
        raise UsageError(f"reading {path} takes PyTorch; install torch, or save the array with numpy.save") from None
    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # of many types, with advice to turn off `weights_only`
        raise UsageError(f"{path} is cut short, or holds more than tensors; save one tensor with torch.save") from None
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_meta:
        raise UsageError(f"{path} holds a {type(tensor).__name__}, not one dense tensor; save that with torch.save")
    dtype = _require_dtype(path, str(tensor.dtype).removeprefix("torch."))
    plain = tensor.detach().resolve_conj().resolve_neg()
    as_bits = plain.view(getattr(torch, f"int{8 * plain.itemsize}")) if plain.is_floating_point() else plain
    array: np.ndarray[Any, Any] = as_bits.numpy().view(numpy_dtype(dtype))
    return array


def _require_dtype(path: str, dtype: str) -> str:
    if dtype not in DTYPES:
        raise UsageError(f"{path} holds {dtype}; warpfold takes {', '.join(DTYPES)}")
    return dtype
