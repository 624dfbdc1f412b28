"""Arrays that have an address and no memory, so that a traced gigabyte costs nothing."""

import math
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

# Items that repeat, or a function from row-major positions to the items there.
Draw: TypeAlias = np.ndarray | Callable[[np.ndarray], np.ndarray]
_LINE = 128
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Linux's; named from Python 3.13


class Unbacked(mmap.mmap):
    dtype: np.dtype[Any]
    draw: Draw | None
    address: int


_alive: weakref.WeakSet[Unbacked] = weakref.WeakSet()
_ALIVE_LOCK = threading.Lock()


def unbacked_at(address: int) -> Unbacked | None:
    """By address, since a view that has been through another library does not know what it is a view of."""
    with _ALIVE_LOCK:
        return next((memory for memory in _alive if 0 <= address - memory.address < len(memory)), None)


def lazy_array(shape: tuple[int, ...], dtype: Any, draw: Draw | None = None) -> np.ndarray:
    """A row-major array whose items only traced kernels see; to NumPy it holds zeros.

    `draw` is an array of items, which repeats, or a function from an array of flat positions to the items there.
    Without one, the array is for kernels to fill.
    """
    dtype = np.dtype(dtype)
    memory = Unbacked(-1, max(1, math.prod(shape) * dtype.itemsize), flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    if isinstance(draw, np.ndarray):
        items = np.ascontiguousarray(draw, dtype).reshape(-1)
        lines = -(-max(items.nbytes, 1) // _LINE)
        draw = np.resize(items.view(np.uint8), lines * _LINE)
    array = np.ndarray(shape, dtype, memory)
    memory.dtype, memory.draw, memory.address = dtype, draw, array.ctypes.data
    with _ALIVE_LOCK:
        _alive.add(memory)
    return array
