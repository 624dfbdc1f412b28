"""Calls on tensors, and ways to compare them, for the CPU's tests and the GPU's."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import warpfold as wf
from warpfold import nn

FUNCTIONAL = [name for name in nn.__all__ if hasattr(F, name)]


def randn(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(dtype)


def leaf(*shape, **options):
    return randn(*shape, **options).requires_grad_()


def outcome(function, *args, **kwargs):
    """On copies: the results, the gradients, and the arguments as the call leaves them."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), (args, kwargs)
    )
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    wanted, results = [one for one in tensors if one.requires_grad], function(*args, **kwargs)
    y = tree_leaves(results)[0]
    dy = randn(*y.shape, seed=9, dtype=y.dtype).to(y.device)
    return results, torch.autograd.grad(y, wanted, dy, materialize_grads=True) if y.requires_grad else None, tensors


def check(ours, theirs, *args, tolerance=None, **kwargs):
    limits = {"atol": tolerance, "rtol": tolerance}
    assert_close(outcome(ours, *args, **kwargs), outcome(theirs, *args, **kwargs), equal_nan=True, **limits)


@cache
def samples_of(name):
    """PyTorch's own, as (args, kwargs)."""
    from torch.testing._internal.common_methods_invocations import op_db

    found = []
    for info in op_db:
        if info.name in (name, f"nn.functional.{name}") and info.variant_test_name != "without_cudnn":
            for sample in info.sample_inputs("cpu", torch.float64, requires_grad=True):
                args = [sample.input, *sample.args]
                if "embedding" in name:  # its OpInfo takes the table first
                    args[:2] = args[1::-1]
                found.append((args, sample.kwargs))
    assert found
    return found


def lacked_by(name, args, kwargs):
    """Words for what a sample asks of a drop-in that it does not have."""
    lacked = [option for option in ("sparse", "scale_grad_by_freq") if kwargs.get(option)]
    return lacked + ["eps"] * (kwargs.get("eps", 0) < 0) + ["channel"] * (name == "batch_norm" and args[0].ndim < 2)


def cases(dtype=torch.float64, n=6):
    x, image, table = leaf(n, 8, dtype=dtype), leaf(n, 4, 3, 5, dtype=dtype), leaf(5, 8, dtype=dtype)
    per_column, per_channel = ([leaf(size, seed=seed, dtype=dtype) for seed in (1, 2)] for size in (8, 4))
    running, index = (randn(4, dtype=dtype), randn(4, dtype=dtype).exp()), torch.arange(2 * n).reshape(n, 2) * 3 % 5
    last = image.detach().to(memory_format=torch.channels_last).requires_grad_()
    return {
        "softmax": ("softmax", (x.T, 0), {}),
        "log_softmax": ("log_softmax", (x, -1), {"dtype": torch.float64}),
        "layer_norm": ("layer_norm", (leaf(8, n, dtype=dtype).T, [8], *per_column), {}),
        "rms_norm": ("rms_norm", (x * 1e-3, [8], per_column[0]), {}),
        "batch_norm": ("batch_norm", (last, *running, *per_channel, True), {}),
        "batch_norm in eval": ("batch_norm", (image, *running, *per_channel), {}),
        "group_norm": ("group_norm", (last, 2, *per_channel), {}),
        "cross_entropy": ("cross_entropy", (x, index[:, 0]), {"ignore_index": 1, "label_smoothing": 0.1}),
        "weighted loss": ("cross_entropy", (x, index[:, 0], per_column[0].detach().exp()), {"label_smoothing": 0.1}),
        "embedding": ("embedding", (index, table), {"padding_idx": -2}),
        "embedding_bag": ("embedding_bag", (index, table), {"padding_idx": 3}),
        "tied bags": ("embedding_bag", (index.flatten(), table.round(), torch.tensor([0, 0, 5])), {"mode": "max"}),
    }


SQUARE = wf.Map("square", "x * x", lambda x: x * x)


