"""Each implementation, on drawn cases, against the oracle. Two independent codes that agree vouch for each other."""

from functools import partial

import numpy as np
import pytest

import warpfold as wf
from warpfold_bench import Unsupported, UsageError, make_sweep, takes_tensors
from warpfold_bench.devices import open_device
from warpfold_bench.engine.prepare import prepare_call
from warpfold_bench.impls import registry
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.workloads import all_ops, reductions
from warpfold_bench.workloads.lookup import op_of

OPS = all_ops()
EVERY_OP = [*OPS, "mean+var", "max+min", "sum+argmax+any"]
SMALL = {"op": EVERY_OP, "max_bytes": "2KB"}
# Peers accumulate halves in their own type, and rightly fail the check; and few take unsigned types.
PEERS_GET_RIGHT = {"dtype": ["float32", "float64", "int32", "int64"], "draw": ["permutation"], "deterministic": False}


def failures(rows):
    return [f"{row.impl} {row.case.label}: {row.reason}" for row in rows if row.status not in ("ok", "unsupported")]


def ops_that_passed(rows):
    return {row.case.op for row in rows if row.status == "ok"}


def test_the_ops_are_the_librarys():
    assert {*reductions.REDUCTIONS, "trace"} == set(wf.OP_NAMES)
    assert len(wf.reduce(np.ones(2), ("sum",) * reductions.MAX_GROUP)) == reductions.MAX_GROUP
    with pytest.raises(ValueError, match=str(reductions.MAX_GROUP)):
        wf.reduce(np.ones(2), ("sum",) * (reductions.MAX_GROUP + 1))


@pytest.mark.parametrize("impl", ["warpfold", "warpfold-plan", "warpfold-out", "warpfold-torch"])
def test_each_interface_of_ours(measure, impl):
    if impl == "warpfold-torch":
        pytest.importorskip("torch")
    rows = measure(impl, random=4 * len(EVERY_OP), **SMALL)
    assert not failures(rows)
    refused = {row.case.op for row in rows if impl == "warpfold-out" and row.status == "unsupported"}
    assert refused.isdisjoint({"sum", "gather", "softmax"})
    assert ops_that_passed(rows) == set(EVERY_OP) - refused
    assert all(row.kernel_sku for row in rows if row.status == "ok")


@pytest.mark.parametrize(("impl", "rounds"), [("numpy", 4), ("torch", 4), ("jax", 1)])
def test_each_peer(measure, impl, rounds):
    pytest.importorskip(impl)
    views = {"view": "contiguous"} if impl == "jax" else {}
    rows = measure(impl, random=rounds * len(EVERY_OP), **SMALL, **PEERS_GET_RIGHT, **views)
    assert not failures(rows)
    lacking = set(EVERY_OP) - ops_that_passed(rows)
    assert all(op.endswith(("_and", "_or", "_xor")) and impl != "numpy" for op in lacking), lacking


@pytest.mark.parametrize("impl", ["torch", "jax"])
def test_bfloat16_and_views_cross_to_a_peer_and_back(measure, impl):
    pytest.importorskip(impl)
    rows = measure(impl, op="max", dtype="bf16", shape="5x6x7", axes=1, view=["transposed", "offset", "broadcast"])
    assert [row.status for row in rows] == ["ok"] * 3


def test_cupys_widening_of_bfloat16_is_not_held_against_it(measure, monkeypatch):
    """NumPy is made to widen where CuPy does."""
    var, where, exp, exponentiated = np.var, np.where, np.exp, set()

    def widened(x):
        return x.astype("float32") if x.dtype.name == "bfloat16" else x

    monkeypatch.setattr(np, "var", lambda x, **options: var(x.astype("float64"), **options))
    monkeypatch.setattr(np, "where", lambda *arguments: widened(where(*arguments)))
    monkeypatch.setattr(np, "exp", lambda x: exponentiated.add(x.dtype.name) or exp(x))
    assert not failures(measure("numpy", op="var", dtype="bf16", shape="3x50", axes=1))
    measure("numpy", op="logsumexp", dtype="bf16", shape="3x50", axes=1)
    assert exponentiated == {"bfloat16", "float64"}  # the peer's and the oracle's


