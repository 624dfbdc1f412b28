"""A user's own op, and parameters."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import warpfold_bench
from warpfold_bench import Case, UsageError, Workload, make_sweep, takes_tensors
from warpfold_bench.cli import app
from warpfold_bench.engine.prepare import prepare_call
from warpfold_bench.spec.traffic import array_bytes

OPS = """\
import ctypes

from warpfold_bench import Workload

axpy = Workload(
    "axpy",
    inputs=lambda make, shape, dtype, alpha=2.0: (make(shape, dtype), make(shape, dtype), alpha),
    reference=lambda x, y, alpha: alpha * x + y,
    flops=lambda shape: 2 * shape[0],
)
def mine(x, y, alpha, *, block=256, seed=0):
    if block == 13:
        ctypes.string_at(0)
    return alpha * x + y
def my_sum(x, axis, block=1):
    return x.sum(axis)
bad_inputs = Workload("bad", lambda make, shape: make(shape, "flaot32"), abs)
bad_reference = Workload("bad", lambda make, shape: make(shape), divmod)
no_result = Workload("bad", lambda make, shape: make(shape), lambda x: None)
bad_flops = Workload("bad", lambda make, shape: make(shape), abs, flops=lambda size: size)
undeclared = Workload("bad", lambda make, shape: make(shape), lambda x: x.__imul__(2))
unwritten = Workload("bad", lambda make, shape: make(shape), lambda x: 2 * x, in_place="x")
misnamed = Workload("bad", lambda make, shape: make(shape), lambda x: x.__imul__(2), in_place="y")
needs_k = Workload("needs_k", lambda make, shape, k: make(shape), abs)
"""
AXPY = {"op": "ops.py:axpy", "impl": "ops.py:mine", "shape": 100}
BRIEFLY = {"device": "cpu", "cache": "warm", "max_time": 1e-3}


@pytest.fixture(autouse=True)
def ops(in_scratch_folder):
    Path("ops.py").write_text(OPS)


def test_an_ops_parameters_make_cases_and_a_kernels_make_variants():
    sweep = make_sweep(**AXPY, param=["alpha=1, 2.5", "block=64..128"])
    assert [case.label for case in sweep.cases] == [f"ops.py:axpy float32 100 alpha={each}" for each in (1, 2.5)]
    assert sweep.impls == ("ops.py:mine@block=64", "ops.py:mine@block=128")
    assert make_sweep(sweep.keys).impls == sweep.impls
    assert make_sweep(impl=["warpfold", "ops.py:my_sum"], param={"block": 2}).impls == (
        "warpfold",
        "ops.py:my_sum@block=2",
    )


def test_parameters_in_a_file_are_replaced_one_by_one():
    text = 'op = "ops.py:axpy"\nimpl = "ops.py:mine"\nparam = { alpha = 1, block = [8, 9] }\n'
    Path("s.toml").write_text(text + "[[cases]]\nshape = 1\n[[cases]]\nshape = 2\nparam.alpha = [3, 4]")
    assert [case.params for case in make_sweep("s.toml").cases] == ["alpha=1", "alpha=3", "alpha=4"]
    sweep = make_sweep("s.toml", param="alpha=5")
    assert ([case.params for case in sweep.cases], len(sweep.impls)) == (["alpha=5"] * 2, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"param": "blok=1"}, "neither the op nor a kernel of yours names blok"),
        ({"param": "block"}, "not of the form NAME=VALUE"),
        ({"param": "block="}, "a value is a number"),
        ({"param": {"block": [(1, 2)]}}, "a value is a number"),
        ({"param": "block=1..2^40+1"}, "over 10,000 values"),
        ({"param": ["block=1..999+1", "seed=1..999+1"]}, "998,001 variants"),
        ({"cases": [{"param": "block=1"}]}, "belongs at the top"),
        ({"axes": 0}, "axes means nothing"),
        ({"tune": True}, "nothing to tune"),
        ({"tune": True, "impl": None}, "name a kernel with --impl"),
        ({"op": "ops.py:needs_k"}, r"\(ops.py, line 24\) need --param k="),
        ({"op": "ops.py:axpy+sum"}, "on its own"),
        ({"op": "ops.py:mine"}, "is not a warpfold.Instruction"),
    ],
)
def test_bad_usage(keys, message):
    with pytest.raises(UsageError, match=message):
        make_sweep(**AXPY | keys)


@pytest.mark.parametrize(
    ("name", "role", "said", "line"),
    [
        ("bad_inputs", "inputs", "did you mean 'float32'", 17),
        ("bad_reference", "reference", "divmod", 18),
        ("no_result", "reference", "returned NoneType", 19),
        ("bad_flops", "flops", "size", 20),
        ("undeclared", "reference", "declare in_place='x'", 21),
        ("unwritten", "reference", "left x as it was", 22),
        ("misnamed", "reference", "in_place names 'y'", 23),
    ],
)
def test_a_mistake_in_a_workload_is_the_workloads(measure, name, role, said, line):
    (row,) = measure(abs, op=f"ops.py:{name}", shape=5)
    assert row.status == "error"
    assert row.reason.startswith(f"a mistake in the {role} of bad, not in a kernel")
    assert said in row.reason and row.reason.endswith(f"(ops.py, line {line})")


def test_a_mistake_in_a_session_has_its_line(measure):
    def reference(x):
        return x.summ()

    (row,) = measure(abs, op=Workload("w", lambda make: make(3), reference))
    assert row.reason.endswith(f"(test_workloads.py, line {reference.__code__.co_firstlineno + 1})")


def test_a_run_survives_a_crash_resumes_and_is_viewed_without_running_the_file(warpfold):
    frame = warpfold_bench.sweep(**AXPY, param={"alpha": [1, 2], "block": [8, 13], "seed": 5}, tune=True, **BRIEFLY)
    assert list(frame["status"]) == ["crashed", "ok", "ok", "ok"] * 2
    assert frame[["block", "param_seed"]][:3].to_numpy().tolist() == [[13, 5], [256, 0], [8, 5]]
    timed = frame.iloc[1]
    assert (timed["bytes"], timed["gflops"], timed["rival"]) == (1200, 200 / timed["time_us"] / 1e3, "reference")

    path = warpfold.run_file()
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    assert list(warpfold_bench.sweep(resume=path)["impl"]) == list(frame["impl"])

    repeat = shlex.split(Case.from_row(timed).command(timed["impl"]))[1:]
    assert "alpha=1\n1 case" in CliRunner().invoke(app, [*repeat, "--dry-run"]).output
    Path("ops.py").unlink()
    for command, said in {
        "show --impl mine --op axpy": "GFLOP/s",
        "report --out report": "",
        "export --out rows.csv": "",
        f"compare reference ops.py:mine@block=8,seed=5 --within {path} --threshold 1000%": "No regression",
    }.items():
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0 and said in result.output, result.output
    assert '"alpha","block"' in Path("rows.csv").read_text()


def test_profile_takes_a_variant():
    result = CliRunner().invoke(
        app, "profile --op ops.py:axpy --impl ops.py:mine --shape 99 --param block=8 --device cpu"
    )
    assert result.exit_code == 0 and "ops.py:mine@block=8" in result.output and "GFLOP/s" in result.output
    (case,) = make_sweep(**AXPY).cases
    assert prepare_call(case, "ops.py:mine@block=8", device="cpu")().shape == (100,)


def test_the_pytest_fixture_takes_a_workload(request):
    pytest.importorskip("pytest_benchmark")
    row = request.getfixturevalue("kernel_benchmark").case(**AXPY, param={"block": 8})
    assert (row.status, row.variant) == ("ok", "block=8")


def test_make_honours_the_sweep_and_other_arrays_keep_their_strides(measure):
    def inputs(make, shape, axis=-1, scale=1):
        x = make(shape)
        return x, make(shape[-1]), abs(make(shape, view="contiguous"))[::-1, ::2], make.indices(50, 3), axis

    seen = []

    def kernel(x, bias, other, index, axis, scale=None):
        seen.append((x.strides, bias.strides, other.strides, float(x.mean()) > 900, other.min() >= 0, axis, scale))
        assert set(index) == {0, 1, 2}
        return x.argmax(axis), other + 1

    workload = Workload("w", inputs, lambda x, bias, other, index, axis: (x.argmax(axis), other + 1))
    (row,) = measure(kernel, op=workload, shape="3x4", view="transposed", values="large-mean", param="scale=3")
    assert row.status == "ok"
    assert seen[-1] == ((4, 12), (4,), (-16, 8), True, True, 1, 3)


def test_a_data_file_goes_to_the_first_array_of_its_size(measure):
    np.save("x.npy", np.arange(6, dtype="float32").reshape(2, 3))
    seen = []
    workload = Workload("w", lambda make, shape: (make(3), make(shape)), lambda bias, x: x + bias)
    measure(lambda bias, x: seen.append(x.tolist()) or x + bias, op=workload, values="x.npy")
    assert seen[-1] == [[0, 1, 2], [3, 4, 5]]
    assert "no array with as many items" in measure("reference", op=workload, values="x.npy", shape="3x3")[0].reason


def scale(x, factor):
    x *= factor


SCALE = Workload("scale", lambda make, shape: (make(shape), make(shape)), scale, in_place="x")


def spoils_the_factor(x, factor):
    factor *= x
    x[...] = factor


def writes_beside_its_view(x, factor):
    x *= factor
    x.base.view(x.dtype)[1] += 1


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda x, factor: np.multiply(x, factor, out=x), None),
        (lambda x, factor: x * factor, "outputs are wrong"),
        (spoils_the_factor, "changed its input factor"),
        (writes_beside_its_view, "outside"),
    ],
)
def test_in_place(measure, kernel, reason):
    (row,) = measure(kernel, op=SCALE, shape=20, view="sliced")
    assert row.status == "ok" if reason is None else reason in row.reason


def test_dishonest_kernels_are_caught(measure):
    def cached(x, cache={}):  # noqa: B006
        return cache.setdefault(x.ctypes.data, -x).copy()

    def skips_the_tail(x, out=np.zeros(20, "float32")):  # noqa: B008
        np.negative(x[:-1], out=out[:-1])
        return out

    first, second = measure([cached, skips_the_tail], op=Workload("w", lambda make: make(20), lambda x: -x))
    assert "cached" in first.reason and "unwritten" in second.reason


def test_one_kernel_can_take_tensors(measure):
    pytest.importorskip("torch")
    (row,) = measure(takes_tensors(lambda x, factor: x.mul_(factor)), op=SCALE, shape="3x4", dtype="bf16")
    assert row.status == "ok"


def test_a_workload_is_shrunk_and_skipped_by_its_own_arrays(measure):
    matmul = Workload("matmul", lambda make, shape: (make(shape[:2]), make(shape[1:])), np.matmul)
    (case,) = make_sweep(op=matmul, shape="4096x4096x4096", max_bytes="40KB").cases
    assert (case.shape, array_bytes(case)) == ((64, 64, 64), 32768)
    assert measure("reference", op=matmul, shape="2^25x2^25x1")[0].status == "skipped"
    assert measure("reference", op=replace(matmul, bytes=lambda shape: shape[0]), shape="7x2x2")[0].bytes == 7
