"""The built-in instructions: one row an op."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from warpfold.blocks import Tile, Tiling
from warpfold.dtypes import (
    BOOL,
    CUDA_NAMES,
    FLOAT32,
    FLOAT64,
    INT64,
    INTEGERS,
    UINT64,
    DType,
    converted,
    is_float,
    real,
    unsigned,
    widened,
)
from warpfold.families.reductions import numpy_ops
from warpfold.families.reductions.instruction import Instruction, PerDtype, for_dtype
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp, operator_struct

_OP_CODES = {kind.name.lower(): kind.value for kind in ReduceKind} | {
    "max_abs": 15,
    "bitwise_and": 16,
    "bitwise_or": 17,
    "bitwise_xor": 18,
}
_UINT32: DType = np.dtype(np.uint32)


def _built_in(
    name: str,
    header: PerDtype[str],
    struct: PerDtype[str],
    blockwise: Callable[[Tile], Any],
    operator: Callable[[DType], tuple[str, str] | None] = lambda dtype: None,
    **settings: Any,
) -> Instruction:
    """In `struct`, {operator} is the struct that `operator` generates, and {accumulator} and {output} are types."""

    def full_struct(dtype: DType) -> str:
        return for_dtype(struct, dtype).format(
            operator=(operator(dtype) or ("",))[0],
            accumulator=CUDA_NAMES[instruction.accumulator_type(dtype)],
            output=CUDA_NAMES[instruction.output_type(dtype)],
        )

    def source(dtype: DType) -> str:
        generated = operator(dtype)
        guarded = "#ifndef HAS_{0}\n#define HAS_{0}\n{1}#endif".format(*generated) if generated else ""
        return f'#include "instructions/{for_dtype(header, dtype)}.cuh"\n{guarded}'

    def reference(rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            results = blockwise(
                Tile(rows, Tiling(rows.shape, (1,), [max(size, 1) for size in rows.shape]), instruction.parameter)
            )
            return converted(results, instruction.output_type(rows.dtype)).reshape(len(rows))

    settings.setdefault("defined_when_empty", True)
    instruction = Instruction(
        name,
        struct=full_struct,
        source=source,
        reference=reference,
        blockwise=blockwise,
        op_code=_OP_CODES[name],
        **settings,
    )
    return instruction


def _operator(op: ReductionOp, identity: Callable[[DType], Any] | None = None) -> Callable[[DType], tuple[str, str]]:
    return lambda dtype: operator_struct(op, widened(dtype), (identity or op.identity)(dtype))


def _combined(
    name: str, op: ReductionOp, identity: Callable[[DType], Any] | None = None, **settings: Any
) -> Instruction:
    start = cache(identity or op.identity)
    return _built_in(
        name,
        "exact",
        "Combined<T, {operator}, T>",
        lambda tile: numpy_ops.combined(tile, op, start(tile.dtype)),
        _operator(op, start),
        null_input=start,
        **settings,
        **({"dtypes": (*INTEGERS, BOOL)} if op.is_bitwise else {}),
    )


class _Arithmetic(NamedTuple):
    header: str
    struct: str
    accumulator_bytes: Callable[[DType], int]  # from the accumulator's dtype


# By the op, and whether the result is a float.
_ARITHMETIC = {
    ("sum", True): _Arithmetic("sums", "FloatSum<T, {accumulator}, {output}>", lambda dtype: 2 * dtype.itemsize),
    ("prod", True): _Arithmetic("product", "FloatProduct<T, {accumulator}, {output}>", lambda dtype: 16),
    ("sum", False): _Arithmetic("exact", "IntegerSum<T, {operator}, {output}>", lambda dtype: dtype.itemsize),
    ("prod", False): _Arithmetic("exact", "Combined<T, {operator}, {output}>", lambda dtype: dtype.itemsize),
}


@cache
def arithmetic(name: str, requested: DType | None = None) -> Instruction:
    """sum or prod, with the result dtype that was `requested`, if one was."""
    if requested is not None and requested == BOOL:  # NumPy's booleans add by OR and multiply by AND
        return _seek(name, sought=name == "sum")
    op, on_floats = (
        (ReductionOp.SUM, numpy_ops.float_sum) if name == "sum" else (ReductionOp.PRODUCT, numpy_ops.float_product)
    )

    def output(dtype: DType) -> DType:
        if requested is not None:
            return requested
        return dtype if is_float(dtype) else UINT64 if dtype.kind == "u" else INT64

    @cache
    def accumulator(dtype: DType) -> DType:
        if is_float(output(dtype)):
            return FLOAT64 if FLOAT64 in (dtype, output(dtype)) else FLOAT32
        return INT64 if output(dtype).itemsize == 8 else _UINT32

    def form(dtype: DType) -> _Arithmetic:
        return _ARITHMETIC[name, is_float(output(dtype))]

    def blockwise(tile: Tile) -> Any:
        working = accumulator(tile.dtype)
        return on_floats(tile, working) if working.kind == "f" else numpy_ops.integer_arithmetic(tile, op)

    return _built_in(
        name,
        lambda dtype: form(dtype).header,
        lambda dtype: form(dtype).struct,
        blockwise,
        lambda dtype: None if is_float(output(dtype)) else _operator(op)(accumulator(dtype)),
        output_dtype=output,
        accumulator_dtype=accumulator,
        accumulator_size=lambda dtype: form(dtype).accumulator_bytes(accumulator(dtype)) // accumulator(dtype).itemsize,
        null_input=op.identity,
    )


def _statistic(name: str, header: str, struct: str, blockwise: Callable[[Tile], Any], **settings: Any) -> Instruction:
    def output(dtype: DType) -> DType:
        return dtype if is_float(dtype) else FLOAT64

    return _built_in(name, header, struct, blockwise, output_dtype=output, accumulator_dtype=real, **settings)


@lru_cache(maxsize=256)
def variance(name: str, correction: float) -> Instruction:
    takes_root = name == "std"
    struct = f"Variance<T, {str(takes_root).lower()}>"
    blockwise = partial(numpy_ops.variance, takes_root=takes_root)
    return _statistic(name, "variance", struct, blockwise, accumulator_size=6, parameter=correction)


def _arg_extreme(name: str, op: ReductionOp) -> Instruction:
    return _built_in(
        name,
        "exact",
        "ArgExtreme<T, {operator}>",
        partial(numpy_ops.arg_extreme, op=op),
        _operator(op),
        output_dtype=INT64,
        needs_coordinates=True,
        keeps_first=True,
        defined_when_empty=False,
    )


def _seek(name: str, sought: bool) -> Instruction:
    return _built_in(
        name,
        "truth",
        f"Seek<T, {str(sought).lower()}>",
        partial(numpy_ops.seek, sought=sought),
        output_dtype=BOOL,
        accumulator_dtype=_UINT32,
        null_input=not sought,
        stops_early=True,
    )


def _magnitude(dtype: DType) -> DType:
    return unsigned(dtype.itemsize) if dtype.kind == "i" else dtype


def _finite_identity(op: ReductionOp, dtype: DType) -> Any:
    """Where reduce_to's max and min start from, when there is nothing to reduce."""
    return np.nan_to_num(op.identity(dtype)) if dtype in (FLOAT32, FLOAT64) else op.identity(dtype)


