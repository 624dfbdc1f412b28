"""What a call costs the host, on an array too small for anything else to matter."""

import pytest

import warpfold as wf

pytestmark = pytest.mark.benchmark(group="host time of a sum over the rows of float32 64x256")


@pytest.fixture
def x(kernel_benchmark):
    return kernel_benchmark.xp.ones((64, 256), "float32")


@pytest.fixture
def tensor(kernel_benchmark, x):
    torch = pytest.importorskip("torch")
    if kernel_benchmark.device.kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch.from_dlpack(x)


def test_warpfold(kernel_benchmark, x):
    kernel_benchmark.host(wf.sum, x, 1)


def test_warpfold_plan_with_out(kernel_benchmark, x):
    plan = wf.ReducePlan("sum", x.shape, x.dtype, 1, device=kernel_benchmark.device.kind)
    kernel_benchmark.host(plan.run, x, plan.run(x))


def test_warpfold_on_a_tensor(kernel_benchmark, tensor):
    kernel_benchmark.host(wf.sum, tensor, 1)


def test_torch(kernel_benchmark, tensor):
    kernel_benchmark.host(pytest.importorskip("torch").sum, tensor, 1)


def test_the_array_library(kernel_benchmark, x):
    kernel_benchmark.host(kernel_benchmark.xp.sum, x, 1)
