"""The group reductions that are scatters, which the indexing family then plans or computes."""

from warpfold.dtypes import DTYPES, FLOAT64, FLOATS, INTEGERS
from warpfold.families.indexing import problem as indexing
from warpfold.families.segments.problem import Problem
from warpfold.view import View

_EXACT = ("max", "min", "bitwise_and", "bitwise_or", "bitwise_xor")


def as_scatter(problem: Problem) -> indexing.Problem | None:
    """A scatter into a result that is filled as for empty groups."""
    instruction, *others = problem.operation.instructions
    name, dtype = instruction.name, problem.x.dtype
    # A scatter of float64 can overflow on the way, and its mean of integers is an integer.
    may_round = dtype in FLOATS and dtype != FLOAT64
    serves = (
        (name in _EXACT and dtype in DTYPES)
        or (name == "sum" and dtype in INTEGERS)
        or (name in ("sum", "mean") and may_round)
    )
    if others or instruction.blockwise is None or not serves:
        return None
    # Integers have one zero, so a sum can start from the fill, and needs no count.
    includes_fill = name == "sum" and dtype in INTEGERS and not problem.fills[0]
    return scatter_of(problem, problem.results[0], problem.x, problem.axis, name, includes_fill)


def scatter_of(
    problem: Problem, table: View, values: View, axis: int, reduction: str = "sum", include_self: bool = True
) -> indexing.Problem:
    assert problem.picks is not None
    request = indexing.Request("index_add", axis, problem.request.mode, False, reduction, include_self=include_self)
    request = request._replace(deterministic=problem.request.deterministic)
    return indexing.pose(request, table, (problem.picks,), values)._replace(writes_callers_array=False)
