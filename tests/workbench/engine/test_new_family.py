"""A family and a dtype can be added without touching the engine."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from warpfold_bench import Case, UsageError, Workload, make_sweep
from warpfold_bench.arrays import widen
from warpfold_bench.check.expected import Expected
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.dtypes import DTYPES, DType
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.spellings import parse_count
from warpfold_bench.workloads import all_ops, op_named
from warpfold_bench.workloads.op import COMMON_KEYS, LibraryOp, Result, Staged
from warpfold_bench.workloads.reductions.table import Reduction


class PowerGradient(LibraryOp):
    """Of x^k, whose forward pass is not timed."""

    keys, usual_axes = COMMON_KEYS, ()
    params = {"k": Param("the exponent", 2, parse_count, drawn=(2, 3, 4))}  # noqa: RUF012

    def operands(self, case):
        return {"x": Operand(case.shape, case.dtype, case.view), "dy": Operand(case.shape, case.dtype)}

    def results(self, case):
        return [Result(case.shape, case.dtype)]

    def expect(self, case, operands, device):
        k, (x, dy) = self.param(case, "k"), (widen(each).ravel() for each in operands.viewed(np).values())
        value = k * x ** (k - 1) * dy
        return [Expected(case.shape, case.dtype, value, abs(value) * 1e-6)]

    def call(self, function, case, arguments):
        return partial(function, *arguments.values(), k=self.param(case, "k"))

    def plan(self, case, **options):
        raise ValueError("it has no plan")

    def ours(self, case, library, arguments):
        return self.forms("numpy", case, np)["staged"]

    def forms(self, peer, case, library):
        k = self.param(case, "k")
        return {"staged": Staged(lambda x, dy: k * x ** (k - 1), lambda slope, x, dy: slope * dy)}


@pytest.fixture
def family(monkeypatch):
    monkeypatch.setitem(all_ops(), "power_gradient", PowerGradient("power_gradient", ""))
    yield
    op_named.cache_clear()


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize("impl", ["warpfold", "numpy", "torch", "jax"])
def test_a_staged_op_with_a_key_of_its_own(measure, impl):
    pytest.importorskip(impl)
    rows = measure([impl, lambda x, dy, k: k * x * dy], op="power_gradient", shape="3x5", view="offset", param="k=2,3")
    assert [(row.case.params, row.status, row.bytes) for row in rows] == [
        ("", "ok", 180),
        ("", "ok", 180),
        ("k=3", "ok", 180),
        ("k=3", "wrong", 180),
    ]


@pytest.mark.usefixtures("family")
def test_its_key_is_drawn_checked_and_kept():
    cases = make_sweep(op="power_gradient", random=20).cases
    assert {case.params for case in cases} == {"", "k=3", "k=4"}
    assert make_sweep([Case.from_row(case.to_row()) for case in cases]).cases == cases
    with pytest.raises(UsageError, match=r"param k: 0\.5 is not a whole number"):
        make_sweep(op="power_gradient", param="k=0.5")


def test_an_op_without_an_oracle_or_a_result_dtype_cannot_be_declared():
    with pytest.raises(TypeError, match=r"expect.*results"):
        LibraryOp("nothing", "")
    with pytest.raises(TypeError, match=r"result_dtype.*oracle"):
        Reduction("nothing", "")


@pytest.mark.parametrize(
    "row", [DType("complex64", 8, "complex"), DType("complex128", 16, "complex"), DType("float8_e4m3fn", 1, "fp8")]
)
def test_a_dtype_is_one_row(measure, monkeypatch, row):
    before = make_sweep(random=30).cases
    monkeypatch.setitem(DTYPES, "complex128", DType("complex128", 16, "complex"))  # what references run in
    monkeypatch.setitem(DTYPES, row.name, row)
    assert make_sweep(random=30).cases == before
    double = Workload("double", lambda make, shape: make(shape), lambda x: x + x)
    impls = ["reference", lambda x: x]
    rows = measure(impls, op=replace(double, tolerance=0), dtype=row.name, shape="5x7", view="transposed")
    assert [(each.status, each.bytes) for each in rows] == [("ok", 70 * row.size), ("wrong", 70 * row.size)]
