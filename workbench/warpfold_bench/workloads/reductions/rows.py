"""What the reductions' oracles share."""

import math
from functools import cached_property
from typing import Any

from warpfold_bench.arrays import Array, bits, module_of, widen
from warpfold_bench.check.arithmetic import accumulator_eps, finite_or, pairwise, reduce_rows, total_of
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.views import Shape

Answer = tuple[Array, Array | None]
"""One value a row, and its bound if it need not be exact."""


def kept_shape(case: Case) -> Shape:
    return tuple(extent for axis, extent in enumerate(case.shape) if axis not in case.axes)


def set_length(case: Case) -> int:
    return math.prod(case.shape[axis] for axis in case.axes)


def as_rows(xp: Any, case: Case, x: Array) -> Array:
    """One last axis in place of the reduced ones."""
    return xp.moveaxis(x, case.axes, tuple(range(-len(case.axes), 0))).reshape((*kept_shape(case), set_length(case)))


class Rows:
    """Some outputs' values, one output a row. What several ops need is worked out once.

    A value that `keeps` drops is replaced by the row's first that is kept, which no extreme and no range can notice.
    `precision` is the dtype that the values were worked out from, if they are not the input's own.
    """

    def __init__(self, native: Array, keeps: Array = None, precision: str | None = None) -> None:
        xp = self.xp = module_of(native)
        self.keeps, self.count = keeps, native.shape[1]
        if keeps is not None and self.count:
            first = pairwise(xp.minimum, xp.where(keeps, xp.arange(self.count), self.count - 1))
            native = xp.where(keeps, bits(native), bits(native)[xp.arange(len(native)), first, None]).view(native.dtype)
            self.count = pairwise(xp.add, keeps.astype("int64"))
        self.native = native
        self.dtype, self.length = native.dtype.name, native.shape[1]
        self.is_float = is_float(self.dtype)
        self._in_float64 = (precision or self.dtype) in ("float64", "complex128") or not is_float(
            precision or self.dtype
        )
        self.eps = accumulator_eps("float64" if self._in_float64 else "float32")
        self.gamma = (math.log2(max(1, self.length)) + 16) * self.eps
        """The relative error of a sum of like signs."""

    @cached_property
    def wide(self) -> Array:
        return widen(self.native)

    @property
    def exact(self) -> Array:
        return self.wide if self.is_float else self.native

    @cached_property
    def exponent(self) -> Array:
        return self.xp.frexp(pairwise(self.xp.maximum, finite_or(self.xp.abs(self.wide), 0.0)))[1]

    @cached_property
    def scaled(self) -> Array:
        """Rows of float64 input are brought near 1 by a power of two, so that no square overflows or vanishes."""
        return self.xp.ldexp(self.wide, -self.exponent[:, None]) if self.dtype == "float64" else self.wide

    @cached_property
    def deviations(self) -> Array:
        """Of `scaled` from its mean. They are taken from the first item, so that equal items have none at all."""
        xp = self.xp
        if self.dtype in ("int64", "uint64"):  # float64 cannot hold these, but holds their distances well enough
            first = self.native[:, :1]
            distances = (bits(xp.maximum(self.native, first)) - bits(xp.minimum(self.native, first))).astype("float64")
            offsets = xp.where(self.native < first, -distances, distances)
        else:
            offsets = self.scaled - self.scaled[:, :1]
        return offsets - (self.total(offsets) / self.count)[:, None]

    def unscale(self, value: Array, bound: Array, power: int = 1) -> Answer:
        if self.dtype != "float64":
            return value, bound
        return self.xp.ldexp(value, self.exponent * power), self.xp.ldexp(bound, self.exponent * power)

    def only(self, terms: Array, neutral: Any = 0) -> Array:
        """With `neutral` for the terms of the values that are dropped."""
        return terms if self.keeps is None else self.xp.where(self.keeps, terms, terms.dtype.type(neutral))

    def total(self, terms: Array) -> Array:
        return total_of(self.only(terms), reduce_rows, compensated=self._in_float64)

    def selected(self, value: Array) -> Answer:
        return value, self.xp.zeros_like(value) if self.is_float else None
