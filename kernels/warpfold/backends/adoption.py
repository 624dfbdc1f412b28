"""Which arrays can be read, and their views as NumPy or CuPy arrays.

An array can be read if it hands over plain strided memory whose elements are its whole meaning. All else is refused.
"""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpfold.backends.base import Array
from warpfold.backends.locate import is_a
from warpfold.family import Access, Operand

_DLPACK_CPU, _DLPACK_GPUS = (1, 3), (2, 13)  # plain and pinned; device and managed
_DLPACK_FLAGS_OFFSET, _DLPACK_READ_ONLY_OR_COPIED = 24, 0b11  # in DLManagedTensorVersioned
_NUMBERS = (bool, int, float, complex, np.generic)
_SEQUENCES = (list, tuple, range)
# A subclass that defines one of these gives its elements another meaning, such as a mask or a unit.
_MEANINGS = {"__getitem__", "__array_ufunc__", "__array_function__"}
_PLAIN_CLASSES = (np.ndarray, np.memmap, np.matrix)


def is_tensor(array: Array) -> bool:
    return is_a(type(array), "torch", "Tensor")


def is_cupy(array: Array) -> bool:
    return is_a(type(array), "cupy", "ndarray")


def is_literal(array: Array) -> bool:
    return isinstance(array, _NUMBERS + _SEQUENCES)


def adopt_all(operands: Sequence[Operand], arrays: Sequence[Array]) -> list[Array]:
    """Native views of `arrays`, which must be on one device."""
    natives = [
        _adopt(array, one.name, one.access is not Access.READ) for one, array in zip(operands, arrays, strict=True)
    ]
    for operand, native in zip(operands, natives, strict=True):
        if _location(native) != _location(natives[0]):
            raise ValueError(
                f"{operand.name} is on {_location(native)}, but {operands[0].name} is on {_location(natives[0])}"
            )
    return natives


def check_literal(literal: Any, name: str) -> None:
    """NumPy would take any array in a list by its bare elements, and copy a GPU's to the host."""
    kinds = set(map(type, literal)) if isinstance(literal, list | tuple) else set()
    for kind in kinds:
        if not issubclass(kind, _NUMBERS + _SEQUENCES) and kind is not np.ndarray:
            raise TypeError(f"{name}: a list must hold numbers, not {kind.__name__}; pass one array instead")
    for item in literal if any(issubclass(kind, list | tuple) for kind in kinds) else ():
        check_literal(item, name)


def export(result: Array, leader: Array) -> Array:
    """A native result as the kind of array that `leader` is."""
    on_host = isinstance(result, np.ndarray)
    if is_tensor(leader):
        from warpfold.backends.torch_arrays import as_tensor, torch  # type: ignore[attr-defined]

        return as_tensor(result) if on_host else torch.from_dlpack(result)
    namespace = _namespace(leader)
    if namespace is None or isinstance(leader, (np.ndarray, np.generic, type(result))):
        return result
    exported = namespace.asarray(result) if on_host else namespace.from_dlpack(result)
    # JAX narrows 64-bit values unless told otherwise, and a right result matters more than its kind.
    return exported if getattr(exported.dtype, "itemsize", result.itemsize) == result.itemsize else result


def _location(native: Array) -> str:
    return "cpu" if isinstance(native, np.ndarray) else f"cuda:{native.device.id}"


def _namespace(array: Array) -> Any:
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else None


def _adopt(array: Array, name: str, written: bool) -> Array:
    if isinstance(array, np.ndarray):
        return _plain_ndarray(array, name)
    if is_cupy(array):
        return array
    if is_tensor(array):
        from warpfold.backends.tensors import plain_tensor
        from warpfold.backends.torch_arrays import as_ndarray

        plain = plain_tensor(array, name, written)
        return _from_dlpack(plain, plain.get_device(), name, False) if plain.is_cuda else as_ndarray(plain, name)
    if written and getattr(_namespace(array), "__name__", "").startswith("jax"):  # its exports do not say so
        raise ValueError(f"{name} is read-only: JAX arrays cannot be changed")
    if is_a(type(array), "jax.core", "Tracer"):
        raise TypeError(f"{name} is being traced by JAX; call warpfold outside jit, on concrete arrays")
    if hasattr(array, "__dlpack__"):
        kind, ordinal = array.__dlpack_device__()
        if kind in _DLPACK_GPUS:
            return _from_dlpack(array, ordinal, name, written)
        if kind not in _DLPACK_CPU:
            raise ValueError(f"{name} is on a device that is neither the CPU nor a CUDA GPU")
        if written:
            return _Writable(array, name).on_host()
        if not hasattr(array, "__array__"):  # NumPy's DLPack import has no bfloat16
            return np.from_dlpack(array)
    elif hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array, name, written)
    elif written:
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")
    check_literal(array, name)
    return _plain_ndarray(np.asanyarray(array), name)


def _plain_ndarray(array: np.ndarray, name: str) -> np.ndarray:
    if any(_MEANINGS & vars(kind).keys() for kind in type(array).__mro__ if kind not in _PLAIN_CLASSES):
        raise TypeError(
            f"{name} is a {type(array).__name__}, which means more than its elements, as a masked array does; "
            "pass a plain array"
        )
    return np.asarray(array)


class _Writable:
    """A DLPack producer, whose export is refused if writes would not reach it. CuPy does not look."""

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.name, self.__dlpack_device__ = array, name, array.__dlpack_device__
        self.says_so = False

    def on_host(self) -> np.ndarray:
        view = np.from_dlpack(self)  # before NumPy 2.2.5, always read-only
        interface = {**view.__array_interface__, "data": (view.ctypes.data, not self.says_so)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))

    def __dlpack__(self, **options: Any) -> Any:
        capsule, kind = self.array.__dlpack__(**options), b"dltensor_versioned"
        if ctypes.pythonapi.PyCapsule_IsValid(ctypes.py_object(capsule), kind):
            prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, kind)
            if ctypes.c_uint64.from_address(address + _DLPACK_FLAGS_OFFSET).value & _DLPACK_READ_ONLY_OR_COPIED:
                raise ValueError(f"{self.name} is read-only")
            self.says_so = True
        return capsule


def _from_dlpack(array: Array, ordinal: int, name: str, written: bool) -> Array:
    import cupy

    with cupy.cuda.Device(ordinal):  # the producer makes this device's current stream wait for it
        return cupy.from_dlpack(_Writable(array, name) if written else array)


def _from_interface(array: Array, name: str, written: bool) -> Array:
    """Orders our stream after the producer's with an event; CuPy by itself would block the host."""
    from warpfold.backends.cuda import cupy, external_stream  # type: ignore[attr-defined]

    interface = dict(array.__cuda_array_interface__)
    pointer, is_read_only = interface["data"]
    if written and is_read_only:
        raise ValueError(f"{name} is read-only")
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask, so it means more than its elements; pass a plain array")
    producer, runtime = interface.pop("stream", None), cupy.cuda.runtime
    # With another device current, CuPy would make a copy. An empty array has no address.
    with cupy.cuda.Device(runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice()):
        native = cupy.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=array))
        if producer is not None:
            cupy.cuda.get_current_stream().wait_event(external_stream(producer).record())
    return native
