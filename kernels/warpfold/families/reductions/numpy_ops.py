"""The built-in reductions on the NumPy path, with the kernels' semantics.

Each first tries the quick way, in the input's own precision. Where a result shows that the range ran out,
the tile is done again, scaled by a power of two.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from warpfold.blocks import (
    SHORT_RUN,
    Box,
    Tile,
    Transform,
    as_rows,
    fuse_pairwise,
    memory_order,
    next_level,
    offsets_of,
    reduce_block,
)
from warpfold.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT8,
    UINT64,
    DType,
    is_complex,
    is_float,
    real,
    unsigned,
    widened,
)
from warpfold.families.reductions.numpy_tiles import MappedTile
from warpfold.ops import ReductionOp
from warpfold.space import Axis, row_major_strides

DOT_LENGTH = 512  # BLAS spreads a dot product over many accumulators, so this is a short chain of roundings
SUM_UNIT = 2.0**64  # in which no count of values can overflow
FEW_ELEMENTS = 1 << 14  # so few that the number of calls to NumPy decides the time


@cache
def _as(dtype: DType) -> Transform:
    return lambda block: block.astype(dtype, copy=False)


def _sum(tile: Tile, transform: Transform) -> Any:
    return tile.reduce(np.add, transform, 0, FLOAT64)


def combined(tile: Tile, op: ReductionOp, identity: Any) -> Any:
    """min, max and the bitwise ops."""
    if is_float(tile.dtype):
        return _float_extreme(tile, op, identity)
    if tile.dtype == BOOL:  # NumPy is far quicker on bytes than on booleans
        return tile.reduce(op.ufunc, lambda block: (block.view(UINT8) != 0).view(UINT8), identity)
    return tile.reduce(op.ufunc, _as(tile.dtype), identity)


def _float_extreme(tile: Tile, op: ReductionOp, identity: Any) -> Any:
    """NumPy compares halves slowly, so they are widened first. It picks either zero, so signs are settled after."""
    working = widened(tile.dtype)
    bits, sign, losing_zero = _zeros_of(working, op)

    def settled(extremes: np.ndarray, as_integers: np.ndarray) -> Any:
        """Read as signed integers, the same values have an extreme of the right sign."""
        return ((extremes.view(bits) & ~sign) | (as_integers & sign)).view(working)

    def of_block(block: np.ndarray) -> Any:
        block = block.astype(working, copy=False)
        extremes = reduce_block(op.ufunc, block, tile.axes)
        if not np.count_nonzero(extremes.view(bits) == losing_zero):
            return extremes
        return settled(extremes, reduce_block(op.ufunc, block.view(bits), tile.axes))

    def fuse(a: np.ndarray, b: np.ndarray) -> Any:
        return settled(op.ufunc(a, b), op.ufunc(a.view(bits), b.view(bits)))

    return tile.over_blocks(of_block, fuse) if tile.count else np.full(tile.tiling.result_shape, identity)


def extreme_of_numbers(tile: Tile, op: ReductionOp) -> Any:
    """nanmax and nanmin, which NumPy's fmax and fmin give with no mask. Those lose their way at a signalling NaN, so
    each block is first multiplied by 1."""
    working = widened(tile.dtype)
    bits, sign, losing_zero = _zeros_of(working, op)
    ufunc = np.fmax if op is ReductionOp.MAX else np.fmin
    extremes = tile.reduce(ufunc, lambda block: np.multiply(block, 1, dtype=working))
    if not np.count_nonzero(extremes.view(bits) == losing_zero):
        return extremes
    has_other = tile.reduce(np.logical_or, lambda block: _as(working)(block).view(bits) == losing_zero ^ sign)
    return np.where(has_other & (extremes.view(bits) == losing_zero), -extremes, extremes)


@cache
def _zeros_of(dtype: DType, op: ReductionOp) -> tuple[DType, Any, Any]:
    """The signed integer as wide as `dtype`, its sign bit, and the bits of the zero that `op` should pass over."""
    sign = np.array(-0.0, dtype).view(f"i{dtype.itemsize}")
    return sign.dtype, sign, sign if op is ReductionOp.MAX else np.zeros_like(sign)


def integer_arithmetic(tile: Tile, op: ReductionOp) -> Any:
    """Wrapping sums and products."""
    if is_float(tile.dtype):
        return tile.reduce(op.ufunc, _truncated, op.identity(INT64))
    if op is ReductionOp.SUM and tile.dtype.itemsize == 1:  # a block of bytes cannot overflow 32 bits
        return tile.reduce(np.add, _as(np.dtype(np.int32)), 0, INT64)
    return tile.reduce(op.ufunc, _as(INT64), op.identity(INT64))


def _truncated(block: np.ndarray) -> np.ndarray:
    values = block.astype(FLOAT64)
    return np.where(values < 0, values.astype(INT64), values.astype(UINT64).view(INT64))


_sum_unless_it_overflows = np.errstate(over="raise")(_sum)


def _total(tile: Tile, working: DType, averages: bool = False) -> Any:
    """The sum or the mean, with no overflow on the way."""
    try:
        total = _sum_unless_it_overflows(tile, _as(working))
        return total.astype(FLOAT64, copy=False) / tile.kept if averages else total
    except FloatingPointError:
        plain = _sum(tile, _as(working)).astype(FLOAT64)
    scaled = _sum(tile, lambda block: block.astype(FLOAT64) / SUM_UNIT)
    divisor = tile.kept if averages else 1
    return np.where(np.isfinite(plain), plain / divisor, scaled / divisor * SUM_UNIT)


def float_sum(tile: Tile, accumulator: DType) -> Any:
    total = _total(tile, accumulator)
    if tile.drops and not total.all():  # dropped values stand as −0, but the sum of nothing is +0
        return np.where(tile.kept, total, 0)
    return total


def mean(tile: Tile) -> Any:
    return _total(tile, real(tile.dtype), averages=True)


def by_parts(tile: Tile, of_reals: Any, join: str) -> Any:
    if not is_complex(tile.dtype):
        return of_reals(tile)
    a, b = (np.asarray(of_reals(tile.viewed(part, real(tile.dtype))), FLOAT64) for part in (np.real, np.imag))
    if join == "COMPLEX":
        return np.stack((a, b), -1).view(complex)[..., 0]
    return a + b if join == "SUM" else np.where(np.isnan(a + b), np.nan, np.hypot(a, b))


def weighted(tile: Any, total: Any) -> Any:
    weight = total(tile.weights())
    return np.where(weight == 0, 0, total(tile)) / weight


def float_product(tile: Tile, accumulator: DType) -> Any:
    """Fractions and exponents are kept apart, as in the kernel, from the first level at which that is needed."""

    widest = np.promote_types(accumulator, FLOAT64)

    def of_block(block: np.ndarray) -> tuple[Any, Any]:
        fractions, exponent, working = block.astype(accumulator, copy=False), np.zeros((), INT64), accumulator
        while level := next_level(np.multiply, fractions.shape, fractions.strides, working, tile.axes):
            try:
                fractions = level(fractions.astype(working, copy=False))
            except FloatingPointError:
                fractions, exponents = _frexp(fractions.astype(working, copy=False))
                exponent = exponent + reduce_block(np.add, exponents, tile.axes)
            working = widest
        return fractions, exponent

    def fuse(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
        with suppress(FloatingPointError):
            return np.multiply(a[0], b[0], dtype=widest), a[1] + b[1]
        (a_fraction, a_exponent), (b_fraction, b_exponent) = _frexp(a[0]), _frexp(b[0])
        return a_fraction * b_fraction, a[1] + b[1] + a_exponent + b_exponent

    if tile.count == 0:
        return np.ones(tile.tiling.result_shape)
    with np.errstate(over="raise", under="raise"):
        fraction, exponent = tile.over_blocks(of_block, fuse)
    return _ldexp(fraction, exponent.clip(-4096, 4096).astype(np.int32)) if exponent.ndim else fraction


def _frexp(values: np.ndarray) -> Any:
    if not is_complex(values.dtype):
        return np.frexp(values)
    exponents = np.frexp(np.fmax(np.abs(values.real), np.abs(values.imag)))[1]
    return _ldexp(values, -exponents), exponents


@np.errstate(all="ignore")
def _ldexp(values: np.ndarray, exponents: np.ndarray) -> Any:
    if not is_complex(values.dtype):
        return np.ldexp(values, exponents)
    return np.stack([np.ldexp(part, exponents) for part in (values.real, values.imag)], -1).view(values.dtype)[..., 0]


def max_abs(tile: Tile) -> Any:
    if is_float(tile.dtype):
        return tile.reduce(np.maximum, lambda block: np.abs(block, dtype=widened(tile.dtype)), 0)
    # The magnitude of the most negative integer wraps to the right unsigned value.
    return tile.reduce(np.maximum, lambda block: np.abs(block).view(unsigned(block.itemsize)), 0)


def _truth(block: np.ndarray) -> np.ndarray:
    if is_float(block.dtype) and block.itemsize == 2:  # NumPy compares halves slowly
        block = block.view(np.uint16) & 0x7FFF
    truth: np.ndarray = block if block.dtype == BOOL else block != 0
    return truth


def seek(tile: Tile, sought: bool) -> Any:
    """any and all, which stop once every output of the tile is decided."""
    ufunc = np.logical_or if sought else np.logical_and
    if tile.tiling.is_one_block:
        return tile.reduce(ufunc, _truth, not sought)
    result = np.full(tile.tiling.result_shape, not sought)
    for block in tile.blocks():
        ufunc(result, reduce_block(ufunc, _truth(block), tile.axes), out=result)
        if np.count_nonzero(result) == sought * result.size:
            break
    return result


def count_nonzero(tile: Tile) -> Any:
    if max(tile.tiling.result_shape) == 1:
        return np.array(sum(np.count_nonzero(_truth(block)) for block in tile.blocks()))
    return tile.reduce(np.add, lambda block: _truth(block).astype(np.int32), 0, INT64)


def arg_extreme(tile: Tile, op: ReductionOp) -> Any:
    found = _first_extreme(tile, op)
    # A dropped value stands as the identity, so it is found only in first place, where all that are kept tie with it.
    if isinstance(tile, MappedTile) and tile.drops and not found.all():
        return np.where(found, found, _first_extreme(tile.keeps(), ReductionOp.MAX).reshape(found.shape))
    return found


def _first_extreme(tile: Tile, op: ReductionOp) -> Any:
    search = np.ndarray.argmax if op is ReductionOp.MAX else np.ndarray.argmin
    comparable = _as(widened(tile.dtype) if is_float(tile.dtype) else tile.dtype)
    if tile.tiling.is_one_block and len(tile.axes) == 1:  # no extreme has to be compared with another block's
        block, (axis,) = tile.read(()), tile.axes
        if block.size <= FEW_ELEMENTS or block.strides[axis] == block.itemsize:
            return search(comparable(block), axis, keepdims=True)
    steps = row_major_strides([tile.tiling.shape[axis] for axis in tile.axes])

    def of_block(box: Box) -> tuple[Any, Any]:
        """The extremes and their positions, flat."""
        block = comparable(tile.read(box))
        first = sum(box[axis].start * step for axis, step in zip(tile.axes, steps, strict=True))
        inner = memory_order(block.shape, block.strides)[0]
        if inner in tile.axes or block.shape[inner] < SHORT_RUN:
            rows = as_rows(block, tile.axes)
            found = search(rows, axis=1)
            reduced = [Axis(block.shape[axis], (step,)) for axis, step in zip(tile.axes, steps, strict=True)]
            return rows[np.arange(len(rows)), found], first + offsets_of(found, reduced)
        # NumPy would transpose a wide block. Instead, take the match that is furthest from the block's end.
        peaks = reduce_block(op.ufunc, block, tile.axes)
        matches = (block == peaks) | (block != block) if is_float(tile.dtype) else block == peaks
        last = sum((block.shape[axis] - 1) * step for axis, step in zip(tile.axes, steps, strict=True))
        to_end: Any = last
        for axis, step in zip(tile.axes, steps, strict=True):
            to_end = to_end - step * np.arange(block.shape[axis]).reshape(-1, *(1,) * (block.ndim - axis - 1))
        furthest = reduce_block(np.maximum, matches * np.asarray(to_end).astype(np.min_scalar_type(last)), tile.axes)
        return peaks.ravel(), first + last - furthest.ravel().astype(INT64)

    def fuse(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
        if len(a[0]) == 1:  # a quarter of the calls below, whose overhead would show on one long row
            first, last = (a, b) if a[1][0] < b[1][0] else (b, a)
            return last if search(np.concatenate((first[0], last[0]))) else first
        best = op.ufunc(a[0], b[0])
        places = (np.where((value == best) | (value != value), place, tile.count) for value, place in (a, b))
        return best, np.minimum(*places)

    return fuse_pairwise(map(of_block, tile.boxes()), fuse)[1]


def _within_range(tile: Tile, statistic: Callable[[Transform, DType], Any]) -> tuple[Any, Any]:
    """(a sum of squares of the values in some unit, that unit)."""
    plain = statistic(_as(real(tile.dtype)), real(tile.dtype))
    # Beside a sum this large, squares that underflowed are less than a rounding.
    trusted = np.isfinite(plain) & (plain >= tile.count * (2.0**-126 if real(tile.dtype) == FLOAT32 else 2.0**-1022))
    if not is_float(tile.dtype) or trusted.all():
        return plain, 1.0
    peak = max_abs(tile).astype(FLOAT64)
    if not (np.isfinite(peak) & (peak > 0) & ~trusted).any() and not np.isinf(peak).any():
        return plain, 1.0
    exponent = np.where(np.isfinite(peak), np.frexp(peak)[1], 1023).clip(-1022, 1023)
    unit = np.where(trusted, 1.0, np.ldexp(1.0, exponent))
    return statistic(lambda block: block.astype(FLOAT64) / unit, FLOAT64), unit


def partly_summed_squares(block: np.ndarray, axes: tuple[int, ...]) -> Any:
    """The block's squares, partly summed where dot products can do so in the same pass."""
    axis = memory_order(block.shape, block.strides)[0]
    size = block.shape[axis]
    if axis not in axes or size < DOT_LENGTH // 8:
        return np.square(block)
    runs = block.swapaxes(axis, -1)
    count, loose = divmod(size, min(size, DOT_LENGTH))
    pieces = runs[..., loose:].reshape(*runs.shape[:-1], count, min(size, DOT_LENGTH))
    sums = np.vecdot(pieces, pieces)
    if loose:
        sums[..., 0] += np.vecdot(runs[..., :loose], runs[..., :loose])
    return sums.swapaxes(axis, -1)


