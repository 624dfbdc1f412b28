import os
import subprocess
import sys
from pathlib import Path

import warpfold_bench
from warpfold_bench.spec.presets import presets
from warpfold_bench.store import read_header, resolve_runs

REFERENCE = Path(__file__).parents[3] / "results" / "reference"


def test_every_reference_run_opens_whole():
    for run in resolve_runs(REFERENCE):
        assert len(warpfold_bench.load(run)) == read_header(run).planned_rows


def test_the_reference_pass_goes_on_where_it_stopped(tmp_path):
    def reference(*arguments):
        command = [sys.executable, REFERENCE.parents[1] / "benchmarks" / "reference.py", "--device", "cpu", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})

    # Compilers would take seconds a case.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(torch=None, jax=None)")
    listed = reference("--list").stdout.split()
    assert {part.partition(".")[0] for part in listed} >= {"tests", *presets()} - {"quick"}
    assert "did you mean 'indexing.1'" in reference("indexin").stderr

    trial = ["indexing", "--max-bytes", "2KB", "--out", "runs"]
    assert reference(*trial).returncode == 0
    (path,) = resolve_runs("runs")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:-2]))
    assert reference(*trial).returncode == 0
    finished = path.read_bytes()
    assert finished.startswith(b"".join(lines[:-2])) and len(finished.splitlines()) == len(lines)
    assert set(warpfold_bench.load(path)["impl"]) == {"warpfold", "numpy"}
    assert reference(*trial).returncode == 0
    assert resolve_runs("runs") == [path] and path.read_bytes() == finished
