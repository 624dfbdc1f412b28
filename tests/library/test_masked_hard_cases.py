"""Values that other libraries get wrong under masks, NaN, weights and other dtypes; and what is refused."""

import dataclasses

import numpy as np
import pytest
from arrays import BF16, values
from numpy.testing import assert_allclose, assert_array_equal
from test_instructions import last_positive
from test_reduce_masked import FP8S, NUMBERS, under

import warpfold as wf

NAN, INF = np.nan, np.inf
SQUARED_ERROR = wf.Map("squared_error", "(a - b) * (a - b)", lambda a, b: (a - b) ** 2)


@pytest.mark.parametrize(
    ("function", "x", "dtype", "options", "right", "right_dtype"),
    [
        (wf.nanmean, [NAN] + [300] * 399, "f2", {}, 300, "f2"),
        (wf.nanvar, [INF, NAN, 1], "f4", {}, NAN, "f4"),
        (wf.nanvar, [1, NAN, 3], "f4", {}, 2, "f4"),
        (wf.nanvar, [3e38, NAN, 3e38], "f4", {}, 0, "f4"),
        (wf.nanstd, [1e7 + 1, NAN, 1e7 + 3], "f4", {"correction": 0}, 1, "f4"),
        (wf.nanstd, [1, NAN, NAN], "f4", {}, NAN, "f4"),
        (wf.sum, [1, NAN, INF], "f4", {"where": [True, False, False]}, 1, "f4"),
        (wf.sum, [-0.0, 5, 5], "f4", {"where": [True, False, False]}, -0.0, "f4"),
        (wf.sum, [-0.0, 5, 5], "f4", {"where": [False] * 3}, 0.0, "f4"),
        (wf.nanprod, [2, NAN, 3], "f4", {}, 6, "f4"),
        (wf.nanmax, [NAN] * 3, "f4", {}, NAN, "f4"),
        (wf.nanmax, [-0.0, NAN, 0.0], "f4", {}, 0.0, "f4"),
        (wf.nanmin, [0.0, -NAN, 0.0], "f4", {}, 0.0, "f4"),
        (wf.nanmin, [0.0, NAN, -0.0], "f4", {}, -0.0, "f4"),
        (wf.nanargmax, [NAN, -INF, -INF], "f4", {}, 1, "i8"),
        (wf.nanargmax, [NAN] * 3, "f4", {}, -1, "i8"),
        (wf.nanargmin, [4, 3, 3], "i1", {}, 1, "i8"),
        (wf.min, [4, 3, 3], "i1", {"where": False}, 127, "i1"),
        (wf.var, [2**62 + 1, 0, 2**62 + 3], "i8", {"where": [True, False, True]}, 2, "f8"),
        (wf.var, [1j, -1j], "c8", {}, 2, "f4"),
        (wf.norm2, [3e30, 4e30j], "c8", {}, np.float32(5e30), "f4"),
        (wf.prod, [2.0**100 * 1j] * 2 + [2.0**-100] * 2, "c8", {}, -1, "c8"),
        (wf.nanmean, [1j, complex(1, NAN), 3], "c8", {}, 1.5 + 0.5j, "c8"),
        (wf.trace, [[1j, 9], [9, 2]], "c8", {"dtype": "c16"}, 2 + 1j, "c16"),
        (wf.sum, [256, 256], FP8S[0], {}, 512, "f4"),
        (wf.nanmax, [NAN, -448], FP8S[0], {}, -448, FP8S[0]),
        (wf.norm2, [60000] * 4, "f2", {"dtype": "f4"}, 120000, "f4"),
        (wf.mean, [1, 2**-30], "f4", {"dtype": "f8"}, 0.5 + 2**-31, "f8"),
        (wf.mean, [1, 2], "i4", {"dtype": BF16}, 1.5, BF16),
        (wf.vecdot, [300, 300], "f2", {"b": [300, -299]}, 300, "f2"),
        (wf.vecdot, [1j, 2], "c8", {"b": [1j, 1]}, 3, "c8"),
        (wf.average, [1, 2], "f4", {"weights": [1.0, -1.0]}, NAN, "f4"),
        (wf.average, [1, 2], "f4", {"weights": [1.0, NAN], "where": [True, False]}, 1, "f4"),
    ],
)
def test_hard_values(device, function, x, dtype, options, right, right_dtype):
    got = device.get(function(device.put(np.array(x, dtype)), **options))
    assert got.dtype == right_dtype
    assert_allclose(got.astype("c16"), right, 1e-7 if function is wf.norm2 else 0)
    assert right != 0 or np.signbit(got) == np.signbit(right)


def test_a_signalling_nan_is_skipped_as_any_other(device):
    x = np.array([9, 1, 1], "f4")
    x.view("u4")[1] = 0x7F800001
    assert device.get(wf.nanmax(device.put(x))) == 9


def test_a_count_past_float32s_integers_is_exact(device):
    x = np.broadcast_to(np.array([1, NAN, 4], "f8"), (2**24 + 1, 3))
    count = wf.Instruction(
        "count",
        struct="Count",
        source="""struct Count {
            using Accumulator = u32; using Output = i64;
            static u32 null_accumulator() { return 0; }
            template <class B, class At> static void reduce(u32&, const B&, At) {}
            static u32 fuse_accumulators(u32, u32) { return 0; }
            static i64 to_output(u32, Context context) { return context.count; } };""",
        reference=lambda rows: np.full(len(rows), rows.shape[1]),
        output_dtype="i8",
    )
    x = x[:5] if device.name == "cpu" else x  # where a reference is given whole rows
    assert device.get(wf.reduce(device.put(x), count, before=NUMBERS)) == 2 * len(x)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("form", ["null", "places", "positions"])
