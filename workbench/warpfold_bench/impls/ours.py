"""warpfold, through each of its interfaces."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import warpfold as wf
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.plain import arguments_for, form_runnable, plain_runnable
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, ESTIMATE, variant_of
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import Arguments, LibraryOp, Staged

Value = TypeVar("Value")


def bind(impl: str, case: Case, stored: Operands, device: Device) -> Runnable:
    op = op_of(case)
    if not isinstance(op, LibraryOp):
        raise Unsupported(f"warpfold does not have {op.name}")
    if impl != EMULATOR_IMPL and device.info.kind != "emulator":
        return _bind(impl, op, case, stored, device)
    bound = _emulated(partial(_bind, impl, op, case, stored, device))
    return replace(bound, run=partial(_emulated, bound.run), reload=partial(_emulated, bound.reload), timed=False)


def _emulated(action: Callable[[], Value]) -> Value:
    with wf.emulating():
        return action()


def _bind(impl: str, op: LibraryOp, case: Case, stored: Operands, device: Device) -> Runnable:
    if impl == "warpfold-plan" or variant_of(impl):
        where = None if device.info.kind == ESTIMATE else device.info.kind  # a traced plan runs where its arrays are
        return _bind_plan(op.plan(case, device=where, variant=variant_of(impl)), op, case, stored, device)
    tensors = impl == "warpfold-torch"
    arguments = arguments_for(stored, device, tensors=tensors)
    run = op.ours(case, wf, arguments)
    if impl == "warpfold-out" and (
        isinstance(run, Staged) or "out" not in inspect.signature(run.func).parameters or not stored.returns
    ):
        raise Unsupported(f"{op.name} has no out=" if stored.returns else f"{op.function} always writes in place")
    if isinstance(run, Staged):
        steps = _steps(run, arguments)
        plan = steps[0].plan if len(steps) == 1 else None
        return replace(form_runnable(run, arguments, stored, device, tensors=tensors), plan=plan)
    plan = wf.plan_of(run.func, *run.args, **run.keywords)
    if impl == "warpfold-out":
        return _into(run(), run, plan, stored, device)
    return replace(plain_runnable(run, stored, device, tensors=tensors), plan=plan)


def _bind_plan(plan: Any, op: LibraryOp, case: Case, stored: Operands, device: Device) -> Runnable:
    workspace = None if device.info.kind == ESTIMATE else device.xp.zeros(plan.workspace_size, "uint8")
    arguments = stored.viewed(device.xp)
    if isinstance(staged := op.ours(case, wf, arguments), Staged):
        return _bind_staged_plan(partial(plan.run, workspace=workspace), staged, plan, stored, device)
    run = partial(plan.run, *op.plan_arguments(case, arguments), workspace=workspace)
    if not stored.returns:
        return replace(plain_runnable(run, stored, device), plan=plan)
    bound = _into(run(), run, plan, stored, device)
    shapes = [*(stored.layouts[name].shape for name in stored.written), *(each.shape for each in op.results(case))]

    def outputs(returned: Any) -> list[Any]:
        """Plans keep reduced axes at size 1."""
        return [item.reshape(shape) for item, shape in zip(bound.outputs(returned), shapes, strict=True)]

    return replace(bound, outputs=outputs)


def _bind_staged_plan(run: Callable[..., Any], staged: Staged, plan: Any, stored: Operands, device: Device) -> Runnable:
    arrays: list[Any] = []

    def reload() -> None:
        (step,) = _steps(staged, stored.viewed(device.xp))
        arrays[:] = step.arrays

    reload()
    held = partial(lambda **out: run(*arrays, **out))
    return replace(_into(held(), held, plan, stored, device), reload=reload)


def _steps(staged: Staged, arguments: Arguments) -> list[Any]:
    """The library calls of its timed part, whose arrays hold what the other part has really prepared."""
    return wf.steps_of(staged.run, staged.prepare(*arguments.values()), *arguments.values())


def _into(out: Any, run: "partial[Any]", plan: Any, stored: Operands, device: Device) -> Runnable:
    """Runs with `out=`, an earlier result, and judges what is in it, whatever comes back."""
    outs = tuple(map(device.xp.asarray, out)) if isinstance(out, tuple) else device.xp.asarray(out)
    bound = plain_runnable(partial(run, out=outs), stored, device)
    return replace(bound, outputs=lambda _: bound.outputs(outs), reuses_output=True, plan=plan)
