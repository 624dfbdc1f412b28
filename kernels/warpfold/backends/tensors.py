"""Which PyTorch tensors can be read, and where they lie."""

import re
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad

from warpfold.backends.base import AUTOCAST, CPU_TENSOR, DISPATCHED, GUEST, RECORDED, Array, Signature
from warpfold.backends.emulated import host_backend
from warpfold.backends.host import NUMPY

HALVES = (torch.float16, torch.bfloat16)
# PyTorch marks whatever a tensor is besides dense memory (sparse, wrapped, batched, negated, …) with a dispatch key.
_PLAIN_KEYS = re.compile(r"(Autograd|Autocast)?(CPU|CUDA)|ADInplaceOrView")
_LAZY_KEYS = {"Negative", "Conjugate"}
# Meta, fake and functional tensors, and subclasses that see each op: the dispatcher knows what to do with them.
_DISPATCHED_KEYS = {"Meta", "AutogradMeta", "Python", "PythonTLSSnapshot", "Functionalize"}
_C = torch._C
_keys_of, _is_tracing, _is_grad_enabled = _C._dispatch_keys, _C._is_tracing, torch.is_grad_enabled
_dispatch_modes, _has_function_mode = _C._len_torch_dispatch_stack, _C._is_torch_function_mode_enabled
_is_autocasting = _C._is_any_autocast_enabled
_hashable = getattr(_C.DispatchKeySet, "raw_repr", repr)
_marks: dict[Any, frozenset[str]] = {}


def _other_keys(tensor: Array) -> frozenset[str]:
    keys = re.findall(r"\w+", repr(_keys_of(tensor)))[1:]
    return frozenset(key for key in keys if not _PLAIN_KEYS.fullmatch(key))


def has_tangent(tensor: Array) -> bool:
    return bool(forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)


def _is_in_a_mode() -> bool:
    """Whether something, such as make_fx or a FLOP counter, wants to see each op."""
    return bool(_dispatch_modes() or _C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch))


def plain_tensor(tensor: Array, name: str, written: bool) -> Array:
    """A tensor of the same values that is nothing but its memory."""
    other_keys = _other_keys(tensor)
    if other_keys - _LAZY_KEYS:
        marks = ", ".join(sorted(other_keys))
        raise TypeError(
            f"{name} must be a dense CPU or CUDA tensor with memory of its own, but PyTorch marks it {marks}"
        )
    if has_tangent(tensor):
        raise RuntimeError(f"{name} has a tangent, and warpfold has no forward-mode gradients")
    if _is_tracing():
        raise RuntimeError(f"{name} is being traced by torch.jit, which cannot see warpfold; use torch.export")
    if _is_in_a_mode() or (tensor.requires_grad and _is_grad_enabled()):
        raise RuntimeError(
            f"{name} requires grad or is being traced, and PyTorch can follow warpfold's functions but not its plans: "
            f"call the function, or pass {name}.detach() outside any trace"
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
    marks = _marks.get(keys)
    if (
        marks is None
        or marks
        or (tensor.requires_grad and _is_grad_enabled())
        or _is_autocasting()
        or _dispatch_modes()
        or _has_function_mode()
        or _is_tracing()
        or forward_ad._current_level >= 0
    ):
        if marks is None:
            marks = _marks[keys] = _other_keys(tensor)
        if signature := _unusual(tensor, marks):
            return 0, signature
    pointer = tensor.data_ptr()
    if not pointer and tensor.numel():
        return 0, GUEST
    if tensor.is_cuda:
        backend = gpu_backend(tensor.get_device())
        return pointer, (backend, tensor.shape, tensor.stride(), tensor.dtype, pointer & 15, True)
    if host_backend() is NUMPY:
        return pointer, (None, CPU_TENSOR, tensor.shape, tensor.stride(), tensor.dtype, pointer & 15)
    return 0, GUEST  # the emulator must be shown the array itself, to learn its bounds


def _unusual(tensor: Array, marks: frozenset[str]) -> Signature | None:
    """The signature of a tensor that cannot simply be read now. `plain_tensor` mends or refuses a guest."""
    if (marks and marks - _LAZY_KEYS - _DISPATCHED_KEYS) or _is_tracing() or has_tangent(tensor):
        return GUEST
    if _is_autocasting() and tensor.dtype in HALVES:
        return AUTOCAST
    if (marks and marks & _DISPATCHED_KEYS) or ((_dispatch_modes() or _has_function_mode()) and _is_in_a_mode()):
        return DISPATCHED
    if tensor.requires_grad and _is_grad_enabled():
        return RECORDED
    return GUEST if marks else None
