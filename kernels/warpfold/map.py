"""A function of single elements, which a kernel applies before or after an instruction."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from warpfold.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    CUDA_NAMES,
    FLOAT32,
    FLOAT64,
    DType,
    checked_dtype,
    is_complex,
    is_float,
    widened,
)
from warpfold.user_source import Origin, check_name, located, new_token, origin_of_declaration


@dataclass(frozen=True, eq=False)
class Map:
    """One formula, written twice: in CUDA for a single element, and in NumPy for arrays that broadcast.

    The parameters of `reference` name the operands, in `source` too. Floats come to both in the working type: float64
    if any operand is, else float32. `source` knows that type as `F`.
    """

    name: str
    source: str  # a C++ expression, or statements that end in a return
    reference: Callable[..., Any]
    _: KW_ONLY
    dtype: Any = None  # of the result, where it is stored; by default, that of the first array
    keep: "Map | None" = None  # before an instruction: values are dropped where this is false
    operands: tuple[str, ...] = field(init=False)
    _origin: Origin = field(init=False, repr=False)
    _token: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name)
        if not isinstance(self.source, str):
            raise TypeError(f"source must be a string of CUDA, not {type(self.source).__name__}")
        if not callable(self.reference):
            raise TypeError(f"reference must be a function, not {type(self.reference).__name__}")
        parameters = inspect.signature(self.reference).parameters.values()
        if any(one.kind not in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) for one in parameters):
            raise TypeError("reference must name each operand as a plain parameter, as in lambda a, b: a * b")
        object.__setattr__(self, "operands", tuple(one.name for one in parameters))
        if self.keep is not None and not (isinstance(self.keep, Map) and set(self.keep.operands) <= set(self.operands)):
            raise TypeError(f"keep must be a Map of some of {', '.join(self.operands)}, not {self.keep!r}")
        object.__setattr__(self, "dtype", None if self.dtype is None else checked_dtype(self.dtype, "dtype"))
        object.__setattr__(self, "_origin", origin_of_declaration())
        object.__setattr__(self, "_token", new_token(self))

    def __repr__(self) -> str:
        return f"<Map {self.name}({', '.join(self.operands)})>"

    @property
    def is_identity(self) -> bool:
        return self.dtype is None and self.operands[:1] == (self.source.strip(),)

    def dtype_given(self, operands: Iterable[DType]) -> DType:
        """The dtype that `reference` gives."""
        with np.errstate(all="ignore"):
            result = np.asarray(self.reference(*(np.ones(1, dtype) for dtype in operands)))
        return checked_dtype(result.dtype, f"{self.name}'s reference")

    def definition(self, symbol: str, dtypes: Mapping[str, DType], working: DType, result: DType) -> str:
        """The CUDA function `symbol`, for operands of these dtypes. It gives `result`, rounded once."""
        types = (
            "bool" if dtypes[name] == BOOL else CUDA_NAMES[operand_dtype(dtypes[name], working)]
            for name in self.operands
        )
        parameters = ", ".join(f"const {kind} {name}" for kind, name in zip(types, self.operands, strict=True))
        body = located(self.source, self._origin, self.name)
        body = body if re.search(r"\breturn\b", self.source) else f"return\n{body}\n;"
        return (
            '#include "core/complex.cuh"\n'
            f"INLINE {CUDA_NAMES[result]} {symbol}({parameters}) {{\n"
            f"    using F = {CUDA_NAMES[working]};\n"
            f"    return convert<{CUDA_NAMES[result]}>([&] {{\n{body}\n    }}());\n}}"
        )


def working_dtype(dtypes: Iterable[DType]) -> DType:
    return FLOAT32 if {FLOAT64, COMPLEX128}.isdisjoint(dtypes) else FLOAT64


def operand_dtype(dtype: DType, working: DType) -> DType:
    """The type in which a map gets an operand."""
    if is_complex(dtype):
        return COMPLEX64 if working == FLOAT32 else COMPLEX128
    return working if is_float(dtype) else dtype if dtype == BOOL else widened(dtype)


def as_operand(block: np.ndarray, working: DType) -> np.ndarray:
    return block.astype(operand_dtype(block.dtype, working), copy=False)