def test_a_users_positions_count_dropped_values(device, axis, form):
    def by_positions(rows, positions=None):
        return np.where(rows > 0, positions, -1).max(axis=1, initial=-1)

    changes = {"null": {}, "places": {"null_input": None}, "positions": {"null_input": None, "reference": by_positions}}
    rng, instruction = np.random.default_rng(0), dataclasses.replace(last_positive, **changes[form])
    x, mask = values(rng, (40, 70), "f2"), rng.random((40, 70)) < 0.05
    place, mean = under(device, None, wf.reduce, x, (instruction, "mean"), axis, where=mask)
    assert_array_equal(place, np.where((x > 0) & mask, np.indices(x.shape)[axis], -1).max(axis))
    assert_array_equal(np.isnan(mean), ~mask.any(axis))


def test_a_maps_values_are_of_the_kind_that_numpy_gives(device):
    a, b = np.array([200, 0, 7], "u1"), np.array([0, 200, 7], "u1")
    equal, size = wf.Map("equal", "a == b", lambda a, b: a == b), wf.Map("size", "magnitude(z)", lambda z: abs(z))
    results = [
        under(device, None, wf.reduce, (a, b), "sum", before=SQUARED_ERROR),
        under(device, None, wf.reduce, (a.astype("f2"), b.astype("f2")), "mean", before=SQUARED_ERROR),
        under(device, None, wf.reduce, (a, 7), "sum", before=equal),
        under(device, None, wf.reduce, np.array([3 + 4j, 1], "c8"), "max", before=size),
    ]
    assert [(one.dtype, one.item()) for one in results] == [("u8", 80000), ("f2", 26672), ("i8", 1), ("f4", 5)]


def test_weights_shaped_as_the_reduced_axes_lie_along_them(cpu):
    x, w = np.arange(27.0).reshape(3, 3, 3) ** 2, np.arange(1.0, 10).reshape(3, 3)
    for axis, weights in [(0, w[0]), (2, w[0]), ((2, 0), w), (None, x), (1, None)]:
        assert_allclose(wf.average(x, axis, weights), np.average(x, axis, weights))
    assert_allclose(wf.average(x, 1, w), (x * w).sum(1) / w.sum(0))


def test_out_may_be_the_mask(device):
    x, mask = device.put(np.eye(3, dtype="f4")), device.put(np.triu(np.ones((3, 3), bool))[::-1])
    assert device.get(wf.any(x, 1, where=mask, out=mask[:, 2])).tolist() == [False, True, True]


def test_the_numpy_path_takes_no_temporary_of_the_inputs_size(cpu, peak_memory):
    x = values(np.random.default_rng(0), 1 << 22, "f4")
    calls = [lambda: wf.nanvar(x), lambda: wf.nanargmax(x), lambda: wf.average(x, 0, x), lambda: wf.var(x.view("c8"))]
    assert max(map(peak_memory, calls)) < x.nbytes / 4


def test_tensors_that_are_complex_conjugated_or_fp8(cpu):
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j, 3j])
    assert wf.sum(z.conj(), where=torch.tensor([True, True])) == 1 - 5j
    small = torch.tensor([-448.0, 256]).to(torch.float8_e4m3fn)
    assert (wf.max_abs(small).dtype, wf.max_abs(small).item(), wf.sum(small).item()) == (small.dtype, 448, -192)
    assert wf.index_select(z.to(torch.complex128), [1]).tolist() == [3j]


X = np.ones((4, 6), "f4")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.sum(X, where=X), TypeError, "where must be an array of bool, not of float32"),
        (lambda: wf.sum(X, where=[1, 0] * 3), TypeError, "where must be"),
        (lambda: wf.sum(X[0], where=X > 0), ValueError, r"where has shape \(4, 6\), which does not broadcast"),
        (lambda: wf.average(X, 1, np.ones(4)), ValueError, "weights has shape"),
        (lambda: wf.vecdot(X, X.T), ValueError, r"a of shape \(4, 6\) and b of shape \(6, 4\)"),
        (lambda: wf.nanargmax(X + 1j), TypeError, "x: argmax is not defined for complex64"),
        (lambda: wf.mean(X + 1j, dtype="f4"), TypeError, "dtype: mean of complex64"),
        (lambda: wf.mean(X, dtype="i4"), TypeError, "dtype: mean of float32"),
        (lambda: wf.max(X > 0, dtype="f4"), TypeError, "dtype: max of bool"),
        (lambda: wf.sum(X, dtype=FP8S[0]), TypeError, "dtype: a result cannot be rounded"),
        (lambda: wf.reduce(X, "sum", before=abs), TypeError, "before must be a Map"),
        (lambda: wf.reduce(X, "sum", before=SQUARED_ERROR), ValueError, "x must hold one array for each"),
        (lambda: wf.Map("m", "a", lambda a: a, keep=SQUARED_ERROR), TypeError, "keep must be a Map of some of a"),
        (lambda: wf.softmax(X + 1j), TypeError, "x: dtype complex64"),
    ],
)
def test_bad_arguments_are_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("size", [1, 1e37])
@pytest.mark.parametrize("length", [23, 333])
def test_equal_values_have_no_spread_however_many_are_kept(device, size, length):
    """A count's inverse is rounded. What that left of the large values gave an infinite variance."""
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(size, 2 * size, (600, 1)).astype("f4"), length, 1)
    x[:, 2:][rng.random((600, length - 2)) < 0.3] = NAN
    assert_array_equal(device.get(wf.nanvar(device.put(x), 1)), 0)
