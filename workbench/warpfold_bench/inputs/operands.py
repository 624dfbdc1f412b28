"""The arrays of one case: how each lies in memory, and their values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, assign, bits, numpy_dtype
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.dtypes import size_of
from warpfold_bench.spec.views import Shape, explicit_strides, row_major_strides, storage_shape

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Operand:
    """An array without its memory."""

    shape: Shape
    dtype: str
    view: str = "contiguous"
    written: bool = False
    """Whether the op updates it in place."""
    broadcast_from: Shape | None = None
    """The shape of the row-major array that is broadcast to `shape`, in place of a view."""

    @property
    def stored_shape(self) -> Shape:
        return storage_shape(self.shape, self.view) if self.broadcast_from is None else self.broadcast_from

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.stored_shape) * size_of(self.dtype)

    @property
    def distinct_bytes(self) -> int:
        steps = explicit_strides(self.view) or [1] * len(self.shape)
        items = math.prod(n if step else min(n, 1) for n, step in zip(self.shape, steps, strict=True))
        return min(items * size_of(self.dtype), self.stored_bytes)

    @property
    def sector_bytes(self) -> int:
        """What memory delivers to a read of every item: gaps too, unless they hold whole sectors."""
        if not (strides := explicit_strides(self.view)) or 0 in self.shape:
            return self.stored_bytes
        size = size_of(self.dtype)
        run, runs = size, 1
        for step, extent in sorted((abs(step) * size, n) for step, n in zip(strides, self.shape, strict=True)):
            if runs == 1 and step - run < SECTOR_BYTES:
                run += step * (extent - 1)
            else:
                runs *= extent
        return min(runs * -(-run // SECTOR_BYTES) * SECTOR_BYTES, self.stored_bytes)

    @property
    def full_bytes(self) -> int:
        """Of the stored array or of a copy of the view, whichever is more."""
        return max(self.stored_bytes, math.prod(self.shape) * size_of(self.dtype))

    def view_of(self, stored: Array, xp: Any) -> Array:
        """`xp` is the array's library: NumPy, CuPy, PyTorch or `jax.numpy`."""
        if self.broadcast_from is not None or self.view == "broadcast":
            return xp.broadcast_to(stored, self.shape)
        if strides := explicit_strides(self.view):
            return _strided(stored, self.shape, strides, xp)
        match self.view:
            case "transposed":
                axes = tuple(range(stored.ndim))
                return xp.moveaxis(stored, axes, axes[::-1])
            case "channels-last":
                return xp.moveaxis(stored, -1, 1)
            case "sliced":
                return stored[..., ::2]
            case "offset":
                return stored[..., 1:]
            case "reversed":
                return stored[::-1]
        return stored

    def placement(self) -> tuple[Shape, int]:
        """The view's strides, and its offset from the stored array, in bytes."""
        stored = self._stored_unread()
        view = self.view_of(stored, np)
        return view.strides, view.ctypes.data - stored.ctypes.data

    def unread(self) -> Array:
        """The view without memory behind it, for `plan_of`. It must never be read."""
        return self.view_of(self._stored_unread(), np).view(numpy_dtype(self.dtype))

    def _stored_unread(self) -> Array:
        item = bits(np.empty(1, numpy_dtype(self.dtype)))
        strides = [item.itemsize * step for step in row_major_strides(self.stored_shape)]
        return np.lib.stride_tricks.as_strided(item, self.stored_shape, strides, writeable=False)

    def store(self, stored: Array, values: Array, xp: Any) -> None:
        """Writes values of the view's shape into the stored array."""
        if self.view == "broadcast":
            assign(stored, values[:1])
        else:
            self.view_of(bits(stored), xp)[...] = bits(values)


def _strided(stored: Array, shape: Shape, strides: Shape, xp: Any) -> Array:
    if xp.__name__ == "torch":
        return stored.as_strided(shape, strides)
    if not hasattr(stored, "strides"):
        raise Unsupported("JAX has no strides")
    raw = bits(stored)
    first = sum((n - 1) * -step for n, step in zip(shape, strides, strict=True) if step < 0 < n)
    return xp.lib.stride_tricks.as_strided(raw[first:], shape, [step * raw.itemsize for step in strides]).view(
        stored.dtype
    )


@dataclass(frozen=True)
class Operands:
    """As stored, each array is row-major, so that any library can take it; `viewed` gives what the op sees."""

    layouts: Mapping[str, Operand]
    stored: Mapping[str, Any]
    """In the order of a call. An item without a layout is no array, and is passed as it is."""
    returns: bool = True
    """False where the written operands are all the outputs, so that whatever a call returns is passed over."""

    @property
    def arrays(self) -> list[Array]:
        return [self.stored[name] for name in self.layouts]

    @property
    def written(self) -> list[str]:
        return [name for name, layout in self.layouts.items() if layout.written]

    def fits(self, other: "Operands") -> bool:
        """Whether a call that is bound to the other's buffers can be given these values."""
        constants = [(item, other.stored.get(name)) for name, item in self.stored.items() if name not in self.layouts]
        return self.layouts == other.layouts and all(repr(mine) == repr(theirs) for mine, theirs in constants)

    def holding(self, arrays: Mapping[str, Array]) -> "Operands":
        return replace(self, stored={**self.stored, **arrays})

    def map(self, convert: Callable[[Array], Any]) -> "Operands":
        return self.holding({name: convert(self.stored[name]) for name in self.layouts})

    def fill_from(self, other: "Operands") -> None:
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            assign(mine, theirs)

    def viewed(self, xp: Any) -> dict[str, Any]:
        return {**self.stored, **{name: layout.view_of(self.stored[name], xp) for name, layout in self.layouts.items()}}
