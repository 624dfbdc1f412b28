"""Sharing the device's arrays with PyTorch, without a copy."""

from collections.abc import Callable
from typing import Any

import torch

from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.call import BadResult
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case


def require_support(device: Device) -> None:
    if device.info.kind == "cuda":
        if not torch.cuda.is_available():
            raise Unsupported("this PyTorch cannot use the GPU")
        torch.cuda.set_device(device.xp.cuda.Device().id)


def as_tensors(case: Case, stored: Operands, device: Device) -> Operands:
    """The operands as the op sees them."""
    require_support(device)
    if case.view == "reversed":
        raise Unsupported("PyTorch has no negative strides")
    return stored.map(to_tensor).viewed(case, torch)


def to_tensor(array: Array) -> Any:
    if array.dtype.name == "bfloat16":  # NumPy's DLPack has no bfloat16
        return torch.from_dlpack(array.view("int16")).view(torch.bfloat16)
    return torch.from_dlpack(array)


def from_tensor(tensor: Any, device: Device) -> Array:
    if tensor.is_cuda != (device.info.kind == "cuda"):
        raise BadResult(f"it returned a tensor on {tensor.device}")
    if tensor.dtype == torch.bfloat16:
        return device.xp.from_dlpack(tensor.detach().view(torch.int16)).view(numpy_dtype("bfloat16"))
    return device.xp.from_dlpack(tensor.detach())


def peak_bytes(run: Callable[[], object], device: Device) -> int | None:
    """PyTorch counts its allocations only on a GPU."""
    if device.info.kind != "cuda":
        return None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    by_cupy = device.peak_bytes(run)
    return int(torch.cuda.max_memory_allocated() - before + by_cupy)
