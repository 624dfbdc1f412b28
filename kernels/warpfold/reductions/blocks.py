"""The NumPy path's traversal: an array as tiles of outputs, each read in cache-sized blocks."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, TypeAlias, TypeVar

import numpy as np

from warpfold.dtypes import DType

# A block and two temporaries of its size stay in a core's L2, and Python's overhead is a few percent.
BLOCK_ELEMENTS = 1 << 17
# NumPy adds along an outer axis one row at a time, so rows are summed this many at a time, in levels.
CHAIN = 16
# Below this length, NumPy's cost of starting a loop outweighs the loop.
SHORT_RUN = 12

Box: TypeAlias = tuple[slice, ...]
Part = TypeVar("Part")
Transform: TypeAlias = Callable[[np.ndarray], np.ndarray]


def memory_order(array: np.ndarray) -> list[int]:
    """Axes from innermost to outermost."""
    return sorted(range(array.ndim), key=lambda axis: (array.strides[axis] == 0, abs(array.strides[axis]), -axis))


def block_shape(shape: tuple[int, ...], inner_first: Iterable[int], budget: int = BLOCK_ELEMENTS) -> list[int]:
    extents = [1] * len(shape)
    for axis in inner_first:
        extents[axis] = max(1, min(shape[axis], budget))
        budget //= extents[axis]
    return extents


def boxes(shape: tuple[int, ...], extents: list[int], cut: Iterable[int]) -> Iterator[Box]:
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


class Tile:
    """Some outputs with all of their inputs. Results keep the reduced axes, at size 1."""

    def __init__(self, values: np.ndarray, axes: tuple[int, ...], extents: list[int], parameter: float) -> None:
        self.values, self.axes, self.extents, self.parameter = values, axes, extents, parameter
        self.dtype: DType = values.dtype
        self.count = prod(values.shape[axis] for axis in axes)

    def blocks(self) -> Iterator[tuple[Box, np.ndarray]]:
        if self.values.size <= BLOCK_ELEMENTS:
            return iter([((slice(0, None),) * self.values.ndim, self.values)])
        return ((box, self.values[box]) for box in boxes(self.values.shape, self.extents, self.axes))

    def fold(self, ufunc: np.ufunc, transform: Transform, initial: Any = None, wider: DType | None = None) -> Any:
        """Reduces transform(block) by `ufunc`. After a block's first level, the work is done in `wider`."""
        if self.count == 0:
            return ufunc.reduce(transform(self.values), self.axes, wider, keepdims=True, initial=initial)
        return fuse_pairwise(
            (fold_block(ufunc, transform(block), self.axes, wider) for _, block in self.blocks()), ufunc
        )

    def rows(self, block: np.ndarray) -> np.ndarray:
        """`block` with one row an output, and each row in row-major order."""
        kept = [axis for axis in range(block.ndim) if axis not in self.axes]
        return block.transpose(*kept, *self.axes).reshape(
            prod(block.shape[axis] for axis in kept), -1 if block.size else 0
        )

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.values.shape))


def tiles(x: np.ndarray, axes: tuple[int, ...], parameter: float, whole_rows: bool) -> Iterator[tuple[Box, Tile]]:
    """With `whole_rows`, each tile is as small as it can be while it holds whole outputs."""
    order = memory_order(x)
    if whole_rows:
        order.sort(key=lambda axis: axis not in axes)
    extents = block_shape(x.shape, order)
    # A block that is a single row would make every add a wide one, so blocks are kept CHAIN rows deep.
    depth = min(CHAIN, prod(x.shape[axis] for axis in axes))
    if not whole_rows and prod(extents[axis] for axis in axes) < depth:
        kept_extents = block_shape(x.shape, [axis for axis in order if axis not in axes], BLOCK_ELEMENTS // depth)
        reduced_extents = block_shape(x.shape, [axis for axis in order if axis in axes], depth)
        extents = list(map(max, kept_extents, reduced_extents))
    for box in boxes(x.shape, extents, (axis for axis in range(x.ndim) if axis not in axes)):
        yield box, Tile(x[box], axes, extents, parameter)


def fold_block(ufunc: np.ufunc, block: np.ndarray, axes: tuple[int, ...], wider: DType | None) -> np.ndarray:
    """Reduces a block without long chains of roundings, and without NumPy's slow short loops."""
    order = [axis for axis in memory_order(block) if block.shape[axis] > 1]
    # Outer axes go first: they shrink the block with long contiguous loops.
    for axis in reversed(order):
        if axis not in axes:
            continue
        if axis == order[0] and block.shape[axis] >= SHORT_RUN:
            block = ufunc.reduce(block, axis, block.dtype, keepdims=True)  # pairwise
        while block.shape[axis] > 1:
            block = _fold_level(ufunc, block, axis, is_innermost=axis == order[0])
            block = block if wider is None else block.astype(wider, copy=False)
    return block if wider is None else block.astype(wider, copy=False)


def _fold_level(ufunc: np.ufunc, block: np.ndarray, axis: int, is_innermost: bool) -> np.ndarray:
    """Shortens `axis` by a factor of up to CHAIN."""
    size, before = block.shape[axis], (slice(None),) * axis
    if size <= CHAIN and (is_innermost or abs(block.strides[axis]) < SHORT_RUN * block.itemsize) and block.size > 2048:
        folded: np.ndarray = ufunc(block[*before, 0:1], block[*before, 1:2])
        for i in range(2, size):
            ufunc(folded, block[*before, i : i + 1], out=folded)
        return folded
    if size < 2 * CHAIN:
        return np.asarray(ufunc.reduce(block, axis, block.dtype, keepdims=True))
    length, loose = divmod(size, CHAIN)
    layers = block[*before, loose:].reshape(*block.shape[:axis], CHAIN, length, *block.shape[axis + 1 :])
    folded = ufunc.reduce(layers, axis, block.dtype)
    if loose:
        first = folded[*before, :1]
        ufunc(first, ufunc.reduce(block[*before, :loose], axis, block.dtype, keepdims=True), out=first)
    return folded
