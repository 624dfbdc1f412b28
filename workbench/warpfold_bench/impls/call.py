"""An implementation that is ready to run on a case's arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.devices import Device
from warpfold_bench.spec.dtypes import DTYPES


class BadResult(Exception):
    """What came back cannot even be compared, or the call damaged its arguments."""


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]
    """What is timed."""
    results: Callable[[Any], list[Array]]
    """From what `run` returned, the device's own arrays, sharing its memory where they can."""
    peak_bytes: Callable[[], int | None]
    """Runs once more, and gives the most memory that was allocated meanwhile, if that can be known."""
    reload: Callable[[], None] = lambda: None
    """Called after the buffers change, for a library that keeps copies of its own."""
    reuses_output: bool = False
    plan: Any = None
    timed: bool = True


def as_results(returned: Any, device: Device) -> list[Array]:
    return [_as_array(item, device) for item in (returned if isinstance(returned, tuple | list) else [returned])]


def _as_array(item: Any, device: Device) -> Array:
    if type(item).__module__.partition(".")[0] == "torch":
        from warpfold_bench.impls.tensors import from_tensor

        item = from_tensor(item, device)
    if device.xp is np and isinstance(item, np.generic | int | float):
        item = np.asarray(item)
    if not isinstance(item, device.xp.ndarray):
        raise BadResult(f"it returned {type(item).__name__}, not an array on the device")
    if item.dtype.name not in DTYPES:
        raise BadResult(f"the result has dtype {item.dtype}")
    return item
