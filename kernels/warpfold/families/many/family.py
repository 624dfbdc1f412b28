"""Reductions of many arrays, as the call path sees them."""

from collections.abc import Callable, Sequence
from typing import Any

from warpfold.architectures import DeviceSpec
from warpfold.families.many import numpy_path, planner
from warpfold.families.many.problem import Problem, ReduceMany
from warpfold.family import Choice, Family, Identity, Op, Operand, Views
from warpfold.variant import Grammar, Variant
from warpfold.view import View


class ManyReductions(Family[ReduceMany, Problem]):
    def operands(self, request: ReduceMany, count: int) -> Sequence[Operand]:
        return (Operand("arrays", is_list=True),)

    def check(self, request: ReduceMany, inputs: Views) -> Problem:
        return request.pose(*inputs)

    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        views = tuple(View.dense(problem.result_shape, dtype) for dtype in problem.operation.output_dtypes)
        return views if problem.gives_tuple else views[0]

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        if spec is None or problem.combines:
            return problem
        (step,), *others = {out.element_strides("out") for out in outs}
        return None if others else problem._replace(output_step=step)

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        return planner.choose(problem, spec, pinned)

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        return numpy_path.prepare(problem)

    def grammar(self) -> Grammar:
        return planner.GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        operation = problem.operation
        dtypes = (problem.arrays[0].dtype, operation.accumulator_dtype, operation.output_dtypes)
        return Identity("reduce_many", operation.name, operation.op_code, *dtypes)

    def describe(self, problem: Problem) -> dict[str, str]:
        arrays = problem.arrays
        dtypes = ", ".join(dict.fromkeys(view.dtype.name for view in arrays))
        return {
            "problem": f"{problem.operation.name} of {len(arrays):,} arrays of {dtypes} to {problem.result_shape}",
            "bytes": f"{sum(view.distinct_bytes for view in arrays):,} read",
        }


REDUCE_MANY = Op("reduce_many", ManyReductions(), ReduceMany)
