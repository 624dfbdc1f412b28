"""The draws of `spec.case.VALUES`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, assign, empty, narrow
from warpfold_bench.devices.device import Device, Generator
from warpfold_bench.spec.dtypes import DTYPES, is_complex, is_float, size_of

_FACTORS_A_PRODUCT = 32
# Of `heavy-tail`. The last item outweighs a sum of 2^24 others, or a softmax of 2^18, even in bfloat16.
HEAVY_ITEM, _LIGHT_SPREAD = 10.0, 1 / 32


@dataclass(frozen=True)
class Sets:
    """What a draw must know of the values that meet in one output."""

    length: int
    neutral: int = 0
    """The value that leaves a result as it is."""
    bitwise: bool = False


def draw_values(draw: str, dtype: str, count: int, sets: Sets, device: Device, generator: Generator) -> Array:
    """A flat array. For a file's name the values are normal: they fill a view's gaps and the other operands."""
    values = empty(device.xp, count, dtype)
    for start in range(0, count, device.block_items):
        block = values[start : start + device.block_items]
        assign(block, narrow(_Draw(draw, dtype, block.size, start == 0, sets, device.xp, generator).values(), dtype))
    return values


@dataclass(frozen=True)
class _Draw:
    draw: str
    dtype: str
    count: int
    is_first_block: bool
    sets: Sets
    xp: Any
    generator: Generator

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def values(self) -> Array:
        match self.draw:
            case "large-mean":
                return self._large_mean()
            case "nan-inf" if self.is_float:
                special = self.xp.asarray([np.nan, np.inf, -np.inf])[self._integers(3)]
                return self.xp.where(self._rare(0.75), special, self._normal())
            case "missing" if self.is_float:
                return self.xp.where(self._integers(10) == 0, np.nan, self._normal())
            case "positive" if self.is_float:
                return self.generator.random(self.count) + 0.25
            case "heavy-tail" if self.is_float:
                return self._normal() * _LIGHT_SPREAD
            case "ties":
                return self._integers(2) if self.dtype == "bool" else self._integers(4) - self._is_signed()
            case "near-one":
                return self._near_one()
            case "sparse" | "undecided":
                return self._sparse()
        return self._normal()

    def _normal(self) -> Array:
        if is_complex(self.dtype):
            return self.generator.standard_normal(2 * self.count, "float64").view("complex128")
        if self.is_float:
            return self.generator.standard_normal(self.count, "float64" if self.dtype == "float64" else "float32")
        if self.dtype == "bool":
            return self._integers(2)
        low = self._integers(2**32)
        return (self._integers(2**32) << 32) | low if size_of(self.dtype) == 8 else low

    def _large_mean(self) -> Array:
        if self.is_float:
            return self._normal() + DTYPES[self.dtype].large_mean
        if self.dtype == "bool":
            return self._integers(64) > 0
        return self._integers(8) + min(np.iinfo(self.dtype).max // 2, 10**6)

    def _near_one(self) -> Array:
        if self.dtype == "bool":
            return ~self._rare(0.5)
        if not self.is_float:
            return self._normal() | 1  # even factors would wrap every long product to 0
        factors = self.xp.where(self._rare(_FACTORS_A_PRODUCT), self.xp.exp(self._normal() / 8), 1.0)
        return self.xp.where(self._integers(2) > 0, factors, -factors)

    def _sparse(self) -> Array:
        neutral = self.sets.neutral
        values = self.xp.full(self.count, neutral, "int64")
        if self.draw == "undecided":
            return values
        if self.dtype != "bool" and self.sets.bitwise:
            # One bit each, and few enough that a result has bits of both kinds.
            width = 8 * size_of(self.dtype)
            return self.xp.where(self._rare(width / 2), values ^ (1 << self._integers(width)), values)
        return self.xp.where(self._rare(0.5), int(not neutral), values)

    def _rare(self, an_output: float) -> Array:
        """A mask with about this many items set for each output, and at least one in all."""
        chance = self.generator.random(self.count)
        mask = chance < min(0.5, an_output / max(1, self.sets.length))
        if self.is_first_block:
            mask[int(float(chance[0]) * self.count)] = True
        return mask

    def _integers(self, below: int) -> Array:
        return (self.generator.random(self.count) * float(below)).astype("int64")

    def _is_signed(self) -> int:
        return int(not self.dtype.startswith("uint"))
