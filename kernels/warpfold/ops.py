"""The three families of op names. They are plain Enums, so members of two families never compare equal."""

from enum import Enum
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from warpfold.dtypes import BOOL, CUDA_NAMES, DType, checked_dtype, is_complex, is_float, unsigned


class ReduceKind(Enum):
    """Reductions over axes. A member's value is its op code in a `KernelSku`."""

    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3
    PROD = 4
    VAR = 5
    STD = 6
    NORM2 = 7
    ARGMAX = 8
    ARGMIN = 9
    ANY = 10
    ALL = 11
    LOGSUMEXP = 12
    TRACE = 13
    COUNT_NONZERO = 14


class ReduceToOp(Enum):
    """Reductions that undo a broadcast. Values match `ReduceKind`, so an op has one code in every family."""

    SUM = 0
    MAX = 2
    MIN = 3
    PROD = 4


class ReductionOp(Enum):
    """Binary operators: the vocabulary from which kernels are generated."""

    SUM = "sum"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"
    PRODUCT = "product"

    def __str__(self) -> str:
        return self.value

    @property
    def c_operator(self) -> str:
        return _SPELLINGS[self][0]

    @property
    def atomic_name(self) -> str:
        """CUDA has no `atomicMul`; warpfold's headers supply it."""
        return _SPELLINGS[self][1]

    @property
    def wgsl_atomic_name(self) -> str | None:
        return None if self is ReductionOp.PRODUCT else self.atomic_name

    @cached_property
    def ufunc(self) -> np.ufunc:
        return _SPELLINGS[self][2]

    @property
    def is_commutative(self) -> bool:
        return True

    @property
    def is_associative(self) -> bool:
        """True of every member; for floating-point sums and products, up to rounding."""
        return True

    @property
    def is_bitwise(self) -> bool:
        return self in (ReductionOp.AND, ReductionOp.OR, ReductionOp.XOR)

    @property
    def compares(self) -> bool:
        """Whether the result is one of the operands, chosen by their order."""
        return self in (ReductionOp.MIN, ReductionOp.MAX)

    def identity(self, dtype: Any) -> Any:
        """The scalar of `dtype` that leaves the other operand unchanged."""
        dtype = checked_dtype(dtype, "dtype")
        if self.is_bitwise and is_float(dtype):
            raise TypeError(f"dtype: bitwise {self} is not defined for {dtype}")
        if is_complex(dtype) and self not in (ReductionOp.SUM, ReductionOp.PRODUCT):
            raise TypeError(f"dtype: {self} is not defined for {dtype}")
        match self:
            case ReductionOp.MIN | ReductionOp.MAX:
                bottom, top = _extremes(dtype)
                return dtype.type(top if self is ReductionOp.MIN else bottom)
            case ReductionOp.AND:
                return ~dtype.type(0)
            case _:
                return dtype.type(self is ReductionOp.PRODUCT)


_SPELLINGS: dict[ReductionOp, tuple[str, str, np.ufunc]] = {
    ReductionOp.SUM: ("+", "atomicAdd", np.add),
    ReductionOp.MIN: ("min", "atomicMin", np.minimum),
    ReductionOp.MAX: ("max", "atomicMax", np.maximum),
    ReductionOp.AND: ("&", "atomicAnd", np.bitwise_and),
    ReductionOp.OR: ("|", "atomicOr", np.bitwise_or),
    ReductionOp.XOR: ("^", "atomicXor", np.bitwise_xor),
    ReductionOp.PRODUCT: ("*", "atomicMul", np.multiply),
}


def _extremes(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        top = np.inf if np.isinf(dtype.type(np.inf)) else float(ml_dtypes.finfo(dtype).max)  # e4m3 has no infinity
        return -top, top
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def operator_struct(op: ReductionOp, value_dtype: DType, identity: Any) -> tuple[str, str]:
    """The name and CUDA source of a struct that applies `op` to values of `value_dtype`."""
    value = CUDA_NAMES[value_dtype]
    bits = int(np.asarray(identity).astype(value_dtype).view(unsigned(value_dtype.itemsize)))
    name = f"{op.name.title()}_{value}_{bits:x}"
    applied = f"{op.c_operator}(a, b)" if op.c_operator.isalpha() else f"a {op.c_operator} b"
    sign = {"max": ">", "min": "<"}.get(op.c_operator, op.c_operator)
    source = (
        '#include "core/atomics.cuh"\n'
        f"struct {name} {{\n"
        f"    using Value = {value};\n"
        f"    static constexpr char SIGN = '{sign}';\n"
        f"    static INLINE Value identity() {{ return bit_cast<Value>(u{8 * value_dtype.itemsize}({bits:#x})); }}\n"
        f"    static INLINE Value apply(Value a, Value b) {{ return {applied}; }}\n"
        f"    static INLINE void apply_atomically(Value* cell, Value b) {{ {op.atomic_name}(cell, b); }}\n"
        "};\n"
    )
    return name, source
