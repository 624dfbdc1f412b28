"""What `explain` and `profile` print."""

import math
from collections.abc import Iterator

from rich.console import Group, RenderableType

from warpfold_bench.profiling.attributes import Kernel, Planned
from warpfold_bench.profiling.counters import STALLS, KernelCounters
from warpfold_bench.profiling.diagnosis import diagnose
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.traffic import sector_bytes
from warpfold_bench.views import formats
from warpfold_bench.views.terminal import STYLES, facts, heading, text

_TOP_STALLS, _LEAST_STALL_SHARE = 3, 0.02
_NO_DRAM_COUNTERS = (
    "This chip has no DRAM counters, so bytes are counted at L2, and a kernel at the limit of memory is not recognised "
    "as that. `warpfold sweep` gives its share of the ceiling."
)


def explanation(case: Case, planned: Planned, estimate: str = "") -> Group:
    plan, gpu = planned.plan, planned.gpu
    lines = []
    if gpu:
        where = f"{gpu.name}, {gpu.arch}, {gpu.sm_count} SMs"
        lines.append(("device", f"{where} ({planned.note})" if planned.note else where))
    for line in plan.explain().splitlines():
        label, _, value = line.partition(" ")
        lines.append((label, value.strip()))
    repeats = "the same bits on every run" if plan.precision.deterministic else "bits may differ from run to run"
    lines.append(("numerics", f"accumulates in {plan.precision.accumulator_dtype}; {repeats}"))
    if gpu:
        moved, speed = sector_bytes(case), gpu.peak_bytes_per_second
        rate = f"{formats.figure(speed / 1e9)} GB/s"
        least = formats.duration(moved / speed * 1e6)
        lines.append(("data sheet", f"{least}: {formats.size(moved)} at {rate}, which no kernel reaches"))
    try:
        lines += kernel_facts(planned.kernels())
    except ImportError as error:
        lines.append(("kernel", f"registers and shared memory are unknown. {error}"))
    if estimate:
        lines.append(("estimate", estimate))
    if len(plan.variants) > 1:
        lines.append(("others", f"`warpfold tune` tries {formats.count(len(plan.variants) - 1, 'more candidate')}"))
    return Group(heading(case.label), facts(lines))


def kernel_facts(kernels: list[Kernel]) -> Iterator[tuple[str, str]]:
    """Each kernel once, with what differs between its launches, such as the passes of a sort."""
    builds: dict[str, dict[str, list[str]]] = {}
    for kernel in kernels:
        used = kernel.resources
        spills = f"{used.spill_bytes} B spilled" if used.spill_bytes else "no spills"
        build = f"{used.registers} registers, {formats.size(used.shared_bytes)} of shared memory, {spills}"
        fit = f"{formats.count(kernel.resident_blocks, 'block')} an SM ({kernel.occupancy_limit:.0%} occupancy)"
        launch = f"room for {fit}; {_waves(kernel.waves)} waves from {formats.count(used.blocks, 'block')}"
        builds.setdefault(used.name, {}).setdefault(build, []).append(launch)
    for name, launches_of in builds.items():
        count = sum(map(len, launches_of.values()))
        yield "kernel", name + f", {count} launches" * (count > 1)
        for build, launches in launches_of.items():
            yield from (("", line) for line in (build, *dict.fromkeys(launches)))


def counters_report(kernels: list[KernelCounters], needed: int) -> Iterator[RenderableType]:
    """A block for each kernel and, if there are several, one for the whole call."""
    total_us = sum(kernel.duration_us for kernel in kernels)
    for kernel in kernels:
        share = f"{kernel.duration_us / total_us:.0%} of the call" if len(kernels) > 1 else ""
        verdict = text(diagnose(kernel, needed), STYLES["warning"])
        yield Group(heading(kernel.short_name, share), facts(_counter_facts(kernel, needed)), verdict)
    if any(math.isnan(kernel.dram_percent) for kernel in kernels):
        yield text(_NO_DRAM_COUNTERS, STYLES["warning"])
    if len(kernels) > 1:
        moved = _against(sum(kernel.dram_bytes for kernel in kernels), needed)
        longest = max(kernels, key=lambda kernel: kernel.duration_us)
        summary = [("Duration", formats.duration(total_us)), ("Bytes moved", moved), ("Longest", longest.short_name)]
        yield Group(heading(f"All {len(kernels)} kernels"), facts(summary))


def _waves(waves: float) -> str:
    return "under 0.01" if waves < 0.005 else f"{waves:.2f}"


def _against(moved: float, needed: int) -> str:
    return f"{formats.size(moved)}; the call needs {formats.size(needed)} ({formats.times(moved / max(needed, 1))})"


def _counter_facts(kernel: KernelCounters, needed: int) -> Iterator[tuple[str, str]]:
    def percent(value: float) -> str:
        return formats.percent(value / 100)

    speed = formats.figure(kernel.dram_bytes / max(kernel.duration_ns, 1))
    yield "Duration", formats.duration(kernel.duration_us)
    if not math.isnan(kernel.dram_percent):
        yield "DRAM throughput", f"{speed} GB/s, {percent(kernel.dram_percent)} of peak"
    elif not math.isnan(kernel.dram_bytes):
        yield "Memory throughput", f"{speed} GB/s"
    yield "Bytes moved", _against(kernel.dram_bytes, needed)
    yield "L2 hit rate", percent(kernel.l2_hit_percent)
    yield "Sectors a request", formats.figure(kernel.sectors_per_request)
    limit = f"{percent(kernel.occupancy_limit_percent)} possible with {kernel.registers:.0f} registers"
    yield "Occupancy", f"{percent(kernel.occupancy_percent)}; {limit}, {formats.size(kernel.shared_bytes)} shared"
    yield "Waves", f"{_waves(kernel.waves)}, from {kernel.blocks:,.0f} × {kernel.threads:.0f} threads"
    stalls = [(reason, share) for reason, share in kernel.stalls[:_TOP_STALLS] if share >= _LEAST_STALL_SHARE]
    for place, (reason, share) in enumerate(stalls):
        yield "" if place else "Top stalls", f"{share:.0%} {reason}: waits for {STALLS[reason]}"
