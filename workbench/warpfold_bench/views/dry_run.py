"""A sweep's cases in words, for `--dry-run`."""

from collections.abc import Iterator

from warpfold_bench.oplog.coverage import Coverage
from warpfold_bench.spec.sweep import Sweep
from warpfold_bench.spec.traffic import memory_bytes, needed_bytes
from warpfold_bench.views.formats import count, size


def list_cases(sweep: Sweep) -> Iterator[str]:
    yield f"{'Moves':>10}  {'Needs':>10}  Case"
    largest = 0
    for case in sweep.cases:
        memory = memory_bytes(case)
        largest = max(largest, memory)
        remarks = ", ".join(filter(None, [case.name, count(case.calls, "call") if case.calls else ""]))
        name = f"  ({remarks})" if remarks else ""
        yield f"{size(needed_bytes(case)):>10}  {size(memory):>10}  {case.label}{name}"
    for each in Coverage.of(sweep.keys["coverage"]).passed_over if "coverage" in sweep.keys else ():
        yield f"Passed over {count(each.calls, 'call')} of {each.op}, {size(each.bytes)}: {each.reason}."
    yield from sweep.notes
    yield f"{count(len(sweep.cases), 'case')}. The largest needs about {size(largest)}, its check included."
    yield f"Implementations: {', '.join(sweep.impls)}."
