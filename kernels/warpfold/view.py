"""An array's geometry, and whether arrays share memory."""

from collections.abc import Sequence
from math import prod
from types import SimpleNamespace
from typing import NamedTuple, TypeAlias

import numpy as np

from warpfold.dtypes import DType
from warpfold.space import row_major_strides

Shape: TypeAlias = tuple[int, ...]

# Deciding an overlap is a hard problem in general. Views made by slicing take a few steps.
_MOST_OVERLAP_STEPS = 100_000


class View(NamedTuple):
    """An array without its address."""

    shape: Shape
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    offset: int = 0  # bytes past a 16-byte boundary

    @staticmethod
    def dense(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> "View":
        """Without gaps. `order` lists the axes from outermost to innermost; by default it is C order."""
        order = range(len(shape)) if order is None else order
        strides = dict(zip(order, row_major_strides([shape[axis] for axis in order], dtype.itemsize), strict=True))
        return View(shape, tuple(strides[axis] for axis in range(len(shape))), dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def distinct_bytes(self) -> int:
        """Its bytes, without the copies that a broadcast makes."""
        return self.dtype.itemsize * prod(size for size, step in zip(self.shape, self.strides, strict=True) if step)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory. Those that do not step keep their places."""
        stepping = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        by_stride = iter(sorted(stepping, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if axis in stepping else axis for axis in range(len(self.shape)))

    def element_strides(self, argument: str) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        if self.size and any(step % itemsize for step in (self.offset, *strides)):
            raise ValueError(f"{argument}: a GPU cannot read elements that are not aligned to their {itemsize} bytes")
        return tuple(stride // itemsize for stride in strides)

    def broadcast_to(self, shape: Shape) -> "View":
        """`shape` must be one that it broadcasts to."""
        strides = [stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        padded = [0] * len(shape) + strides
        return self._replace(shape=shape, strides=tuple(padded[len(padded) - len(shape) :]))

    def span(self) -> tuple[int, int]:
        """The first byte and the end of its memory, relative to its address."""
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps) + self.dtype.itemsize

    def overlap_range(self, other: "View") -> tuple[int, int]:
        """The two may share memory if other's address less this one's lies strictly between these."""
        (first, end), (other_first, other_end) = self.span(), other.span()
        return (first - other_end, end - other_first) if self.size and other.size else (0, 0)

    def shares_memory(self, other: "View", distance: int) -> bool:
        """Exactly, where other's address is `distance` past this one's. Interleaved views share none."""
        try:
            return np.shares_memory(self._unread(0), other._unread(distance), max_work=_MOST_OVERLAP_STEPS)  # type: ignore[arg-type, unused-ignore]
        except np.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        """Whether two of its elements share memory, as in a broadcast or a sliding window."""
        for axis, size in enumerate(self.shape if self.size else ()):
            # Two elements that first differ along this axis can be moved so that one is in its first slice.
            strides, rest = self.strides[axis:], self.shape[axis + 1 :]
            first, others = (View((count, *rest), strides, self.dtype) for count in (1, size - 1))
            if size > 1 and first.shares_memory(others, self.strides[axis]):
                return True
        return False

    def _unread(self, distance: int) -> np.ndarray:
        """An array of this geometry at a made-up address, for NumPy to reason about. NumPy 2.1.0 crashes on `V`."""
        interface = {"shape": self.shape, "strides": self.strides, "typestr": f"|S{self.dtype.itemsize}", "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": ((1 << 60) + distance, True)}))
