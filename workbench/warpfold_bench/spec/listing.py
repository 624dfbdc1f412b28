"""A sweep's cases in words, for `--dry-run`."""

from collections.abc import Iterator

from rich.filesize import decimal

from warpfold_bench.spec.sweep import Sweep
from warpfold_bench.spec.traffic import memory_bytes, needed_bytes


def list_cases(sweep: Sweep) -> Iterator[str]:
    yield f"{'moves':>10}  {'needs':>10}  case"
    largest = 0
    for case in sweep.cases:
        memory = memory_bytes(case)
        largest = max(largest, memory)
        name = f"  ({case.name})" if case.name else ""
        yield f"{decimal(needed_bytes(case)):>10}  {decimal(memory):>10}  {case.label}{name}"
    yield from sweep.notes
    yield (
        f"{len(sweep.cases):,} case(s), by {', '.join(sweep.impls)}. "
        f"The largest needs about {decimal(largest)}, its check included."
    )
