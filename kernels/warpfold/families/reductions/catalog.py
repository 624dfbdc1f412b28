"""The built-in instructions: one row an op."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from warpfold.blocks import Tile, Tiling
from warpfold.dtypes import (
    BOOL,
    COMPLEXES,
    CUDA_NAMES,
    DTYPES,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    UINT64,
    DType,
    converted,
    is_complex,
    is_float,
    is_inexact,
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
    "average": 19,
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

    settings.setdefault("defined_when_empty", True)
    instruction = Instruction(
        name,
        struct=full_struct,
        source=source,
        reference=lambda rows: _reference(instruction, blockwise, rows),
        blockwise=blockwise,
        op_code=_OP_CODES[name],
        **settings,
    )
    return instruction


@np.errstate(all="ignore")
def _reference(instruction: Instruction, blockwise: Callable[[Tile], Any], rows: np.ndarray) -> np.ndarray:
    tile = Tile(rows, Tiling(rows.shape, (1,), [max(size, 1) for size in rows.shape]), instruction.parameter)
    return converted(blockwise(tile), instruction.output_type(rows.dtype)).reshape(len(rows))


def _by_parts(of_reals: Instruction, join: str) -> Instruction:
    """Adds the complex dtypes: it reduces their two parts apart, and joins the results as `Join` in parts.cuh says."""

    def setting(name: str, of_part: Callable[[Any, DType], Any]) -> Callable[[DType], Any]:
        own = getattr(of_reals, name)
        return lambda dtype: of_part(for_dtype(own, real(dtype)), dtype) if is_complex(dtype) else for_dtype(own, dtype)

    def struct(of_part: str, dtype: DType) -> str:
        return "ByParts<{}, Join::{}>".format(re.sub(r"\bT\b", CUDA_NAMES[real(dtype)], of_part), join)

    def pair(part: Any, dtype: DType) -> Any:
        return None if part is None else complex(part, part)

    blockwise = partial(numpy_ops.by_parts, of_reals=of_reals.blockwise, join=join)
    instruction: Instruction = replace(
        of_reals,
        dtypes=DTYPES + COMPLEXES,
        struct=setting("struct", struct),
        source=setting("source", lambda source, _: f'#include "instructions/parts.cuh"\n{source}'),
        output_dtype=setting("output_dtype", lambda output, dtype: dtype if join == "COMPLEX" else output),
        accumulator_dtype=setting("accumulator_dtype", lambda accumulator, _: accumulator),
        accumulator_size=setting("accumulator_size", lambda size, _: 2 * size),
        null_input=setting("null_input", pair),
        filler=of_reals.filler and setting("filler", pair),
        blockwise=blockwise,
        reference=lambda rows: _reference(instruction, blockwise, rows),
    )
    return instruction


def _zero(dtype: DType) -> Any:
    """The one that leaves a sum of −0 as it is."""
    return -0.0 if is_float(dtype) else 0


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
        is_extreme=op.compares,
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
    ("prod", True): _Arithmetic(
        "product", "FloatProduct<T, {accumulator}, {output}>", lambda dtype: max(16, 2 * dtype.itemsize)
    ),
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
        return dtype if is_inexact(dtype) else UINT64 if dtype.kind == "u" else INT64

    @cache
    def accumulator(dtype: DType) -> DType:
        if is_complex(dtype):
            return dtype
        if is_float(output(dtype)):
            return FLOAT64 if FLOAT64 in (dtype, output(dtype)) else FLOAT32
        return INT64 if output(dtype).itemsize == 8 else _UINT32

    def form(dtype: DType) -> _Arithmetic:
        return _ARITHMETIC[name, is_inexact(output(dtype))]

    def blockwise(tile: Tile) -> Any:
        working = accumulator(tile.dtype)
        return on_floats(tile, working) if is_inexact(working) else numpy_ops.integer_arithmetic(tile, op)

    instruction = _built_in(
        name,
        lambda dtype: form(dtype).header,
        lambda dtype: form(dtype).struct,
        blockwise,
        lambda dtype: None if is_inexact(output(dtype)) else _operator(op)(accumulator(dtype)),
        output_dtype=output,
        accumulator_dtype=accumulator,
        accumulator_size=lambda dtype: form(dtype).accumulator_bytes(accumulator(dtype)) // accumulator(dtype).itemsize,
        null_input=_zero if name == "sum" else op.identity,
        dtypes=DTYPES + COMPLEXES if name == "prod" and requested is None else DTYPES,
    )
    return _by_parts(instruction, "COMPLEX") if name == "sum" and requested is None else instruction


def _statistic(
    name: str, header: PerDtype[str], struct: PerDtype[str], blockwise: Callable[[Tile], Any], **settings: Any
) -> Instruction:
    def output(dtype: DType) -> DType:
        return dtype if is_float(dtype) else FLOAT64

    return _built_in(name, header, struct, blockwise, output_dtype=output, accumulator_dtype=real, **settings)


@lru_cache(maxsize=256)
def variance(name: str, correction: float) -> Instruction:
    takes_root = name == "std"
    struct = f"Variance<T, {str(takes_root).lower()}>"
    blockwise = partial(numpy_ops.variance, takes_root=takes_root)
    of_reals = _statistic(name, "variance", struct, blockwise, accumulator_size=6, parameter=correction, filler=_zero)
    return _by_parts(of_reals, "HYPOT" if takes_root else "SUM")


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
        filler=op.identity,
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
        dtypes=DTYPES + COMPLEXES,
    )


def _magnitude(dtype: DType) -> DType:
    return unsigned(dtype.itemsize) if dtype.kind == "i" else dtype


def _finite_identity(op: ReductionOp, dtype: DType) -> Any:
    """Where reduce_to's max and min start from, when there is nothing to reduce."""
    return np.nan_to_num(op.identity(dtype)) if dtype in (FLOAT32, FLOAT64) else op.identity(dtype)


