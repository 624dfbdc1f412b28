"""From an array to its address and signature, and from a `device=` argument to a target."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from warpfold.architectures import ARCHITECTURES, DeviceSpec
from warpfold.backends.base import GUEST, Array, Backend, Signature, Target, Workspace
from warpfold.backends.emulated import EMULATOR, EmulatorBackend, host_backend
from warpfold.backends.host import NUMPY
from warpfold.space import row_major_strides
from warpfold.view import View

Locator: TypeAlias = Callable[[Array], tuple[int, Signature]]


def is_a(kind: type, module: str, name: str) -> bool:
    """Whether `kind` derives from a library's class, without importing that library."""
    library = sys.modules.get(module)
    return library is not None and issubclass(kind, getattr(library, name))


def locate_ndarray(array: np.ndarray) -> tuple[int, Signature]:
    backend = host_backend()
    pointer = backend.pointer_of(array)  # which is how the emulator learns an array's bounds
    return pointer, (backend, array.shape, array.strides, array.dtype, pointer & 15, array.flags.writeable)


class _Locators(dict[type, Locator]):
    """By array type."""

    def __missing__(self, kind: type) -> Locator:
        if is_a(kind, "cupy", "ndarray"):
            from warpfold.backends.cuda import locate_cupy

            self[kind] = locate_cupy
        elif is_a(kind, "torch", "Tensor"):
            from warpfold.backends.tensors import locate_tensor

            self[kind] = locate_tensor
        else:
            self[kind] = lambda array: (0, GUEST)
        return self[kind]


LOCATORS = _Locators({np.ndarray: locate_ndarray, type(None): lambda _: (0, ())})  # an absent array has no signature
_HOST_DEVICES: dict[str | None, Backend] = {"cpu": NUMPY, "emulator": EMULATOR}


def common_backend(signatures: Sequence[Signature | None]) -> Backend | None:
    """The backend of these arrays, or None if they are not all native to one."""
    backends = {signature[0] for signature in signatures if signature}
    backend: Any = backends.pop()
    return None if backends else backend


def check_device(device: str | None) -> None:
    names = ["cuda", *_HOST_DEVICES, *ARCHITECTURES]
    if device is not None and device not in names:
        raise ValueError(f"device: {device!r} is not one of {', '.join(map(str, names))}")


def target_of(device: str | None) -> Target:
    """What `device=` plans for. The default is the emulator if it is switched on, else the GPU, else the CPU."""
    if device in _HOST_DEVICES:
        return _HOST_DEVICES[device].target
    if device in ARCHITECTURES:
        return Target("cuda", ARCHITECTURES[device])
    if device is None and host_backend() is not NUMPY:
        return host_backend().target
    try:
        from warpfold.backends.cuda import BACKENDS, cupy  # type: ignore[attr-defined]

        ordinal = cupy.cuda.runtime.getDevice()
    except (ImportError, RuntimeError) as error:
        if device is None:
            return NUMPY.target
        raise RuntimeError(f"device: 'cuda' needs CuPy and an NVIDIA GPU ({error})") from error
    return BACKENDS[ordinal].target


def device_spec(device: str = "cuda") -> DeviceSpec:
    """What the planner knows of the current GPU, or of one in `ARCHITECTURES`."""
    check_device(device)
    spec = target_of(device).spec
    if spec is None:
        raise ValueError(f"device: {device!r} is not a GPU")
    return spec


def backend_for(device: str | None, backend: Backend) -> Backend:
    """The backend on which a plan made for `device` runs arrays that belong to `backend`."""
    on_host = backend.location == "cpu"
    if device is None or (device == "cuda" and not on_host):
        return backend
    if device == "emulator" and isinstance(backend, EmulatorBackend):
        return backend  # which, within `checking()` or `tracing()`, runs machine code
    if on_host and device in _HOST_DEVICES:
        return _HOST_DEVICES[device]
    if device in ARCHITECTURES:
        raise ValueError(f"a plan for device={device!r} can be explained and compiled, but not run")
    raise ValueError(f"this plan is for device={device!r}, but the arrays are on {backend.location}")


def checked_workspace(workspace: Array, needed: int, arrays: dict[str, Array]) -> Workspace:
    """A caller's workspace as (address, bytes), once it is known to be fit for use beside `arrays`."""
    pointer, signature = LOCATORS[type(workspace)](workspace)
    if signature[0] is None:
        if needed:
            raise TypeError(f"workspace must be a CuPy or NumPy array or a CUDA tensor, not {type(workspace).__name__}")
        return None
    view: View = signature[0].writable_view(signature, "workspace")
    size = view.size * view.dtype.itemsize
    if size < needed:
        raise ValueError(f"workspace has {size} bytes, but this plan needs {needed}")
    if needed and (view.offset or view.strides != row_major_strides(view.shape, view.dtype.itemsize)):
        raise ValueError("workspace must be contiguous and start on a 16-byte boundary")
    for name, array in arrays.items():
        other_pointer, other = LOCATORS[type(array)](array)
        if not other or other[0] is None:
            continue  # a call with guests takes scratch of its own, on their stream
        if other[0].location != signature[0].location:
            raise ValueError(f"workspace is on {signature[0].location}, but {name} is on {other[0].location}")
        low, high = view.overlap_range(other[0].view(other, name))
        if low < other_pointer - pointer < high:
            raise ValueError(f"workspace overlaps {name}")
    return pointer, size
