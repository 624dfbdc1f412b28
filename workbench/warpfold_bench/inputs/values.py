"""The draws of `spec.case.VALUES`."""

from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, assign, narrow, numpy_dtype
from warpfold_bench.devices.device import Device, Generator
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, is_float
from warpfold_bench.spec.traffic import fold_length

# Large enough that E[x²] − E[x]² loses most of its digits, and small enough that the type still resolves the spread.
_LARGE_MEANS = {"float16": 100.0, "bfloat16": 30.0, "float32": 1e3, "float64": 1e8}
_FACTORS_A_PRODUCT = 32


def load_values(case: Case) -> np.ndarray[Any, Any]:
    data: np.ndarray[Any, Any] = np.load(case.values)
    if data.dtype == "V2":  # .npy has no name for bfloat16
        data = data.view(numpy_dtype("bfloat16"))
    return data.astype(numpy_dtype(case.dtype), order="C").reshape(case.shape)


def draw_values(case: Case, count: int, device: Device, generator: Generator) -> Array:
    """A flat array. Where the case reads a file, these are normal: they fill a view's gaps and a scatter's source."""
    values = device.xp.empty(count, f"uint{8 * DTYPES[case.dtype]}").view(numpy_dtype(case.dtype))
    for start in range(0, count, device.block_items):
        block = values[start : start + device.block_items]
        assign(block, narrow(_Draw(case, block.size, start == 0, device.xp, generator).values(), case.dtype))
    return values


class _Draw:
    def __init__(self, case: Case, count: int, is_first_block: bool, xp: Any, generator: Generator) -> None:
        self.case, self.count, self.is_first_block, self.xp, self.generator = case, count, is_first_block, xp, generator
        self.is_float = is_float(case.dtype)

    def values(self) -> Array:
        match self.case.values:
            case "large-mean":
                return self._large_mean()
            case "nan-inf" if self.is_float:
                special = self.xp.asarray([np.nan, np.inf, -np.inf])[self._integers(3)]
                return self.xp.where(self._rare(0.75), special, self._normal())
            case "ties":
                return self._integers(2) if self.case.dtype == "bool" else self._integers(4) - self._is_signed()
            case "near-one":
                return self._near_one()
            case "sparse" | "undecided":
                return self._sparse()
        return self._normal()

    def _normal(self) -> Array:
        if self.is_float:
            return self.generator.standard_normal(self.count, "float64" if self.case.dtype == "float64" else "float32")
        if self.case.dtype == "bool":
            return self._integers(2)
        low = self._integers(2**32)
        return (self._integers(2**32) << 32) | low if DTYPES[self.case.dtype] == 8 else low

    def _large_mean(self) -> Array:
        if self.is_float:
            return self._normal() + _LARGE_MEANS[self.case.dtype]
        if self.case.dtype == "bool":
            return self._integers(64) > 0
        return self._integers(8) + min(np.iinfo(self.case.dtype).max // 2, 10**6)

    def _near_one(self) -> Array:
        if self.case.dtype == "bool":
            return ~self._rare(0.5)
        if not self.is_float:
            return self._normal() | 1  # even factors would wrap every long product to 0
        factors = self.xp.where(self._rare(_FACTORS_A_PRODUCT), self.xp.exp(self._normal() / 8), 1.0)
        return self.xp.where(self._integers(2) > 0, factors, -factors)

    def _sparse(self) -> Array:
        folds = set(self.case.operation.folds)
        neutral = -1 if "bitwise_and" in folds else 1 if "all" in folds else 0
        values = self.xp.full(self.count, neutral, "int64")
        if self.case.values == "undecided":
            return values
        if self.case.dtype != "bool" and any(fold.startswith("bitwise_") for fold in folds):
            # One bit each, and few enough that a result has bits of both kinds.
            width = 8 * DTYPES[self.case.dtype]
            return self.xp.where(self._rare(width / 2), values ^ (1 << self._integers(width)), values)
        return self.xp.where(self._rare(0.5), int(not neutral), values)

    def _rare(self, an_output: float) -> Array:
        """A mask with about this many items set for each output, and at least one in all."""
        chance = self.generator.random(self.count)
        mask = chance < min(0.5, an_output / max(1, fold_length(self.case)))
        if self.is_first_block:
            mask[int(float(chance[0]) * self.count)] = True
        return mask

    def _integers(self, below: int) -> Array:
        return (self.generator.random(self.count) * float(below)).astype("int64")

    def _is_signed(self) -> int:
        return int(not self.case.dtype.startswith("uint"))
