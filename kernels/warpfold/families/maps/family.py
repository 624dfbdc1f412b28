"""Instructions followed by maps, as the call path sees them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.families.maps import numpy_path
from warpfold.families.maps.layout import layout_of
from warpfold.families.maps.stage import Arrays, Problem, name_of
from warpfold.family import Choice, Family, Identity, Operand, Views
from warpfold.variant import Grammar, Variant
from warpfold.view import View


class Request(Protocol):
    def operands(self) -> Sequence[Operand]: ...

    def pose(self, inputs: Arrays) -> Problem:
        """`inputs` are those that are present, by name."""


class Maps(Family[Request, Problem]):
    reports_faults = True

    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        return request.operands()

    def check(self, request: Request, inputs: Views) -> Problem:
        return request.pose({one.name: view for one, view in zip(request.operands(), inputs, strict=True) if view})

    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        views = tuple(problem.results.values())
        return views if problem.gives_tuple else views[0]

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        return problem._replace(results=dict(zip(problem.results, outs, strict=True)))

    def works_in_place(self, problem: Problem, result: int) -> bool:
        """Each element is read before it is written, by the one thread. A result for each set gives no such order.
        Nor does a second map: a compiler that is told of no overlap may put off its loads."""
        stage, *later = problem.stages
        if later or stage.shape == stage.set_shape or any(one.summed for one in stage.outputs):
            return False
        return [one.array for one in stage.outputs if not one.per_set] == [list(problem.results)[result]]

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        from warpfold.families.maps.planner import choose  # the NumPy path never needs it

        return choose(problem, spec, pinned)

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        return numpy_path.prepare(problem)

    def raises(self, problem: Problem) -> bool:
        return problem.raise_fault is not None

    def raise_fault(self, problem: Problem, fetch: Callable[[int], np.ndarray]) -> None:
        assert problem.raise_fault
        problem.raise_fault(lambda name: fetch(list(problem.inputs).index(name)))

    def grammar(self) -> Grammar:
        from warpfold.families.maps.planner import GRAMMAR

        return GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        first, results = next(iter(problem.inputs.values())), tuple(one.dtype for one in problem.results.values())
        return Identity("map", problem.name, problem.op_code, first.dtype, problem.stages[0].working, results)

    def describe(self, problem: Problem) -> dict[str, str]:
        stage, arrays = problem.stages[0], problem.arrays
        inputs = ", ".join(f"{name} {view.dtype} {view.shape}" for name, view in problem.inputs.items())
        layout = layout_of(arrays, stage)
        read, written = (
            sum(one.size * one.dtype.itemsize for one in some.values()) for some in (problem.inputs, problem.results)
        )
        return {
            "problem": f"{problem.name} of {inputs}",
            "kept": layout.sets.describe(layout.lead),
            "reduced": layout.reduced.describe(layout.lead),
            "steps": " then ".join(
                filter(
                    None,
                    [
                        ", ".join(one.instruction.name for one in stage.statistics),
                        ", ".join(name_of(one.formula) for one in stage.outputs),
                    ],
                )
            ),
            "bytes": f"{read:,} read, {written:,} written; {64 if layout.wide else 32}-bit offsets",
        }


MAPS = Maps()
