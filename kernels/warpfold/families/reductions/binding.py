"""Binds ops to a call's arrays: the types of the values and of the results, and the map that makes the values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from warpfold.dtypes import FLOAT32, FLOAT64, DType, is_complex, is_float, is_fp8, is_inexact
from warpfold.families.reductions import catalog
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import Operation, operation_of
from warpfold.families.reductions.source import Source
from warpfold.map import Map, operand_dtype, working_dtype


class Formula(NamedTuple):
    """What a call does to its arrays before it reduces them."""

    names: tuple[str, ...] = ("x",)  # of the arrays, without the mask
    before: Map | None = None
    is_masked: bool = False
    weight: Map | None = None
    as_floats: bool = False


@lru_cache(maxsize=1024)
def bind(
    instructions: tuple[Instruction, ...], dtypes: tuple[DType, ...], formula: Formula, requested: DType | None
) -> tuple[Operation, Source | None]:
    """`dtypes` are the arrays'. There is no source if the values are simply the elements of the only one."""
    before, arrays = formula.before, dtypes[: len(formula.names)]
    value, keep = (None if before.is_identity else before, before.keep) if before else (None, None)
    drops = formula.is_masked or keep is not None
    # The mean of integers is a float64, whatever they are weighted by.
    working = (
        FLOAT64
        if formula.weight and not is_inexact(arrays[0])
        else working_dtype([*arrays, *filter(None, [requested])])
    )
    # The values are reduced as `taken`, and the results are those of an array of `nominal`.
    taken, nominal = _types_of_map(value, arrays, working, formula.as_floats) if value else (arrays[0], arrays[0])
    if requested is not None:
        instructions = tuple(_asked_for(one, taken, requested) for one in instructions)
    is_widened = (
        is_fp8(taken)
        or (drops and all(one.blockwise for one in instructions))  # a float is quicker to replace than a half
        or (requested is not None and any(one.output_type(taken) != requested for one in instructions))
    )
    if is_widened and is_inexact(taken):
        taken = operand_dtype(taken, working)
    for one in instructions:
        if taken not in one.dtypes:
            raise TypeError(f"{'before' if value else formula.names[0]}: {one.name} is not defined for {taken}")
    stored = _stored(instructions, taken, nominal, requested)
    operation = operation_of(instructions, taken, drops, stored)
    if len(dtypes) == 1 and taken == dtypes[0] and not value and not drops:
        return operation, None
    names = formula.names + ("where",) * formula.is_masked
    settings = (value, keep, formula.weight, formula.is_masked, formula.as_floats)
    return operation, Source(names, dtypes, taken, working, *settings)


def _types_of_map(formula: Map, arrays: Sequence[DType], working: DType, as_floats: bool) -> tuple[DType, DType]:
    """A formula's values are of the kind that NumPy gives; floats are worked out in the working type."""
    dtype = formula.dtype
    if dtype is None:
        given = (working if as_floats and not is_inexact(one) else operand_dtype(one, working) for one in arrays)
        dtype = formula.dtype_given(given)
        floats = set(filter(is_inexact, arrays))
        if is_inexact(dtype) and (floats or as_floats):
            dtype = operand_dtype(dtype, working)
            # Halves of one kind give that kind. A formula's values may well be beyond fp8's range.
            if dtype == FLOAT32 and len(floats) == 1 and (own := floats.pop()).itemsize == 2:
                return dtype, own
    return operand_dtype(dtype, working_dtype([dtype, working])) if is_inexact(dtype) else dtype, dtype


def _asked_for(instruction: Instruction, taken: DType, requested: DType) -> Instruction:
    """Sums and products of real numbers can give any real type themselves."""
    if is_fp8(requested):
        raise TypeError(f"dtype: a result cannot be rounded to {requested}; ask for float16 or wider")
    if instruction not in (catalog.INSTRUCTIONS["sum"], catalog.INSTRUCTIONS["prod"]) or is_complex(taken):
        return instruction
    return catalog.arithmetic(instruction.name, np.finfo(requested).dtype if is_complex(requested) else requested)


def _stored(
    instructions: tuple[Instruction, ...], taken: DType, nominal: DType, requested: DType | None
) -> tuple[DType, ...]:
    def by_default(one: Instruction) -> DType:
        if nominal in one.dtypes:
            return one.output_type(nominal)
        return nominal if is_fp8(nominal) and one.is_extreme else one.output_type(taken)

    defaults = tuple(map(by_default, instructions))
    if requested is None:
        return defaults
    for one, dtype in zip(instructions, defaults, strict=True):
        if (is_complex(dtype) and not is_complex(requested)) or (is_float(dtype) and not is_inexact(requested)):
            raise TypeError(f"dtype: {one.name} of {nominal} gives {dtype}, which {requested} cannot hold")
    stored = tuple(requested if is_inexact(dtype) else dtype for dtype in defaults)
    if requested not in stored:
        raise TypeError(f"dtype: {instructions[0].name} of {nominal} gives {defaults[0]}; only a float can be changed")
    return stored
