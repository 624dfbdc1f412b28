"""Tests an Instruction's laws on the emulator. It needs a C++ compiler, and no GPU."""

from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from warpfold.backends.base import runner
from warpfold.backends.emulated import EMULATOR
from warpfold.dtypes import BOOL, FLOAT64, DType, checked_dtype, is_float
from warpfold.families.reductions.instruction import Instruction, for_dtype
from warpfold.families.reductions.launch import reduction_launch
from warpfold.families.reductions.layout import Layout
from warpfold.families.reductions.operation import Operation
from warpfold.program import Program
from warpfold.space import Axis, Space

# In the order of `ways`, in laws.cuh: how the values were reduced, and what is then at fault.
_LAWS = (
    "taken one at a time, the struct disagrees with the reference",
    "reduce gives another result in batches than one value at a time",
    "reduce depends on the order of the values",
    "null_accumulator changes an accumulator when fused from the left",
    "null_accumulator changes an accumulator when fused from the right",
    "fuse_accumulators of two parts does not give the whole",
    "fuse_accumulators is not commutative",
    "fuse_accumulators is not associative",
    "decided was true while a later value still changed the output",
    "null_input changes an accumulator",
)
_TRIALS, _NULL_INPUTS = 64, 4
_LENGTHS = (1, 2, 3, 7, 21)


def check_instruction(
    instruction: Instruction, dtypes: Iterable[Any] | None = None, *, tolerance: float | None = None, seed: int = 0
) -> None:
    """Raises AssertionError, naming the law and showing the values, if the instruction breaks one.

    It tries every dtype that the instruction admits, unless `dtypes` names some. Floating-point outputs may be off
    by `tolerance` times the larger of 1 and their size; by default, a few hundred roundings of the accumulator.
    """
    rng = np.random.default_rng(seed)
    for given in instruction.dtypes if dtypes is None else dtypes:
        dtype = checked_dtype(given, "dtypes")
        operation, null_input = Operation((instruction,), dtype), for_dtype(instruction.null_input, dtype)
        laws = _LAWS if null_input is not None else _LAWS[:-1]
        for rows in _sample_rows(rng, dtype, with_empty=instruction.defined_when_empty):
            with np.errstate(all="ignore"):
                wanted = instruction.reference_result(rows)
            for law, got in zip(laws, _reduce_every_way(operation, rows, null_input or 0), strict=False):
                wrong = np.flatnonzero(~_agree(got, wanted, operation, tolerance))
                if len(wrong):
                    row = wrong[0]
                    raise AssertionError(
                        f"{instruction.name} on {dtype}: {law}.\n"
                        f"  values    {rows[row].tolist()}\n  reference {wanted[row]}\n  struct    {got[row]}"
                    )


def _sample_rows(rng: "np.random.Generator", dtype: DType, with_empty: bool) -> Iterator[np.ndarray]:
    """Spread values, ties of either sign, and rows of one sign, where a null of 0 would show."""
    for length in (*_LENGTHS, 0) if with_empty else _LENGTHS:
        spread = rng.standard_normal((_TRIALS, length)) * (1 if is_float(dtype) else 30)
        for values in (spread, rng.integers(-2, 3, spread.shape), np.abs(spread) + 1, -np.abs(spread) - 1):
            yield values > 0 if dtype == BOOL else (np.abs(values) if dtype.kind == "u" else values).astype(dtype)


def _reduce_every_way(operation: Operation, rows: np.ndarray, null_input: Any) -> np.ndarray:
    padded = np.concatenate([rows, np.full((len(rows), _NULL_INPUTS), null_input, rows.dtype)], axis=1)
    layout = Layout(operation, Space.of((), 2), Space.of([Axis(rows.shape[1], (1, 1))], 2), 1, 0, wide=False)
    launch = reduction_launch("laws", layout, {}, {"trials": _TRIALS}, grid=(1, 1), threads=_TRIALS, per_sm=1)
    results: np.ndarray = EMULATOR.temporary((len(_LAWS), _TRIALS), operation.output_dtypes[0])
    runner(EMULATOR, Program((launch,)))((padded.ctypes.data, results.ctypes.data), None)
    return results


def _agree(got: np.ndarray, wanted: np.ndarray, operation: Operation, tolerance: float | None) -> np.ndarray:
    if not is_float(got.dtype):
        return np.asarray(got == wanted)
    if tolerance is None:
        accumulator = operation.accumulator_dtype if is_float(operation.accumulator_dtype) else FLOAT64
        tolerance = 256 * float(ml_dtypes.finfo(accumulator).eps) + float(ml_dtypes.finfo(got.dtype).eps)
    return np.asarray(np.isclose(got.astype(FLOAT64), wanted.astype(FLOAT64), tolerance, tolerance, equal_nan=True))
