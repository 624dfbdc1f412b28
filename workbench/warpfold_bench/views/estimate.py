"""What `profile --estimate` prints, and the estimate's lines in `explain`."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

import warpfold as wf
from warpfold.emulator import EmulatorFault
from warpfold_bench.devices.detect import open_estimated
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.estimate.calls import Estimate, LaunchEstimate
from warpfold_bench.estimate.cases import estimate_case
from warpfold_bench.estimate.lines import by_line, diagnosis, source_lines
from warpfold_bench.profiling.attributes import Kernel, Planned
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import VARIANT_PREFIX
from warpfold_bench.views import formats
from warpfold_bench.views.kernels import kernel_facts
from warpfold_bench.views.sheet import Sheet
from warpfold_bench.views.terminal import STYLES, facts, heading, sheet_view, text

_UNITS_SHOWN, _LINES_SHOWN, _SOURCE_WIDTH = 5, 10, 40
_COLUMNS = {
    "Instr.": "executions",
    "Requests": "requests",
    "Sectors": "sectors",
    "Conflicts": "conflicts",
    "Atomics": "atomics",
    "Spills": "spills",
}


def estimate_summary(estimate: Estimate) -> str:
    share = formats.percent(estimate.ceiling_fraction or 0)
    return f"{formats.duration(estimate.time_us)}, {share} of the ceiling, limited by {estimate.limit}"


def estimate_line(case: Case, planned: Planned, variant: str | None) -> str:
    """Nothing where the plan is for no GPU; else the estimate, or why there is none."""
    if not planned.gpu:
        return ""
    gpu = next((key for key, spec in wf.ARCHITECTURES.items() if planned.gpu.name.endswith(spec.name)), None)
    if gpu is None:
        return "none: no runs of this GPU have been fitted"
    try:
        open_estimated(gpu)
        return estimate_summary(estimate_case(case, VARIANT_PREFIX + variant if variant else "warpfold", gpu))
    except (UsageError, Unsupported, EmulatorFault) as error:
        return f"none: {error}"


def estimate_report(estimate: Estimate, gpu: wf.DeviceSpec) -> Iterator[RenderableType]:
    for launch in estimate.launches:
        yield from _launch_report(launch, gpu, launch.time_us / estimate.time_us)
    yield text(f"Estimate for the {gpu.name}, not a measurement: {estimate_summary(estimate)}.", "bold")


def _launch_report(launch: LaunchEstimate, gpu: wf.DeviceSpec, share: float) -> Iterator[RenderableType]:
    work, resources = launch.work, launch.trace.resources
    units = list(launch.units.items())[:_UNITS_SHOWN]
    lines = [
        ("estimate", formats.duration(launch.time_us)),
        ("alone", "; ".join(f"{unit} {formats.duration(time)}" for unit, time in units)),
        ("DRAM", f"{formats.size(work.dram_read_bytes)} read, {formats.size(work.dram_written_bytes)} written"),
    ]
    kernel = resources and Kernel(resources, gpu)
    if kernel:
        lines += [*list(kernel_facts([kernel]))[1:], ("traced", formats.count(launch.trace.sampled_blocks, "block"))]
    verdict = text(diagnosis(launch, kernel.waves if kernel else 0), STYLES["warning"])
    yield Group(heading(launch.name, f"{share:.0%} of the call" if share < 1 else ""), facts(lines), verdict)
    if kernel:
        yield sheet_view(_lines_sheet(launch))


def _lines_sheet(launch: LaunchEstimate) -> Sheet:
    lines, source = by_line(launch), source_lines(launch.trace.source)
    records = [
        {
            "Line": str(place),
            **{header: _amount(row[column]) for header, column in _COLUMNS.items()},
            "Source": source.get(str(place).rpartition(" > ")[2], "")[:_SOURCE_WIDTH],
        }
        for place, row in [*lines.head(_LINES_SHOWN).iterrows(), (f"all {len(lines)} lines", lines.sum())]
    ]
    return Sheet.of("", records, ("Line", "Source"))


def _amount(count: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{formats.figure(count / size)}{unit}"
    return f"{count:.0f}" if count >= 0.5 else ""
