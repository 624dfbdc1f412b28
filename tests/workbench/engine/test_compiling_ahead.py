"""What is compiled before a GPU's cases are measured, with the CPU standing in for it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from warpfold_bench import make_sweep
from warpfold_bench.devices import open_device
from warpfold_bench.engine import compiling
from warpfold_bench.engine.bench import Bench
from warpfold_bench.engine.protocol import Job
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.spec.sweep import Settings

CASES = make_sweep(op=["sum", "max"], shape=["2^19", "2^20"]).cases


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(np, "cuda", SimpleNamespace(Device=lambda: SimpleNamespace(use=lambda: None)), raising=False)
    device = open_device("cpu")
    device.info = replace(device.info, kind="cuda")
    return Bench(device, None, Settings(), {}, {})


def test_our_kernels_are_compiled_once_each(bench, monkeypatch, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.setenv("WARPFOLD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "plan_for", lambda case, device, variant: plan_for(case, "h100", variant))
    cases = make_sweep(op=["sum", "max"], shape=["4096x4096", "8192x4096"], axes=1).cases
    bench.compile([Job(case, ("warpfold", "torch")) for case in cases])
    assert len(list(tmp_path.rglob("*.cubin"))) == 2


def test_checks_are_rehearsed_small_and_cupys_reductions_whole_and_failures_wait(bench, monkeypatch):
    seen = []

    def fail(who, case):
        seen.append((who, case.op, case.shape))
        raise RuntimeError("for the case's own row to report")

    monkeypatch.setattr(compiling, "expect", lambda case, *_: fail("oracle", case))
    monkeypatch.setattr(compiling, "bind", lambda impl, case, *_, form: fail(impl, case))
    bench.compile([Job(case, ("cupy" if case.op == "sum" else "torch",)) for case in CASES])
    assert sorted(seen) == [
        ("cupy", "sum", (2**19,)),
        ("cupy", "sum", (2**20,)),
        ("oracle", "max", (2**17,)),
        ("oracle", "sum", (2**17,)),
    ]
