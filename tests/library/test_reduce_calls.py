"""The functions' arguments: what they mean, and what is refused."""

import pickle

import numpy as np
import pytest
from arrays import BF16
from expected import OPS, assert_reduced

import warpfold as wf

X = np.random.default_rng(0).standard_normal((4, 6, 8)).astype("f4")


@pytest.mark.parametrize("op", OPS)
def test_each_function_is_its_op(cpu, op):
    x = (X * 9).astype("i4")
    function = getattr(wf, op)
    assert_reduced(op, x, (0, 2), function(x, (0, -1)))
    assert function(x, 1, keepdims=True).shape == (4, 1, 8)
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_usual_pairs(device):
    for function, ops in [(wf.var_mean, ("var", "mean")), (wf.min_max, ("min", "max"))]:
        for op, result in zip(ops, function(device.put(X), 1), strict=True):
            assert_reduced(op, X, 1, device.get(result))


def test_ops_by_enum(cpu):
    for op in [wf.ReduceKind.MAX, wf.ReduceToOp.MAX, wf.ReductionOp.MAX]:
        np.testing.assert_array_equal(wf.reduce(X, op, 0), X.max(0))
    np.testing.assert_array_equal(wf.reduce(X[:, :, :6], wf.ReduceKind.TRACE), wf.trace(X[:, :, :6]))


@pytest.mark.parametrize(
    ("op", "source", "dtype"),
    [
        ("sum", "f4", "f8"),
        ("sum", "i1", "i1"),
        ("sum", "f4", "i4"),
        ("sum", "i4", "f4"),
        ("prod", "i4", "u1"),
        ("sum", "i4", bool),
    ],
)
def test_a_requested_dtype(device, op, source, dtype):
    x = (X * 40).astype(source) | 1 if source != "f4" else X * 40
    result = device.get(getattr(wf, op)(device.put(x), 2, dtype=dtype))
    np.testing.assert_allclose(result, getattr(np, op)(x, 2, dtype=dtype), rtol=1e-12, strict=True)


@pytest.mark.parametrize(("dtype", "step"), [("f2", 2.0**-11), (BF16, 2.0**-8)])
def test_float64_reaches_a_half_in_one_rounding(device, dtype, step):
    x = np.array([1, step, 2.0**-40])  # just over a tie, which rounding to float32 first would hide
    assert device.get(wf.sum(device.put(x), dtype=dtype)).astype("f8") == 1 + 2 * step


def test_trace(device):
    m = np.arange(2 * 5 * 5, dtype="i2").reshape(2, 5, 5)[:, ::-1]
    np.testing.assert_array_equal(device.get(wf.trace(device.put(m))), np.trace(m, 0, 1, 2), strict=True)


@pytest.mark.parametrize(("shape", "axes"), [((6, 1), (0, 2)), ((1, 6, 8), (0,)), ((), (0, 1, 2)), ([4, 6, 8], ())])
def test_reduce_to(device, shape, axes):
    result = device.get(wf.reduce_to(device.put(X), shape, wf.ReduceToOp.MIN))
    np.testing.assert_array_equal(result, X.min(axes).reshape(shape), strict=True)


@pytest.mark.parametrize("view", [np.s_[1:5, :8], np.s_[7::-2, 1:17:2], np.s_[:4, 15:7:-1]])
def test_out_with_any_strides(device, view):
    out = device.put(np.zeros((8, 20), "f4")[view])
    assert wf.max(device.put(X), 1, out=out) is out
    np.testing.assert_array_equal(device.get(out), X.max(1))


def test_outs_of_a_group_may_differ_in_strides(device):
    out = (device.put(np.zeros((4, 8), "f4")), device.put(np.zeros((8, 4), "i8").T))
    assert wf.reduce(device.put(X), ("max", "argmax"), 1, out=out) is out
    np.testing.assert_array_equal(device.get(out[0]), X.max(1))
    np.testing.assert_array_equal(device.get(out[1]), X.argmax(1))


def test_out_may_overlap_the_input(device):
    square = np.random.default_rng(1).integers(0, 99, (600, 600))
    x = device.put(square)
    wf.sum(x, 1, out=x[0, ::-1])
    np.testing.assert_array_equal(device.get(x)[0, ::-1], square.sum(1))


