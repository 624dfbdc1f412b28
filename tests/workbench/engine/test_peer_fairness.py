"""Peers get their best forms, and are held only to what they promise."""

import re

import numpy as np
import pytest

from warpfold_bench import Unsupported, make_sweep
from warpfold_bench.check.checker import Checker
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import open_device
from warpfold_bench.engine import bench
from warpfold_bench.impls.registry import bind, form_names
from warpfold_bench.spec.traffic import needed_bytes
from warpfold_bench.workloads import all_ops

CPU = open_device("cpu")


@pytest.mark.filterwarnings("ignore:.*egrees of freedom")
@pytest.mark.parametrize("peer", ["numpy", "torch"])
def test_every_form_is_right(peer):
    pytest.importorskip(peer)
    groups = ["mean+var+min+max+argmax", "argmin+std+mean+min", "max+min+max"]
    keys = {"op": ["index_select", "scatter_add", "index_add", "index_put_add", *groups], "deterministic": False}
    seen = set()
    views = ["contiguous", "transposed"]
    for case in make_sweep(random=140, dtype=["f64", "i32"], view=views, draw="zipf", max_bytes="2KB", **keys).cases:
        checker = Checker(case, CPU)
        for form in form_names(peer, case, CPU):
            if case.axes or case.view == "contiguous" or peer == "torch":
                assert not checker.check(bind(peer, case, checker.operands, CPU, form=form)).verdict.fault, case.label
                seen.add(form)
    assert seen >= ({"at", "bincount"} if peer == "numpy" else {"paired", "gather", "index_add", "bincount"})


def test_pytorch_makes_three_calls_for_the_group_of_five():
    torch = pytest.importorskip("torch")
    calls = []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **(kwargs or {}))

    (case,) = make_sweep(op="mean+var+min+max+argmax", shape="3x4", axes=1).cases
    run = bind("torch", case, Checker(case, CPU).operands, CPU).run
    with Counting():
        run()
    assert [name for name in calls if name not in ("__get__", "is_floating_point")] == ["var_mean", "max", "amin"]


def test_the_fastest_right_form_is_the_row(measure, monkeypatch):
    def refuses(x):
        raise Unsupported

    forms = {"refuses": refuses, "slow": np.sum, "fast": np.add.reduce, "wrong": np.max}
    times = {np.sum: 9, np.add.reduce: 5, np.max: 1}
    monkeypatch.setattr(all_ops()["sum"], "forms", lambda *_: forms)
    monkeypatch.setattr(
        bench, "sample", lambda _, subjects, __: [s.samples_us.append(times[s.run.func]) for s in subjects]
    )
    assert [(row.variant, row.status, row.time_us) for row in measure("numpy", shape=9)] == [("fast", "ok", 5)]
    del forms["slow"], forms["fast"]
    assert [(row.variant, row.status, row.time_us) for row in measure("numpy", shape=9)] == [("wrong", "wrong", 1)]


def test_only_a_peer_may_let_another_duplicate_win(measure, monkeypatch):
    def first_wins(x, index, src, axis=0):
        x[index[::-1]] = src[::-1]

    def wrong_cells(x, index, src):
        x[index[::-1]] = src

    keys = {"op": "scatter", "shape": 5, "index_shape": 40}
    monkeypatch.setattr(all_ops()["scatter"], "forms", lambda *_: {"": first_wins})
    peer, mine = measure(["numpy", first_wins], **keys)
    assert (peer.status, mine.status) == ("ok", "wrong")
    assert "promises none" in peer.reason
    monkeypatch.setattr(all_ops()["scatter"], "forms", lambda *_: {"": wrong_cells})
    assert measure("numpy", **keys)[0].status == "wrong"


@pytest.mark.parametrize(("steps", "ours", "peers"), [(0, True, True), (1, False, True), (2, False, False)])
def test_a_peer_may_miss_by_one_step_and_the_error_is_kept(steps, ours, peers):
    expected, result = Expected((), "float16", np.ones(1), np.full(1, 1e-7)), np.array(1 + steps / 1024, "float16")
    strict, lenient = expected.judge(result), expected.judge(result, of_peer=True)
    assert (strict.fault is None, lenient.fault is None) == (ours, peers)
    assert lenient.error_ratio == strict.error_ratio


def test_the_printed_margin_is_all_that_is_allowed():
    verdict = Expected((), "float16", np.ones(1), np.full(1, 1e-7)).judge(np.array(1.5, "float16"))
    assert float(re.search(r"± (\S+)", verdict.fault)[1]) == pytest.approx(0.5 / verdict.error_ratio, rel=0.02)


@pytest.mark.parametrize(("draw", "rows_written"), [("same", 1), ("permutation", 100)])
def test_an_overwrites_bytes_leave_out_the_values_that_lose(measure, draw, rows_written):
    (row,) = measure("numpy", op="index_put", shape="100x3", axes=0, index_shape=1000, draw=draw)
    assert row.bytes == 1000 * 8 + 2 * rows_written * 12


@pytest.mark.parametrize("draw", ["uniform", "zipf", "sorted", "permutation", "same"])
@pytest.mark.parametrize(
    "keys",
    [
        {"op": "index_put", "shape": "300x100x16", "axes": "0,1", "index_shape": 20_000},
        {"op": "index_put", "shape": "30000x16", "axes": 0, "index_shape": 300, "index_dtype": "int8"},
        {"op": "scatter", "shape": "500x40", "axes": 1, "index_shape": 60, "index_dtype": "uint8"},
    ],
)
def test_without_its_indices_an_overwrite_has_the_bytes_that_it_would_measure(measure, keys, draw):
    """An estimate's ceiling comes from those."""
    (row,) = measure("numpy", **keys, draw=draw)
    assert needed_bytes(row.case) == pytest.approx(row.bytes, rel=0.1)
