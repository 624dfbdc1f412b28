"""The NumPy path's traversal: an array as tiles of outputs, each read in cache-sized blocks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from math import prod
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from warpfold.dtypes import DType, unsigned
from warpfold.space import Axis

# Small enough that a block's temporaries stay in cache, and large enough to outweigh Python's overhead.
BLOCK_ELEMENTS = 1 << 18
# NumPy adds along an outer axis one row at a time, so rows are summed this many at a time, in levels.
CHAIN = 16
# Below this length, NumPy's cost of starting a loop outweighs the loop.
SHORT_RUN = 20
# From this length on, that cost does not show.
LONG_RUN_BYTES = 1024

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]
Part = TypeVar("Part")
Transform: TypeAlias = Callable[[np.ndarray], np.ndarray]


@lru_cache(maxsize=1024)
def memory_order(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """Axes from innermost to outermost, with those of size 1 last."""
    return tuple(sorted(range(len(shape)), key=lambda a: (shape[a] == 1, strides[a] == 0, abs(strides[a]), -a)))


def block_shape(shape: Shape, inner_first: Iterable[int], budget: int) -> list[int]:
    extents = [1] * len(shape)
    for axis in inner_first:
        extents[axis] = max(1, min(shape[axis], budget))
        budget //= extents[axis]
    return extents


def boxes(shape: Shape, extents: Sequence[int], cut: Iterable[int]) -> Iterator[Box]:
    """Covers an array with boxes, in row-major order. They have `extents` along the axes in `cut`."""
    cuts = [[slice(0, None)] for _ in shape]
    for axis in cut:
        cuts[axis] = [slice(start, start + extents[axis]) for start in range(0, max(shape[axis], 1), extents[axis])]
    return itertools.product(*cuts)


def fuse_pairwise(parts: Iterable[Part], fuse: Callable[[Part, Part], Part]) -> Part:
    """Fuses a stream of parts as a balanced tree, holding only one part a level."""
    pending: list[Part] = []
    for number, part in enumerate(parts, start=1):
        for _ in range((number & -number).bit_length() - 1):
            part = fuse(pending.pop(), part)
        pending.append(part)
    fused = pending.pop()
    while pending:
        fused = fuse(pending.pop(), fused)
    return fused


class Tiling:
    """How a tile of some shape is read: what all such tiles share."""

    def __init__(self, shape: Shape, axes: tuple[int, ...], extents: Sequence[int]) -> None:
        self.shape, self.axes, self.extents = shape, axes, extents
        self.count = prod(shape[axis] for axis in axes)
        self.result_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        self.is_one_block = self.count == 0 or all(shape[axis] <= extents[axis] for axis in axes)


class Tile:
    """Some outputs with all of their inputs. Results keep the reduced axes, at size 1.

    Ops get at the values only through `read`, a block at a time, so the values need not all exist at once.
    """

    drops = False  # whether some of the values that `read` gives only stand in for dropped ones

    def __init__(self, values: np.ndarray, tiling: Tiling, parameter: float) -> None:
        self.read: Callable[[Box], np.ndarray] = values.__getitem__
        self.dtype: DType = values.dtype
        self.tiling, self.axes, self.count, self.parameter = tiling, tiling.axes, tiling.count, parameter

    @property
    def kept(self) -> Any:
        """How many values each output really has."""
        return self.count

    def cleared(self, block: np.ndarray) -> np.ndarray:
        """Terms for the block that was read last, with zeros for its dropped values."""
        return block

    def viewed(self, transform: Transform, dtype: DType) -> "Tile":
        tile = copy(self)
        tile.read, tile.dtype = lambda box: transform(self.read(box)), dtype
        return tile

    def boxes(self) -> Iterator[Box]:
        return boxes(self.tiling.shape, self.tiling.extents, self.axes)

    def blocks(self) -> Iterable[np.ndarray]:
        return (self.read(()),) if self.tiling.is_one_block else map(self.read, self.boxes())

    def over_blocks(self, of_block: Callable[[np.ndarray], Part], fuse: Callable[[Part, Part], Part]) -> Part:
        if self.tiling.is_one_block:
            return of_block(self.read(()))
        return fuse_pairwise(map(of_block, self.blocks()), fuse)

    def reduce(self, ufunc: np.ufunc, transform: Transform, initial: Any = None, wider: DType | None = None) -> Any:
        """Reduces transform(block) by `ufunc`. After a block's first level, the work is done in `wider`."""
        if self.count == 0:
            return ufunc.reduce(transform(self.read(())), self.axes, wider, keepdims=True, initial=initial)
        if self.tiling.is_one_block:
            return reduce_block(ufunc, transform(self.read(())), self.axes, wider)
        parts = (reduce_block(ufunc, transform(block), self.axes, wider) for block in self.blocks())
        return fuse_pairwise(parts, partial(ufunc, dtype=wider))


