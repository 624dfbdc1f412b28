"""The warpfold plan of a case, made without its arrays."""

from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import LibraryOp


def plan_for(case: Case, device: str | None = None, variant: str | None = None) -> Any:
    """`device` is as plans take it: None, `cuda`, `cpu`, `emulator`, or an architecture such as `h100`."""
    op = op_of(case)
    if not isinstance(op, LibraryOp):
        raise UsageError("warpfold has no plan for a workload of your own")
    return op.plan(case, device=device, variant=variant)
