"""Gradients by segment and by group, against differences and against PyTorch."""

import numpy as np
import pytest
from arrays import BF16
from numpy.testing import assert_allclose
from test_gradients import FLOAT_OPS, check, normal

import warpfold as wf

OFFSETS, GROUPS = np.array([1, 4, 4, 6, 10], "i4"), np.array([3, 0, 0, -1, 3, 1, 1, 3, 9, 0, 1])
INDEX = np.array([99, 0, -1, 2, 5, 1, 2, 3, 99, 0, 4])


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_each_reduction(cpu, op):
    check(cpu, wf.segment_reduce, x=normal(2, 11, 3), offsets=OFFSETS, op=op, axis=1, empty=0)
    check(cpu, wf.group_reduce, x=normal(11, 3), groups=GROUPS, size=4, op=op, empty=0, mode="drop")
    bags = {"index": INDEX, "weights": normal(11), "mode": "drop"}
    check(cpu, wf.segment_reduce, x=normal(6, 3), offsets=OFFSETS, op=op, empty=0, **bags)


def test_on_every_device(device):
    options = {"index": INDEX, "weights": normal(11), "mode": "wrap", "empty": 0}
    check(device, wf.segment_reduce, x=normal(6, 4), offsets=OFFSETS, op=("mean", "argmax"), **options)
    check(device, wf.group_reduce, x=normal(11), groups=GROUPS, size=4, op=("max", "std"), empty=0, mode="drop")
    check(device, wf.segment_softmax, x=normal(11, 4), offsets=OFFSETS)


def test_lists_halves_and_what_is_left_out(cpu):
    x = np.array([np.nan, 7, 2, 7, np.inf], BF16)
    _, pullback = wf.vjp(wf.segment_reduce, x, [1, 4], "max", weights=[np.nan, 0.3, 0.1, 0.3, 1])
    gradient = pullback(np.ones(1, BF16))["x"]
    assert gradient.dtype == BF16
    assert_allclose(gradient.astype("f4"), [0, 0.15, 0, 0.15, 0], 1e-2)


def test_ties_zeros_and_bags_agree_with_pytorch(cpu):
    torch = pytest.importorskip("torch")
    offsets, index = torch.tensor([0, 3, 3, 6]), torch.tensor([1, 1, 0, 5, 2, 1])
    groups = torch.repeat_interleave(offsets.diff())
    x = torch.tensor([[7, 5], [2, 0], [7, 4], [0, 1], [0, 1], [3, 1.0]], requires_grad=True)
    weights = torch.linspace(-1, 2, 6, requires_grad=True)

    def agree(theirs, function, *args, **options):
        plain = {name: one.detach() if torch.is_tensor(one) else one for name, one in options.items()}
        dy = torch.arange(1.0, 1 + theirs.numel()).reshape(theirs.shape)
        gradients = wf.vjp(function, x.detach(), *args, **plain)[1](dy)
        wanted = torch.autograd.grad(theirs, [{"x": x, "weights": weights}[name] for name in gradients], dy)
        torch.testing.assert_close(tuple(gradients.values()), wanted)

    for ours, theirs in {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "prod": "prod"}.items():
        start = torch.full((3, 2), -9.0)
        scattered = start.scatter_reduce(0, groups[:, None].expand(6, 2), x, theirs, include_self=False)
        agree(scattered, wf.group_reduce, groups, 3, ours)
        agree(torch.segment_reduce(x, ours, offsets=offsets), wf.segment_reduce, offsets, ours)
    for mode, each in (("mean", None), ("sum", weights)):
        bags = torch.nn.functional.embedding_bag(index, x, offsets[:-1], mode=mode, per_sample_weights=each)
        agree(bags, wf.segment_reduce, offsets, mode, index=index, weights=each, empty=0)
    agree(torch.cat([part.softmax(0) for part in x.split(3)]), wf.segment_softmax, offsets)