def norm2(tile: Tile) -> Any:
    def sum_of_squares(scaled: Transform, working: DType) -> Any:
        return _sum(tile, lambda block: partly_summed_squares(scaled(block), tile.axes))

    squares, unit = _within_range(tile, sum_of_squares)
    return np.sqrt(squares) * unit


def _long_differences(block: np.ndarray, origin: np.ndarray) -> Any:
    """block − origin as float64, half by half, since float64 cannot hold the integers themselves."""
    upper = (block >> 32).view(INT64) - (origin >> 32).view(INT64)
    return upper * 2.0**32 + ((block & 0xFFFFFFFF).view(INT64) - (origin & 0xFFFFFFFF).view(INT64))


def _some_value(tile: Tile) -> Any:
    """One of each output's integers."""
    if isinstance(tile, MappedTile):
        return tile.filled_with(np.iinfo(tile.dtype).min).reduce(np.maximum, _as(tile.dtype))
    return tile.read(tuple(map(slice, tile.tiling.result_shape)))


def variance(tile: Tile, takes_root: bool) -> Any:
    def about(centre: Any, scaled: Transform) -> tuple[Any, Any]:
        """The sums of the deviations from `centre`, and of their squares."""

        def of_block(block: np.ndarray) -> tuple[Any, ...]:
            deviations = tile.cleared(scaled(block) - centre)
            return tuple(
                reduce_block(np.add, terms, tile.axes, FLOAT64)
                for terms in (deviations, partly_summed_squares(deviations, tile.axes))
            )

        def fuse(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
            return np.add(a[0], b[0], dtype=FLOAT64), np.add(a[1], b[1], dtype=FLOAT64)

        residue, squares = tile.over_blocks(of_block, fuse)
        return residue, squares

    def sum_of_squares(scaled: Transform, working: DType) -> Any:
        """Two passes, corrected for the rounding of the mean. A third, where that rounding is most of the spread."""
        if not is_float(tile.dtype) and tile.dtype.itemsize == 8:
            origin = _some_value(tile)
            scaled = lambda block: tile.cleared(_long_differences(block, origin))  # noqa: E731
        total, count = _sum(tile, scaled), tile.kept
        centre = (total / count).astype(working)
        residue, squares = about(centre, scaled)
        if (2 * residue * (residue / count) > squares).any():
            residue, squares = about((centre + residue / count).astype(working), scaled)
        return np.maximum(squares - residue * (residue / count), 0)

    if tile.count == 0 or tile.count <= tile.parameter:
        return np.full(tile.tiling.result_shape, np.nan)
    squares, unit = _within_range(tile, sum_of_squares)
    freedom = tile.kept - tile.parameter
    scaled_variance = squares / (np.where(freedom > 0, freedom, np.nan) if tile.drops else freedom)
    return np.sqrt(scaled_variance) * unit if takes_root else scaled_variance * unit * unit


def shifted_exponentials(tile: Tile) -> tuple[Any, Any]:
    """A finite shift near the largest value, and the sum of exp(value − shift)."""
    working = real(tile.dtype)
    limit = np.finfo(working).max
    shift = tile.reduce(np.maximum, _as(working), -np.inf).clip(-limit, limit)

    def terms(block: np.ndarray) -> np.ndarray:
        shifted: np.ndarray = np.subtract(block, shift, dtype=working)
        np.exp(shifted, out=shifted)
        return shifted if is_float(tile.dtype) else tile.cleared(shifted)

    return shift, _sum(tile, terms)


def logsumexp(tile: Tile) -> Any:
    shift, total = shifted_exponentials(tile)
    return shift + np.log(total)
