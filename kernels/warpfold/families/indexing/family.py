"""Gathers and scatters, as the call path sees them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import ALL_DTYPES, DType
from warpfold.families.indexing import numpy_path
from warpfold.families.indexing.literals import literal_as_array
from warpfold.families.indexing.problem import OP_CODES, Problem, Request, in_parts, pose, reduction_of
from warpfold.family import Access, Choice, Family, Identity, Op, Operand, Views
from warpfold.variant import Grammar, Variant
from warpfold.view import View


class Indexing(Family[Request, Problem]):
    """The inputs are the table, the indices and, for a write, the values. A read's values are its result."""

    reports_faults, dtypes = True, ALL_DTYPES

    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        table, indices, values = request.argument_names(count - 1 - (not request.reads))
        if request.reads:
            return [*map(Operand, (table, *indices))]
        return [Operand(table, Access.UPDATE), *map(Operand, (*indices, values))]

    def check(self, request: Request, inputs: Views) -> Problem:
        if request.reads:
            return pose(request, inputs[0], inputs[1:], None)
        return pose(request, inputs[0], inputs[1:-1], inputs[-1])

    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        return problem.values if problem.request.reads else ()

    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        return problem._replace(values=outs[0], writes_callers_array=True)

    def from_literal(self, request: Request, name: str, literal: Any, first_dtype: DType) -> np.ndarray:
        op = None if request.reads else reduction_of(request)
        return literal_as_array(literal, name, first_dtype, saturates=bool(op and op.compares))

    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        from warpfold.families.indexing.planner import choose  # the NumPy path never needs it

        return choose(in_parts(problem), spec, pinned)

    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        compute = numpy_path.prepare(parts := in_parts(problem))
        if parts is not problem:
            return lambda inputs, results: compute(inputs[0].real, inputs[1:-1], inputs[-1].real)
        if problem.request.reads:
            return lambda inputs, results: compute(inputs[0], inputs[1:], results[0])
        return lambda inputs, results: compute(inputs[0], inputs[1:-1], inputs[-1])

    def raises(self, problem: Problem) -> bool:
        return problem.raises

    def raise_fault(self, problem: Problem, fetch: Callable[[int], np.ndarray]) -> None:
        numpy_path.check_indices(problem, [fetch(1 + k) for k in range(len(problem.indices))])

    def grammar(self) -> Grammar:
        from warpfold.families.indexing.planner import GRAMMAR

        return GRAMMAR

    def identity(self, problem: Problem) -> Identity:
        function, dtype = problem.request.function, problem.table.dtype
        op = None if problem.request.reads else reduction_of(problem.request)
        is_implied = op is None or (function == "index_add" and str(op) == "sum")
        name = function if is_implied else f"{function}_{'mean' if problem.request.averages else op}"
        return Identity("index", name, OP_CODES[function], dtype, in_parts(problem).accumulator_dtype, (dtype,))

    def describe(self, problem: Problem) -> dict[str, str]:
        from warpfold.families.indexing.layout import TABLE, VALUES, Layout

        layout, table = Layout(in_parts(problem)), problem.table
        indices = " and ".join(f"{index.dtype} {index.shape}" for index in problem.given_indices)
        index_bytes = problem.index_count * sum(index.dtype.itemsize for index in problem.indices)
        value_bytes = layout.item_count * problem.values.dtype.itemsize
        return {
            "problem": f"{self.identity(problem).op} on {table.dtype} {table.shape} at {indices}",
            "mode": problem.request.mode,
            "batch": layout.space(layout.batch, order_by=TABLE).describe(TABLE),
            "slots": layout.slots.describe(0),
            "row": layout.space(layout.row, order_by=TABLE).describe(TABLE),
            "updates": layout.space(layout.updates).describe(VALUES),
            "bytes": f"{index_bytes:,} of indices, {value_bytes:,} of values; {8 * layout.index_bytes}-bit offsets",
        }


INDEXING = Indexing()
OPS = {function: Op(function, INDEXING, partial(Request, function)) for function in OP_CODES}