def rows(x):
    """An index into x's rows, with repeats."""
    return torch.arange(x.shape[0], device=x.device) // 2


def cuts(x):
    return torch.arange(x.shape[0] + 1, device=x.device) // 2 * 2


def spread(x):
    return rows(x)[:, None].expand(x.shape)


# Functions of x, of shape (n, 4), and w, of shape (4,).
DIFFERENTIABLE = {
    "sum": lambda x, w: wf.sum(x * w, 1),
    "var_mean": lambda x, w: wf.var_mean(x, 0, keepdims=True),
    "one of a group": lambda x, w: wf.reduce(x, (wf.ReduceKind.MAX, "argmax", "norm2"), 1)[0],
    "a group of one": lambda x, w: wf.reduce(x, ("logsumexp",), (0, 1), dtype=np.float64),
    "reduce_to": lambda x, w: wf.reduce_to(x, (x.shape[0], 1)),
    "trace": lambda x, w: wf.trace(x[:, :, None] * w),
    "softmax": lambda x, w: wf.softmax(x.T, 0),
    "layer_norm": lambda x, w: wf.layer_norm(x, weight=w, bias=w * 2, eps=1e-3),
    "rms_norm": lambda x, w: wf.rms_norm(x, 0, weight=w),
    "fixed_norm": lambda x, w: wf.fixed_norm(x, x.new_ones(x.shape[0], 1), x.new_ones(()), weight=w, bias=w[:1]),
    "cross_entropy": lambda x, w: wf.cross_entropy(x, rows(x) % 4, label_smoothing=0.1),
    "index_select": lambda x, w: wf.index_select(x, rows(x)),
    "by a list": lambda x, w: wf.index_select(x, [3, 0, 3], 1),
    "gather": lambda x, w: wf.gather(x, spread(x), 0),
    "index_add": lambda x, w: wf.index_add(x * 2, rows(x), w),
    "into zeros": lambda x, w: wf.index_add(torch.zeros_like(x), rows(x), x),
    "into a view": lambda x, w: (wf.index_put((y := x * w)[:, 1], (rows(x),), 7.0), y)[1],
    "scatter max": lambda x, w: wf.scatter(x * w, spread(x), x, 0, reduction=wf.ReductionOp.MAX),
    "scatter mean": lambda x, w: wf.scatter(x * w, spread(x), x, 0, reduction="mean", include_self=False),
    "masked": lambda x, w: wf.mean(x, 1, where=w > 0),
    "vecdot": lambda x, w: wf.vecdot(x, w),
    "average": lambda x, w: wf.average(x, 1, w),
    "reduce_many": lambda x, w: wf.reduce_many([x, w], "norm2"),
    "topk": lambda x, w: wf.topk(x, x.shape[0] - 1, 0),
    "segment_reduce": lambda x, w: wf.segment_reduce(x, cuts(x), "max", index=rows(x), empty=-0.0),
    "group_reduce": lambda x, w: wf.group_reduce(x, rows(x), x.shape[0], ("mean", "argmin"), empty=0),
    "segment_softmax": lambda x, w: wf.segment_softmax(x, cuts(x)),
}
OTHERS = {
    "nanargmax": lambda x, w: wf.nanargmax(x, 1),
    "before": lambda x, w: wf.reduce(x, "sum", 1, before=SQUARE),
    "reduce_map": lambda x, w: wf.reduce_map(x, "max", SQUARE),
    "out": lambda x, w: wf.max(x, 0, out=torch.empty_like(w)),
}
CALLS = DIFFERENTIABLE | OTHERS


def arguments(n=6, requires_grad=True):
    return randn(n, 4).requires_grad_(requires_grad), randn(4, seed=1).requires_grad_(requires_grad)


def with_gradients(function, *inputs):
    results = tree_leaves(function(*inputs))
    loss = sum((one * randn(*one.shape).to(one.device)).sum() for one in results if one.requires_grad)
    return results, torch.autograd.grad(loss, inputs, allow_unused=True)
