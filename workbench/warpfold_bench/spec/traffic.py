"""The bytes that a case moves and holds, before its arrays exist."""

from warpfold_bench.spec.case import Case, Impossible, is_data_file
from warpfold_bench.spec.expand import complete
from warpfold_bench.spec.views import explicit_strides
from warpfold_bench.workloads.lookup import op_of


def needed_bytes(case: Case) -> int:
    return op_of(case).sizes(case).needed


def sector_bytes(case: Case) -> int:
    return op_of(case).sizes(case).sectors


def array_bytes(case: Case) -> int:
    return op_of(case).sizes(case).arrays


def memory_bytes(case: Case) -> int:
    return op_of(case).sizes(case).memory


def shrink(case: Case, limit: int) -> Case:
    """Halves the case until its arrays fit, or it can be halved no more. A file's values, or strides, fix its size."""
    op = op_of(case)
    while op.sizes(case).arrays > limit and not is_data_file(case.values) and not explicit_strides(case.view):
        try:
            smaller = complete(op.halved(case), op)
        except Impossible:
            break
        if smaller == case:
            break
        case = smaller
    return case
