"""The plan behind a function call."""

from collections.abc import Callable
from typing import Any

from warpfold.backends.adoption import adopt_all, check_literal, is_literal
from warpfold.backends.base import Array
from warpfold.backends.lists import members
from warpfold.backends.locate import LOCATORS
from warpfold.call import checked_outs, invocation_of, out_operands
from warpfold.families.indexing.plans import IndexingPlan
from warpfold.families.reductions.plans import ReducePlan, ReduceToPlan, TracePlan
from warpfold.family import Operand
from warpfold.plan import Plan

# By the first part of the SKU, the plans that have a `run` of their own.
_PLANS: dict[str, type[Plan]] = {
    "reduce": ReducePlan,
    "reduce_to": ReduceToPlan,
    "trace": TracePlan,
    "index": IndexingPlan,
}


def plan_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The plan that `function(*args, **kwargs)` would use. Nothing is run."""
    op, settings, inputs, out = invocation_of(function, *args, **kwargs)
    request = op.request(*settings)
    operands = op.family.operands(request, len(inputs))
    first, device = _view_and_device(operands[0], inputs[0])

    def view_of(operand: Operand, array: Array) -> Any:
        if is_literal(array):
            check_literal(array, operand.name)
            array = op.family.from_literal(request, operand.name, array, first.dtype)
        return None if array is None and operand.optional else _view_and_device(operand, array)[0]

    views = (first, *map(view_of, operands[1:], inputs[1:]))
    problem, outs = op.family.checked(request, views), None
    if out is not None:
        given = out if type(out) is tuple else (out,)
        outs = checked_outs(
            op.family.outputs(problem), tuple(map(view_of, out_operands(type(out), len(given)), given)), type(out)
        )
    return _PLANS.get(op.family.identity(problem).family, Plan)._from_call(op, settings, views, device, outs)


def _view_and_device(operand: Operand, array: Array) -> tuple[Any, str]:
    if operand.is_list:
        views, devices = zip(*map(_view_and_device, members(operand, len(array)), array), strict=True)
        return views, devices[0]
    signature = LOCATORS[type(array)](array)[1]
    if not signature or signature[0] is None:
        return _view_and_device(operand, adopt_all([operand], [array])[0])
    backend = signature[0]
    return backend.view(signature, operand.name), "cpu" if backend.target.backend == "numpy" else backend.target.backend
