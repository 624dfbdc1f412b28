"""From a name or a case to its op, built in or the user's."""

from warpfold_bench import workloads
from warpfold_bench.impls.user import load
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.op import Op
from warpfold_bench.workloads.yours.declaration import Workload
from warpfold_bench.workloads.yours.op import UsersOp


def op_of(case: Case) -> Op:
    if case.workload:
        return find_op(case.op)
    op: Op = workloads.op_named(case.op)
    return op


def find_op(name: str) -> Op:
    """Runs any file that the name holds. Raises `UsageError` if that, or the name, makes no op."""
    if ":" in name and "+" not in name and isinstance(declared := load(name), Workload):
        return UsersOp(name, declared)
    op: Op = workloads.op_named(name)
    op.validate()
    return op
