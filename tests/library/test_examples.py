"""The models in examples/, run as their readers would run them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads spin while they wait, which is very slow beside other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["expert_transformer", "graph_network"])
def test_it_learns_with_pytorchs_losses(name, cpu, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, "--device", "cpu", "--steps", "6"])
    with torch.random.fork_rng(devices=[]):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    _, *rows, times = capsys.readouterr().out.splitlines()
    theirs, ours = ([float(row.split()[column]) for row in rows] for column in (1, 2))
    assert len(ours) == 6 and ours == pytest.approx(theirs, rel=1e-4) and ours[-1] < 0.9 * ours[0]
    assert re.fullmatch(r".*PyTorch [\d.]+ ms, warpfold [\d.]+ ms", times)
