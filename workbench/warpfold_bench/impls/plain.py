"""Running a function on the shared buffers. Ours, the user's and most peers go this way."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.devices import Device
from warpfold_bench.impls.runnable import BadResult, Runnable
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.workloads.op import Form, Staged


def arguments_for(stored: Operands, device: Device, *, tensors: bool) -> dict[str, Any]:
    if not tensors:
        return stored.viewed(device.xp)
    from warpfold_bench.impls.tensors import as_tensors

    return as_tensors(stored, device)


def plain_runnable(run: Callable[[], Any], stored: Operands, device: Device, *, tensors: bool = False) -> Runnable:
    def peak_bytes() -> int | None:
        if not tensors:
            return device.peak_bytes(run)
        from warpfold_bench.impls import tensors as bridge

        return bridge.peak_bytes(run, device)

    return Runnable(run, partial(outputs_of, stored, device), peak_bytes)


def form_runnable(
    form: Form, arguments: Mapping[str, Any], stored: Operands, device: Device, *, tensors: bool = False
) -> Runnable:
    values = tuple(arguments.values())
    if not isinstance(form, Staged):
        return plain_runnable(partial(form, *values), stored, device, tensors=tensors)
    prepared = [form.prepare(*values)]

    def reload() -> None:
        prepared[0] = form.prepare(*values)

    staged = plain_runnable(lambda: form.run(prepared[0], *values), stored, device, tensors=tensors)
    return Runnable(staged.run, staged.outputs, staged.peak_bytes, reload)


def outputs_of(stored: Operands, device: Device, returned: Any) -> list[Array]:
    """The operands that were written, then what was returned, unless the op returns nothing or it is one of those."""
    written = [stored.layouts[name].view_of(stored.stored[name], device.xp) for name in stored.written]
    if not stored.returns:
        return written
    items = returned if isinstance(returned, tuple | list) else [] if written and returned is None else [returned]
    results = [as_array(item, device) for item in items]
    return [*written, *(result for result in results if not any(_is_same(result, other) for other in written))]


def as_array(item: Any, device: Device) -> Array:
    if is_tensor(item):
        from warpfold_bench.impls.tensors import from_tensor

        item = from_tensor(item, device)
    if device.xp is np and isinstance(item, np.generic | int | float | complex):
        item = np.asarray(item)
    if not isinstance(item, device.xp.ndarray):
        raise BadResult(f"it returned {type(item).__name__}, not an array on the device")
    if item.dtype.name not in DTYPES:
        raise BadResult(f"the result has dtype {item.dtype}")
    return item


def is_tensor(item: Any) -> bool:
    return any(kind.__module__ == "torch" and kind.__name__ == "Tensor" for kind in type(item).__mro__)


def _is_same(left: Array, right: Array) -> bool:
    address = [array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr for array in (left, right)]
    return bool(address[0] == address[1] and left.shape == right.shape)
