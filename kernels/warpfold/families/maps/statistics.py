"""The instructions of normalisers.cuh, with their NumPy forms."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from warpfold.blocks import Tile, Transform, reduce_block
from warpfold.dtypes import FLOAT64, FLOATS, DType, real
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Formula, Statistic
from warpfold.families.reductions import numpy_ops
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import instruction_for

STANDARDISER = ("scale", "centre", "gain", "offset")


def _instruction(struct: str, size: int, blockwise: Callable[[Tile], Any], parameter: float = 0.0) -> Instruction:
    return Instruction(
        struct,
        struct=f"{struct}<T>",
        source='#include "instructions/normalisers.cuh"',
        reference=blockwise,  # never called, as there is a blockwise form
        blockwise=blockwise,
        dtypes=FLOATS,
        output_dtype=real,
        accumulator_dtype=real,
        accumulator_size=size,
        parameter=parameter,
        defined_when_empty=True,
    )


def _total(tile: Tile, transform: Callable[[np.ndarray], Any]) -> Any:
    return tile.reduce(np.add, transform, 0, FLOAT64)


def _softmax_terms(tile: Tile) -> tuple[Any, Any]:
    shift, total = numpy_ops.shifted_exponentials(tile)
    return shift, np.where(np.isfinite(total), total, np.nan)


def _in_units(tile: Tile) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """A power of two, and blocks as float64 in that unit. Narrower floats need none."""
    if tile.dtype != FLOAT64:
        return 1.0, lambda block: block.astype(FLOAT64)
    unit = _floor_power(numpy_ops.max_abs(tile), FLOAT64)
    return unit, lambda block: block / unit


def _floor_power(values: Any, dtype: Any) -> Any:
    limits = np.finfo(dtype)
    exponents = np.where(values == 0, limits.minexp, np.frexp(values)[1] - 1)
    return np.ldexp(1.0, exponents.clip(limits.minexp, limits.maxexp - 2))


def _rescaled(tile: Tile, squares: Any, unit: Any) -> tuple[Any, Any]:
    """(scale, gain), both of which fit the working type. `squares` is in units squared."""
    spread, floor = np.sqrt(squares / tile.count), np.sqrt(tile.parameter)
    scale = np.where(squares == 0, 1.0, 1 / _floor_power(np.maximum(spread * unit, floor), real(tile.dtype)))
    return scale, 1 / np.hypot(np.where(squares == 0, 0, spread * (unit * scale)), floor * scale)


def _moments(tile: Tile, in_units: Transform, dtype: DType, centres: bool) -> tuple[Any, Any, Any]:
    """A number near the mean, and the sums of the deviations from it and of their squares."""

    def sums(block: np.ndarray) -> tuple[Any, Any]:
        deviations = in_units(block) - near if centres else in_units(block)
        squares = reduce_block(np.add, numpy_ops.partly_summed_squares(deviations, tile.axes), tile.axes, FLOAT64)
        return reduce_block(np.add, deviations, tile.axes, FLOAT64) if centres else 0.0, squares

    near = (_total(tile, in_units) / tile.count).astype(dtype) if centres else 0.0
    return near, *tile.over_blocks(
        sums, lambda a, b: (np.add(a[0], b[0], dtype=FLOAT64), np.add(a[1], b[1], dtype=FLOAT64))
    )


def _normaliser(tile: Tile, centres: bool, gives_moments: bool = False) -> tuple[Any, ...]:
    """First in the working type. If that ran out of range, or the mean's rounding is much of the spread, in float64."""
    working, count = real(tile.dtype), tile.count
    if tile.count == 0:
        return (np.full(tile.tiling.result_shape, np.nan),) * (2 + 2 * centres + 2 * gives_moments)

    def mean_and_variance(unit: Any) -> tuple[Any, ...]:
        if not gives_moments:
            return ()
        variance = np.maximum(squares - residue * (residue / count), 0) / (count - 1)
        return (near + residue / count) * unit, variance * unit * unit

    near, residue, squares = _moments(tile, lambda block: block.astype(working, copy=False), working, centres)
    least = 2 * residue * (residue / count) + count * float(np.finfo(working).smallest_normal)
    if ((squares > least) & (squares < np.inf)).all():
        gain = 1 / np.sqrt((squares - residue * (residue / count)) / count + tile.parameter)
        scale, more = np.ones_like(gain), mean_and_variance(1.0)
        return (scale, near, gain, residue * (gain / -count), *more) if centres else (scale, gain)
    unit, in_units = _in_units(tile)
    near, residue, squares = _moments(tile, in_units, FLOAT64, centres)
    scale, gain = _rescaled(tile, np.maximum(squares - residue * (residue / count), 0), unit)
    more = mean_and_variance(unit)
    near, residue = near * (unit * scale), residue / count * (unit * scale)
    centre = (near + residue).astype(working)
    return (scale, centre, gain, -((near - centre) + residue) * gain, *more) if centres else (scale, gain)


def _two_word_mean(tile: Tile) -> tuple[Any, Any]:
    high = (_total(tile, lambda block: block.astype(FLOAT64)) / tile.count).astype(tile.dtype)
    low = _total(tile, lambda block: np.subtract(block, high, dtype=FLOAT64)) / tile.count
    return high, np.where(np.isfinite(low), low, 0)


_SOFTMAX_TERMS = _instruction("SoftmaxTerms", 3, _softmax_terms)
TWO_WORD_MEAN = Statistic(
    ("mean_high", "mean_low"), _instruction("TwoWordMean", 2, _two_word_mean), formula("logits", "logits")
)


def softmax_terms(of: Formula) -> Statistic:
    return Statistic(("shift", "total"), _SOFTMAX_TERMS, of)


@lru_cache(maxsize=64)
def standardiser(eps: float) -> Statistic:
    return Statistic(STANDARDISER, _instruction("Standardiser", 6, partial(_normaliser, centres=True), eps), "x")


@lru_cache(maxsize=64)
def moments(eps: float) -> Statistic:
    blockwise = partial(_normaliser, centres=True, gives_moments=True)
    return Statistic((*STANDARDISER, "mean", "variance"), _instruction("Moments", 6, blockwise, eps), "x")


@lru_cache(maxsize=64)
def rms_terms(eps: float) -> Statistic:
    return Statistic(("scale", "gain"), _instruction("RmsTerms", 3, partial(_normaliser, centres=False), eps), "x")


def named_statistic(name: str, op: str, of: Formula) -> Statistic:
    """`op` is a reduction, or `softmax` or `standardise`, whose several results have names of their own."""
    if op == "softmax":
        return softmax_terms(of)
    return standardiser(0.0)._replace(of=of) if op == "standardise" else Statistic((name,), instruction_for(op), of)
