"""How far a result may be from a user's reference.

Errors are shares of an item's *size*: its own magnitude plus the output's mean one, so that an item which happens to
be near 0 is not held to more digits than its neighbours.
"""

import math

import ml_dtypes

from warpfold_bench.arrays import Array, module_of, numpy_dtype
from warpfold_bench.check.arithmetic import finite_or
from warpfold_bench.workloads.yours.declaration import Tolerance

NUDGE = 2.0**-36
"""The share by which inputs are moved to see how much the op magnifies an error: far above float64's own."""
_JUMP = 2.0**-12  # a larger change is a step of the function, as of a sign or a floor, and no slope
_TIMES_THE_REFERENCE = 4
# A fast `exp` may be this many ε off where the reference is exact, and a running sum half the root of its length.
_LEAST_EPSILONS = 32
# A reference that accumulates in halves loses everything on a long sum, and must not excuse a kernel that does.
_MOST_HALF_EPSILONS, _MOST_HALF_MAGNIFICATION = 2, 4
_TINY = 1e-300  # a bound of 0 would forbid even the one rounding


def sizes_of(value: Array) -> Array:
    magnitudes = finite_or(module_of(value).abs(value), 0.0)
    return magnitudes + float((magnitudes / max(1, value.size)).sum()) + _TINY


def magnification(value: Array, nudged: Array) -> float:
    """How many times an error in the inputs shows in the output."""
    shares = _shares(value, nudged)
    return _largest(module_of(value).where(shares < _JUMP, shares, 0.0)) / NUDGE


def default_bound(value: Array, dtype: str, native: Array | None, magnified: float, length: float) -> Array:
    """`native` is what the reference gives in the case's own dtype, if it can be run in that.

    `length` is about the most values that can meet in an output.
    """
    eps, magnified = float(ml_dtypes.finfo(numpy_dtype(dtype)).eps), max(1.0, magnified)
    single = float(ml_dtypes.finfo("float32").eps)
    share = 0.0 if native is None else _TIMES_THE_REFERENCE * _largest(_shares(value, native))
    if eps > single:
        most = _MOST_HALF_EPSILONS * eps * min(magnified, _MOST_HALF_MAGNIFICATION)
        share = most if native is None else min(share, most)
    least = max(_LEAST_EPSILONS, math.sqrt(length) / 2) * min(eps, single) * magnified
    return max(share, least) * sizes_of(value)


def given_bound(value: Array, tolerance: Tolerance) -> Array:
    if isinstance(tolerance, tuple | list):
        rtol, atol = tolerance
        return rtol * finite_or(module_of(value).abs(value), 0.0) + atol + _TINY
    return tolerance * sizes_of(value) + _TINY


def _shares(value: Array, other: Array) -> Array:
    return finite_or(module_of(value).abs(other - value) / sizes_of(value), 0.0)


def _largest(values: Array) -> float:
    return float(values.max()) if values.size else 0.0
