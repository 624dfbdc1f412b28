"""What a result should be, and how far one is from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np

from warpfold_bench.arrays import Array, any_set, differs, module_of, narrow, numpy_dtype, to_host, widen
from warpfold_bench.check.arithmetic import finite_or
from warpfold_bench.spec.dtypes import is_complex, is_float, size_of
from warpfold_bench.spec.views import Shape


@dataclass(frozen=True)
class Verdict:
    error_ratio: float
    """The largest error over its bound; infinite where no error at all is allowed."""
    fault: str | None = None
    excuse: str | None = None
    """Why a peer's result is no fault, though it would be one of ours."""

    def because(self, cause: str) -> "Verdict":
        return replace(self, fault=f"{cause}: {self.fault}")


@dataclass(frozen=True)
class Expected:
    shape: Shape
    dtype: str
    value: Array
    """Flat. With a bound, float64; without, in `dtype`, and a result must have the very same bits."""
    bound: Array = None
    """The error allowed before the one rounding to `dtype`; where it is 0, not even that."""
    name: str = ""
    """Tells it from the case's other outputs."""
    other_dtypes: tuple[str, ...] = ()
    """That a float result may have instead."""
    unpromised: Callable[[Array], Array] | None = None
    """Of a flat result: where it made another choice than warpfold's, as no peer promises not to."""

    def of_dtype(self, dtype: str) -> "Expected":
        return replace(self, dtype=dtype) if dtype != self.dtype and dtype in self.other_dtypes else self

    @cached_property
    def poison(self) -> Array:
        """Wrong in every item, so that an output which is filled with it cannot pass unwritten."""
        if self.bound is None:
            words = self.value.view(f"uint{8 * min(8, size_of(self.dtype))}")
            return (words ^ (1 if self.dtype == "bool" else 0x55)).view(self.value.dtype)
        xp = module_of(self.value)
        return narrow(xp.where(xp.isnan(self.value), 0.0, math.nan), self.dtype)

    def judge(self, result: Array, *, of_peer: bool = False) -> Verdict:
        """A peer may also give a wider float, miss by one more step of the dtype, and make an `unpromised` choice."""
        dtype = result.dtype.name
        if result.shape != self.shape:
            return Verdict(math.inf, f"the result has shape {result.shape}, not {self.shape}")
        if dtype != self.dtype and dtype in self.other_dtypes:
            return self.of_dtype(dtype).judge(result, of_peer=of_peer)
        if of_peer and is_float(dtype) and is_float(self.dtype) and size_of(dtype) > size_of(self.dtype):
            result = result.astype(numpy_dtype(self.dtype))
        elif dtype != self.dtype:
            return Verdict(math.inf, f"the result has dtype {dtype}, not {self.dtype}")
        if result.size == 0:
            return Verdict(0.0)
        flat = result.reshape(-1)
        with np.errstate(all="ignore"):
            if self.bound is None and not any_set(differs(flat, self.value)):
                return Verdict(0.0)
            ratios = self._ratios(flat)
            worst = float(ratios.max())
            if worst <= 1:
                return Verdict(worst)
            if of_peer and self.unpromised and not any_set((ratios > 1) & ~self.unpromised(flat)):
                return Verdict(worst, excuse=f"its own choice, where it promises none: {self._miss(flat, ratios)}")
            if of_peer and self.bound is not None and float(self._ratios(flat, steps=1.5).max()) <= 1:
                return Verdict(worst, excuse=f"off by under one more step: {self._miss(flat, ratios)}")
            return Verdict(worst, self._describe(flat, ratios))

    def _allowed(self, at: slice, steps: float = 0.5) -> Array:
        xp, limits = module_of(self.value), ml_dtypes.finfo(numpy_dtype(self.dtype))
        bound = finite_or(self.bound[at], 0.0)
        size = xp.abs(finite_or(self.value[at], 0.0)) + bound
        rounding = float(limits.eps) * steps * size + float(limits.smallest_subnormal) * math.ceil(steps)
        return xp.where(self.bound[at] > 0, bound + rounding, 0.0)

    def _ratios(self, flat: Array, steps: float = 0.5) -> Array:
        xp, value = module_of(flat), self.value
        if self.bound is None:
            return xp.where(differs(flat, value), math.inf, 0.0)
        actual, allowed = widen(flat), self._allowed(slice(None), steps)
        largest = float(ml_dtypes.finfo(numpy_dtype(self.dtype)).max)

        def distance(got: Array, wanted: Array) -> Array:
            # An infinity is right where a rounded value lies beyond the type's range.
            overflowed = xp.isinf(got) & xp.isfinite(wanted) & (allowed > 0)
            short_of_overflow = xp.maximum(largest - xp.sign(got) * wanted, 0.0)
            return xp.where(overflowed, short_of_overflow, xp.where(got == wanted, 0.0, xp.abs(got - wanted)))

        error = distance(actual.real, value.real)
        if is_complex(self.dtype):
            error = xp.hypot(error, distance(actual.imag, value.imag))
        exact = (actual == value) | (xp.isnan(actual) & xp.isnan(value)) | (error == 0)
        return xp.where(exact, 0.0, finite_or(error / allowed, math.inf))

    def _describe(self, flat: Array, ratios: Array) -> str:
        wrong = ratios > 1
        poisoned = not any_set(wrong & differs(flat, self.poison))
        state = "wrong or unwritten (the poison put there is still there)" if poisoned else "wrong"
        # CuPy ships a compiled sum of int64, but takes seconds to compile one of bool.
        count = f"{int(wrong.astype('int64').sum()):,} of {flat.size:,} outputs"
        what = f"{count} are {state};" if self.shape else f"the result is {state}:"
        return f"{what} {self._miss(flat, ratios)}"

    def _miss(self, flat: Array, ratios: Array) -> str:
        """The worst item."""
        at = int(ratios.argmax())
        got, wanted = (to_host(array[at : at + 1])[0] for array in (flat, self.value))
        margin = 0.0 if self.bound is None else float(self._allowed(slice(at, at + 1))[0])
        allowed = f" ± {margin:.2g}" if margin and np.isfinite(wanted) else ""
        place = f"at {[int(coordinate) for coordinate in np.unravel_index(at, self.shape)]} " if self.shape else ""
        return f"{place}it gave {got!s}, not {wanted!s}{allowed}"
