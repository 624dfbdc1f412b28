"""A reduction of many arrays, with its arguments checked."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import checked_flag
from warpfold.dtypes import DType, checked_dtype, is_float, is_inexact, widened
from warpfold.families.reductions.binding import Formula, bind
from warpfold.families.reductions.operation import Operation, operation_of
from warpfold.families.reductions.problem import instructions_for
from warpfold.view import Shape, View


class Problem(NamedTuple):
    operation: Operation
    arrays: tuple[View, ...]
    combines: bool
    gives_tuple: bool
    output_step: int = 1  # in elements

    @property
    def result_shape(self) -> Shape:
        return () if self.combines else (len(self.arrays),)


class ReduceMany(NamedTuple):
    op: Any
    combine: Any
    dtype: Any
    correction: Any

    def pose(self, arrays: tuple[View, ...]) -> Problem:
        requested = None if self.dtype is None else checked_dtype(self.dtype, "dtype")
        common = _common({view.dtype for view in arrays})
        plain, _ = bind(instructions_for(self.op, self.correction), (common,), Formula(("arrays",)), requested)
        operation = operation_of(plain.instructions, plain.dtype, stored=plain.output_dtypes, may_be_empty=True)
        return Problem(operation, arrays, checked_flag(self.combine, "combine"), isinstance(self.op, tuple))


def _common(dtypes: set[DType]) -> DType:
    """NumPy's promotion, with narrow floats of different kinds taken as float32."""
    if len(dtypes) == 1:
        return dtypes.pop()
    wide = (widened(dtype) if is_float(dtype) else dtype for dtype in dtypes)
    return reduce(np.promote_types, sorted(wide, key=is_inexact))
