"""Arrays of other libraries, viewed as NumPy or CuPy arrays for the length of one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from threading import Thread
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpfold.backends.base import Array
from warpfold.backends.locate import is_a

_DLPACK_CPU, _DLPACK_GPUS = (1, 3), (2, 13)  # plain and pinned; device and managed


def with_guests(run: Callable[..., Any], arrays: dict[str, Array], written: tuple[str, ...]) -> Any:
    """Calls `run` on native views of `arrays`, and gives its result as the kind of array that the first is."""
    leader = next(iter(arrays.values()))
    with _stream_of(leader):
        natives = adopt_all(arrays, written)
        result = run(*natives)
        if not isinstance(natives[0], np.ndarray):
            # Nothing but a wait orders another library's later work after a write on this stream.
            is_ordered = _is_tensor if _is_tensor(leader) else lambda array: is_a(type(array), "cupy", "ndarray")
            _outlast_work(natives, wait=not all(is_ordered(arrays[name]) for name in written))
        for name in written:
            if _is_tensor(arrays[name]):
                from warpfold.backends.tensors import mark_written

                mark_written((arrays[name],))
        if written:
            return None
        return tuple(_export(one, leader) for one in result) if isinstance(result, tuple) else _export(result, leader)


@contextmanager
def _stream_of(leader: Array) -> Iterator[None]:
    """A call that a CUDA tensor leads stays on PyTorch's stream, whatever the other arrays are."""
    if _is_tensor(leader) and leader.is_cuda:
        from warpfold.backends.tensors import gpu_backend

        backend = gpu_backend(leader.get_device())
        with backend.activate(), backend.stream():
            yield
    else:
        yield


def adopt_all(arrays: dict[str, Array], written: tuple[str, ...] = ()) -> list[Array]:
    """Native views of `arrays`, which must be on one device."""
    natives = [_adopt(array, name, name in written) for name, array in arrays.items()]
    for name, native in zip(arrays, natives, strict=True):
        if _location(native) != _location(natives[0]):
            raise ValueError(
                f"{name} is on {_location(native)}, but {next(iter(arrays))} is on {_location(natives[0])}"
            )
    return natives


def _location(native: Array) -> str:
    return "cpu" if isinstance(native, np.ndarray) else f"cuda:{native.device.id}"


def _is_tensor(array: Array) -> bool:
    return is_a(type(array), "torch", "Tensor")


def _namespace(array: Array) -> Any:
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else None


def _adopt(array: Array, name: str, written: bool) -> Array:
    if is_a(type(array), "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name}: masked arrays are not supported; pass {name}.filled(value)")
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if is_a(type(array), "cupy", "ndarray"):
        return array
    if _is_tensor(array):
        return _adopt_tensor(array, name, written)
    if written and getattr(_namespace(array), "__name__", "").startswith("jax"):
        raise ValueError(f"{name} is read-only: JAX arrays cannot be changed")
    if is_a(type(array), "jax.core", "Tracer"):
        raise TypeError(f"{name} is being traced by JAX; call warpfold outside jit, on concrete arrays")
    if hasattr(array, "__dlpack__"):
        kind, ordinal = array.__dlpack_device__()
        if kind in _DLPACK_GPUS:
            return _from_dlpack(array, ordinal)
        if kind not in _DLPACK_CPU:
            raise ValueError(f"{name} is on a device that is neither the CPU nor a CUDA GPU")
        # NumPy's DLPack import has no bfloat16, so __array__ goes first.
        return np.asarray(array) if hasattr(array, "__array__") and not written else np.from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array, name, written)
    if written:
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")
    return np.asarray(array)


def _adopt_tensor(tensor: Array, name: str, written: bool) -> Array:
    from warpfold.backends.tensors import refuse_grad, tensor_as_ndarray

    refuse_grad(tensor)
    if tensor.device.type not in ("cpu", "cuda") or str(tensor.layout) != "torch.strided":
        raise TypeError(f"{name} must be a dense CPU or CUDA tensor, not {tensor.layout} on {tensor.device}")
    if tensor.is_neg() and written:
        raise ValueError(f"{name} is a negated view, which cannot be written")
    plain = tensor.detach().resolve_neg()
    return _from_dlpack(plain, plain.get_device()) if plain.is_cuda else tensor_as_ndarray(plain, name)


def _from_dlpack(array: Array, ordinal: int) -> Array:
    import cupy

    with cupy.cuda.Device(ordinal):  # the producer makes this device's current stream wait for it
        return cupy.from_dlpack(array)


def _from_interface(array: Array, name: str, written: bool) -> Array:
    """Orders our stream after the producer's with an event; CuPy by itself would block the host."""
    from warpfold.backends.cuda import cupy, external_stream  # type: ignore[attr-defined]

    interface = dict(array.__cuda_array_interface__)
    if written and interface["data"][1]:
        raise ValueError(f"{name} is read-only")
    producer = interface.pop("stream", None)
    native = cupy.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=array))
    if producer is not None:
        with native.device:
            cupy.cuda.get_current_stream().wait_event(external_stream(producer).record())
    return native


def _outlast_work(natives: list[Array], wait: bool) -> None:
    """Keeps guests alive until queued work has read them. Their own library cannot see it, and would reuse them."""
    import cupy

    with natives[0].device:
        stream = cupy.cuda.get_current_stream()
        if stream.is_capturing():
            return
        if wait:
            stream.synchronize()
        else:
            _releaser().put((stream.record(cupy.cuda.Event(block=True, disable_timing=True)), natives))


@cache
def _releaser() -> "SimpleQueue[tuple[Any, Any]]":
    """A queue of (event, arrays). A thread of its own drops each entry once the event has passed."""
    held: SimpleQueue[tuple[Any, Any]] = SimpleQueue()

    def release() -> None:
        while True:
            entry = held.get()
            with suppress(RuntimeError):  # the caller's own stream reports a failed kernel
                entry[0].synchronize()
            del entry

    Thread(target=release, name="warpfold-release", daemon=True).start()
    return held


def _export(result: Array, leader: Array) -> Array:
    on_host = isinstance(result, np.ndarray)
    if _is_tensor(leader):
        from warpfold.backends.tensors import ndarray_as_tensor, torch  # type: ignore[attr-defined]

        return ndarray_as_tensor(result) if on_host else torch.from_dlpack(result)
    namespace = _namespace(leader)
    if namespace is None or isinstance(leader, (np.ndarray, np.generic, type(result))):
        return result
    exported = namespace.asarray(result) if on_host else namespace.from_dlpack(result)
    # JAX narrows 64-bit values unless told otherwise, and a right result matters more than its kind.
    return exported if getattr(exported.dtype, "itemsize", result.itemsize) == result.itemsize else result
