"""Index spaces: axes that step through several strided arrays at once. Both kernel families plan with these."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one an operand, in elements

    def every(self, step: int, size: int) -> "Axis":
        """An axis of `size` that visits every `step`-th element of this one."""
        return Axis(size, tuple(stride * step for stride in self.strides))


class Space(NamedTuple):
    """Axes, outermost first, and each operand's offset where all coordinates are 0."""

    axes: tuple[Axis, ...]
    origin: tuple[int, ...]

    @staticmethod
    def of(axes: Iterable[Axis], operands: int) -> "Space":
        return Space(tuple(axis for axis in axes if axis.size != 1), (0,) * operands)

    @property
    def size(self) -> int:
        return prod(axis.size for axis in self.axes)

    @property
    def inner(self) -> Axis:
        return self.axes[-1] if self.axes else Axis(1, (0,) * len(self.origin))

    def with_axes(self, axes: Iterable[Axis]) -> "Space":
        return Space(tuple(axes), self.origin)

    def with_inner(self, *inner: Axis) -> "Space":
        return Space((*self.axes[:-1], *inner), self.origin)

    def moved(self, axis: Axis, steps: int) -> "Space":
        """The same axes, starting `steps` along `axis`."""
        return Space(self.axes, tuple(at + steps * by for at, by in zip(self.origin, axis.strides, strict=True)))

    def only(self, *operands: int) -> "Space":
        axes = (Axis(axis.size, tuple(axis.strides[k] for k in operands)) for axis in self.axes)
        return Space(tuple(axes), tuple(self.origin[k] for k in operands))

    def with_operand(self, strides: Sequence[int]) -> "Space":
        axes = (Axis(axis.size, (*axis.strides, stride)) for axis, stride in zip(self.axes, strides, strict=True))
        return Space(tuple(axes), (*self.origin, 0))

    def in_memory_order(self, operand: int) -> "Space":
        """Walks `operand` upwards in memory: axes flipped and sorted by stride, the broadcast ones outermost."""
        space, axes = self, []
        for axis in self.axes:
            if axis.strides[operand] < 0:
                space, axis = space.moved(axis, axis.size - 1), axis.every(-1, axis.size)
            axes.append(axis)
        axes.sort(key=lambda axis: (axis.strides[operand] != 0, -axis.strides[operand]))
        return space.with_axes(axes)

    def merged(self) -> "Space":
        """Joins neighbouring axes that step as one in every operand."""
        axes: list[Axis] = []
        for axis in self.axes:
            if axes and axes[-1].strides == axis.every(axis.size, 1).strides:
                axes[-1] = Axis(axes[-1].size * axis.size, axis.strides)
            elif axis.size != 1:
                axes.append(axis)
        return self.with_axes(axes)

    def in_vectors(self, width: int) -> "Space":
        """Steps along the inner axis `width` elements at a time."""
        return self if width == 1 else self.with_inner(self.inner.every(width, self.inner.size // width))

    def strides_of(self, operand: int) -> list[int]:
        return [axis.strides[operand] for axis in self.axes]

    def first_offsets(self, operand: int, count: int) -> list[int]:
        """How far the first items lie from the very first, as neighbouring lanes take them."""
        numbers, offsets = list(range(count)), [0] * count
        for size, strides in reversed(self.axes):
            offsets = [at + n % size * abs(strides[operand]) for at, n in zip(offsets, numbers, strict=True)]
            numbers = [n // size for n in numbers]
        return offsets

    def reach(self, operand: int) -> int:
        """No offset of `operand` is further than this from zero."""
        return abs(self.origin[operand]) + sum(abs(axis.strides[operand]) * (axis.size - 1) for axis in self.axes)

    def describe(self, operand: int) -> str:
        return " × ".join(f"{axis.size} (stride {axis.strides[operand]})" for axis in self.axes) or "none"


def row_major_strides(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(size, 1)
    return tuple(reversed(strides))


def common_width(limit: int, *multiples: int) -> int:
    """The largest power of two, up to the power of two `limit`, that divides all of `multiples`."""
    bits = limit
    for multiple in multiples:
        bits |= multiple
    return bits & -bits


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def floor_power_of_two(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def ceil_power_of_two(number: int) -> int:
    return 1 << (max(number, 1) - 1).bit_length()


def clamp(number: int, low: int, high: int) -> int:
    return max(low, min(number, high))
