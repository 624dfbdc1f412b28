"""What a result should be, and how far one is from it."""

import math
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from warpfold_bench.arrays import Array, any_set, bits, module_of, narrow, numpy_dtype, to_host, widen
from warpfold_bench.check.arithmetic import finite_or
from warpfold_bench.spec.case import Shape


@dataclass(frozen=True)
class Verdict:
    error_ratio: float
    """The largest error over its bound; infinite where no error at all is allowed."""
    fault: str | None = None

    def because(self, cause: str) -> "Verdict":
        return Verdict(self.error_ratio, f"{cause}: {self.fault}")


@dataclass(frozen=True)
class Expected:
    shape: Shape
    dtype: str
    value: Array
    """Flat. With a bound, float64; without, in `dtype`, and a result must have the very same bits."""
    bound: Array = None
    """The error allowed before the one rounding to `dtype`; where it is 0, not even that."""

    @cached_property
    def poison(self) -> Array:
        """Wrong in every item, so that an output which is filled with it cannot pass unwritten."""
        if self.bound is None:
            return (bits(self.value) ^ (1 if self.dtype == "bool" else 0x55)).view(self.value.dtype)
        xp = module_of(self.value)
        return narrow(xp.where(xp.isnan(self.value), 0.0, math.nan), self.dtype)

    def judge(self, result: Array) -> Verdict:
        dtype = result.dtype.name
        if result.shape != self.shape:
            return Verdict(math.inf, f"the result has shape {result.shape}, not {self.shape}")
        if dtype != self.dtype:
            return Verdict(math.inf, f"the result has dtype {dtype}, not {self.dtype}")
        if result.size == 0:
            return Verdict(0.0)
        xp, flat = module_of(result), result.reshape(-1)
        if self.bound is not None:
            with np.errstate(all="ignore"):
                ratios = self._ratios(widen(flat))
        else:
            differs = bits(flat) != bits(self.value)
            if not any_set(differs):
                return Verdict(0.0)
            ratios = xp.where(differs, math.inf, 0.0)
        worst = float(ratios.max())
        return Verdict(worst, self._describe(flat, ratios) if worst > 1 else None)

    def _ratios(self, actual: Array) -> Array:
        xp, value, limits = module_of(actual), self.value, ml_dtypes.finfo(numpy_dtype(self.dtype))
        bound = finite_or(self.bound, 0.0)
        rounding = float(limits.eps) / 2 * (xp.abs(finite_or(value, 0.0)) + bound) + float(limits.smallest_subnormal)
        allowed = xp.where(self.bound > 0, bound + rounding, 0.0)
        # An infinity is right where a rounded value lies beyond the type's range.
        overflowed = xp.isinf(actual) & xp.isfinite(value) & (allowed > 0)
        short_of_overflow = xp.maximum(float(limits.max) - xp.sign(actual) * value, 0.0)
        error = xp.where(overflowed, short_of_overflow, xp.abs(actual - value))
        exact = (actual == value) | (xp.isnan(actual) & xp.isnan(value)) | (error == 0)
        return xp.where(exact, 0.0, finite_or(error / allowed, math.inf))

    def _describe(self, flat: Array, ratios: Array) -> str:
        wrong = ratios > 1
        at = int(ratios.argmax())
        got, wanted = (to_host(array[at : at + 1])[0] for array in (flat, self.value))
        bound = 0.0 if self.bound is None else float(self.bound[at])
        allowed = f" ± {bound:.2g}" if 0 < bound < math.inf else ""
        place = [int(coordinate) for coordinate in np.unravel_index(at, self.shape)]
        poisoned = not any_set(wrong & (bits(flat) != bits(self.poison)))
        state = "wrong or unwritten (the poison put there is still there)" if poisoned else "wrong"
        # CuPy ships a compiled sum of int64, but takes seconds to compile one of bool.
        count = f"{int(wrong.astype('int64').sum()):,} of {flat.size:,} outputs"
        where = f"{count} are {state}; at {place}" if self.shape else f"the result is {state}:"
        return f"{where} it gave {got!s}, not {wanted!s}{allowed}"
