"""The gradients of masked, NaN-skipping and weighted reductions and of `reduce_many`, against PyTorch's autograd."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_gradients import FLOAT_OPS, check, normal

import warpfold as wf

MASK = normal(4, 9, 1)[..., 0] > -0.5
MASK[:, :3] = True
# Ties, a zero, and a row with two zeros.
X = np.round(normal(4, 9) * 2) + 0.5
X[1, 1] = X[2, :2] = 0


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def of_all(op, values):
    special = {"norm2": values.norm, "logsumexp": lambda: values.logsumexp(0), "max_abs": values.abs().max}
    return special.get(op, getattr(values, op, None))()


def by_autograd(torch, function, arrays, dy):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    return [one.numpy() for one in torch.autograd.grad(function(*tensors), tensors, torch.tensor(dy))]


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_dropped_values_get_no_gradient_and_spoil_none(cpu, torch, op):
    dy, keeps = normal(4), torch.tensor(MASK)
    (wanted,) = by_autograd(torch, lambda x: torch.stack([of_all(op, x[i][keeps[i]]) for i in range(4)]), [X], dy)
    spoilt = np.where(MASK, X, np.nan)
    assert_allclose(wf.vjp(getattr(wf, op), spoilt, 1, where=MASK)[1](dy)["x"], wanted, 1e-12, 1e-15)
    if f"nan{op}" in wf.__all__:
        assert_allclose(wf.vjp(getattr(wf, f"nan{op}"), spoilt, 1)[1](dy)["x"], wanted, 1e-12, 1e-15)
    nothing = wf.vjp(getattr(wf, op), X, 1, where=False)[1](dy)["x"]
    assert nothing.tolist() == np.zeros_like(X).tolist()


def test_a_masked_group(device):
    check(device, wf.reduce, x=normal(4, 9), op=(*FLOAT_OPS, "argmax"), axis=1, where=MASK, correction=2)


def test_masked_reduce_to_and_trace(cpu):
    check(cpu, wf.reduce_to, x=normal(2, 4, 9), shape=(4, 1), op="min", where=MASK)
    check(cpu, wf.trace, m=normal(2, 4, 4), where=MASK[:, 5:])


def test_vecdot_and_average(device):
    check(device, wf.vecdot, a=normal(9), b=normal(2, 4, 9), axis=(0, 2), where=MASK)
    check(device, wf.average, x=normal(4, 9), axis=0, weights=np.exp(normal(4)))


def test_weights_of_every_form(cpu, torch):
    x, w, dy = normal(3, 4, 9), np.exp(normal(4, 9)), normal(3)
    wanted = by_autograd(torch, lambda x, w: (x * w * torch.tensor(MASK)).sum((1, 2)) / w[MASK].sum(), [x, w], dy)
    got = wf.vjp(wf.average, x, (1, 2), w, where=MASK)[1](dy)
    for name, right in zip(("x", "weights"), wanted, strict=True):
        assert_allclose(got[name], right, 1e-12, 1e-15)
    check(cpu, wf.average, x=x, axis=(2, 0), weights=np.exp(normal(9, 3)), keepdims=True)
    check(cpu, wf.average, x=x, axis=0, weights=[1, 2, 4])
    check(cpu, wf.average, x=np.arange(36).reshape(4, 9), weights=w)
    check(cpu, wf.vecdot, a=x, b=2.0)


def test_a_result_of_another_dtype(cpu):
    x = np.array([60000, 60000, 1], "f2")
    norm, pullback = wf.vjp(wf.norm2, x, dtype="f4")
    assert (norm.dtype, pullback(1.0)["x"].dtype) == ("f4", "f2")
    assert_allclose(pullback(1.0)["x"], x / (60000 * 2**0.5 * np.ones(3)), 1e-2)
    assert wf.vjp(wf.max, np.array([0.1, 0.10001], "f4"), dtype="f2")[1](1.0)["x"].tolist() == [0, 1]


@pytest.mark.parametrize("combine", [False, True])
@pytest.mark.parametrize("op", FLOAT_OPS)
def test_reduce_many(cpu, torch, op, combine):
    arrays, dy = [X[:2], X[3, :5], X[3, 1:].reshape(2, 2, 2).T], normal() if combine else normal(3)

    def function(*tensors):
        flat = [one.flatten() for one in tensors]
        return of_all(op, torch.cat(flat)) if combine else torch.stack([of_all(op, one) for one in flat])

    got = wf.vjp(wf.reduce_many, arrays, op, combine)[1](dy)["arrays"]
    for own, right in zip(got, by_autograd(torch, function, arrays, dy), strict=True):
        assert_allclose(own, right, 1e-12, 1e-15)


def test_what_has_no_gradient_is_refused(cpu):
    with pytest.raises(TypeError, match="x is complex128, so there is no gradient"):
        wf.vjp(wf.var, X + 1j)
    with pytest.raises(TypeError, match="the result is complex128"):
        wf.vjp(wf.vecdot, X, X + 1j)
    with pytest.raises(TypeError, match="before: warpfold cannot differentiate square"):
        wf.vjp(wf.reduce, X, "sum", before=wf.Map("square", "a * a", lambda a: a * a))
