"""Arrays of other libraries, viewed as NumPy or CuPy arrays for the length of one call."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpfold.backends.base import Array
from warpfold.backends.locate import is_a

_DLPACK_CPU, _DLPACK_GPUS = (1, 3), (2, 13)  # plain and pinned; device and managed
_LITERALS = (list, tuple, range, bool, int, float, np.generic)
# Guests that queued work still reads, each behind its event. Their own library cannot see our stream, and
# would reuse their memory.
_in_use: deque[tuple[Any, Any]] = deque()


def with_guests(run: Callable[..., Any], arrays: dict[str, Array], written: tuple[str, ...]) -> Any:
    """Calls `run` on native views of `arrays`, and gives its result as the kind of array that the first is."""
    natives = adopt_all(arrays, written)
    leader, native_leader = next(iter(arrays.values())), natives[0]
    result = run(*natives)
    if not isinstance(native_leader, np.ndarray):
        wrote_a_guest = any(not is_a(type(arrays[name]), "cupy", "ndarray") for name in written)
        _outlast_work(native_leader, natives, wait=wrote_a_guest)
    for name in written:
        if _is_tensor(arrays[name]):
            from warpfold.backends.tensors import mark_written

            mark_written((arrays[name],))
    if written:
        return None
    return tuple(_export(one, leader) for one in result) if isinstance(result, tuple) else _export(result, leader)


def adopt_all(arrays: dict[str, Array], written: tuple[str, ...] = ()) -> list[Array]:
    """Native views of `arrays`, which must be on one device. Python lists and numbers follow the first."""
    natives: list[Array] = []
    for name, array in arrays.items():
        native = _adopt(array, name, name in written)
        if natives and _location(native) != _location(natives[0]):
            if not isinstance(array, _LITERALS):
                first = next(iter(arrays))
                raise ValueError(f"{name} is on {_location(native)}, but {first} is on {_location(natives[0])}")
            import cupy

            with natives[0].device:
                native = cupy.asarray(native)
        natives.append(native)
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
    return np.asarray(array, np.int64 if isinstance(array, range) else None)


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


def _outlast_work(leader: Array, natives: list[Array], wait: bool) -> None:
    import cupy

    with leader.device:
        stream = cupy.cuda.get_current_stream()
        if stream.is_capturing():
            return
        if wait:  # nothing else tells the owner's streams of the write
            stream.synchronize()
        else:
            _in_use.append((stream.record(), natives))
    with suppress(IndexError):
        while (oldest := _in_use.popleft())[0].done:
            pass
        _in_use.appendleft(oldest)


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
