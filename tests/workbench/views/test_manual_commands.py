"""The manual's `warpfold` commands, run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made_up_runs import case, row, warpfold, write
from typer.testing import CliRunner

from warpfold_bench.cli import app
from warpfold_bench.views import profile

DOCS = Path(__file__).parents[3] / "docs"
GATE = "git worktree add"


def shell_examples(*pages):
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


EXAMPLES = shell_examples("sweeps.md", "viewing.md", "profiling.md")
COMMANDS = [
    command.strip()
    for example in EXAMPLES
    if GATE not in example
    for command in re.findall(r"\bwarpfold (\w[^#>\n]*)", example)
]


@pytest.fixture
def files_that_the_manual_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("activations.npy", np.ones((2, 3, 4), "float32"))
    Path("my-sweep.toml").write_text('op = "sum"')
    Path("my_kernels.py").touch()
    for folder in ("results", "runs/base", "runs/new"):
        write(Path(folder), [row(case(), "warpfold", None), row(case(), "numpy", None)])


@pytest.mark.usefixtures("files_that_the_manual_names")
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_works(command, monkeypatch):
    """The measuring in them is for a GPU, and has tests of its own."""
    monkeypatch.setattr(profile, "print_profile", lambda *_: True)
    result = CliRunner().invoke(app, command + " --dry-run" * command.startswith(("sweep", "tune")))
    assert result.exit_code == 0, result.output


KERNEL = """
import time

def my_sum(x, axis):
    time.sleep({seconds})
    return x.sum(axis)
"""


def test_the_gate_fails_a_slower_kernel(tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    (checkout / "gate.toml").write_text('shape = "8x8"\ndevice = "cpu"\ncache = "warm"\nmax_time = 0.2')
    (checkout / "kernel.py").write_text(KERNEL.format(seconds=0.001))
    commit = "git init && git add . && git -c user.name=a -c user.email=a@b commit -m base && git branch origin/main"
    subprocess.run(commit, shell=True, cwd=checkout, check=True, capture_output=True)
    (checkout / "kernel.py").write_text(KERNEL.format(seconds=0.02))
    (script,) = [example for example in EXAMPLES if GATE in example]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    gate = subprocess.run(["sh", "-ec", script], cwd=checkout, env=environment, capture_output=True, text=True)
    assert gate.returncode == 1 and "Regression: 1 slower" in gate.stdout, gate.stdout + gate.stderr
    assert warpfold("compare", "kernel.py:my_sum", "../base/kernel.py:my_sum", "--within", checkout).exit_code == 0
