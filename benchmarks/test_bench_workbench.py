"""The workbench's own speed."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

import warpfold_bench
from warpfold_bench.engine.protocol import Job

COMMAND = [sys.executable, "-m", "warpfold_bench"]
CASE_OF_256_MIB = {"shape": "16384x4096", "axes": 1}


@pytest.mark.benchmark(group="a whole 256 MiB case: inputs, check and timing")
def test_cost_of_a_case(kernel_benchmark, kernel_bench):
    job = Job(warpfold_bench.make_sweep(**CASE_OF_256_MIB).cases[0], ("warpfold",))
    costs_us, medians_us = [], []
    for _ in range(6):
        start = time.perf_counter()
        (row,) = kernel_bench.measure(job)
        costs_us.append((time.perf_counter() - start) * 1e6)
        assert row.status == "ok", row.reason
        medians_us.append(row.time_us)
    spread = (max(medians_us) - min(medians_us)) / statistics.median(medians_us)
    kernel_benchmark.extra_info.update(timer="host", spread_of_medians=spread)
    kernel_benchmark.record(costs_us[1:])  # the first compiles


@pytest.mark.benchmark(group="warpfold --help")
def test_help(benchmark):
    benchmark.pedantic(subprocess.check_output, ([*COMMAND, "--help"],), rounds=10)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """A real run's rows, repeated under other shapes until there are 100,000."""
    out = tmp_path_factory.mktemp("runs")
    (path,) = set(warpfold_bench.sweep(shape="64x64", impl=["warpfold", "numpy"], device="cpu", out=out)["run"])
    header, *rows = map(json.loads, Path(path).read_text().splitlines())
    rows = [row | {"shape": f"{n}x64", "samples_us": row["samples_us"][:25]} for n in range(1, 50_001) for row in rows]
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in [header, *rows]))
    return path


@pytest.mark.benchmark(group="100,000 rows")
def test_load(benchmark, long_run):
    assert len(benchmark.pedantic(warpfold_bench.load, (long_run,), rounds=3)) == 100_000


@pytest.mark.benchmark(group="100,000 rows")
def test_compare(benchmark, long_run):
    benchmark.pedantic(subprocess.check_output, ([*COMMAND, "compare", long_run, long_run],), rounds=3)
