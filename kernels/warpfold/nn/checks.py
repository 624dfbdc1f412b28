"""Checks that the drop-ins share. Like PyTorch's own, those of a GPU's values do not wait for it."""

from typing import Any

import torch
from torch import Tensor

from warpfold.families.maps.general import apply

_OUT_OF_RANGE = "(index < 0) | (index >= size)"


def refuse(function: str, **options: Any) -> None:
    """Each option is given as whether it is in use."""
    for name, is_used in options.items():
        if is_used:
            raise ValueError(f"warpfold.nn.{function} lacks the option {name}")


def checks_on_device(tensor: Tensor) -> bool:
    return bool(tensor.is_cuda)


def mode_for(index: Tensor, size: int, ignored: int | None = None) -> str:
    """The mode in which to use `index`. On a GPU it is checked here instead, by an assertion."""
    if not checks_on_device(index):
        return "raise"
    assert_in_range(index, size, ignored)
    return "drop"


def offsets_mode(offsets: Tensor, size: int) -> str:
    if not checks_on_device(offsets):
        return "raise"
    assert_rising(offsets, size)
    return "drop"


def assert_in_range(index: Tensor, size: int, ignored: int | None = None) -> None:
    if ignored is None:
        _assert_never(_OUT_OF_RANGE, "an index is out of bounds", {"index": index}, size=size)
    else:
        fault = f"({_OUT_OF_RANGE}) & (index != ignored)"
        _assert_never(fault, "an index is out of bounds", {"index": index}, size=size, ignored=ignored)


def assert_rising(offsets: Tensor, size: int) -> None:
    arrays = {"start": offsets[:-1], "end": offsets[1:]}
    _assert_never("(start < 0) | (start > end) | (end > size)", "offsets fall, or are out of bounds", arrays, size=size)


def _assert_never(fault: str, message: str, arrays: dict[str, Tensor], **numbers: Any) -> None:
    total = next(iter(arrays.values())).new_empty((), dtype=torch.float32)
    faults = apply("faults", f"where({fault}, 1, 0)", {**arrays, "total": total}, to="total", **numbers)
    torch._assert_async(faults == 0, message)
