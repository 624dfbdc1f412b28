"""The gradients of reductions and of indexing, against differences of the functions themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import warpfold as wf

FLOAT_OPS = ["sum", "mean", "prod", "var", "std", "norm2", "logsumexp", "max", "min", "max_abs"]


def check(device, function, *args, **arrays_and_options):
    """Along a random direction in each float array, the pullback must give the slope that the NumPy path shows."""
    rng = np.random.default_rng(0)
    arrays = {name: one for name, one in arrays_and_options.items() if isinstance(one, np.ndarray)}

    def results(changed):
        with wf.emulating(False):
            result = function(
                *args, **arrays_and_options | {name: one.copy() for name, one in (arrays | changed).items()}
            )
        return result if isinstance(result, tuple) else (result,)

    result, pullback = wf.vjp(
        function, *args, **arrays_and_options | {name: device.put(one) for name, one in arrays.items()}
    )
    dys = [rng.standard_normal(one.shape) if one.dtype.kind == "f" else None for one in results({})]
    given = tuple(None if dy is None else device.put(dy) for dy in dys)
    gradients = pullback(given if isinstance(result, tuple) else given[0])
    assert gradients.keys() == {name for name, one in arrays.items() if one.dtype.kind == "f"}
    for name, gradient in gradients.items():
        step = rng.standard_normal(arrays[name].shape) * 1e-6
        ends = zip(
            dys,
            results({name: np.asarray(arrays[name] + step)}),
            results({name: np.asarray(arrays[name] - step)}),
            strict=True,
        )
        slope = sum((dy * (up - down)).sum() / 2 for dy, up, down in ends if dy is not None)
        assert gradient.shape == step.shape
        assert_allclose((device.get(gradient) * step).sum(), slope, rtol=1e-6, atol=1e-13)


def normal(*shape):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape))


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_each_reduction(cpu, op):
    for axis, keepdims in ((None, False), (1, True), ((0, 2), False)):
        check(cpu, getattr(wf, op), x=normal(3, 4, 5).transpose(1, 2, 0), axis=axis, keepdims=keepdims)


def test_all_reductions_as_a_group(device):
    check(device, wf.reduce, x=normal(6, 9), op=(*FLOAT_OPS, "argmax"), axis=1, correction=2)


def test_reduce_to_and_trace(device):
    check(device, wf.reduce_to, x=normal(3, 4, 5), shape=(4, 1), op="max")
    check(device, wf.trace, m=normal(2, 4, 4))


@pytest.mark.parametrize(
    ("op", "x", "wanted"),
    [
        ("prod", [[5, 0, 4], [0, 3, 0]], [[0, 20, 0], [0, 0, 0]]),
        ("max", [[7, 2, 7], [1, np.nan, 3]], [[0.5, 0, 0.5], [0, 1, 0]]),
        ("norm2", [[0, 0], [3e30, 4e30]], [[0, 0], [0.6, 0.8]]),
        ("std", [[2, 2], [3e38, -3e38]], [[0, 0], [0.5**0.5, -(0.5**0.5)]]),
        ("logsumexp", [[3e7] * 4], [[0.25] * 4]),
    ],
)
def test_zeros_ties_and_range(device, op, x, wanted):
    _, pullback = wf.vjp(getattr(wf, op), device.put(np.array(x, "f4")), 1)
    assert_allclose(device.get(pullback(1.0)["x"]), wanted, rtol=1e-6)


INDEX = np.array([[0, 2, 2], [-1, 2, 0], [0, 0, 0], [0, 1, 2], [2, 2, 9]])


def test_reads(device):
    check(device, wf.gather, x=normal(4, 4), index=INDEX, axis=0, mode="drop")
    check(device, wf.index_select, x=normal(2, 4), index=INDEX, axis=1, mode="clip")


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduction", ["none", "add", "mean", "max", "min", "prod"])
def test_scatters(cpu, reduction, include_self):
    options = {"index": INDEX, "axis": 0, "reduction": reduction, "include_self": include_self, "mode": "drop"}
    check(cpu, wf.scatter, out=normal(4, 4), src=normal(5, 3), **options)
    check(
        cpu,
        wf.scatter,
        out=normal(4, 4) * (normal(4, 4) < 0.5),
        src=normal(5, 3) + 0.1 * (reduction == "prod"),
        **options,
    )


def test_broadcast_values_and_every_form_of_index(device):
    check(device, wf.index_add, out=normal(3, 4), index=INDEX[0], src=normal(4))
    check(device, wf.index_put, out=normal(3, 4), indices=INDEX, values=normal(5, 3))
    check(device, wf.index_put, out=normal(3, 3, 2), indices=([0, 0, 2], [1, 1, 0]), values=normal(), accumulate=True)


def test_tied_updates_share_the_gradient(cpu):
    _, pullback = wf.vjp(wf.scatter, np.array([7.0, 1]), [0, 0, 0, 1], np.array([7.0, 2, 7, 0]), 0, reduction="max")
    gradients = pullback(np.array([3.0, 1]))
    assert (gradients["out"].tolist(), gradients["src"].tolist()) == ([1, 1], [1, 0, 1, 0])


def test_tensors_get_tensors(cpu):
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1.0, 3.0]], dtype=torch.bfloat16)
    gradient = wf.vjp(wf.mean, x, 1)[1](torch.ones(1))["x"]
    assert (gradient.dtype, gradient.tolist()) == (torch.bfloat16, [[0.5, 0.5]])


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.vjp(np.sum, X), TypeError, "one of warpfold's"),
        (lambda: wf.vjp(wf.argmax, X), TypeError, "the result is int64"),
        (lambda: wf.vjp(wf.mean, X.astype("i4")), TypeError, "x is int32"),
        (lambda: wf.vjp(wf.softmax, X, out=X), TypeError, "out="),
        (lambda: wf.vjp(wf.sum, X, 0)[1](X), ValueError, "dy has shape"),
        (lambda: wf.vjp(wf.softmax, X)[1](X.astype("i4")), TypeError, "dy must be an array of floats"),
        (lambda: wf.vjp(wf.var_mean, X)[1](1.0), TypeError, "dy must be a tuple"),
    ],
)
def test_misuse_is_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()
