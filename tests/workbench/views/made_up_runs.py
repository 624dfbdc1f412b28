"""Runs with invented numbers, for the views to show."""

import io
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from typer.testing import CliRunner

from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.cli import app
from warpfold_bench.spec.case import Case
from warpfold_bench.store import DeviceInfo, Header, Row, RunWriter
from warpfold_bench.store.frame import Run, to_frame
from warpfold_bench.store.provenance import kernel_digest

GPU = DeviceInfo("cuda", "Made-up GPU", "made-up-sm90", processors=132, architecture="sm_90", driver="580.1")
OTHER_GPU = replace(GPU, name="Other GPU", sku="other-sm80", architecture="sm_80")
ESTIMATED_GPU = DeviceInfo("estimate", "H100 80GB HBM3", "estimate-h100")
CPU = DeviceInfo("cpu", "Made-up CPU", "made-up-cpu")
AWKWARD = "<b>x</b>[/bold]$\\bad{$|*:smile:"
"""Means something to HTML, rich, mathtext and Markdown."""


def case(columns=1024, op="sum", dtype="float32", **fields):
    return Case(op, dtype, **{"shape": (1024, columns), "axes": (1,), **fields})


def row(case, impl, time_us, status="ok", **fields):
    """Its ceiling is 100 µs."""
    timing = {}
    if time_us is not None:
        samples = [time_us * factor for factor in (0.998, 0.999, 1, 1.001, 1.002)]
        timing = {"time_us": time_us, "time_low_us": samples[1], "time_high_us": samples[3], "samples_us": samples}
    reason = None if status == "ok" else f"the reason for {status}"
    known = {"bytes": 2**28, "ceiling_us": 100.0, "error_ratio": 0.25, "reason": reason, "kernel_sku": f"{impl}-kernel"}
    return Row(case, impl, status, GPU.sku, **known | timing | fields)


def header(rows=(), **fields):
    known = {
        "name": "demo",
        "started": "2026-01-01T00:00:00+00:00",
        "device": GPU,
        "timer": "events",
        "planned_rows": len(rows),
        "ceilings": {"read": [[2**10, 2.0], [2**28, 100.0]]},
        "versions": {"warpfold": "0.1.0", "cupy": "14.2.0", "kernels": kernel_digest()},
    }
    return Header(**known | fields)


def run(rows, **fields):
    made = header(rows, **fields)
    return Run(
        Path("made-up.jsonl"), made, to_frame(made, [replace(each, device_sku=made.device.sku) for each in rows])
    )


def summary(rows, **fields):
    return Summary.of(Results.of(run(rows, **fields)))


def write(folder, rows, **fields):
    made = header(rows, **fields)
    writer = RunWriter.create(folder, made)
    for each in rows:
        writer.write(replace(each, device_sku=made.device.sku))
    writer.close()
    return writer.path


def contest():
    """Against the fastest peer, warpfold is 2× on the first case, 0.5× on the second, and wrong on the third."""
    first, second, third = case(64), case(128, "max", "float16"), case(256, "mean+var", axes=(0,))
    return [
        *(row(first, impl, time) for impl, time in {"warpfold": 125, "cupy": 1000, "torch": 250}.items()),
        *(row(second, impl, time) for impl, time in {"warpfold": 500, "cupy": 1000}.items()),
        row(second, "torch", 250, "wrong"),
        row(third, "warpfold", 1, "wrong"),
        row(third, "cupy", 1000),
        row(third, "torch", None, "unsupported"),
    ]


def searchable():
    return [
        row(case(128, "max", "float16", name="rows-long"), "warpfold", 200),
        row(case(128, "max", "float16", name="rows-long"), "torch", 300),
        row(case(1280, "argmax", "bfloat16", axes=(0,)), "warpfold-plan", 400),
        row(case(64, "var", "bfloat16", axes=(0, 1), view="transposed"), "torch", 150, "wrong"),
        row(case(64, "var", "bfloat16", axes=(0, 1), view="transposed"), "torch-compile", 500),
        row(case(op="topk", shape=(8, 9, 10), axes=(2,), params="k=8"), "dir/Mine.py:fast@block=64", None, "crashed"),
    ]


QUERIES = {
    "": [0, 1, 2, 3, 4, 5],
    "warpfold": [0],
    "WARP": [0, 2],
    "var bf16 torch": [3],
    "max": [0, 1],
    "amax argmax": [0, 1, 2],
    "min": [],
    "float16": [0, 1],
    "dtype=half status=": [0, 1],
    "long": [0, 1],
    "1024x128": [0, 1],
    "1024x12": [0, 1, 2],
    "peers": [1, 3, 4],
    "impl=pytorch impl=interfaces": [0, 1, 2, 3],
    "failed": [3, 5],
    "transposed wrong": [3],
    "fast": [5],
    "impl=mine.py:fast k=8 block=64": [5],
    "shape=2^10x64..128": [0, 1, 3, 4],
    "shape=1024x80..1280*4 shape=8,9,2..10+4": [2, 5],
    "axes=-1": [0, 1, 5],
    "axes=all": [3, 4],
    "axes=0,-1 axes=0": [2, 3, 4],
    "axes=each": [0, 1, 2, 5],
    "only=rows-long": [0, 1],
    "only=rows": [],
    "constructor": [],
    "dtpe=f32": "dtype",
    "op=summ": "summ",
    "k=9": "9",
    "shape=big": "big",
    "axes=left": "left",
}
"""What the filter box keeps of `searchable`, or a word of its refusal."""

ODD_RUNS = {
    "empty": [],
    "all failed": [row(case(n), impl, None, "crashed", bytes=None) for n in (1, 2) for impl in ("warpfold", "cupy")],
    "all skipped": [row(case(), "warpfold", None, "skipped")],
    "peers only": [row(case(n), impl, 200) for n in (1, 2) for impl in ("cupy", "torch")],
    "no peers": [row(case(), "warpfold", 200)],
    "untimed": [row(case(), "warpfold-emulator", None, ceiling_us=None)],
    "no ceiling": [row(case(), "warpfold", 200, ceiling_us=None, bytes=None, error_ratio=None)],
    "nothing to move": [row(case(0), "warpfold", 0.0, bytes=0), row(case(shape=(), axes=()), "warpfold", 1.0)],
    "indexing": [row(case(op="scatter_add", index_shape=(1024, 8), draw="zipf"), "warpfold", 200)],
    "own op": [row(case(op="ops.py:signed_max+min"), "kernels/mine.py:fast", 200)],
    "tuning": [row(case(), "warpfold@a", 200, planned=True), row(case(), "warpfold@b", 100, planned=False)],
}


def warpfold(*arguments, columns=160):
    return CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": str(columns)}, catch_exceptions=False)


def recording_console(**options):
    return Console(file=io.StringIO(), **{"width": 80, "height": 24, "markup": False, **options})
