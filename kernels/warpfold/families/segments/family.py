"""Segments and groups, as the call path sees them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import ALL_DTYPES, FLOAT64, DType, real
from warpfold.families.indexing.literals import literal_as_array
from warpfold.families.segments import numpy_path
from warpfold.families.segments.problem import OPERANDS, Problem, Request, check_offsets, check_picks, pose
from warpfold.family import Choice, Family, Identity, Op, Operand, Views
from warpfold.variant import Grammar, Variant
from warpfold.view import View

_SOFTMAX_CODE = 48  # as for a softmax over axes


class Segments(Family[Request, Problem]):
    dtypes = ALL_DTYPES
    reports_faults = True

    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        return [Operand(name, optional=i > 1) for i, name in enumerate(OPERANDS[request.function])]

    def check(self, request: Request, inputs: Views) -> Problem:
        return pose(request, *inputs)

    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        return problem.results if isinstance(problem.request.op, tuple) else problem.results[0]

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        """Kernels find all of a call's results at one offset."""
        if spec and len({out.element_strides("out") for out in outs}) > 1:
            return None
        return problem._replace(results=outs, writes_callers_array=True)

    def works_in_place(self, problem: Problem, result: int) -> bool:
        return problem.normalises

    def from_literal(self, request: Request, name: str, literal: Any, first_dtype: DType) -> np.ndarray:
        if name == "weights":
            return literal_as_array(literal, "values", FLOAT64).astype(real(first_dtype))
        return literal_as_array(literal, name, first_dtype)

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        from warpfold.families.segments.planner import choose  # the NumPy path never needs it

        return choose(problem, spec, pinned)

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        return numpy_path.prepare(problem)

    def raises(self, problem: Problem) -> bool:
        return problem.raises

    def raise_fault(self, problem: Problem, fetch: Callable[[int], np.ndarray]) -> None:
        cuts = fetch(1)
        if problem.offsets is None:
            check_picks(problem, cuts)
            return
        check_offsets(problem, cuts)
        if problem.picks:
            check_picks(problem, fetch(2)[int(cuts[0]) : int(cuts[-1])], int(cuts[0]))

    def grammar(self) -> Grammar:
        from warpfold.families.segments.planner import GRAMMAR

        return GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        operation = problem.operation
        name, code = ("softmax", _SOFTMAX_CODE) if problem.normalises else (operation.name, operation.op_code)
        outputs = tuple(result.dtype for result in problem.results)
        family = "segment" if problem.offsets else "group"
        return Identity(family, name, code, problem.x.dtype, operation.accumulator_dtype, outputs)

    def describe(self, problem: Problem) -> dict[str, str]:
        from warpfold.families.segments.layout import INPUT, Layout

        layout, x, identity = Layout(problem), problem.x, self.identity(problem)
        extras = ", through an index" * bool(problem.offsets and problem.picks) + ", weighted" * bool(problem.weights)
        return {
            "problem": f"{identity.op} by {identity.family} of {x.dtype} {x.shape} along axis {problem.axis}{extras}",
            "mode": problem.request.mode,
            "items": f"{problem.items} (stride {layout.item_stride}) in {problem.sets} {identity.family}s",
            "columns": layout.columns.describe(INPUT),
        }


SEGMENTS = Segments()
OPS = {function: Op(function, SEGMENTS, partial(Request, function)) for function in OPERANDS}
