"""The NumPy path's traversal: an array as tiles of outputs, each read in cache-sized blocks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from warpfold.dtypes import DType, unsigned

# Small enough that a block's temporaries stay in cache, and large enough to outweigh Python's overhead.
BLOCK_ELEMENTS = 1 << 18
# NumPy adds along an outer axis one row at a time, so rows are summed this many at a time, in levels.
CHAIN = 16
# Below this length, NumPy's cost of starting a loop outweighs the loop.
SHORT_RUN = 20

Box: TypeAlias = tuple[slice, ...]
Part = TypeVar("Part")
Transform: TypeAlias = Callable[[np.ndarray], np.ndarray]


def memory_order(array: np.ndarray) -> tuple[int, ...]:
    """Axes from innermost to outermost, with those of size 1 last."""
    return _memory_order(array.shape, array.strides)


@lru_cache(maxsize=1024)
def _memory_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(shape)), key=lambda a: (shape[a] == 1, strides[a] == 0, abs(strides[a]), -a)))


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
        self.count = prod([values.shape[axis] for axis in axes])
        self.result_shape = tuple([1 if axis in axes else size for axis, size in enumerate(values.shape)])

    def blocks(self) -> Iterator[tuple[Box, np.ndarray]]:
        if self.values.size <= BLOCK_ELEMENTS:
            return iter([((slice(0, None),) * self.values.ndim, self.values)])
        return ((box, self.values[box]) for box in boxes(self.values.shape, self.extents, self.axes))

    def fold(self, ufunc: np.ufunc, transform: Transform, initial: Any = None, wider: DType | None = None) -> Any:
        """Reduces transform(block) by `ufunc`. After a block's first level, the work is done in `wider`."""
        if self.count == 0:
            return ufunc.reduce(transform(self.values), self.axes, wider, keepdims=True, initial=initial)
        parts = (fold_block(ufunc, transform(block), self.axes, wider) for _, block in self.blocks())
        return fuse_pairwise(parts, lambda a, b: ufunc(a, b, dtype=wider))

    def rows(self, block: np.ndarray) -> np.ndarray:
        """`block` with one row an output, and each row in row-major order."""
        kept = [axis for axis in range(block.ndim) if axis not in self.axes]
        return block.transpose(*kept, *self.axes).reshape(
            prod(block.shape[axis] for axis in kept), -1 if block.size else 0
        )


def tiles(x: np.ndarray, axes: tuple[int, ...], parameter: float, whole_rows: bool) -> Iterator[tuple[Box, Tile]]:
    """With `whole_rows`, each tile is as small as it can be while it holds whole outputs."""
    if x.size <= BLOCK_ELEMENTS:
        yield (), Tile(x, axes, [], parameter)
        return
    order = list(memory_order(x))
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


def joined(x: np.ndarray, axes: tuple[int, ...], keeps_order: bool) -> np.ndarray:
    """`x` with each run of reduced axes that step as one joined into one of them, and the others left at size 1."""
    shape, strides = list(x.shape), list(x.strides)
    inner_first = [
        axis for axis in (axes[::-1] if keeps_order else memory_order(x)) if axis in axes and shape[axis] > 1
    ]
    for place, outer in enumerate(inner_first[1:]):
        inner = inner_first[place]
        if strides[outer] == strides[inner] * shape[inner]:
            shape[outer], strides[outer], shape[inner] = shape[outer] * shape[inner], strides[inner], 1
    return x if shape == list(x.shape) else restrided(x, shape, strides)


def restrided(array: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """`as_strided`, by way of bits, since it knows no bfloat16."""
    return as_strided(array.view(unsigned(array.itemsize)), shape, strides).view(array.dtype)


def fold_block(ufunc: np.ufunc, block: np.ndarray, axes: tuple[int, ...], wider: DType | None) -> np.ndarray:
    """Reduces a block without long chains of roundings, and without NumPy's slow short loops."""
    order, dtype = memory_order(block), block.dtype
    # Outer axes go first: they shrink the block with long contiguous loops.
    for axis in reversed(order):
        while axis in axes and block.shape[axis] > 1:
            block, dtype = fold_level(ufunc, block.astype(dtype, copy=False), axis), wider or dtype
    return block


def fold_level(ufunc: np.ufunc, block: np.ndarray, axis: int) -> Any:
    """Shortens `axis`, with no chain of additions longer than twice CHAIN."""
    size, before = block.shape[axis], (slice(None),) * axis
    if size < SHORT_RUN and abs(block.strides[axis]) < CHAIN * block.itemsize and block.size > 128 * size:
        folded = ufunc(block[*before, 0:1], block[*before, 1:2])
        for i in range(2, size):
            ufunc(folded, block[*before, i : i + 1], out=folded)
        return folded
    # Along the innermost axis NumPy adds pairwise, but multiplies in one chain, which must not run out of range.
    if size < 2 * CHAIN or (axis == memory_order(block)[0] and (ufunc is not np.multiply or size <= CHAIN**2)):
        return ufunc.reduce(block, axis, block.dtype, keepdims=True)
    length, loose = divmod(size, CHAIN)
    layers = block[*before, loose:].reshape(*block.shape[:axis], CHAIN, length, *block.shape[axis + 1 :])
    folded = ufunc.reduce(layers, axis, block.dtype)
    if loose:
        first = folded[*before, :1]
        ufunc(first, ufunc.reduce(block[*before, :loose], axis, block.dtype, keepdims=True), out=first)
    return folded
