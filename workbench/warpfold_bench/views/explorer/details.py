"""All that a run records of one row."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from rich.console import Group

from warpfold_bench.analysis.results import Results
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, VARIANT_PREFIX
from warpfold_bench.store import Header
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.formats import Record
from warpfold_bench.views.terminal import cell_text, facts, sheet_view, text

_BARS = "_▁▂▃▄▅▆▇█"
_BINS = 32


def details_view(results: Results, row: Record) -> Group:
    status = cell_text(sheets.status_cell(row)) + text(f": {row['reason']}" if row["reason"] else "")
    known = [(name, value) for name, value in _facts(results.header, row) if value]
    return Group(status, facts(known), "", sheet_view(sheets.rivals(results, row["key"])))


def histogram(samples: Sequence[float]) -> str:
    counts, _ = np.histogram(samples, _BINS)
    bars = "".join(_BARS[math.ceil(count / counts.max() * (len(_BARS) - 1))] for count in counts)
    return f"{formats.duration(min(samples))} {bars} {formats.duration(max(samples))}"


def _facts(header: Header, row: Record) -> Iterator[tuple[str, str]]:
    def has(column: str) -> bool:
        return not pd.isna(row[column])

    def time(column: str) -> str:
        return formats.duration(row[column])

    yield "Device", "; ".join(filter(None, [header.device.sku, formats.timing(header), formats.device_mark(header)]))
    if has("time_us"):
        interval = f" (95%: {time('time_low_us')} to {time('time_high_us')})" if has("time_low_us") else ""
        yield "Time", f"{time('time_us')}{interval}, {formats.figure(row['gbps'])} GB/s"
    if samples := row["samples_us"]:
        yield "Samples", f"{histogram(samples)}, {len(samples):,} in all"
    if has("bytes"):
        yield (
            "Bytes",
            formats.size(row["bytes"]) + (f"; the ceiling takes {time('ceiling_us')}" if has("ceiling_us") else ""),
        )
    if has("error_ratio"):
        repeats = "" if not has("repeatable") else "; repeats bit for bit" if row["repeatable"] else "; varies by call"
        yield "Error", f"{formats.error(row['error_ratio'])} of its bound{repeats}"
    if has("latency_us"):
        waits = "; waits for the stream" if has("waits") and row["waits"] else ""
        yield "Call", f"{time('latency_us')} to completion{waits}"
    if has("scratch_bytes"):
        yield "Scratch", formats.size(row["scratch_bytes"])
    if has("sm_clock_mhz"):
        throttled = f"; throttled: {row['throttle']}" if row["throttle"] else ""
        yield (
            "Clocks",
            f"SM {row['sm_clock_mhz']:.0f} MHz, memory {formats.figure(row['memory_clock_mhz'])} MHz{throttled}",
        )
    yield "Kernel", row["kernel_sku"]
    yield "Repeat", formats.repeat_command(row)


def explain_flags(header: Header, row: Record) -> list[str]:
    """Plan for the GPU that the run was made on, whatever this machine has."""
    from warpfold.architectures import ARCHITECTURES

    device = "emulator" if row["impl"] == EMULATOR_IMPL else header.device.kind
    alike = {name: spec for name, spec in ARCHITECTURES.items() if spec.arch == header.device.architecture}
    if device == "cuda" and alike:
        device = min(
            alike, key=lambda name: (alike[name].sm_count != header.device.processors, name not in header.device.sku)
        )
    variant = ["--variant", row["impl"].removeprefix(VARIANT_PREFIX)] if row["impl"].startswith(VARIANT_PREFIX) else []
    return [*Case.from_row(row).flags, "--device", device, *variant]
