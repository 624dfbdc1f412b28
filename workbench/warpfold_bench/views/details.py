"""All that a run records of one row, and how to ask for its plan."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from rich.console import Group

from warpfold import ARCHITECTURES
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, variant_of
from warpfold_bench.store import FAILURES, Header
from warpfold_bench.views import formats
from warpfold_bench.views.formats import Record
from warpfold_bench.views.sheet import Tone
from warpfold_bench.views.terminal import STYLES, facts, text

_BARS = "_▁▂▃▄▅▆▇█"
_BINS = 32


def row_facts(header: Header, row: Record) -> Group:
    tone: Tone = "good" if row["status"] == "ok" else "bad" if row["status"] in FAILURES else "warning"
    status = text(row["status"], STYLES[tone]) + text(f": {row['reason']}" if row["reason"] else "")
    return Group(status, facts((name, value) for name, value in _facts(header, row) if value))


def explain_flags(header: Header, row: Record) -> list[str]:
    """Plan for the GPU that the run was made on, whatever this machine has."""
    device = "emulator" if row["impl"] == EMULATOR_IMPL else header.device.kind
    alike = {name: spec for name, spec in ARCHITECTURES.items() if spec.arch == header.device.architecture}
    if device in ("cuda", "estimate") and alike:
        device = min(
            alike, key=lambda name: (alike[name].sm_count != header.device.processors, name not in header.device.sku)
        )
    variant = variant_of(row["impl"])
    return [*Case.from_row(row).flags, "--device", device, *(["--variant", variant] if variant else [])]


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
        yield "Time", time("time_us") + interval
        yield "Speed", f"{formats.figure(row['gbps'])} GB/s, {formats.percent(row['ceiling_fraction'])} of the ceiling"
        yield "Limit", row["limit"]
        if has("gflops"):
            yield "Arithmetic", f"{formats.figure(row['gflops'])} GFLOP/s"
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
        yield "Call", f"returns in {time('host_us')}, done in {time('latency_us')}{waits}"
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
