"""Inputs on which softmax, norms and losses often go wrong, and arguments that are refused."""

import numpy as np
import pytest
from arrays import BF16
from numpy.testing import assert_allclose, assert_array_equal

import warpfold as wf

INF, NAN = np.inf, np.nan


@pytest.fixture
def run(device):
    """Calls a function on rows, and on the same values as columns, which other lanes share in another way."""

    def run(function, rows, dtype="f4", **options):
        x = np.array(rows, dtype, ndmin=2).repeat(4, 0)
        result = device.get(function(device.put(x), 1, **options)).astype("f8")
        down = device.get(function(device.put(x.T.copy()), 0, **options)).astype("f8")
        assert_allclose(down.T, result, rtol=1e-5)
        return result[::4].squeeze()

    return run


def test_softmax_among_infinities(run):
    assert_array_equal(run(wf.softmax, [-INF] * 4096 + [5, 5]), [0] * 4096 + [0.5, 0.5])
    wanted = [[NAN, NAN], [NAN, NAN], [NAN, NAN], [1, 0]]
    assert_array_equal(run(wf.softmax, [[-INF, -INF], [INF, 0], [0, NAN], [3e38, -3e38]]), wanted)


def test_softmax_keeps_subnormals_and_its_normaliser(run):
    assert_allclose(run(wf.softmax, [0, -95])[1], np.exp(-95), rtol=1e-3)
    assert_allclose(run(wf.log_softmax, [3e7] * 4), [-1.386294] * 4, rtol=1e-6)


def test_norms_keep_their_range(run):
    assert_allclose(run(wf.rms_norm, [300, -400], "f2"), [0.8485, -1.1314], rtol=1e-3)
    rows = [[3e38, -3e38, -3e38], [3e-42, -3e-42, -3e-42], [1e7 + 2, 1e7, 1e7]]
    assert_allclose(run(wf.layer_norm, rows, eps=0), [[2**0.5, -(0.5**0.5), -(0.5**0.5)]] * 3, rtol=1e-6)
    assert_allclose(run(wf.rms_norm, rows[:2], eps=0), [[1, -1, -1]] * 2, rtol=1e-6)
    assert_allclose(run(wf.layer_norm, [[1e308, -1e308], [1e-320, -1e-320]], "f8", eps=0), [[1, -1]] * 2, rtol=1e-14)


def test_eps_counts_at_either_end_of_the_range(run):
    assert_array_equal(run(wf.layer_norm, [[1e30] * 3, [0] * 3, [0.1] * 3]), np.zeros((3, 3)))
    assert_allclose(run(wf.layer_norm, [[1e-30, 0, -1e-30]], eps=1e-4), [1e-28, 0, -1e-28], rtol=1e-6)
    assert_array_equal(run(wf.layer_norm, [[1, INF, 0]]), [NAN] * 3)


def test_a_small_loss_and_its_gradient(device):
    loss, pullback = wf.vjp(wf.cross_entropy, device.put(np.array([0, -20], "f4")), 0)
    assert_allclose(device.get(loss), np.exp(-20), rtol=1e-5)
    assert_allclose(device.get(pullback(1.0)["logits"]), [-np.exp(-20), np.exp(-20)], rtol=1e-5)


def test_ignored_targets(device):
    logits = device.put(np.array([[0, 0], [3, NAN]], "f4"))
    for target, options in ([1, -100], {}), ([1, 0], {"ignore_index": 0}), ([1, 7], {"mode": "drop"}):
        loss, pullback = wf.vjp(wf.cross_entropy, logits, target, **options)
        assert_allclose(device.get(loss), 0.693147, rtol=1e-6)
        assert_allclose(device.get(pullback(1.0)["logits"]), [[0.5, -0.5], [0, 0]], rtol=1e-6)
    loss, pullback = wf.vjp(wf.cross_entropy, logits, [-100, -100])
    assert np.isnan(device.get(loss)) and not device.get(pullback(1.0)["logits"]).any()


def test_a_target_out_of_range_is_named(device):
    logits = device.put(np.zeros((2, 2), "f4"))
    for stray in (2, -1, 2**32):
        with pytest.raises(IndexError, match=rf"target {stray} is out of bounds for 2 classes \(at target\[1\]\)"):
            wf.cross_entropy(logits, [1, stray])


def test_an_unsigned_target_is_not_taken_for_a_negative_one(cpu):
    with pytest.raises(IndexError, match="target 18446744073709551516"):
        wf.cross_entropy(np.zeros((1, 2)), np.array([2**64 - 100], "u8"))


def test_losses_of_large_and_masked_logits(device):
    logits = device.put(np.array([[3e7 + 2] * 3, [0, -INF, 0], [-INF, 0, 0]], "f4"))
    smooth = wf.cross_entropy(logits, [0, 0, 0], label_smoothing=0.5, reduction="none")
    assert_allclose(device.get(smooth), [np.log(3), INF, INF], rtol=1e-6)
    loss, pullback = wf.vjp(wf.cross_entropy, logits, [0, 0, 0], reduction="none")
    assert_allclose(device.get(loss), [np.log(3), np.log(2), INF], rtol=1e-6)
    assert_allclose(device.get(pullback(1.0)["logits"])[1:], [[-0.5, 0, 0.5], [-1, 0.5, 0.5]], rtol=1e-6)


