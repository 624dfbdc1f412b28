"""Which PyTorch tensors can be read, and where they lie."""

import re
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad

from warpfold.backends.base import CPU_TENSOR, GUEST, Array, Signature

# PyTorch marks whatever a tensor is besides dense memory (sparse, wrapped, batched, negated, …) with a dispatch key.
_PLAIN_KEYS = re.compile(r"(Autograd|Autocast)?(CPU|CUDA)|ADInplaceOrView")
_LAZY_KEYS = {"Negative", "Conjugate"}
_keys_of, _is_tracing = torch._C._dispatch_keys, torch._C._is_tracing
_hashable = getattr(torch._C.DispatchKeySet, "raw_repr", repr)
_is_plain: dict[Any, bool] = {}


def _other_keys(tensor: Array) -> set[str]:
    return {key for key in re.findall(r"\w+", repr(_keys_of(tensor)))[1:] if not _PLAIN_KEYS.fullmatch(key)}


def _is_recorded(tensor: Array) -> bool:
    """Whether PyTorch follows what is done with it, as it cannot follow a kernel of ours."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return bool(
        _is_tracing() or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)
    )


def plain_tensor(tensor: Array, name: str, written: bool) -> Array:
    """A tensor of the same values that is nothing but its memory."""
    other_keys = _other_keys(tensor)
    if other_keys - _LAZY_KEYS:
        marks = ", ".join(sorted(other_keys))
        raise TypeError(
            f"{name} must be a dense CPU or CUDA tensor with memory of its own, but PyTorch marks it {marks}"
        )
    if _is_recorded(tensor):
        raise RuntimeError(
            f"{name} requires grad, has a tangent or is being traced, and warpfold has no autograd: "
            f"pass {name}.detach(), or call under torch.no_grad()"
        )
    if other_keys and written:
        raise ValueError(f"{name} is a negated or conjugated view, which cannot be written")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError(f"{name} has had its memory freed")
    return tensor.detach().resolve_neg().resolve_conj()


@cache
def gpu_backend(ordinal: int) -> Any:
    try:
        from warpfold.backends.torch_cuda import TorchBackend
    except ImportError as error:
        raise ImportError("CUDA tensors need CuPy: install warpfold's cuda12 or cuda13 extra") from error
    return TorchBackend(ordinal)


def locate_tensor(tensor: Array) -> tuple[int, Signature]:
    keys = _hashable(_keys_of(tensor))
    if not (_is_plain.get(keys) or _is_plain.setdefault(keys, not _other_keys(tensor))) or _is_recorded(tensor):
        return 0, GUEST
    pointer = tensor.data_ptr()
    if not pointer and tensor.numel():
        return 0, GUEST
    if not tensor.is_cuda:
        return 0, CPU_TENSOR
    return pointer, (gpu_backend(tensor.get_device()), tensor.shape, tensor.stride(), tensor.dtype, pointer & 15, True)
