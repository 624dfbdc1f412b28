"""The oracle against exact arithmetic and plain loops."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpfold_bench import Case, make_sweep
from warpfold_bench.arrays import numpy_dtype, widen
from warpfold_bench.check.checker import expect
from warpfold_bench.devices import open_device
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.workloads import indexing
from warpfold_bench.workloads.lookup import op_of

CPU = open_device("cpu")
INF, NAN = math.inf, math.nan


def expected_on(case, **arrays):
    (expected,) = expect(case, Operands(op_of(case).operands(case), arrays), CPU)
    return expected


def expected_of(op, values, dtype="float32"):
    x = np.array(values, numpy_dtype(dtype))
    return expected_on(Case(op, dtype, x.shape, (x.ndim - 1,)), x=x)


@pytest.mark.parametrize(
    ("op", "values", "dtype", "right"),
    [
        ("argmax", [-INF], "float32", 0),
        ("argmax", [0, NAN, NAN], "float32", 1),
        ("argmin", [3, 1, 1], "int8", 1),
        ("max", [5, NAN, 1], "float32", NAN),
        ("max_abs", [-128, 5], "int8", 128),
        ("logsumexp", [-INF] * 5, "float32", -INF),
        ("logsumexp", [INF, 0], "float32", INF),
        ("mean", [40000] * 3, "float16", 40000),
        ("mean", [1.5e308] * 4, "float64", 1.5e308),
        ("norm2", [3e200, 4e200], "float64", 5e200),
        ("norm2", [3e-200, 4e-200], "float64", 5e-200),
        ("sum", [1e100, 1, -1e100], "float64", 1),
        ("sum", [2**62] * 5, "int64", 2**62),
        ("count_nonzero", [1e-40, 0], "float32", 1),
        ("var", [2281.5, 2281.25], "float32", 0.03125),
        ("var", [1.7e308] * 7, "float64", 0),
        ("std", [-1.7e308] * 3, "float64", 0),
        ("var", [1], "float32", NAN),
        ("prod", [2.0**-900, 2.0**900] * 8 + [3], "float64", 3),
        ("prod", [1e-30] * 99 + [INF], "float32", INF),
        ("prod", [], "float32", 1),
        ("mean", [], "float32", NAN),
        ("bitwise_and", [], "uint8", 255),
    ],
)
def test_hard_inputs(op, values, dtype, right):
    np.testing.assert_allclose(expected_of(op, values, dtype).value, [right], rtol=1e-15)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.floats(0.01, 100) | st.floats(-100, -0.01), min_size=2, max_size=40))
def test_float64_results_are_within_a_few_ulp_of_exact(values):
    exact = list(map(Fraction, values))
    mean = sum(exact) / len(exact)
    assert expected_of("sum", values, "float64").value[0] == pytest.approx(float(sum(exact)), rel=3e-16, abs=1e-27)
    assert expected_of("prod", values, "float64").value[0] == pytest.approx(float(math.prod(exact)), rel=3e-16, abs=0)
    variance = float(sum((value - mean) ** 2 for value in exact) / (len(exact) - 1))
    assert expected_of("var", values, "float64").value[0] == pytest.approx(variance, rel=1e-15, abs=1e-26)


class Flushing(np.ndarray):
    """Converts as CuPy does, with subnormals lost."""

    def astype(self, dtype, **options):
        flushed = np.where(np.abs(self) < 2.0**-126, 0, self) if self.dtype == "float32" else self
        return np.ndarray.astype(flushed, dtype, **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_widening_keeps_subnormals_that_a_conversion_would_flush(dtype):
    values = [2.0**-130, -(2.0**-133), 0.0, 1.5]
    assert widen(np.array(values, numpy_dtype(dtype)).view(Flushing)).tolist() == values


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "norm2", "logsumexp"])
def test_the_bound_catches_one_dropped_item_and_passes_a_rounded_result(op):
    x = np.random.default_rng(0).standard_normal(2000).astype("float32")
    x[-1] = 0.5
    expected = expected_of(op, x)
    assert expected.judge(expected.value.astype("float32").reshape(())).fault is None
    assert expected.judge(expected_of(op, x[:-1]).value.astype("float32").reshape(())).error_ratio > 1


@pytest.mark.parametrize(
    ("op", "values", "result", "passes"),
    [
        ("sum", [60000, 60000], INF, True),
        ("sum", [60000, 60000], -INF, False),
        ("sum", [60000, 60000], 65504, False),
        ("sum", [1, 2], INF, False),
        ("sum", [1, 2], NAN, False),
        ("sum", [INF, 2], 65504, False),
        ("sum", [INF, -INF], NAN, True),
        ("sum", [INF, -INF], INF, False),
        ("max", [65504, 2], INF, False),
        ("max", [4, 3.998], 3.998, False),
    ],
)
def test_nan_and_infinity_must_be_in_their_places(op, values, result, passes):
    assert (expected_of(op, values, "float16").judge(np.array(result, "float16")).fault is None) == passes


def by_loop(case, operands):
    """The op as its definition reads, an item at a time."""
    op, x, src = op_of(case).access, operands["x"].copy(), operands.get("src")
    indices = [index.astype(int) for name, index in operands.items() if name.startswith("index")]
    if not case.axes:
        x = x.reshape(-1)
    axes = case.axes or (0,)
    moved = case.index_shape if op.along_axis else (*x.shape[: axes[0]], *case.index_shape, *x.shape[axes[-1] + 1 :])
    picked, counts = np.zeros(moved, x.dtype), np.ones(x.shape)
    for at in np.ndindex(moved):
        in_index = at if op.along_axis else at[axes[0] : axes[0] + len(case.index_shape)]
        after = at[axes[0] + (1 if op.along_axis else len(case.index_shape)) :]
        named = [(int(index[in_index]), x.shape[axis]) for index, axis in zip(indices, axes, strict=True)]
        named = [(i + extent if i < 0 else i, extent) for i, extent in named]
        if case.mode == "drop" and not all(0 <= i < extent for i, extent in named):
            continue
        named = [i % extent if case.mode == "wrap" else min(max(i, 0), extent - 1) for i, extent in named]
        cell = (*at[: axes[0]], *named, *after)
        if not op.writes:
            picked[at] = x[cell]
        else:
            x[cell] = getattr(np, indexing.COMBINERS[op.combine].ufunc)(x[cell], src[at]) if op.combine else src[at]
            counts[cell] += 1
    x = x / counts if op.combine == "mean" else x
    return picked if not op.writes else x.reshape(case.shape)


@pytest.mark.parametrize("op", [op.name for op in indexing.OPS])
def test_indexing_against_a_loop(op):
    keys = {"dtype": ["int16", "bool", "float64"], "draw": ["stray", "stray", "zipf", "same"], "max_bytes": "4KB"}
    for case in make_sweep(op=op, random=12, **keys).cases:
        stored = op_of(case).make(case, CPU, 0)
        (expected,) = expect(case, stored, CPU)
        with np.errstate(all="ignore"):
            assert expected.judge(by_loop(case, stored.viewed(np))).fault is None, case.label


def test_a_cell_that_no_index_names_must_keep_its_value_exactly():
    case = Case("scatter_add", "float32", (3,), (0,), index_shape=(2,))
    expected = expected_on(case, x=np.full(3, 1.5, "f4"), index=np.array([0, 0]), src=np.ones(2, "f4"))
    assert expected.judge(np.array([3.5, 1.5, 1.5], "f4")).fault is None
    assert "at [2]" in expected.judge(np.array([3.5, 1.5, 1.5000001], "f4")).fault


def one_busy_cell(op, dtype, values, count):
    """What is expected of the cell, and what goes into it, its own value first."""
    (case,) = make_sweep(op=op, dtype=dtype, values=values, shape=1, index_shape=count).cases
    stored = op_of(case).make(case, CPU, 0)
    return expect(case, stored, CPU)[0], np.concatenate([stored.stored["x"], stored.stored["src"]])


@pytest.mark.parametrize("values", ["normal", "large-mean"])
@pytest.mark.parametrize(
    ("dtype", "kept_in", "passes"),
    [
        ("float32", "float64", True),
        ("float32", "float32", False),
        ("bfloat16", "float32", True),
        ("bfloat16", "bfloat16", False),
        ("float64", "float64", True),
        ("float64", "float32", False),
    ],
)
def test_a_busy_cell_must_be_summed_in_a_wider_type(dtype, kept_in, passes, values):
    expected, terms = one_busy_cell("scatter_add", dtype, values, 2**19 if dtype == "float32" else 2**16)
    total = np.add.accumulate(terms.astype(numpy_dtype(kept_in)))[-1:].astype(terms.dtype)
    assert (expected.judge(total).fault is None) == passes


def test_short_partial_sums_may_be_float32():
    expected, terms = one_busy_cell("scatter_add", "float32", "large-mean", 2**16 - 1)
    parts = np.add.accumulate(terms.reshape(-1, 256), axis=1)[:, -1]
    assert expected.judge(parts.sum(dtype="float64", keepdims=True).astype("float32")).fault is None


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_scattered_product_of_halves_may_not_lose_a_factor(dtype):
    expected, factors = one_busy_cell("scatter_prod", dtype, "near-one", 1000)
    product = factors.astype("float64").prod(keepdims=True)
    assert expected.judge(product.astype(factors.dtype)).fault is None
    assert expected.judge((product / 1.02).astype(factors.dtype)).fault


def test_var_on_a_large_mean_passes_merged_float32_moments_and_not_a_lost_item():
    x = np.random.default_rng(0).standard_normal(4096).astype("float32") + np.float32(1000)
    x[-1] = 1003
    mean, squares, count = x, np.zeros_like(x), 1
    while len(mean) > 1:
        gap = mean[1::2] - mean[::2]
        mean, squares, count = mean[::2] + gap / 2, squares[::2] + squares[1::2] + gap * gap * (count / 2), 2 * count
    expected = expected_of("var", x)
    assert expected.judge((squares / (count - 1)).reshape(())).error_ratio < 0.2
    assert expected.judge(expected_of("var", x[:-1]).value.astype("float32").reshape(())).fault


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_var_of_integers_that_float64_cannot_hold(dtype):
    (case,) = make_sweep(op="var", dtype=dtype, shape="1x3", axes=1).cases
    x = np.array([[2**62 + 1, 2**62, 2**62 + 2]], dtype)
    assert expected_on(case, x=x).value.tolist() == [1]
