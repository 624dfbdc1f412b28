"""Sharing the device's arrays with PyTorch, without a copy."""

from collections.abc import Callable
from typing import Any

import torch

from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.runnable import BadResult
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.views import explicit_strides


def require_support(device: Device) -> None:
    if device.info.kind == "cuda":
        if not torch.cuda.is_available():
            raise Unsupported("this PyTorch cannot use the GPU")
        torch.cuda.set_device(device.xp.cuda.Device().id)


def as_tensors(stored: Operands, device: Device) -> dict[str, Any]:
    """The operands as the op sees them."""
    require_support(device)
    views = [layout.view for layout in stored.layouts.values()]
    if "reversed" in views or any(step < 0 for view in views for step in explicit_strides(view) or ()):
        raise Unsupported("PyTorch has no negative strides")
    return stored.map(to_tensor).viewed(torch)


def to_tensor(array: Array) -> Any:
    if array.dtype.isbuiltin == 2:  # NumPy's DLPack has none of the types of ml_dtypes
        return torch.from_dlpack(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_dlpack(array)


def from_tensor(tensor: Any, device: Device) -> Array:
    if tensor.is_cuda != (device.info.kind == "cuda"):
        raise BadResult(f"it returned a tensor on {tensor.device}")
    name, plain = str(tensor.dtype).removeprefix("torch."), tensor.detach().resolve_conj()
    if name not in DTYPES:
        raise BadResult(f"the result has dtype {name}")
    if (dtype := numpy_dtype(name)).isbuiltin == 2:
        return device.xp.from_dlpack(plain.view(getattr(torch, f"int{8 * dtype.itemsize}"))).view(dtype)
    return device.xp.from_dlpack(plain)


def peak_bytes(run: Callable[[], object], device: Device) -> int | None:
    """PyTorch counts its allocations only on a GPU."""
    if device.info.kind != "cuda":
        return None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    by_cupy = device.peak_bytes(run)
    return int(torch.cuda.max_memory_allocated() - before + by_cupy)
