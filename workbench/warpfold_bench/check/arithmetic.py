"""The oracle's arithmetic.

Everything is built from elementwise operations, fused pairwise. That is accurate at any length, is equally fast on
every layout, and owes nothing to the reductions of any library that is being judged.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, module_of

Parts = tuple[Array, ...]
"""One number an item, perhaps in several arrays: a float64 and its rounding error, say."""
Combine = Callable[[Parts, Parts], Parts]
Reducer = Callable[[Combine, Parts], Parts]
"""`reduce_rows`, or `reduce_runs` for some keys."""

_SPLITTER = 2.0**27 + 1
_OUT_OF_RANGE = 4096  # as an exponent of float64


def reduce_rows(combine: Combine, parts: Parts) -> Parts:
    """Reduces the last axis of matrices, which must not be empty, by halving it."""
    odd_one_out = None
    while (length := parts[0].shape[1]) > 1:
        half = length // 2
        if length % 2:
            last = tuple(part[:, -1:] for part in parts)
            odd_one_out = last if odd_one_out is None else combine(last, odd_one_out)
        parts = combine(tuple(part[:, :half] for part in parts), tuple(part[:, half : 2 * half] for part in parts))
    return tuple(part[:, 0] for part in (parts if odd_one_out is None else combine(parts, odd_one_out)))


def pairwise(ufunc: Any, matrix: Array) -> Array:
    return reduce_rows(each(ufunc), (matrix,))[0]


def reduce_runs(keys: Array, combine: Combine, parts: Parts) -> Parts:
    """Reduces, in order, each run of rows that have the same key. `keys` is sorted; gives one row a distinct key."""
    xp = module_of(keys)
    place = xp.arange(keys.size) - xp.searchsorted(keys, keys)
    while (later := xp.flatnonzero(place & 1)).size:
        earlier = later - 1
        merged = combine(tuple(part[earlier] for part in parts), tuple(part[later] for part in parts))
        kept = xp.flatnonzero((place & 1) == 0)
        place, parts = place[kept] >> 1, tuple(part[kept] for part in parts)
        for part, values in zip(parts, merged, strict=True):
            part[earlier - xp.arange(earlier.size)] = values  # each pair before it has left one row fewer
    return parts


def each(ufunc: Any) -> Combine:
    return lambda left, right: tuple(map(ufunc, left, right))


def _add_compensated(left: Parts, right: Parts) -> Parts:
    """Of (value, error) pairs, by Knuth's two-sum."""
    total = left[0] + right[0]
    from_right = total - left[0]
    lost = (left[0] - (total - from_right)) + (right[0] - from_right)
    return total, lost + left[1] + right[1]


def total_of(terms: Array, reducer: Reducer, *, compensated: bool) -> Array:
    xp = module_of(terms)
    if not compensated:
        return reducer(each(xp.add), (terms,))[0]
    return _settle(*reducer(_add_compensated, (terms, xp.zeros_like(terms))))


def product_of(factors: Array, reducer: Reducer) -> Array:
    """Compensated, and with the exponent kept apart, so that no partial product overflows or vanishes."""
    xp = module_of(factors)
    fraction, exponent = xp.frexp(factors)
    fraction, error, exponent = reducer(_multiply, (fraction, xp.zeros_like(fraction), exponent.astype("int64")))
    return xp.ldexp(_settle(fraction, error), xp.clip(exponent, -_OUT_OF_RANGE, _OUT_OF_RANGE).astype("int32"))


def complex_product_of(factors: Array, reducer: Reducer) -> Array:
    """With the exponent kept apart too."""
    xp = module_of(factors)

    def normalised(value: Array, exponent: Array) -> Parts:
        _, shift = xp.frexp(xp.maximum(xp.abs(value.real), xp.abs(value.imag)))
        return _scaled(value, -shift), exponent + shift

    parts = normalised(factors, xp.zeros(factors.shape, "int64"))
    fraction, exponent = reducer(lambda left, right: normalised(left[0] * right[0], left[1] + right[1]), parts)
    return _scaled(fraction, xp.clip(exponent, -_OUT_OF_RANGE, _OUT_OF_RANGE).astype("int32"))


def _scaled(value: Array, exponent: Array) -> Array:
    """Part by part, since a complex product would make NaN of an infinity."""
    xp = module_of(value)
    return xp.stack([xp.ldexp(value.real, exponent), xp.ldexp(value.imag, exponent)], -1).view(value.dtype)[..., 0]


def _multiply(left: Parts, right: Parts) -> Parts:
    """Of (fraction, error, exponent), by Dekker's two-product."""
    xp, product = module_of(left[0]), left[0] * right[0]
    (left_high, left_low), (right_high, right_low) = _split(left[0]), _split(right[0])
    lost = left_high * right_high - product + left_high * right_low + left_low * right_high + left_low * right_low
    fraction, shift = xp.frexp(product)
    return fraction, xp.ldexp(lost + left[0] * right[1] + left[1] * right[0], -shift), left[2] + right[2] + shift


def _split(value: Array) -> tuple[Array, Array]:
    scaled = value * _SPLITTER
    high = scaled - (scaled - value)
    return high, value - high


def _settle(value: Array, error: Array) -> Array:
    """A (value, error) pair as one float64. Beside an infinity the error is NaN, and means nothing."""
    return value + finite_or(error, 0.0)


def finite_or(values: Array, otherwise: float) -> Array:
    xp = module_of(values)
    return xp.where(xp.isfinite(values), values, otherwise)


def accumulator_eps(result_dtype: str) -> float:
    """Halves must accumulate in float32 or wider."""
    return float(np.finfo("float64" if result_dtype == "float64" else "float32").eps)
