"""Between tensors and NumPy arrays. This is imported only once a tensor has been seen, so PyTorch is already loaded."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from warpfold.backends.base import Array
from warpfold.dtypes import ALL_DTYPES, DType, checked_dtype

# Lets autograd notice that a tensor which it saved has changed.
mark_written = torch.autograd.graph.increment_version


@cache  # a dtype is slow to name itself
def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


# PyTorch exchanges NumPy's own dtypes; those of ml_dtypes cross as integers.
_EXCHANGED = {dtype for dtype in ALL_DTYPES if dtype.type.__module__ == "numpy"}
_EXCHANGED_BY_TORCH = set(map(torch_dtype, _EXCHANGED))


def as_bits(tensor: Array) -> Array:
    """The same memory as signed integers, which every PyTorch kernel takes."""
    if tensor.is_complex():  # every kernel takes these, and no integer is as wide as complex128
        return tensor.detach()
    return tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))


def as_ndarray(tensor: Array, argument: str) -> Any:
    if tensor is None:
        return None
    if tensor.dtype in _EXCHANGED_BY_TORCH:
        return (tensor.detach() if tensor.requires_grad else tensor).numpy()
    dtype = checked_dtype(tensor.dtype, argument)
    return as_bits(tensor).numpy().view(dtype)


def viewer(dtype: Any) -> Callable[[Array], Any]:
    """`as_ndarray` for plain tensors of one known dtype, where no gradient is being recorded for them."""
    view: Callable[[Array], Any] = torch.Tensor.numpy  # which refuses one that requires grad only in grad mode
    return view if dtype in _EXCHANGED_BY_TORCH else partial(as_ndarray, argument="x")


def as_tensor(array: np.ndarray) -> Array:
    if array.dtype in _EXCHANGED:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))