_ROWS = (
    arithmetic("sum"),
    _statistic("mean", "sums", "Mean<T>", numpy_ops.mean, accumulator_size=3),
    arithmetic("prod"),
    _combined("max", ReductionOp.MAX, defined_when_empty=False),
    _combined("min", ReductionOp.MIN, defined_when_empty=False),
    _built_in(
        "max_abs",
        "exact",
        "MaxAbs<T, {operator}, {output}>",
        numpy_ops.max_abs,
        lambda dtype: operator_struct(ReductionOp.MAX, widened(_magnitude(dtype)), 0),
        output_dtype=_magnitude,
        accumulator_dtype=lambda dtype: widened(_magnitude(dtype)),
        null_input=0,
        defined_when_empty=False,
    ),
    variance("var", 1.0),
    variance("std", 1.0),
    _statistic("norm2", "sums", "Norm2<T>", numpy_ops.norm2, accumulator_size=3, null_input=0),
    _statistic(
        "logsumexp",
        "logsumexp",
        "LogSumExp<T>",
        numpy_ops.logsumexp,
        accumulator_size=3,
        null_input=lambda dtype: -np.inf if is_float(dtype) else None,
    ),
    _arg_extreme("argmax", ReductionOp.MAX),
    _arg_extreme("argmin", ReductionOp.MIN),
    _seek("any", sought=True),
    _seek("all", sought=False),
    _built_in(
        "count_nonzero",
        "truth",
        "CountNonzero<T>",
        numpy_ops.count_nonzero,
        output_dtype=INT64,
        accumulator_dtype=INT64,
        null_input=0,
    ),
    _combined("bitwise_and", ReductionOp.AND),
    _combined("bitwise_or", ReductionOp.OR),
    _combined("bitwise_xor", ReductionOp.XOR),
)

INSTRUCTIONS: dict[str, Instruction] = {instruction.name: instruction for instruction in _ROWS}
OP_NAMES = (*INSTRUCTIONS, "trace")

# A ReductionOp has an identity, so its max and min are defined on an empty set.
OF_REDUCTION_OP = {
    ReductionOp.SUM: INSTRUCTIONS["sum"],
    ReductionOp.PRODUCT: INSTRUCTIONS["prod"],
    ReductionOp.MAX: _combined("max", ReductionOp.MAX),
    ReductionOp.MIN: _combined("min", ReductionOp.MIN),
    **{op: INSTRUCTIONS[f"bitwise_{op}"] for op in ReductionOp if op.is_bitwise},
}
OF_EMPTY_REDUCE_TO = {
    ReduceToOp.SUM: INSTRUCTIONS["sum"],
    ReduceToOp.PROD: INSTRUCTIONS["prod"],
    ReduceToOp.MAX: _combined("max", ReductionOp.MAX, partial(_finite_identity, ReductionOp.MAX)),
    ReduceToOp.MIN: _combined("min", ReductionOp.MIN, partial(_finite_identity, ReductionOp.MIN)),
}

# An op that can read its result from another's accumulator, and those others.
READS_FROM = {"mean": ("var", "std"), "var": ("std",), "max": ("argmax",), "min": ("argmin",)}
