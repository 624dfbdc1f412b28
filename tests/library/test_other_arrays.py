"""PyTorch tensors, and arrays of other libraries on the CPU."""

import subprocess
import sys

import numpy as np
import pytest
from devices import needs_gpu

import warpfold as wf


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request, torch, cpu):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param


def test_importing_warpfold_loads_nothing_optional():
    code = "import sys, warpfold; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "warpfold" in loaded
    assert not loaded & {"torch", "cupy", "jax", "pandas", "typer", "rich", "matplotlib", "warpfold_bench"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16", "bool"])
def test_tensors_come_back_as_tensors(torch, place, dtype):
    x = (
        (torch.randn(40, 30, generator=torch.Generator().manual_seed(0)) * 3)
        .to(place, getattr(torch, dtype))
        .T[1:, ::2]
    )
    peak, count = wf.reduce(x, ("max", "count_nonzero"), 1)
    torch.testing.assert_close(peak, x.amax(1))
    torch.testing.assert_close(count, x.count_nonzero(1))
    assert wf.max(x).shape == ()
    index = torch.tensor([3, 0, 3], device=place)
    torch.testing.assert_close(wf.index_select(x, index, 1), x[:, index])
    plan = wf.ReducePlan("max", x.T.contiguous().shape, x.dtype, 0)
    torch.testing.assert_close(plan.run(x.T.contiguous()), peak[None])


def test_writes_reach_the_tensor(torch, place):
    out = torch.zeros(3, 4, dtype=torch.bfloat16, device=place)
    assert wf.index_add(out.T, torch.tensor([1, 1], device=place), 1.5).data_ptr() == out.data_ptr()
    total = torch.zeros(4, device=place)
    assert wf.sum(out, 0, dtype=torch.float32, out=total) is total
    assert total.tolist() == [0, 9, 0, 0]


def test_a_graph_is_never_cut_silently(torch, place):
    x = torch.ones(3, device=place, requires_grad=True)
    for call in (lambda: wf.sum(x), lambda: wf.index_put(x.detach().clone(), [0, 1, 2], x)):
        assert torch.autograd.grad(call().sum(), x)[0].tolist() == [1, 1, 1]
    with torch.no_grad():
        assert wf.sum(x).item() == 3
    with torch.inference_mode():
        assert wf.index_put(torch.zeros(2, device=place), [1], 2).tolist() == [0, 2]


def test_autograd_notices_a_write_to_a_saved_tensor(torch, place):
    x, factor = torch.ones(3, device=place, requires_grad=True), torch.ones(3, device=place)
    product = (x * factor).sum()
    wf.index_put(factor, torch.tensor([0], device=place), 5)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_a_lazily_negated_view(torch, place):
    assert wf.sum(torch.tensor([1 + 2j, 3j], device=place).conj().imag).item() == -5


def test_tensors_that_hold_no_plain_memory_are_refused(torch, place):
    x = torch.ones(3, device=place)
    for call in (
        lambda: wf.sum(x.to_sparse()),
        lambda: torch.func.functionalize(lambda x: wf.sum(x + 1))(x),
        lambda: torch.func.vmap(wf.sum)(x),
    ):
        with pytest.raises(TypeError, match=r"x must be a dense|torch\.func"):
            call()
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed"):
        wf.sum(x)


def test_a_tangent_is_never_lost(torch, place):
    x = torch.ones(3, device=place)
    with torch.autograd.forward_ad.dual_level():
        assert wf.sum(x) == 3
        with pytest.raises(RuntimeError, match="tangent"):
            wf.sum(torch.autograd.forward_ad.make_dual(x, x))


def test_a_tensor_as_a_setting_is_read_each_time(torch, cpu):
    x, axis = np.ones((2, 3)), torch.tensor(0)
    assert wf.sum(x, axis).shape == wf.sum(x, (axis,)).shape == (3,)
    axis += 1
    assert wf.sum(x, axis).shape == wf.sum(x, (axis,)).shape == (2,)


def test_under_torch_compile_a_call_gives_the_eager_result(torch, kernel_device):
    def step(index, src):
        return wf.sum(wf.index_add(torch.zeros(50, 16, device=src.device), index, src * 2), 0) + 1

    place = "cuda" if kernel_device.name == "cuda" else "cpu"
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    arguments = torch.arange(400, device=place) % 50, torch.ones(400, 16, device=place)
    torch.testing.assert_close(step(*arguments), torch.compile(step, backend="eager")(*arguments))


def test_arrays_that_mean_more_than_their_elements_are_refused(torch, cpu):
    class WithUnit(np.ndarray):
        def __array_ufunc__(self, *arguments): ...

    class Tagged(np.ndarray): ...

    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return masked

    x, masked = np.ones(3), np.ma.masked_less([1.0, 2.0], 2)
    for array in (masked, x.view(WithUnit), Lazy(), [masked, masked], [[1.0, np.ma.masked]], [torch.ones(2)]):
        for call in (wf.sum, lambda values: wf.index_put(np.zeros(9), [0, 1], values)):
            with pytest.raises(TypeError, match=r"more than its elements|a list must hold numbers"):
                call(array)
    assert wf.sum(x.view(Tagged)) == wf.sum([x]) == 3


def test_a_dlpack_producer(cpu):
    class Producer:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    out = np.zeros(2, "i8")
    wf.sum(Producer(np.arange(6).reshape(2, 3)), 1, out=Producer(out))
    assert out.tolist() == [3, 12]


def test_jax_arrays(cpu):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.ones((3, 4), jnp.bfloat16)
    result = wf.sum(x, 0)
    assert type(result) is type(x) and result.tolist() == [3] * 4
    assert int(wf.sum(jnp.full(4, 2**30, jnp.int32))) == 2**32
    with pytest.raises(ValueError, match="read-only"):
        wf.sum(x, 0, out=result)
    with pytest.raises(TypeError, match="traced"):
        sys.modules["jax"].jit(wf.sum)(x)


def test_cpu_tensors_that_differ_only_in_layout_or_overlap(torch, cpu):
    square = torch.arange(16.0).reshape(4, 4)
    for x in (square, square.T, square[:1].expand(4, 4), square[:0], square[:, :0], square.int(), square):
        assert wf.sum(x, 0).tolist() == x.sum(0).tolist()
    with torch.no_grad():
        assert wf.sum(torch.nn.Parameter(square), 0).tolist() == square.sum(0).tolist()
    for shift in (8, 1):
        memory = torch.arange(16.0)
        wf.index_select(memory[:8], torch.arange(8), out=memory[shift : shift + 8])
        assert memory[shift : shift + 8].tolist() == list(range(8))
