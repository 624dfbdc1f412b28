"""Top-k, as the call path sees it."""

from collections.abc import Callable, Sequence
from typing import Any

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import INT64
from warpfold.families.topk import numpy_path
from warpfold.families.topk.layout import INPUT, Layout
from warpfold.families.topk.problem import Problem, Request, pose, without_repeated_rows
from warpfold.family import NOTHING_TO_DO, Choice, Family, Identity, Op, Operand, Views
from warpfold.variant import Grammar, Variant
from warpfold.view import View


class TopK(Family[Request, Problem]):
    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        return (Operand("x"),)

    def check(self, request: Request, inputs: Views) -> Problem:
        return pose(request, *inputs)

    def outputs(self, problem: Problem) -> tuple[View, ...]:
        return problem.values, problem.indices

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem:
        return problem._replace(values=outs[0], indices=outs[1])

    def without_repeats(self, problem: Problem) -> Problem:
        return without_repeated_rows(problem)

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        from warpfold.families.topk.planner import choose  # the NumPy path never needs it

        return choose(Layout.of(problem), spec, pinned) if problem.values.size else NOTHING_TO_DO

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        compute = numpy_path.prepare(problem)
        return lambda inputs, results: compute(inputs[0], *results)

    def grammar(self) -> Grammar:
        from warpfold.families.topk.planner import GRAMMAR

        return GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        dtype = problem.x.dtype
        name = "largest" if problem.largest else "smallest"
        return Identity("topk", name, int(not problem.largest), dtype, dtype, (dtype, INT64))

    def describe(self, problem: Problem) -> dict[str, str]:
        x = problem.x
        lines = {
            "problem": f"the {problem.k} {self.identity(problem).op} of {x.dtype} {x.shape} along axis {problem.axis}"
        }
        if problem.values.size:
            layout = Layout.of(problem)
            read, written = x.size * x.dtype.itemsize, problem.values.size * (x.dtype.itemsize + INT64.itemsize)
            lines |= {
                "rows": layout.rows.describe(INPUT),
                "along": f"{layout.length} (stride {layout.step})",
                "bytes": f"{read:,} read, {written:,} written; {8 * layout.key_bytes}-bit keys",
            }
        return lines


TOPK = Op("topk", TopK(), Request)
