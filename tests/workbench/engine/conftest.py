import json
import subprocess
import sys
from pathlib import Path

import pytest

from warpfold_bench import make_sweep
from warpfold_bench.devices import open_device
from warpfold_bench.engine.bench import Bench
from warpfold_bench.engine.protocol import Job
from warpfold_bench.timing.timers import choose_timer, make_timer


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WARPFOLD_EMULATE", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it turns pytest-benchmark off in a child process too


@pytest.fixture
def kernels():
    """The path of a file of users' kernels, sound and faulty."""
    return str(Path(__file__).parent / "data" / "user_kernels.py")


@pytest.fixture
def measure():
    """Checks and briefly times in this process; gives the rows."""

    def measure(impl, device="cpu", **keys):
        sweep = make_sweep(impl=impl, **{"cache": "warm", "max_time": 1e-4, **keys})
        opened = open_device(device)
        timer = make_timer(choose_timer(sweep.settings.timer, opened.info.kind, sweep.impls), opened, "warm")
        bench = Bench(opened, timer, sweep.settings, {}, sweep.functions)
        return [row for case in sweep.cases for row in bench.measure(Job(case, sweep.impls))]

    return measure


class Warpfold:
    """The command, in a process of its own."""

    BRIEFLY = ("--device", "cpu", "--cache", "warm", "--max-time", "0.001")

    @staticmethod
    def command(*arguments, before="pass"):
        return [sys.executable, "-c", f"{before}; import warpfold_bench.__main__", *map(str, arguments)]

    def __call__(self, *arguments, before="pass", **options):
        return subprocess.run(self.command(*arguments, before=before), capture_output=True, text=True, **options)

    def sweep(self, *arguments, **options):
        return self("sweep", *self.BRIEFLY, *arguments, **options)

    @staticmethod
    def run_file():
        (path,) = Path("results").rglob("*.jsonl")
        return path

    def rows(self):
        return [json.loads(line) for line in self.run_file().read_text().splitlines()[1:]]


@pytest.fixture
def warpfold():
    return Warpfold()
