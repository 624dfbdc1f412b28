"""A function of each kind through each way of calling it: host time on a small array, device time on a large one."""

from functools import partial

import numpy as np
import pytest

import warpfold as wf

SIZES = {"small": (64, 250), "large": (6000, 3001)}
# The parameters name the arrays, in the order in which a plan takes them.
CALLS = {
    "sum": lambda x, **out: wf.sum(x, 1, **out),
    "var_mean": lambda x, **out: wf.var_mean(x, 0, **out),
    "nanmean": lambda x, **out: wf.nanmean(x, 1, **out),
    "vecdot": lambda x, weight, **out: wf.vecdot(x, weight, **out),
    "softmax": lambda x, **out: wf.softmax(x, **out),
    "layer_norm": lambda x, weight, **out: wf.layer_norm(x, weight=weight, **out),
    "rms_norm": lambda x, weight, **out: wf.rms_norm(x, weight=weight, **out),
    "cross_entropy": lambda x, ids: wf.cross_entropy(x, ids, mode="drop"),
    "index_select": lambda x, ids, **out: wf.index_select(x, ids, mode="drop", **out),
    "index_add": lambda table, ids, x: wf.index_add(table, ids, x, mode="drop"),
    "segment_reduce": lambda x, offsets, **out: wf.segment_reduce(x, offsets, "mean", mode="clip", **out),
    "group_reduce": lambda x, ids, **out: wf.group_reduce(x, ids, 64, "sum", mode="drop", **out),
    "topk": lambda x, **out: wf.topk(x, 8, **out),
}


def operands(call, rows, columns, xp):
    random = np.random.default_rng(0)
    makers = {
        "x": lambda: random.standard_normal((rows, columns), "float32"),
        "weight": lambda: random.standard_normal(columns, "float32"),
        "table": lambda: np.zeros((64, columns), "float32"),
        "ids": lambda: random.integers(0, 64, rows),
        "offsets": lambda: np.sort(random.integers(0, rows, rows // 8)),
    }
    return [xp.asarray(makers[name]()) for name in call.__code__.co_varnames[: call.__code__.co_argcount]]


def as_tensors(arrays):
    torch = pytest.importorskip("torch")
    if not isinstance(arrays[0], np.ndarray) and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch, [torch.from_dlpack(array) for array in arrays]


def by_function(call, arrays):
    return partial(call, *arrays)


def by_out(call, arrays):
    if "out" not in call.__code__.co_varnames:
        pytest.skip("it has no out=")
    return partial(call, *arrays, out=call(*arrays))


def by_plan(call, arrays):
    ((plan, _),) = wf.steps_of(call, *arrays)
    return partial(plan.run, *arrays)


def by_tensor(call, arrays):
    return partial(call, *as_tensors(arrays)[1])


def by_autograd(call, arrays):
    """Forward and backward."""
    torch, (first, *others) = as_tensors(arrays)
    is_write = call is CALLS["index_add"]
    leaves = [one.requires_grad_() for one in ([] if is_write else [first]) + others if one.is_floating_point()]

    def forward():
        result = call(first.clone() if is_write else first, *others)
        return result[0] if isinstance(result, tuple) else result

    dy = torch.ones_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, dy)


@pytest.mark.parametrize("interface", [by_function, by_out, by_plan, by_tensor, by_autograd])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", CALLS)
def test_interface(kernel_benchmark, group, name, size, interface):
    group(f"{name} of float32 {'x'.join(map(str, SIZES[size]))}, {'host' if size == 'small' else 'device'} time")
    timer = kernel_benchmark.host if size == "small" else kernel_benchmark
    timer(interface(CALLS[name], operands(CALLS[name], *SIZES[size], kernel_benchmark.xp)))
