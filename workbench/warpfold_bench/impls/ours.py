"""warpfold, through each of its interfaces."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import warpfold as wf
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.functions import arrays_for, index_argument, plain_call, with_arguments
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, variant_of
from warpfold_bench.spec.traffic import output_shape

Result = TypeVar("Result")


def bind(impl: str, case: Case, stored: Operands, device: Device) -> Call:
    if impl != EMULATOR_IMPL and device.info.kind != "emulator":
        return _bind(impl, case, stored, device)
    call = _emulated(partial(_bind, impl, case, stored, device))
    return replace(call, run=partial(_emulated, call.run), timed=False)


def _emulated(action: Callable[[], Result]) -> Result:
    with wf.emulating():
        return action()


def _bind(impl: str, case: Case, stored: Operands, device: Device) -> Call:
    if impl == "warpfold-plan" or variant_of(impl):
        return _bind_plan(plan_for(case, device.info.kind, variant_of(impl)), case, stored, device)
    tensors = impl == "warpfold-torch"
    run = with_arguments(getattr(wf, case.operation.function), case, arrays_for(case, stored, device, tensors=tensors))
    plan = wf.plan_of(run.func, *run.args, **run.keywords)
    if impl != "warpfold-out":
        return replace(plain_call(run, case, stored, device, tensors=tensors), plan=plan)
    if case.operation.family == "write":
        raise Unsupported(f"{case.operation.function} always writes in place")
    return _into(run(), run, plan, case, stored, device)


def _bind_plan(plan: Any, case: Case, stored: Operands, device: Device) -> Call:
    operands = stored.viewed(case, device.xp)
    index = [index_argument(case, operands)] if case.operation.is_indexing else []
    workspace = device.xp.zeros(plan.workspace_size, "uint8")
    if case.operation.family == "write":
        run = partial(plan.run, operands.x, *index, operands.src, workspace=workspace)
        return replace(plain_call(run, case, stored, device), plan=plan)
    run = partial(plan.run, operands.x, *index, workspace=workspace)
    call = _into(run(), run, plan, case, stored, device)
    # Plans keep reduced axes at size 1.
    return replace(call, results=lambda returned: [item.reshape(output_shape(case)) for item in call.results(returned)])


def _into(out: Any, run: "partial[Any]", plan: Any, case: Case, stored: Operands, device: Device) -> Call:
    """Runs with `out=`, an earlier result, and judges what is in it, whatever comes back."""
    outs = tuple(map(device.xp.asarray, out)) if isinstance(out, tuple) else device.xp.asarray(out)
    call = plain_call(partial(run, out=outs), case, stored, device)
    return replace(call, results=lambda _: call.results(outs), reuses_output=True, plan=plan)