def test_torch_compile_gets_one_whole_graph(measure, monkeypatch):
    torch = pytest.importorskip("torch")
    graphs = []

    def backend(graph, inputs):  # Inductor itself would take a minute
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    rows = measure("torch-compile", op=["sum", "mean+argmax", "norm2", "scatter_add", "index_put_add"], shape="6x7")
    assert [row.status for row in rows] == ["ok"] * 5
    assert len(graphs) == 5


def test_a_deterministic_case_meets_pytorchs_deterministic_mode(measure, monkeypatch):
    torch = pytest.importorskip("torch")
    modes, index_add = [], torch.Tensor.index_add_

    def spy(*arguments):
        modes.append(torch.are_deterministic_algorithms_enabled())
        return index_add(*arguments)

    monkeypatch.setattr(torch.Tensor, "index_add_", spy)
    assert not failures(measure("torch", op="index_add", shape=9, deterministic=True))
    assert set(modes) == {True}
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_users_kernel_can_take_tensors(measure):
    pytest.importorskip("torch")
    (row,) = measure(takes_tensors(lambda x, axis: x.amax(dim=axis)), op="max", dtype="bf16", shape="4x9", axes=0)
    assert row.status == "ok"


def test_a_users_kernel_gets_the_options_that_warpfold_would(measure):
    seen = []
    keys = {"op": "scatter_prod", "shape": "3x4", "axes": 1, "mode": "drop", "deterministic": True}
    measure(lambda out, index, src, **options: seen.append(options), **keys)
    assert seen[0] == {"axis": 1, "reduction": "product", "mode": "drop", "deterministic": True}


def test_refusals_and_errors_of_a_users_kernel(measure, kernels):
    refused, failed = measure([f"{kernels}:rows_only", f"{kernels}:raises"], shape="3x4", axes=0)
    assert (refused.status, refused.reason, refused.fails_run) == ("unsupported", "rows only", False)
    assert failed.status == "error"
    assert "summ" in failed.reason
    assert "(user_kernels.py, line " in failed.reason


@pytest.mark.usefixtures("needs_compiler")
def test_a_users_instruction_is_judged_by_its_reference(measure, kernels):
    keys = {"op": [f"{kernels}:cubes", f"{kernels}:not_squares"], "shape": "5x300", "axes": 1}
    rows = measure(["warpfold-emulator", "numpy"], dtype=["f32", "f64"], **keys)
    assert [row.status for row in rows if row.impl != "numpy"] == ["ok", "unsupported", "wrong", "unsupported"]
    assert {row.status for row in rows if row.impl == "numpy"} == {"unsupported"}
    assert all(row.time_us is None for row in rows)


def test_a_case_too_big_for_memory_is_skipped(measure):
    (row,) = measure("numpy", shape="2^25x2^25")
    assert row.status == "skipped"
    assert "GiB" in row.reason


def test_a_plan_needs_no_arrays():
    (case,) = make_sweep(shape="2^20x2^20", axes=1, view="transposed").cases
    assert "perpendicular" in plan_for(case, "h100").variant


def test_groups_hold_what_is_installed_and_a_missing_name_is_refused(monkeypatch):
    monkeypatch.setattr(registry, "is_installed", lambda package: package == "cupy")
    assert registry.resolve_impls(["default", "peers"], "cuda") == ["warpfold", "cupy", "reference"]
    with pytest.raises(UsageError, match="needs the package jax"):
        registry.resolve_impls(["jax"], "cuda")
    with pytest.raises(UsageError, match="only with --device cuda"):
        registry.resolve_impls(["cupy"], "cpu")


def test_prepare_call(kernels):
    (case,) = make_sweep(shape="3x4", axes=0).cases
    np.testing.assert_allclose(prepare_call(case, device="cpu")(), prepare_call(case, "numpy", device="cpu")(), 1e-5)
    with pytest.raises(Unsupported, match="rows only"):
        prepare_call(case, f"{kernels}:rows_only", device="cpu")


def test_a_plan_made_without_arrays_is_the_one_that_the_function_uses():
    for case in make_sweep(random=3 * len(OPS), max_bytes="200KB").cases:
        operands = op_of(case).make(case, open_device("cpu"), 0)
        plan = registry.bind("warpfold-emulator", case, operands, open_device("cpu")).plan
        assert plan_for(case, "emulator").sku == plan.sku, case.label
