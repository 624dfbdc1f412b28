"""Warpfold's own share of a GPU call's host time, where there is no GPU: launches and allocations cost next to nothing.

Run it as a script, since it puts the tests' stand-in in CuPy's place.
"""

import importlib.util
import sys
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/library/pretend_gpu"))

import cupy
import numpy as np

import warpfold as wf
from warpfold.backends.cuda import CupyBackend

x, out, index = (cupy.asarray(array) for array in (np.ones((64, 256), "f4"), np.ones((64, 1), "f4"), np.arange(64)))
cupy.cuda.runtime.getDevice = int
CupyBackend.load = lambda *_: lambda *_: None
CupyBackend.compile = lambda *_: None
CupyBackend.allocator = lambda *_: lambda: out
plan = wf.ReducePlan("sum", x.shape, x.dtype, 1)
CALLS = {
    "wf.sum(x, 1)": lambda: wf.sum(x, 1),
    "wf.sum(x, (1,))": lambda: wf.sum(x, (1,)),
    "wf.nanmean(x, 1)": lambda: wf.nanmean(x, 1),
    "plan.run(x, out)": lambda: plan.run(x, out),
    "wf.index_select": lambda: wf.index_select(x, index, mode="drop"),
    "wf.index_add": lambda: wf.index_add(x, index, out, mode="drop", unique_indices=True),
}
for name, call in CALLS.items():
    print(f"{name:<20}{min(timeit.repeat(call, number=1000, repeat=100)) * 1e3:.2f} µs")

many = [cupy.ndarray((size,), "f4") for size in range(10, 2010)]
CupyBackend.upload = lambda *_: out
seconds = min(timeit.repeat(lambda: wf.reduce_many(many, "norm2", combine=True), number=1, repeat=100))
print(f"{'wf.reduce_many':<20}{seconds * 1e6:.0f} µs for {len(many):,} arrays")

if importlib.util.find_spec("torch") is None:
    sys.exit()

import torch  # noqa: E402

from warpfold import nn  # noqa: E402
from warpfold.backends import tensors  # noqa: E402

# CPU tensors that claim to be on the GPU. They are really allocated, and autograd really runs.
torch.set_num_threads(1)
stream = cupy.cuda.Stream()
torch._C._cuda_getCurrentRawStream = lambda ordinal: stream.ptr
torch._C._cuda_getDevice = int
torch._C._dynamo.guards._empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cpu
torch.Tensor.is_cuda, torch.Tensor.get_device = True, int
tensors.gpu_backend(0).device = torch.device("cpu")


class Nothing(torch.autograd.Function):
    """The least that a gradient written in Python can cost."""

    @staticmethod
    def forward(ctx, x, shape, weight, bias):
        ctx.save_for_backward(x, weight, bias)
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx, dy):
        x, weight, bias = ctx.saved_tensors
        return x, None, weight, bias


def layer_norm_step(layer_norm, rows, columns):
    x, weight, bias = (torch.ones(shape, requires_grad=True) for shape in ((rows, columns), columns, columns))
    dy = torch.ones(rows, columns)
    return lambda: torch.autograd.grad(layer_norm(x, (columns,), weight, bias), (x, weight, bias), dy)


tensor, few = torch.ones(64, 256), torch.ones(2, 8)
# PyTorch's CPU kernels cannot be switched off, so they get arrays too small to take any time.
CALLS = {
    "wf.sum(tensor, 1)": lambda: wf.sum(tensor, 1),
    "torch.sum on a CPU": lambda: torch.sum(few, 1),
    "warpfold.nn.layer_norm, forward and backward": layer_norm_step(nn.layer_norm, 64, 256),
    "PyTorch's on a CPU": layer_norm_step(torch.nn.functional.layer_norm, 2, 8),
    "a Function that does nothing": layer_norm_step(Nothing.apply, 64, 256),
}
rounds = [[timeit.timeit(call, number=20) / 20 for call in CALLS.values()] for _ in range(500)]
for name, seconds in zip(CALLS, np.min(rounds, axis=0), strict=True):
    print(f"{name:<46}{seconds * 1e6:.1f} µs")
