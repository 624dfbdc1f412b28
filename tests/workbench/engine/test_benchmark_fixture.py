import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pytest_benchmark")

BENCHMARKS = """
import numpy as np, pytest, warpfold as wf

@pytest.mark.benchmark(group="mine")
def test_recorded(kernel_benchmark):
    kernel_benchmark.record([{time}, {time} + 10, {time} + 20])

def test_call(kernel_benchmark):
    assert kernel_benchmark(wf.sum, np.ones(5)) == 5

def test_host(kernel_benchmark):
    assert kernel_benchmark.host(wf.ReducePlan("sum", (5,), "f8", device="cpu").run, np.ones(5)) == 5

def test_case(kernel_benchmark):
    kernel_benchmark.case(op="max", shape="8x8")

def test_wrong(kernel_benchmark):
    kernel_benchmark.case(lambda x, axis: x.min(axis), op="max", shape="8x8")
"""


def run_pytest(time, *options):
    Path("test_mine.py").write_text(BENCHMARKS.format(time=time))
    command = [sys.executable, "-B", "-m", "pytest", "--warpfold-device=cpu", "--warpfold-cache=warm", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_saved_times_carry_skus_and_gate_a_slowdown():
    saving = run_pytest(100, "--benchmark-autosave")
    assert "1 failed, 4 passed" in saving.stdout, saving.stdout
    assert "the result is wrong" in saving.stdout
    (path,) = Path(".benchmarks").rglob("*.json")
    saved = {each["name"]: each for each in json.loads(path.read_text())["benchmarks"]}
    recorded = saved.pop("test_recorded")
    assert (recorded["group"], recorded["stats"]["rounds"]) == ("mine", 3)
    assert recorded["stats"]["median"] == pytest.approx(110e-6)
    assert len(saved) == 3
    assert all(each["extra_info"]["kernel_sku"] and each["extra_info"]["device_sku"] for each in saved.values())

    gate = ("-k", "recorded", "--benchmark-compare", "--benchmark-compare-fail=median:5%")
    assert run_pytest(102, *gate).returncode == 0
    assert run_pytest(111, *gate).returncode != 0
