"""The oracle's arithmetic.

Everything is built from elementwise operations, folded pairwise. That is accurate at any length, is equally fast on
every layout, and owes nothing to the reductions of any library that is being judged.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes

from warpfold_bench.arrays import Array, module_of, numpy_dtype

Parts = tuple[Array, ...]
"""One number an item, perhaps in several arrays: a float64 and its rounding error, say."""
Combine = Callable[[Parts, Parts], Parts]

_SPLITTER = 2.0**27 + 1


def fold_rows(combine: Combine, parts: Parts) -> Parts:
    """Folds the last axis of matrices, which must not be empty, by halving it."""
    odd_one_out = None
    while (length := parts[0].shape[1]) > 1:
        half = length // 2
        if length % 2:
            last = tuple(part[:, -1:] for part in parts)
            odd_one_out = last if odd_one_out is None else combine(last, odd_one_out)
        parts = combine(tuple(part[:, :half] for part in parts), tuple(part[:, half : 2 * half] for part in parts))
    return tuple(part[:, 0] for part in (parts if odd_one_out is None else combine(parts, odd_one_out)))


def fold(ufunc: Any, matrix: Array) -> Array:
    return fold_rows(each(ufunc), (matrix,))[0]


def fold_runs(combine: Combine, keys: Array, parts: Parts) -> tuple[Array, Parts]:
    """Folds, in order, each run of rows that have the same key. `keys` is sorted; gives one row a distinct key."""
    xp = module_of(keys)
    place = xp.arange(keys.size) - xp.searchsorted(keys, keys)
    while (later := xp.flatnonzero(place & 1)).size:
        earlier = later - 1
        merged = combine(tuple(part[earlier] for part in parts), tuple(part[later] for part in parts))
        for part, values in zip(parts, merged, strict=True):
            part[earlier] = values
        kept = xp.flatnonzero((place & 1) == 0)
        keys, place, parts = keys[kept], place[kept] >> 1, tuple(part[kept] for part in parts)
    return keys, parts


def each(ufunc: Any) -> Combine:
    return lambda left, right: tuple(map(ufunc, left, right))


def add_compensated(left: Parts, right: Parts) -> Parts:
    """Of (value, error) pairs, by Knuth's two-sum."""
    total = left[0] + right[0]
    from_right = total - left[0]
    lost = (left[0] - (total - from_right)) + (right[0] - from_right)
    return total, lost + left[1] + right[1]


def multiply_compensated(left: Parts, right: Parts) -> Parts:
    """Of (value, error) pairs, by Dekker's two-product."""
    product = left[0] * right[0]
    (left_high, left_low), (right_high, right_low) = _split(left[0]), _split(right[0])
    lost = left_high * right_high - product + left_high * right_low + left_low * right_high + left_low * right_low
    return product, lost + left[0] * right[1] + left[1] * right[0]


def _split(value: Array) -> tuple[Array, Array]:
    scaled = value * _SPLITTER
    high = scaled - (scaled - value)
    return high, value - high


def settle(value: Array, error: Array) -> Array:
    """A (value, error) pair as one float64. Beside an infinity the error is NaN, and means nothing."""
    return value + finite_or(error, 0.0)


def finite_or(values: Array, otherwise: float) -> Array:
    xp = module_of(values)
    return xp.where(xp.isfinite(values), values, otherwise)


def accumulator_eps(result_dtype: str) -> float:
    """Halves must accumulate in float32 or wider."""
    return eps("float64" if result_dtype == "float64" else "float32")


def eps(dtype: str) -> float:
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).eps)
