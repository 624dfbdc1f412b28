"""PyTorch tensors. This is imported only once a tensor has been seen, so PyTorch is already loaded."""

from functools import cache
from typing import Any

import numpy as np
import torch

from warpfold.backends.base import Array, Signature
from warpfold.dtypes import DType, checked_dtype


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def as_bits(tensor: Array) -> Array:
    """The same memory as signed integers, which every PyTorch kernel and NumPy take."""
    return tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))


def tensor_as_ndarray(tensor: Array, argument: str) -> np.ndarray:
    dtype = checked_dtype(tensor.dtype, argument)
    array: np.ndarray = as_bits(tensor).numpy().view(dtype)
    return array


def ndarray_as_tensor(array: np.ndarray) -> Array:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))


def mark_written(tensors: tuple[Array, ...]) -> None:
    """Lets autograd notice that a tensor which it saved has changed."""
    torch.autograd.graph.increment_version(tensors)


def refuse_grad(tensor: Array) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            "a tensor requires grad, and warpfold has no autograd: pass tensor.detach(), or call under torch.no_grad()"
        )


@cache
def gpu_backend(ordinal: int) -> Any:
    try:
        from warpfold.backends.torch_cuda import TorchBackend
    except ImportError as error:
        raise ImportError("CUDA tensors need CuPy: install warpfold's cuda12 or cuda13 extra") from error
    return TorchBackend(ordinal)


def locate_tensor(tensor: Array) -> tuple[int, Signature | None]:
    if tensor.requires_grad:
        refuse_grad(tensor)
    if not tensor.is_cuda or tensor.is_neg():
        return 0, None
    pointer = tensor.data_ptr()
    return pointer, (gpu_backend(tensor.get_device()), tensor.shape, tensor.stride(), tensor.dtype, pointer & 15, True)
