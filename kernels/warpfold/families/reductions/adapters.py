"""Fits any instruction to dropped values and to empty sets. The structs are in instructions/adapters.cuh."""

from typing import Any

import numpy as np

from warpfold.dtypes import CUDA_NAMES, DType, is_inexact
from warpfold.families.reductions.instruction import Instruction, for_dtype


def result_of_nothing(instruction: Instruction, dtype: DType) -> np.ndarray | None:
    """What a set left with no value gives, as a 0-d array; None if the instruction is defined there itself."""
    if instruction.defined_when_empty:
        return None
    output, null_input = instruction.output_type(dtype), for_dtype(instruction.null_input, dtype)
    if is_inexact(output):
        return np.array(np.nan, output)
    if instruction.needs_coordinates:
        return np.array(-1).astype(output)
    if null_input is None:
        return np.zeros((), output)
    return instruction.reference_result(np.full((1, 1), null_input, dtype)).reshape(())


def or_else(struct: str, result: np.ndarray | None) -> str:
    """The struct, made to give `result` where `context.count` is 0."""
    return struct if result is None else f"OrElse<{struct}, {_literal(result, result.dtype)}>"


def dropping(struct: str, instruction: Instruction, dtype: DType) -> str:
    """The struct, made to leave out the values for which `at.keeps` is false."""
    filler = instruction.filler_for(dtype)
    return f"OneByOne<{struct}>" if filler is None else f"Filled<{struct}, {_literal(filler, dtype)}>"


def _literal(value: Any, dtype: DType) -> str:
    words = np.frombuffer(np.asarray(value).astype(dtype).tobytes().ljust(8, b"\0"), np.uint64)
    return f"Literal<{CUDA_NAMES[dtype]}, {', '.join(f'{word:#x}' for word in words)}>"
