"""The true result of each reduction, and the error that a sound kernel may make."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, copy_of, from_host, module_of, numpy_dtype, to_host, widen
from warpfold_bench.check.arithmetic import accumulator_eps, finite_or, fold, fold_rows, product_of, total_of
from warpfold_bench.check.expected import Expected
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.user import load_instruction
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.ops import is_user_fold, result_dtype
from warpfold_bench.spec.traffic import fold_length, output_shape

Answer = tuple[Array, Array | None]
"""One value a row, and its bound if it need not be exact."""


def expect_reduction(case: Case, x: Array, block_items: int) -> list[Expected]:
    xp, shape, length = module_of(x), output_shape(case), fold_length(case)
    if case.operation.family == "trace":
        arranged = bits(x).diagonal(0, x.ndim - 2, x.ndim - 1)
    else:
        arranged = bits(x).transpose(*(axis for axis in range(x.ndim) if axis not in case.axes), *case.axes)
    matrix = arranged.reshape(math.prod(shape), length).view(x.dtype)

    dtypes = {name: _result_dtype(name, case.dtype) for name in case.operation.folds}
    step = max(1, block_items // max(1, length))
    answers: dict[str, list[Answer]] = {name: [] for name in case.operation.folds}
    for start in range(0, max(1, len(matrix)), step):
        rows = _Rows(matrix[start : start + step])
        for name, blocks in answers.items():
            blocks.append(rows.answer(name) if length or is_user_fold(name) else _of_nothing(name, case, rows))

    expected = []
    for name in case.operation.folds:
        values, bounds = zip(*answers[name], strict=True)
        value, bound = xp.concatenate(values), None if bounds[0] is None else xp.concatenate(bounds)
        dtype = dtypes[name]
        expected.append(Expected(shape, dtype, value.astype(dtype) if bound is None else value, bound))
    return expected


def _result_dtype(name: str, dtype: str) -> str:
    if not is_user_fold(name):
        return result_dtype(name, dtype)
    instruction = load_instruction(name)
    if numpy_dtype(dtype) not in instruction.dtypes:
        raise Unsupported(f"{instruction.name} does not take {dtype}")
    return str(instruction.output_type(numpy_dtype(dtype)).name)


def _of_nothing(name: str, case: Case, rows: "_Rows") -> Answer:
    dtype = result_dtype(name, case.dtype)
    empty: dict[str, float] = {"prod": 1, "all": 1, "bitwise_and": -1, "logsumexp": -math.inf}
    empty |= dict.fromkeys(("mean", "var", "std"), math.nan)
    if name in ("max", "min"):  # only reduce_to has these
        empty["max"], empty["min"] = _empty_extremes(dtype)
    value = np.full(len(rows.native), empty.get(name, 0))
    if is_float(dtype):
        return rows.xp.asarray(value.astype("float64")), rows.xp.zeros(len(value))
    return rows.xp.asarray(value.astype(dtype)), None


def _empty_extremes(dtype: str) -> tuple[Any, Any]:
    if dtype in ("float16", "bfloat16"):
        return -math.inf, math.inf
    if dtype == "bool":
        return False, True
    limits = np.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    return limits.min, limits.max


class _Rows:
    """Some outputs' values, one output a row. What several ops need is worked out once."""

    def __init__(self, native: Array) -> None:
        self.native, self.xp = native, module_of(native)
        self.dtype, self.length = native.dtype.name, native.shape[1]
        self.is_float = is_float(self.dtype)
        self.eps = accumulator_eps(result_dtype("mean", self.dtype))
        self.gamma = (math.log2(max(1, self.length)) + 16) * self.eps
        """The relative error of a sum of like signs."""

    def answer(self, name: str) -> Answer:
        xp = self.xp
        match name:
            case "sum" | "prod" if not self.is_float:
                return fold(xp.add if name == "sum" else xp.multiply, self.native.astype("uint64")), None
            case "sum" | "mean":
                count = self.length if name == "mean" else 1
                bound = self.gamma * fold(xp.add, xp.abs(self.scaled))
                return self._unscale(self._total(self.scaled) / count, bound / count)
            case "prod":
                value = product_of(self.exact, fold_rows)
                roundings = fold(xp.add, (xp.abs(self.exact) != 1).astype("int64"))
                return value, xp.abs(value) * roundings * self.eps
            case "max" | "min":
                return self._selected(fold(xp.maximum if name == "max" else xp.minimum, self.exact))
            case "max_abs":
                unsigned = bits(xp.abs(self.exact)) if self.dtype.startswith("int") else xp.abs(self.exact)
                return self._selected(fold(xp.maximum, unsigned))
            case "argmax" | "argmin":
                extreme = fold(xp.maximum if name == "argmax" else xp.minimum, self.exact)[:, None]
                found = (self.exact == extreme) | (self.exact != self.exact)
                return fold(xp.minimum, xp.where(found, xp.arange(self.length), self.length)), None
            case "var" | "std":
                return self._spread(name)
            case "norm2":
                norm = xp.sqrt(self._total(self.scaled * self.scaled))
                return self._unscale(norm, self.gamma * norm)
            case "logsumexp":
                shift = finite_or(fold(xp.maximum, self.wide), 0.0)
                value = shift + xp.log(self._total(xp.exp(self.wide - shift[:, None])))
                return value, self.gamma + 4 * self.eps * (xp.abs(shift) + xp.abs(value))
            case "any" | "all":
                return fold(xp.logical_or if name == "any" else xp.logical_and, self.exact != 0), None
            case "count_nonzero":
                return fold(xp.add, (self.exact != 0).astype("int64")), None
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                return fold(getattr(xp, name), self.native), None
        return self._by_reference(name)

    @cached_property
    def wide(self) -> Array:
        return widen(self.native)

    @property
    def exact(self) -> Array:
        return self.wide if self.is_float else self.native

    @cached_property
    def exponent(self) -> Array:
        return self.xp.frexp(fold(self.xp.maximum, finite_or(self.xp.abs(self.wide), 0.0)))[1]

    @cached_property
    def scaled(self) -> Array:
        """Rows of float64 input are brought near 1 by a power of two, so that no square overflows or vanishes."""
        return self.xp.ldexp(self.wide, -self.exponent[:, None]) if self.dtype == "float64" else self.wide

    def _unscale(self, value: Array, bound: Array, power: int = 1) -> Answer:
        if self.dtype != "float64":
            return value, bound
        return self.xp.ldexp(value, self.exponent * power), self.xp.ldexp(bound, self.exponent * power)

    def _total(self, terms: Array) -> Array:
        return total_of(terms, fold_rows, compensated=result_dtype("mean", self.dtype) == "float64")

    def _selected(self, value: Array) -> Answer:
        return value, self.xp.zeros_like(value) if self.is_float else None

    def _spread(self, name: str) -> Answer:
        xp, freedom = self.xp, self.length - 1 or math.nan
        mean = self._total(self.scaled) / self.length
        deviations = self.scaled - mean[:, None]
        if self.dtype in ("int64", "uint64"):  # float64 cannot hold these, but holds their distances well enough
            first = self.native[:, :1]
            distances = (bits(xp.maximum(self.native, first)) - bits(xp.minimum(self.native, first))).astype("float64")
            offsets = xp.where(self.native < first, -distances, distances)
            deviations = offsets - (self._total(offsets) / self.length)[:, None]
        squares = self._total(deviations * deviations)
        # Chan, Golub and LeVeque: each level of pairwise merging can cost half an ε of sqrt(Σx² · Σ(x − mean)²).
        raw_squares = squares + mean * mean * self.length
        variance = squares / freedom
        merging = math.log2(self.length) * self.eps / 2 * xp.sqrt(squares * raw_squares)
        bound = (self.gamma * squares + merging + self.gamma**2 * raw_squares) / freedom
        if name == "var":
            return self._unscale(variance, bound, power=2)
        deviation = xp.sqrt(variance)
        return self._unscale(deviation, xp.minimum(finite_or(bound / deviation, math.inf), xp.sqrt(bound)))

    def _by_reference(self, name: str) -> Answer:
        reference, values = load_instruction(name).reference, to_host(copy_of(self.exact))
        value = np.ascontiguousarray(reference(values))
        if value.shape != (len(values),):
            raise ValueError(f"the reference of {name} gave shape {value.shape} for {len(values)} rows")
        if not is_float(_result_dtype(name, self.dtype)):
            return from_host(self.xp, value), None
        # The reference of the magnitudes stands in for the conditioning: it is Σ|x| for a sum, and max |x| for a max.
        value = value.astype("float64")
        scale = np.maximum(np.abs(value), np.abs(np.asarray(reference(np.abs(values)), "float64")))
        return self.xp.asarray(value), self.xp.asarray(self.gamma * scale)
