"""One implementation of one case under the profiler or, failing that, under the clock."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console, RenderableType

from warpfold import ARCHITECTURES
from warpfold_bench.devices.detect import has_nvidia_gpu, open_estimated
from warpfold_bench.engine.runner import run_sweep
from warpfold_bench.errors import UsageError
from warpfold_bench.estimate.cases import estimate_case
from warpfold_bench.impls.user import describe
from warpfold_bench.profiling.attributes import Kernel, plan_case, read_timing
from warpfold_bench.profiling.ncu import CountersUnavailable, ProfileFailed, collect_counters
from warpfold_bench.profiling.target import target_command
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import IMPLS, role_of, variant_of
from warpfold_bench.spec.sweep import Settings, make_sweep
from warpfold_bench.spec.traffic import needed_bytes
from warpfold_bench.store import Header, Row, read_run
from warpfold_bench.store.frame import to_frame
from warpfold_bench.views.details import row_facts
from warpfold_bench.views.estimate import estimate_report
from warpfold_bench.views.kernels import counters_report, kernel_facts
from warpfold_bench.views.terminal import STYLES, facts, heading, print_blocks, text


def print_profile(console: Console, case: Case, impl: str, settings: Settings) -> bool:
    """False if the implementation or the profiler failed."""
    console.print(heading(f"{impl}: {case.label}"), end="\n\n")
    if settings.estimate:
        return _print_estimate(console, case, impl, settings)
    devices = IMPLS[impl].devices if impl in IMPLS else ("cuda", "cpu")
    if settings.device in ("cpu", "emulator") or "cuda" not in devices:
        obstacle = "Nsight Compute sees only what runs on a GPU."
    else:
        device = "cuda" if settings.device == "auto" else settings.device
        try:
            counters = collect_counters(target_command(case, impl, device, settings.seed))
            # Only running a workload's reference tells the size of its outputs.
            needed = case.workload and _measure(case, impl, device, settings.seed)[1].bytes
            print_blocks(console, counters_report(counters, needed or needed_bytes(case)))
            return True
        except CountersUnavailable as error:
            obstacle = str(error)
        except ProfileFailed as error:
            if has_nvidia_gpu():
                console.print(text(str(error), STYLES["bad"]))
                return False
            obstacle = "Nsight Compute needs an NVIDIA GPU, and none was found."
    console.print(text(obstacle, STYLES["warning"]), end="\n\n")
    if settings.device == "auto" and "cpu" not in devices and not has_nvidia_gpu():
        console.print(text(f"Nor can {impl} be timed: it runs only on a GPU, and none was found."))
        return False
    header, row = _measure(case, impl, settings.device if "cuda" in devices else "cpu", settings.seed)
    print_blocks(console, _without_counters(header, row))
    return not row.fails_run


def _print_estimate(console: Console, case: Case, impl: str, settings: Settings) -> bool:
    open_estimated(settings.estimate)
    try:
        estimate = estimate_case(case, impl, settings.estimate, settings.seed)
    except UsageError:
        raise
    except Exception as error:
        console.print(text(describe(error), STYLES["bad"]))
        return False
    print_blocks(console, estimate_report(estimate, ARCHITECTURES[settings.estimate]))
    return True


def _measure(case: Case, impl: str, device: str, seed: int) -> tuple[Header, Row]:
    with tempfile.TemporaryDirectory(prefix="warpfold-profile-") as folder:
        (path,) = run_sweep(make_sweep(case, impl=impl, device=device, seed=seed), out=Path(folder))
        header, rows = read_run(path)
    return header, next(row for row in rows if row.impl == impl)


def _without_counters(header: Header, row: Row) -> Iterator[RenderableType]:
    on_gpu = header.device.kind == "cuda"
    yield row_facts(header, to_frame(header, [row]).iloc[0].to_dict())
    kernels: list[Kernel] = []
    if role_of(row.impl) == "ours":
        planned = plan_case(row.case, None, variant_of(row.impl))
        try:
            kernels = planned.kernels()
        except ImportError as error:
            yield text(f"Registers and shared memory are unknown. {error}")
        if kernels:
            yield facts([("built for", kernels[0].gpu.name + ("" if on_gpu else ", not run")), *kernel_facts(kernels)])
    if on_gpu:
        yield text(read_timing(row, kernels), STYLES["warning"])
