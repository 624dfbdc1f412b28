"""The map before the instruction: how a call's arrays become values, and which of those are dropped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warpfold.dtypes import BOOL, CUDA_NAMES, UINT8, DType
from warpfold.map import Map, operand_dtype

# Each array is a kernel parameter, and takes registers for its loads in flight.
MAX_ARRAYS = 8


class Source(NamedTuple):
    names: tuple[str, ...]  # of the arrays, in the call's order; a mask is the last
    dtypes: tuple[DType, ...]
    dtype: DType  # of the values
    working: DType
    value: Map | None = None  # without one, the value is the first array's element
    keep: Map | None = None
    weight: Map | None = None
    is_masked: bool = False
    as_floats: bool = False  # whether the maps get integers in the working type too

    @property
    def drops(self) -> bool:
        return self.is_masked or self.keep is not None

    @property
    def label(self) -> str:
        """What a SKU adds to the op's name."""
        formula = self.value or self.keep
        return (f"_of_{formula.name}" if formula else "") + "_where" * self.is_masked

    def definitions(self, order: Sequence[int], pieces: Sequence[int]) -> str:
        """What reduce/inputs.cuh needs. The kernel numbers the arrays in `order`."""
        dtypes = dict(zip(self.names, map(self._taken_as, self.dtypes), strict=True))
        results = {"value": self.dtype, "keep": BOOL, "weight": self.dtype}
        maps: dict[str, Map] = {role: getattr(self, role) for role in results if getattr(self, role)}

        def operand(name: str) -> str:
            kind = CUDA_NAMES[operand_dtype(dtypes[name], self.working)]
            converted = f"convert<{kind}>(element{self.names.index(name)})"
            return f"widen({converted})" if dtypes[name] == BOOL else converted

        calls = {role: f"map_{role}({', '.join(map(operand, one.operands))})" for role, one in maps.items()}
        conditions = [f"widen({calls['keep']})"] if self.keep else []
        conditions += [f"widen(element{len(self.names) - 1})"] * self.is_masked
        item = (
            calls.get("value", "convert<T>(element0)"),
            " & ".join(f"bool({condition})" for condition in conditions) or "true",
            calls.get("weight", "T{}"),
        )
        types = [CUDA_NAMES[dtype] for dtype in self.dtypes]
        return "\n".join(
            [
                *(one.definition(f"map_{role}", dtypes, self.working, results[role]) for role, one in maps.items()),
                "#define INPUT_PARAMETERS "
                + ", ".join(f"const {kind}* __restrict__ input{i}" for i, kind in enumerate(types)),
                "#define INPUT_POINTERS " + ", ".join(f"input{i}" for i in order),
                "#define INPUT_TYPES " + ", ".join(types[i] for i in order),
                "#define INPUT_PIECES " + ", ".join(map(str, pieces)),
                f"constexpr int INPUTS = {len(order)};",
                f"constexpr bool MAPS = true, DROPS = {str(self.drops).lower()};",
                f"template <{', '.join(f'class E{i}' for i in order)}>",
                f"INLINE Item<T> map_inputs({', '.join(f'E{i} element{i}' for i in order)}) {{",
                f"    return {{{', '.join(item)}}};",
                "}",
            ]
        )

    def values_of(self, blocks: Sequence[np.ndarray], formula: Map | None) -> np.ndarray:
        """`value` or `weight` on the NumPy path, from a block of each array."""
        return np.asarray(self._apply(formula, blocks) if formula else blocks[0]).astype(self.dtype, copy=False)

    def keeps_of(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        keeps = [np.asarray(self._apply(self.keep, blocks), BOOL)] if self.keep else []
        keeps += [blocks[-1].view(UINT8) != 0] if self.is_masked else []
        return keeps[0] if len(keeps) == 1 else keeps[0] & keeps[1]

    def _apply(self, formula: Map, blocks: Sequence[np.ndarray]) -> Any:
        own = [blocks[self.names.index(name)] for name in formula.operands]
        return formula.reference(*[one.astype(self._operand_dtype(one.dtype), copy=False) for one in own])

    def _operand_dtype(self, dtype: DType) -> DType:
        return dtype if dtype == self.working else operand_dtype(self._taken_as(dtype), self.working)

    def _taken_as(self, dtype: DType) -> DType:
        return self.working if self.as_floats and dtype.kind in "iub" else dtype
