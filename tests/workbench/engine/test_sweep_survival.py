"""Whole sweeps, in real processes, with things going wrong."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import warpfold_bench
from warpfold_bench import UsageError

THREE_CASES = ("--shape", "2..4+1x50", "--axes", "1")


def outcomes(warpfold):
    return sorted((row["shape"], row["impl"].rpartition(":")[2], row["status"]) for row in warpfold.rows())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("kernel", "status", "reason"),
    [("segfaults_on_3_rows", "crashed", "SIGSEGV"), ("hangs_on_3_rows", "timeout", "no answer in 4 s")],
)
def test_a_crash_or_a_hang_costs_one_row(warpfold, kernels, kernel, status, reason):
    result = warpfold.sweep(*THREE_CASES, "--impl", "numpy", "--impl", f"{kernels}:{kernel}", "--timeout", 4)
    assert result.returncode == 1, result.stderr
    assert len(warpfold.rows()) == 6
    assert [each for each in outcomes(warpfold) if each[2] != "ok"] == [("3x50", kernel, status)]
    assert reason in result.stdout


def test_a_death_while_timing_is_laid_on_the_right_implementation(warpfold, kernels):
    warpfold.sweep("--shape", "2x50", "--impl", f"{kernels}:exits_while_timed", "--impl", "numpy")
    assert outcomes(warpfold) == [("2x50", "exits_while_timed", "crashed"), ("2x50", "numpy", "ok")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_keeps_its_rows_leaves_no_worker_and_resumes(warpfold, kernels, stop):
    # A test runner may have been started with Ctrl-C ignored, which children inherit.
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = warpfold.command("sweep", *warpfold.BRIEFLY, *THREE_CASES, before=heed_ctrl_c)
    command += ["--impl", f"{kernels}:hangs_on_3_rows"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sweep:
        wait_for(lambda: Path("hanging").exists() and len(warpfold.rows()) == 1)
        sweep.send_signal(stop)
        message = sweep.communicate()[1].decode()
    assert stop == signal.SIGKILL or (sweep.returncode == 130 and f"--resume {warpfold.run_file()}" in message)
    wait_for(lambda: is_gone(int(Path("hanging").read_text())))
    (before,) = warpfold.rows()

    Path("go").touch()
    assert warpfold("sweep", "--resume", warpfold.run_file()).returncode == 0
    assert warpfold.rows()[0] == before
    assert [shape for shape, _, _ in outcomes(warpfold)] == ["2x50", "3x50", "4x50"]


def test_a_full_disk_keeps_the_finished_rows(warpfold):
    little_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = warpfold.sweep("--shape", "1..20+1", "--impl", "numpy", before=little_room, env=environment)
    assert result.returncode == 2
    assert "--resume" in result.stderr
    assert 0 < len(warpfold_bench.load()) < 20
    assert sorted(map(int, warpfold_bench.sweep(resume="results")["shape"])) == list(range(1, 21))


def test_resume_refuses_a_changed_sweep_kernel_or_device(warpfold):
    Path("k.py").write_text("def f(x, axis): return x.sum(axis)")
    warpfold_bench.sweep(shape=5, impl="k.py:f", device="cpu", cache="warm")
    path = warpfold.run_file()
    before = path.read_text()
    with pytest.raises(UsageError, match=r"another sweep \(changed: shape\)"):
        warpfold_bench.sweep(resume=path, shape=6)
    Path("k.py").write_text("def f(x, axis): return x.sum(axis) + 0")
    with pytest.raises(UsageError, match="a source file"):
        warpfold_bench.sweep(resume=path)
    assert path.read_text() == before
    path.write_text(before.replace('"sku":"', '"sku":"other-', 1))
    with pytest.raises(UsageError, match="was measured on other-"):
        warpfold_bench.sweep(resume=path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_module", "cannot import .*absent_module.*line 1"),
        ("def my_sum(): pass", "did you mean 'my_sum'"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_refused_before_a_run_exists(source, message):
    Path("k.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        warpfold_bench.sweep(impl="k.py:my_sun", device="cpu")
    assert not Path("results").exists()


def test_a_notebooks_closure_is_an_implementation():
    scale = 2

    def doubled(x, axis):
        return x.sum(axis) * scale

    frame = warpfold_bench.sweep(shape=[8, 9], axes=0, impl=["warpfold", doubled], device="cpu", cache="warm")
    assert frame[["impl", "role", "status"]].to_numpy().tolist() == [
        ["warpfold", "ours", "ok"],
        ["python:doubled", "user", "wrong"],
    ]
    assert frame["ceiling_fraction"].gt(0).all()
    assert frame["samples_us"].map(len).ge(5).all()


def test_exit_status_of_bad_usage(warpfold):
    result = warpfold("sweep", "quik")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: unknown preset 'quik'; did you mean 'quick'?\n")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "warpfold_bench", "sweep", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "matplotlib", "textual", "warpfold"}


@pytest.mark.usefixtures("needs_compiler")
def test_quick_says_when_it_has_no_gpu_and_checks_kernels_on_the_emulator(warpfold):
    result = warpfold("sweep", "--max-bytes", "1MB", "--cache", "warm", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stdout + result.stderr
    assert "No NVIDIA GPU" in result.stdout
    frame = warpfold_bench.load()
    assert set(frame["status"]) == {"ok"}
    emulated = frame["impl"] == "warpfold-emulator"
    assert emulated.sum() == 3
    assert frame["time_us"].isna().equals(emulated)
    assert frame["kernel_sku"].str.contains("emulator").equals(emulated)
