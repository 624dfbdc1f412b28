"""Reductions, as the call path sees them."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import ALL_DTYPES, DType, is_inexact, real
from warpfold.families.reductions import numpy_path
from warpfold.families.reductions.layout import INPUT, layout_of
from warpfold.families.reductions.problem import Average, Problem, Reduce, ReduceTo, Trace, Vecdot
from warpfold.family import NOTHING_TO_DO, Choice, Family, Identity, Op, Operand, Views
from warpfold.map import operand_dtype
from warpfold.variant import Grammar, Variant
from warpfold.view import View

Request = Reduce | ReduceTo | Trace | Vecdot | Average


class Reductions(Family[Request, Problem]):
    dtypes = ALL_DTYPES

    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        return tuple(map(Operand, request.names(count - request.is_masked) + ("where",) * request.is_masked))

    def check(self, request: Request, inputs: Views) -> Problem:
        return request.pose(*inputs)

    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        views = tuple(View.dense(problem.result_shape, dtype) for dtype in problem.operation.output_dtypes)
        return views if problem.gives_tuple else views[0]

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        if spec is None:
            return problem
        strides, *others = {out.element_strides("out") for out in outs}  # a kernel has one set for all of its outputs
        return None if others else problem._replace(output_strides=strides)

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        from warpfold.families.reductions.planner import choose  # the NumPy path never needs it

        return choose(layout_of(problem), spec, pinned) if prod(problem.result_shape) else NOTHING_TO_DO

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        return numpy_path.prepare(problem)

    def from_literal(self, request: Request, name: str, literal: Any, first_dtype: DType) -> np.ndarray:
        """Python's floats take the precision in which the first array is worked."""
        array = np.asarray(literal)
        return array.astype(operand_dtype(array.dtype, real(first_dtype))) if is_inexact(array.dtype) else array

    def grammar(self) -> Grammar:
        from warpfold.families.reductions.planner import GRAMMAR

        return GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        operation = problem.operation
        return Identity(
            problem.family, *problem.op, problem.input.dtype, operation.accumulator_dtype, operation.output_dtypes
        )

    def describe(self, problem: Problem) -> dict[str, str]:
        x = problem.input
        lines = {"problem": f"{problem.op[0]} of {x.dtype} {x.shape} to {problem.result_shape}"}
        if prod(problem.result_shape):
            layout = layout_of(problem)
            written = prod(problem.result_shape) * sum(dtype.itemsize for dtype in problem.operation.output_dtypes)
            repeats = f", each repeated {layout.repeats} times" if layout.repeats > 1 else ""
            read = sum(view.distinct_bytes for view in problem.inputs)
            lines |= {
                "kept": layout.kept.describe(INPUT),
                "reduced": layout.reduced.describe(INPUT) + repeats,
                "bytes": f"{read:,} read, {written:,} written; {64 if layout.wide else 32}-bit offsets",
            }
        return lines


REDUCTIONS = Reductions()
REDUCE = Op("reduce", REDUCTIONS, Reduce)
REDUCE_TO = Op("reduce_to", REDUCTIONS, ReduceTo)
TRACE = Op("trace", REDUCTIONS, Trace)
VECDOT = Op("vecdot", REDUCTIONS, Vecdot)
AVERAGE = Op("average", REDUCTIONS, Average)