def as_rows(block: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`block` with one row an output, and each row in row-major order."""
    kept = [axis for axis in range(block.ndim) if axis not in axes]
    return block.transpose(*kept, *axes).reshape(prod([block.shape[axis] for axis in kept]), -1 if block.size else 0)


def block_extents(shape: Shape, strides: Shape, axes: tuple[int, ...], budget: int, whole_rows: bool) -> list[int]:
    """A block's shape. With `whole_rows`, each tile is as small as it can be while it holds whole outputs."""
    order = list(memory_order(shape, strides))
    if whole_rows:
        order.sort(key=lambda axis: axis not in axes)
    extents = block_shape(shape, order, budget)
    # A block that is a single row would make every add a wide one, so blocks are kept CHAIN rows deep.
    depth = min(CHAIN, prod(shape[axis] for axis in axes))
    if whole_rows or prod(extents[axis] for axis in axes) >= depth:
        return extents
    kept_extents = block_shape(shape, [axis for axis in order if axis not in axes], budget // depth)
    return list(map(max, kept_extents, block_shape(shape, [axis for axis in order if axis in axes], depth)))


def offsets_of(positions: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Where row-major positions among `axes` lie, by the axes' one stride."""
    size, (step,) = axes[-1] if axes else (1, (1,))
    if len(axes) < 2:
        return positions if step == 1 else positions * step
    quotients = positions // size
    offsets: np.ndarray = offsets_of(quotients, axes[:-1]) + (positions - quotients * size) * step
    return offsets


def restrided(array: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """`as_strided`, which is slow and knows no bfloat16."""
    if array.shape == shape and array.strides == strides:
        return array
    if array.flags.c_contiguous:
        with suppress(ValueError):  # the view reaches beyond `array`
            return np.ndarray(shape, array.dtype, array, 0, strides)
    return as_strided(array.view(unsigned(array.itemsize)), shape, strides).view(array.dtype)


def reduce_block(ufunc: np.ufunc, block: np.ndarray, axes: tuple[int, ...], wider: DType | None = None) -> np.ndarray:
    """Reduces a block without long chains of roundings, and without NumPy's slow short loops."""
    dtype = block.dtype
    while level := next_level(ufunc, block.shape, block.strides, dtype, axes):
        block, dtype = level(block.astype(dtype, copy=False)), wider or dtype
    return block


def levels_of(ufunc: np.ufunc, block: np.ndarray, axes: tuple[int, ...], wider: DType) -> list[tuple[Transform, DType]]:
    """The steps of `reduce_block` for any block of this geometry, each with the dtype that it takes."""
    levels, dtype = [], block.dtype
    while level := next_level(ufunc, block.shape, block.strides, dtype, axes):
        levels.append((level, dtype))
        block, dtype = level(block.astype(dtype, copy=False)), wider
    return levels


@lru_cache(maxsize=4096)
def next_level(ufunc: np.ufunc, shape: Shape, strides: Shape, dtype: DType, axes: tuple[int, ...]) -> Transform | None:
    """What shortens one of `axes`, with no chain of additions longer than twice CHAIN. None once all are of size 1."""
    order = memory_order(shape, strides)
    # Outer axes go first: they shrink the block with long contiguous loops.
    axis = next((axis for axis in reversed(order) if axis in axes and shape[axis] > 1), None)
    if axis is None:
        return None
    size, before = shape[axis], (slice(None),) * axis
    rounds = dtype.kind in "fc" and ufunc in (np.add, np.multiply)
    # NumPy starts a sum from +0, which would hide a sum of −0.
    start: dict[str, Any] = {"initial": -0.0} if rounds and ufunc is np.add else {}
    whole = partial(ufunc.reduce, axis=axis, dtype=dtype, keepdims=True, **start)

    def by_slices(block: np.ndarray) -> Any:
        result = ufunc(block[*before, 0:1], block[*before, 1:2])
        for i in range(2, size):
            ufunc(result, block[*before, i : i + 1], out=result)
        return result

    if size < SHORT_RUN and abs(strides[axis]) < CHAIN * dtype.itemsize and prod(shape) > 128 * size:
        return by_slices
    # Along the innermost axis NumPy adds pairwise, but multiplies in one chain, which must not run out of range.
    if size < 2 * CHAIN or (axis == order[0] and (ufunc is not np.multiply or size <= CHAIN**2)):
        return whole
    if not rounds and axis != order[0] and shape[order[0]] * dtype.itemsize >= LONG_RUN_BYTES:
        return whole
    length, loose = divmod(size, CHAIN)
    layered = (*shape[:axis], CHAIN, length, *shape[axis + 1 :])

    def by_layers(block: np.ndarray) -> Any:
        result = whole((block[*before, loose:] if loose else block).reshape(layered), keepdims=False)
        if loose:
            first = result[*before, :1]
            ufunc(first, whole(block[*before, :loose]), out=first)
        return result

    return by_layers
