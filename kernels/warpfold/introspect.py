"""The plan behind a function call."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from warpfold.backends.adoption import adopt_all, check_literal, is_literal
from warpfold.backends.base import Array
from warpfold.backends.lists import members
from warpfold.backends.locate import LOCATORS
from warpfold.call import Invocation, checked_outs, intercepted, invocation_of, out_operands
from warpfold.families.indexing.plans import IndexingPlan
from warpfold.families.reductions.plans import ReducePlan, ReduceToPlan, TracePlan
from warpfold.family import Operand
from warpfold.plan import Plan
from warpfold.view import View

# By the first part of the SKU, the plans that have a `run` of their own.
_PLANS: dict[str, type[Plan]] = {
    "reduce": ReducePlan,
    "reduce_to": ReduceToPlan,
    "trace": TracePlan,
    "index": IndexingPlan,
}


def plan_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The plan that `function(*args, **kwargs)` would use. Nothing is run."""
    return _plan(invocation_of(function, *args, **kwargs))


class Step(NamedTuple):
    plan: Any
    arrays: tuple[Array, ...]  # what `plan.run` takes, for a plain `Plan`


def steps_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Step]:
    """Each call that `function`, such as a pullback, makes of warpfold. None is run, and their results hold zeros."""
    steps = []

    def record(invocation: Invocation) -> Any:
        plan = _plan(invocation)
        steps.append(Step(plan, tuple(array for array in invocation.inputs if array is not None)))
        outputs = plan._family.outputs(plan._problem)
        if invocation.out is not None or not outputs:
            return invocation.inputs[0] if invocation.out is None else invocation.out
        return _stand_in(outputs) if isinstance(outputs, View) else tuple(map(_stand_in, outputs))

    intercepted(partial(function, *args, **kwargs), record)
    return steps


def _stand_in(view: View) -> Array:
    from warpfold.emulator.sass.lazy import lazy_array

    memory = lazy_array((view.size,), view.dtype)
    return np.ndarray(view.shape, view.dtype, memory.base, strides=view.strides)


def _plan(invocation: Invocation) -> Any:
    op, settings, inputs, out = invocation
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