READ_ONLY = np.broadcast_to(np.zeros((4, 8), "f4"), (4, 8))
SHARED = np.lib.stride_tricks.as_strided(np.zeros(8, "f4"), (4, 8), (0, 4))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.sum(X, 3), np.exceptions.AxisError, "axis 3"),
        (lambda: wf.sum(X, (0, -3)), ValueError, "axis"),
        (lambda: wf.sum(X, [0, 1]), TypeError, "axis"),
        (lambda: (wf.sum(X, 1), wf.sum(X, 1.0)), TypeError, "axis"),
        (lambda: (wf.sum(X, 1), wf.sum(X, True)), TypeError, "axis"),
        (lambda: (wf.sum(X, (1,)), wf.sum(X, (1.0,))), TypeError, "axis"),
        (lambda: (wf.reduce_to(X, (6, 1)), wf.reduce_to(X, (6.0, 1))), TypeError, "shape"),
        (lambda: wf.sum(X[0, 0, 0], 1), np.exceptions.AxisError, "axis 1"),
        (lambda: wf.sum(X, keepdims="no"), TypeError, "keepdims"),
        (lambda: wf.sum(X, dtype="U3"), TypeError, "dtype"),
        (lambda: wf.max(X.astype("c8")), TypeError, "x: max is not defined for complex64"),
        (lambda: wf.sum(X.astype(">f4")), TypeError, "x: dtype >f4"),
        (lambda: wf.sum("text"), TypeError, "x: dtype"),
        (lambda: wf.sum(np.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: wf.bitwise_or(X), TypeError, "float32"),
        (lambda: wf.var(X, correction="1"), TypeError, "correction"),
        (lambda: wf.reduce(X, "median"), ValueError, "op: 'median'"),
        (lambda: wf.reduce(X, ["min", "max"]), TypeError, "op must"),
        (lambda: wf.reduce(X, ()), ValueError, "op must"),
        (lambda: wf.reduce(X, ("sum", "trace")), ValueError, "trace"),
        (lambda: wf.trace(X), ValueError, "square"),
        (lambda: wf.reduce_to(X, (5, 8)), ValueError, "shape"),
        (lambda: wf.reduce_to(X, (1, 4, 6, 8)), ValueError, "shape"),
        (lambda: wf.reduce_to(X, (8,), "mean"), ValueError, "op"),
        (lambda: wf.sum(X, 1, out=np.zeros((4, 1, 8), "f4")), ValueError, "out has shape"),
        (lambda: wf.sum(X, 1, out=np.zeros((4, 8))), TypeError, "out has dtype"),
        (lambda: wf.sum(X, 1, out=READ_ONLY), ValueError, "out is read-only"),
        (lambda: wf.sum(X, 1, out=SHARED), ValueError, "out is a broadcast"),
        (lambda: wf.sum(X, 1, out=[0]), TypeError, "out must be an array"),
        (lambda: wf.min_max(X, 1, out=np.zeros((4, 8), "f4")), ValueError, "out must hold"),
    ],
)
def test_bad_arguments_are_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_one_bad_out_leaves_the_others_unwritten(device):
    out = (device.put(np.zeros((4, 8), "f4")), device.put(np.zeros((4, 8), "f8")))
    with pytest.raises(TypeError, match=r"out\[1\]"):
        wf.min_max(device.put(X), 1, out=out)
    assert not device.get(out[0]).any()


def test_written_arrays_may_interleave_but_not_meet(device):
    x, pairs = device.put(X), device.put(np.zeros((4, 8, 2), "f4"))
    for out in ((pairs[..., 0], pairs[..., 0]), (pairs[..., 0], pairs[::-1, :, 0])):
        with pytest.raises(ValueError, match=r"out\[0\] and out\[1\] share memory"):
            wf.min_max(x, 1, out=out)
    assert not device.get(pairs).any()
    wf.min_max(x, 1, out=(pairs[..., 0], pairs[..., 1]))
    np.testing.assert_array_equal(device.get(pairs), np.stack([X.min(1), X.max(1)], -1))


def test_an_array_that_overlaps_itself_is_not_written(cpu):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape, steps = rng.integers(1, 5, 3), rng.integers(-9, 10, 3)
        table = np.lib.stride_tricks.as_strided(np.zeros(200)[100:], shape, 8 * steps)
        if len(np.unique(steps @ np.indices(shape).reshape(3, -1))) == table.size:
            assert wf.index_add(table, [0], 1.0).sum() == table[0].size
        else:
            with pytest.raises(ValueError, match="share memory"):
                wf.index_add(table, [0], 1.0)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_0d_array_has_one_axis_as_in_numpy(device, axis):
    x = device.put(np.array(5.0))
    assert device.get(wf.sum(x, axis, keepdims=True)).tolist() == 5
    assert device.get(wf.index_select(x, [0, -1], axis)).tolist() == [5, 5]


def test_lists_and_scalars_are_arrays(cpu):
    assert wf.sum([[1, 2], [3, 4]], 0).tolist() == [4, 6]
    assert wf.max(np.float32(2)).dtype == "f4"


def test_unaligned_elements(cpu):
    field = np.ones(5, [("flag", "u1"), ("value", "f4")])["value"]
    assert wf.sum(field) == 5
    with wf.emulating(), pytest.raises(ValueError, match=r"x: .* not aligned"):
        wf.sum(field)


@pytest.mark.parametrize("op", ["sum", "var", "argmax", "logsumexp", "prod", "count_nonzero"])
def test_the_numpy_path_takes_bounded_memory(cpu, peak_memory, op):
    x = np.ones((4096, 4096), "f2").T
    assert peak_memory(lambda: wf.reduce(x, op)) < x.nbytes / 4


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_small_sum_on_the_cpu_has_the_bits_of_the_general_path(cpu, axis):
    x = np.random.default_rng(0).normal(size=(67, 300)).astype("float32")[::-1]
    huge = np.array([[3e38, 3e38, -3e38]] * 3, "float32") * np.array([[1], [1], [-1]], "float32")
    for values in (huge, x, huge):
        assert wf.sum(values, axis).tobytes() == wf.reduce(values, ("sum", "max"), axis)[0].tobytes()
    assert np.isfinite(wf.sum(huge, axis)).all()