def test_the_last_rows_count_in_the_weights_gradients(device):
    x, ones = device.put(np.tile(np.array([1, 3], "f4"), (1027, 1))), device.put(np.ones(2, "f4"))
    gradients = wf.vjp(wf.layer_norm, x, weight=ones, bias=ones, eps=0)[1](1.0)
    assert device.get(gradients["weight"]).tolist() == [-1027, 1027]
    assert device.get(gradients["bias"]).tolist() == [1027, 1027]


def test_nothing_to_normalise(device):
    x, weight = device.put(np.zeros((0, 3), "f4")), device.put(np.ones(3, "f4"))
    assert wf.softmax(x).shape == wf.softmax(x, 0).shape == (0, 3)
    for axis in (0, 1):
        assert device.get(wf.vjp(wf.rms_norm, x, axis, weight=weight)[1](x)["weight"]).tolist() == [0, 0, 0]
    assert np.isnan(device.get(wf.cross_entropy(x, device.put(np.zeros(0, "i8")))))
    assert device.get(wf.softmax(device.put(np.array(7.0)))) == 1


def test_out_may_be_any_view_or_overlap(device):
    x = np.random.default_rng(0).standard_normal((9, 9)).astype("f4")
    array = device.put(x)
    wf.softmax(array, out=array.transpose((1, 0)))
    assert_allclose(device.get(array).T, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_result_dtypes(cpu):
    x = np.zeros((2, 4), BF16)
    assert wf.softmax(x, dtype="f4").dtype == wf.cross_entropy(x, [0, 1]).dtype == "f4"
    assert wf.layer_norm(x, weight=np.ones(4, "f4")).dtype == BF16


CENTRE = wf.Map(
    "centre", "(x - mean) * factor + position", lambda x, mean, factor, position: (x - mean) * factor + position
)
IS_PEAK = wf.Map("is_peak", "position == argmax", lambda position, argmax: position == argmax, dtype=bool)


@pytest.mark.parametrize("axis", [(2,), (0, 1)])
def test_maps_of_your_own(device, axis):
    x, factor = np.random.default_rng(0).standard_normal((5, 6, 40)).astype("f2")[::-1], np.arange(40, dtype="i1")
    results = wf.reduce_map(device.put(x), ("mean", "argmax"), (CENTRE, IS_PEAK), axis, factor=device.put(factor))
    centred, is_peak, mean, argmax = map(device.get, results)
    sets = [size if a in axis else 1 for a, size in enumerate(x.shape)]
    position, wide = np.arange(np.prod(sets)).reshape(sets), x.astype("f8")
    assert_allclose(centred, (wide - wide.mean(axis, keepdims=True)) * factor + position, rtol=1e-3, atol=1e-5)
    assert_allclose(mean, wide.mean(axis, keepdims=True).astype("f2"), rtol=1e-3, strict=True)
    assert_array_equal(is_peak, position == argmax, strict=True)
    assert (x[is_peak] == np.broadcast_to(x.max(axis, keepdims=True), x.shape)[is_peak]).all()


X = np.zeros((3, 4), "f4")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.softmax(X.astype("i4")), TypeError, "x must be float16"),
        (lambda: wf.softmax(X, dtype="i4"), TypeError, "dtype must be float16"),
        (lambda: wf.softmax(X, 2), np.exceptions.AxisError, "axis 2"),
        (lambda: wf.softmax(X, out=X.T.copy()), ValueError, "out has shape"),
        (lambda: wf.layer_norm(X, weight=X[:, 0]), ValueError, r"weight of shape \(3,\)"),
        (lambda: wf.layer_norm(X[0], bias=X), ValueError, "bias of shape"),
        (lambda: wf.layer_norm(X, eps=-1), ValueError, "eps must be"),
        (lambda: wf.rms_norm(X, eps=None), TypeError, "eps must be"),
        (lambda: wf.cross_entropy(X, [0, 1]), ValueError, "target has shape"),
        (lambda: wf.cross_entropy(X, X[:, 0]), TypeError, "target must have an integer"),
        (lambda: wf.cross_entropy(X, [0, 1, 2], (1,)), TypeError, "axis"),
        (lambda: wf.cross_entropy(X, [0, 1, 2], reduction="max"), ValueError, "reduction: 'max'"),
        (lambda: wf.cross_entropy(X, [0, 1, 2], mode="clip"), ValueError, "mode: 'clip'"),
        (lambda: wf.cross_entropy(X, [0, 1, 2], label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: wf.reduce_map(X, "sum", CENTRE), TypeError, "centre takes mean"),
        (lambda: wf.reduce_map(X, "sum", np.exp), TypeError, "after must be a Map"),
        (lambda: wf.reduce_map(X[:, :0], "argmax", IS_PEAK), ValueError, "empty axes"),
    ],
)
def test_bad_arguments_are_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_result_for_each_set_may_replace_an_array_that_the_map_reads(device):
    shifted = wf.Map("shifted", "x - max + previous", lambda x, max, previous: x - max + previous)
    x = np.arange(400_000, dtype="f4").reshape(2, -1)
    y, peaks = device.put(np.zeros_like(x)), device.put(np.full((2, 1), 7, "f4"))
    wf.reduce_map(device.put(x), "max", shifted, out=(y, peaks), previous=peaks)
    np.testing.assert_array_equal(device.get(y), x - x[:, -1:] + 7)
    np.testing.assert_array_equal(device.get(peaks), x[:, -1:])
