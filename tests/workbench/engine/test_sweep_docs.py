"""The examples on the pages about sweeps, run as they stand."""

import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import warpfold_bench
from warpfold_bench.spec.keys import TOP_KEYS
from warpfold_bench.spec.presets import presets
from warpfold_bench.store import Header, Row

DOCS = Path(__file__).parents[3] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def example(name, words):
    (block,) = [block for block in re.findall(r"```\w+\n(.*?)```", page(name), re.DOTALL) if words in block]
    return block


@pytest.fixture
def my_kernels():
    Path("my_kernels.py").write_text(example("sweeps.md", "# my_kernels.py"))


@pytest.mark.usefixtures("my_kernels")
def test_the_worked_example(warpfold):
    finds_the_fault, races = (shlex.split(line)[1:] for line in example("sweeps.md", "py:row_sum").splitlines())
    assert warpfold(*finds_the_fault).returncode == 1
    assert [row["status"] for row in warpfold.rows()] == ["ok", "wrong"]
    assert warpfold(*races, "--max-time", "0.01").returncode == 0
    mine = warpfold_bench.load().query("role == 'user'")
    assert list(mine["status"]) == ["ok" if mine["device_kind"].iloc[0] == "cuda" else "unsupported"] * 3


@pytest.mark.usefixtures("my_kernels")
def test_the_worked_examples_cuda_compiles():
    pytest.importorskip("cuda.bindings.nvrtc")
    from warpfold.nvrtc import compile_cubin

    assert b"row_sum" in compile_cubin(runpy.run_path("my_kernels.py")["ROW_SUM"]).read_bytes()


# The launch of a kernel that has no barriers, as loops on the host.
@pytest.mark.usefixtures("needs_machine_code")
def test_the_workload_example_sweeps_and_tunes_its_block_size(warpfold):
    source = example("workloads.md", "# axpy.py")
    assert len(source.splitlines()) <= 25
    Path("axpy.py").write_text(source)
    sweep, tune = (
        shlex.split(line.replace("2^20", "1001"))[1:] for line in example("workloads.md", "warpfold tune").splitlines()
    )
    assert warpfold(*sweep, "--cache", "warm", "--max-time", "0.001").returncode == 0
    frame = warpfold_bench.load().fillna({"block": 0})
    rows = [(alpha, block, "ok") for alpha in (1, 2) for block in (128, 256, 0)]
    assert list(zip(frame["alpha"], frame["block"], frame["status"], strict=True)) == rows
    tuned = warpfold(*tune, "--cache", "warm", "--max-time", "0.001")
    assert tuned.returncode == 0 and "the baseline" in tuned.stdout
    frame = warpfold_bench.load().query("role == 'user'")
    assert list(frame["block"]) == [256, 32, 64, 128, 512, 1024]
    assert list(frame["planned"]) == [True] + [False] * 5


def test_the_workload_examples_cuda_compiles():
    pytest.importorskip("cuda.bindings.nvrtc")
    from warpfold.nvrtc import compile_cubin

    assert b"axpy" in compile_cubin(example("workloads.md", "# axpy.py").split('"""')[1]).read_bytes()


def test_the_example_of_tensors_in_place(measure):
    torch = pytest.importorskip("torch")
    Path("step.py").write_text(example("workloads.md", "# step.py"))

    def sound(weights, gradient, rate):
        return weights.sub_(gradient, alpha=rate), torch.dot(gradient, gradient)

    def forgets_the_update(weights, gradient, rate):
        return torch.dot(gradient, gradient)

    rows = measure([sound, forgets_the_update, "reference"], op="step.py:step", shape=100, dtype="bf16")
    assert [(row.status, row.bytes, row.flops) for row in rows] == [(each, 602, 400) for each in ("ok", "wrong", "ok")]
    assert rows[1].reason.startswith("weights: ")


def test_the_sweep_file():
    Path("my-sweep.toml").write_text(example("sweeps.md", "[[ops]]"))
    sweep = warpfold_bench.make_sweep("my-sweep.toml")
    assert (len(sweep.cases), len(sweep.emulated)) == (24, 16)


def test_the_python_example_as_a_script_without_a_main_guard():
    Path("script.py").write_text(example("sweeps.md", "def my_max"))
    table = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert "python:my_max" in table
    assert table.count("1024x") == 3
    assert "NaN" not in table


def test_the_benchmark_example():
    pytest.importorskip("pytest_benchmark")
    Path("test_it.py").write_text(example("measuring.md", "def test_checked"))
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "--warpfold-cache=warm"], text=True)


def test_every_field_key_and_preset_is_documented():
    stored = {item.name for kind in (Header, Row, warpfold_bench.Case) for item in fields(kind)} - {"case"}
    assert [name for name in stored if f"`{name}`" not in page("result-format.md")] == []
    assert [name for name in (*TOP_KEYS, *presets()) if name not in page("sweeps.md")] == []
