"""The built-in reductions on the NumPy path, with the kernels' semantics.

Each first tries the quick way, in the input's own precision. Where a result shows that the range ran out,
the tile is done again, scaled by a power of two.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpfold.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, is_float, real, unsigned, widened
from warpfold.ops import ReductionOp
from warpfold.reductions.blocks import Box, Tile, Transform, fuse_pairwise


def _as(dtype: DType) -> Transform:
    return lambda block: block.astype(dtype, copy=False)


def _sum(tile: Tile, transform: Transform) -> Any:
    return tile.fold(np.add, transform, 0, FLOAT64)


def fold(tile: Tile, op: ReductionOp, identity: Any) -> Any:
    """min, max and the bitwise ops. NumPy compares halves slowly, so they are widened first."""
    return tile.fold(op.ufunc, _as(widened(tile.dtype) if is_float(tile.dtype) else tile.dtype), identity)


def integer_fold(tile: Tile, op: ReductionOp, dtype: DType) -> Any:
    """Wrapping sums and products."""
    if dtype == BOOL:
        return tile.fold(op.ufunc, _truth, op.identity(BOOL))
    if is_float(tile.dtype):
        return tile.fold(op.ufunc, _truncated, op.identity(INT64))
    if op is ReductionOp.SUM and tile.dtype.itemsize == 1:  # a block of bytes cannot overflow 32 bits
        return tile.fold(np.add, _as(np.dtype(np.int32)), 0, INT64)
    return tile.fold(op.ufunc, _as(INT64), op.identity(INT64))


def _truncated(block: np.ndarray) -> np.ndarray:
    values = block.astype(FLOAT64)
    return np.where(values < 0, values.astype(INT64), values.astype(UINT64).view(INT64))


def float_sum(tile: Tile, accumulator: DType) -> Any:
    return _sum(tile, _as(accumulator))


def float_product(tile: Tile) -> Any:
    """Fractions and exponents are kept apart, as in the kernel."""

    def of_block(block: np.ndarray) -> tuple[Any, Any]:
        fractions, exponents = np.frexp(tile.rows(block).astype(FLOAT64, copy=False))
        exponent = exponents.sum(axis=1, dtype=INT64)
        while fractions.shape[1] > 1:  # 1000 fractions of at least a half cannot underflow
            groups = np.multiply.reduceat(fractions, np.arange(0, fractions.shape[1], 1000), axis=1)
            fractions, exponents = np.frexp(groups)
            exponent += exponents.sum(axis=1)
        return fractions.prod(axis=1), exponent

    def fuse(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
        fraction, exponent = np.frexp(a[0] * b[0])
        return fraction, a[1] + b[1] + exponent

    fraction, exponent = fuse_pairwise((of_block(block) for _, block in tile.blocks()), fuse)
    return np.ldexp(fraction, exponent.clip(-4096, 4096).astype(np.int32))


def max_abs(tile: Tile) -> Any:
    if is_float(tile.dtype):
        return tile.fold(np.maximum, lambda block: np.abs(block, dtype=widened(tile.dtype)), 0)
    # The magnitude of the most negative integer wraps to the right unsigned value.
    return tile.fold(np.maximum, lambda block: np.abs(block).view(unsigned(block.itemsize)), 0)


def _truth(block: np.ndarray) -> np.ndarray:
    if is_float(block.dtype) and block.itemsize == 2:  # NumPy compares halves slowly
        block = block.view(np.uint16) & 0x7FFF
    truth: np.ndarray = block if block.dtype == BOOL else block != 0
    return truth


def seek(tile: Tile, sought: bool) -> Any:
    """any and all, which stop once every output of the tile is decided."""
    found = np.zeros(tile.result_shape, BOOL)
    for _, block in tile.blocks():
        part = Tile(block, tile.axes, tile.extents, 0)
        found |= part.fold(np.logical_or if sought else np.logical_and, _truth, not sought) == sought
        if found.all():
            break
    return found == sought


def count_nonzero(tile: Tile) -> Any:
    if max(tile.result_shape) == 1:
        return np.array(sum(np.count_nonzero(_truth(block)) for _, block in tile.blocks()))
    return tile.fold(np.add, lambda block: _truth(block).astype(np.int32), 0, INT64)


def arg_extreme(tile: Tile, op: ReductionOp) -> Any:
    extents = [tile.values.shape[axis] for axis in tile.axes]
    search = np.argmax if op is ReductionOp.MAX else np.argmin

    def of_block(box: Box, block: np.ndarray) -> tuple[Any, Any]:
        rows = tile.rows(block.astype(FLOAT32) if is_float(tile.dtype) and block.itemsize == 2 else block)
        found = search(rows, axis=1)
        if rows.shape[1] == tile.count:
            return None, found
        local = np.unravel_index(found, [block.shape[axis] for axis in tile.axes])
        coordinates = [at + box[axis].start for at, axis in zip(local, tile.axes, strict=True)]
        return rows[np.arange(len(rows)), found], np.ravel_multi_index(coordinates, extents)

    def fuse(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
        best = op.ufunc(a[0], b[0])
        places = (np.where((value == best) | (value != value), place, tile.count) for value, place in (a, b))
        return best, np.minimum(*places)

    return fuse_pairwise((of_block(box, block) for box, block in tile.blocks()), fuse)[1]


def _within_range(tile: Tile, statistic: Callable[[Transform, DType], Any], tiny: float) -> tuple[Any, Any]:
    """(statistic of the values in some unit, that unit). Results below `tiny` may have lost bits to underflow."""
    plain = statistic(_as(real(tile.dtype)), real(tile.dtype))
    trusted = np.isfinite(plain) & (np.abs(plain) >= tiny)
    if not is_float(tile.dtype) or trusted.all():
        return plain, 1.0
    peak = max_abs(tile).astype(FLOAT64)
    if not (np.isfinite(peak) & (peak > 0) & ~trusted).any() and not np.isinf(peak).any():
        return plain, 1.0
    exponent = np.where(np.isfinite(peak), np.frexp(peak)[1], 1023).clip(-1022, 1023)
    unit = np.where(trusted, 1.0, np.ldexp(1.0, exponent))
    return statistic(lambda block: block.astype(FLOAT64) / unit, FLOAT64), unit


def _tiny_squares(tile: Tile) -> float:
    """Beside a sum of squares this large, squares that underflowed are less than a rounding."""
    limits = np.finfo(real(tile.dtype))
    return float(limits.smallest_normal) * tile.count


def mean(tile: Tile) -> Any:
    total, unit = _within_range(tile, lambda scaled, _: _sum(tile, scaled), 0)
    return total / tile.count * unit


def norm2(tile: Tile) -> Any:
    def sum_of_squares(scaled: Transform, working: DType) -> Any:
        return _sum(tile, lambda block: np.square(scaled(block)))

    squares, unit = _within_range(tile, sum_of_squares, _tiny_squares(tile))
    return np.sqrt(squares) * unit


def variance(tile: Tile, takes_root: bool) -> Any:
    def sum_of_squares(scaled: Transform, working: DType) -> Any:
        """Two passes. The second also sums the deviations, which corrects for the rounding of the mean."""
        centre = (_sum(tile, scaled) / tile.count).astype(working)

        def of_block(block: np.ndarray) -> np.ndarray:
            deviations = Tile(scaled(block) - centre, tile.axes, tile.extents, 0)
            return np.stack([_sum(deviations, np.asarray), _sum(deviations, np.square)])

        residue, squares = fuse_pairwise((of_block(block) for _, block in tile.blocks()), np.add)
        return np.maximum(squares - residue * (residue / tile.count), 0)

    if tile.count == 0 or tile.count <= tile.parameter:
        return np.full(tile.result_shape, np.nan)
    squares, unit = _within_range(tile, sum_of_squares, _tiny_squares(tile))
    scaled_variance = squares / (tile.count - tile.parameter)
    return np.sqrt(scaled_variance) * unit if takes_root else scaled_variance * unit * unit


def logsumexp(tile: Tile) -> Any:
    working = real(tile.dtype)
    limit = np.finfo(working).max
    shift = tile.fold(np.maximum, _as(working), -np.inf).clip(-limit, limit)

    def terms(block: np.ndarray) -> np.ndarray:
        shifted: np.ndarray = np.subtract(block, shift, dtype=working)
        return np.exp(shifted, out=shifted)

    return shift + np.log(_sum(tile, terms))