_ROWS = (
    arithmetic("sum"),
    _by_parts(_statistic("mean", "sums", "Mean<T>", numpy_ops.mean, accumulator_size=3, filler=_zero), "COMPLEX"),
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
        is_extreme=True,
    ),
    variance("var", 1.0),
    variance("std", 1.0),
    _by_parts(_statistic("norm2", "sums", "Norm2<T>", numpy_ops.norm2, accumulator_size=3, null_input=0), "HYPOT"),
    _statistic(
        "logsumexp",
        lambda dtype: "byte_logsumexp" if dtype.itemsize == 1 else "logsumexp",
        lambda dtype: "ByteLogSumExp<T>" if dtype.itemsize == 1 else "LogSumExp<T>",
        numpy_ops.logsumexp,
        accumulator_size=3,
        null_input=lambda dtype: -np.inf if is_float(dtype) else None,
        filler=ReductionOp.MAX.identity,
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
        dtypes=DTYPES + COMPLEXES,
    ),
    _combined("bitwise_and", ReductionOp.AND),
    _combined("bitwise_or", ReductionOp.OR),
    _combined("bitwise_xor", ReductionOp.XOR),
)

INSTRUCTIONS: dict[str, Instruction] = {instruction.name: instruction for instruction in _ROWS}
OP_NAMES = (*INSTRUCTIONS, "trace")

# It reads each value's weight from the map before it, so `average` alone can use it.
_SUM = INSTRUCTIONS["sum"]
WEIGHTED = replace(
    _SUM,
    name="average",
    op_code=_OP_CODES["average"],
    dtypes=FLOATS + COMPLEXES,
    struct=lambda dtype: f"Weighted<{for_dtype(_SUM.struct, dtype)}>",
    source=lambda dtype: f'#include "instructions/parts.cuh"\n{for_dtype(_SUM.source, dtype)}',
    accumulator_size=lambda dtype: 2 * for_dtype(_SUM.accumulator_size, dtype),
    blockwise=partial(numpy_ops.weighted, total=_SUM.blockwise),
)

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

# With 32-bit counts these keep exact sums of integers: the widest such integer, and the accumulator, in bytes.
# Squares of 16 bits are exact too, but their 64-bit terms take the registers that the accumulator would save.
_EXACT_SUMS = {"mean": (4, 8), "norm2": (1, 8), "var": (1, 16), "std": (1, 16)}
_DECAYS_BYTES, _BYTE_POWERS_BYTES = 42 * 16 * 8, 256 * 8  # BatchDecays, in decays.cuh


def _looks_up_bytes(instruction: Instruction, dtype: DType) -> bool:
    return instruction is INSTRUCTIONS["logsumexp"] and dtype.itemsize == 1


def table_bytes(instruction: Instruction, dtype: DType) -> int:
    """The shared memory that it takes in a kernel that calls `fill_tables`."""
    looks_up = instruction is INSTRUCTIONS["logsumexp"] and dtype.kind in "iu"
    return looks_up * (_DECAYS_BYTES + _BYTE_POWERS_BYTES * (dtype.itemsize == 1))


def accumulator_bytes(instruction: Instruction, dtype: DType, index_bytes: int) -> int:
    if _looks_up_bytes(instruction, dtype):
        return index_bytes if dtype == BOOL else 16
    widest, size = _EXACT_SUMS.get(instruction.name, (0, 0))
    is_exact = instruction.blockwise is not None and dtype.kind in "iub" and dtype.itemsize <= widest
    return size if is_exact and index_bytes == 4 else instruction.accumulator_bytes(dtype, index_bytes)
