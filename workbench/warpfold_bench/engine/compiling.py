"""Filling the kernel caches on every core, while nothing is being timed.

CuPy compiles each kernel at its first use, and the oracle uses dozens an op. The only way to have them compiled ahead
is to rehearse. Whatever fails here fails again when its case is measured, and is reported there.
"""

import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from typing import Any

from warpfold_bench.check.checker import expect
from warpfold_bench.devices import Device
from warpfold_bench.engine.protocol import Job
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.impls.registry import bind, form_names
from warpfold_bench.spec.case import Case, is_data_file
from warpfold_bench.spec.impls import role_of, variant_of
from warpfold_bench.spec.traffic import shrink
from warpfold_bench.workloads.lookup import op_of

_REHEARSAL_BYTES = 2**20
_MAX_THREADS = 16  # each may hold a case's arrays


def compile_ahead(jobs: Sequence[Job], device: Device, still_working: Callable[[], None]) -> None:
    rehearsed = [job for job in jobs if _can_rehearse(job.case)]
    checks = list({_structure(job.case): job.case for job in rehearsed}.values())
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads, initializer=device.xp.cuda.Device().use) as pool:
        first = [pool.submit(_rehearse_check, case, device) for case in checks[:1]]
        tasks = [pool.submit(_rehearse_cupy, job.case, device) for job in rehearsed if "cupy" in job.impls]
        tasks += [pool.submit(plan.compile) for plan in _distinct_plans(jobs)]
        wait(first)  # or every thread would compile the kernels that all checks share
        tasks += [pool.submit(_rehearse_check, case, device) for case in checks[1:]]
        for _ in as_completed(tasks):
            still_working()
    device.synchronize()


def _distinct_plans(jobs: Sequence[Job]) -> list[Any]:
    plans = {}
    for case, variant in {
        (job.case, variant_of(impl)) for job in jobs for impl in job.impls if role_of(impl) == "ours"
    }:
        with contextlib.suppress(Exception):
            plan = plan_for(case, "cuda", variant)
            plans[plan.source] = plan
    return list(plans.values())


def _can_rehearse(case: Case) -> bool:
    """A file's values cannot be shrunk, and a user's reference need not be safe in threads."""
    return not is_data_file(case.values) and not case.is_users


def _structure(case: Case) -> tuple[object, ...]:
    """Cases that agree in this are checked by much the same kernels."""
    return case.op, case.dtype, len(case.shape), case.axes, case.view, case.values, case.draw, case.mode, case.params


def _rehearse_check(case: Case, device: Device) -> None:
    small = shrink(case, _REHEARSAL_BYTES)
    for expected in expect(small, op_of(small).make(small, device, 0), device):
        expected.judge(expected.poison.reshape(expected.shape))


def _rehearse_cupy(case: Case, device: Device) -> None:
    op = op_of(case)
    if not op.compiles_by_size:
        case = shrink(case, _REHEARSAL_BYTES)
    operands = op.make(case, device, 0)
    for form in form_names("cupy", case, device):
        bind("cupy", case, operands, device, form=form).run()
