"""Calling a function as warpfold's function of an op is called. Ours and the user's go the same way."""

from collections.abc import Callable
from functools import partial
from typing import Any

from warpfold_bench.devices import Device
from warpfold_bench.impls.call import Call, as_results
from warpfold_bench.impls.user import load_instruction
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.ops import is_user_fold

_SCATTER_REDUCTIONS = {"sum": "add", "prod": "product"}


def axis_argument(case: Case) -> int | tuple[int, ...] | None:
    """As a person would write it."""
    if len(case.axes) == 1:
        return case.axes[0]
    return None if len(case.axes) == len(case.shape) else case.axes


def op_argument(case: Case) -> Any:
    """What `wf.reduce` and the plans take: a name, an instruction, or a tuple of them."""
    ops = tuple(load_instruction(fold) if is_user_fold(fold) else fold for fold in case.operation.folds)
    return ops if len(ops) > 1 else ops[0]


def scatter_reduction(case: Case) -> str:
    (fold,) = case.operation.folds or ("none",)
    return _SCATTER_REDUCTIONS.get(fold, fold.removeprefix("bitwise_"))


def index_argument(case: Case, operands: Operands) -> Any:
    return operands.indices if case.operation.function == "index_put" and case.axes else operands.indices[0]


def with_arguments(function: Callable[..., Any], case: Case, operands: Operands) -> "partial[Any]":
    """Options that the case leaves at their defaults are not passed, so a user's function need not take them."""
    op, x = case.operation, operands.x
    if op.family == "trace":
        return partial(function, x)
    if op.family == "reduce_to":
        return partial(function, x, case.target, op=op.folds[0])
    if op.family == "reduce":
        return partial(function, x, *([op_argument(case)] if op.function == "reduce" else []), axis=axis_argument(case))
    options: dict[str, Any] = {} if op.function == "index_put" else {"axis": case.axes[0]}
    if op.folds and op.function == "scatter":
        options["reduction"] = scatter_reduction(case)
    if op.folds and op.function == "index_put":
        options["accumulate"] = True
    if case.mode != "raise":
        options["mode"] = case.mode
    if case.deterministic:
        options["deterministic"] = True
    return partial(function, x, index_argument(case, operands), *([operands.src] * (op.family == "write")), **options)


def arrays_for(case: Case, stored: Operands, device: Device, *, tensors: bool) -> Operands:
    if not tensors:
        return stored.viewed(case, device.xp)
    from warpfold_bench.impls.tensors import as_tensors

    return as_tensors(case, stored, device)


def plain_call(run: Callable[[], Any], case: Case, stored: Operands, device: Device, *, tensors: bool = False) -> Call:
    """For a `run` that works on the shared buffers. The result of a write is its destination, whatever it returns."""
    writes = case.operation.family == "write"

    def peak_bytes() -> int | None:
        if not tensors:
            return device.peak_bytes(run)
        from warpfold_bench.impls import tensors as bridge

        return bridge.peak_bytes(run, device)

    def results(returned: Any) -> list[Any]:
        return [stored.viewed(case, device.xp).x] if writes else as_results(returned, device)

    return Call(run, results, peak_bytes, reuses_output=writes)
