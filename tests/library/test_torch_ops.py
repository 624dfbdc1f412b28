"""Autograd, torch.compile, torch.export and the rest of what follows a tensor through a call."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from devices import needs_compiler

import warpfold as wf

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402
from torch_cases import CALLS, DIFFERENTIABLE, OTHERS, SQUARE, arguments, randn, rows, with_gradients  # noqa: E402


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "warpfold":
            self.calls.append((operator, torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, args)))
        return operator(*args, **(kwargs or {}))


class Module(torch.nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, x, w):
        return [function(x, w) for function in self.functions]


@pytest.fixture(autouse=True)
def fresh_compiler(cpu):
    yield
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(name):
    assert torch.autograd.gradcheck(CALLS[name], arguments())


@needs_compiler
@pytest.mark.parametrize("name", ["var_mean", "layer_norm", "index_add"])
def test_gradcheck_and_opcheck_on_the_emulator(name):
    with wf.emulating():
        assert torch.autograd.gradcheck(CALLS[name], arguments(), fast_mode=True)
        test_opcheck(name)


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    """On each operator that the call and its gradient reach. Whole graphs are compiled below."""
    with Recorder() as recorder:
        with_gradients(CALLS[name], *arguments()) if name in DIFFERENTIABLE else CALLS[name](*arguments(6, False))
    assert recorder.calls
    for operator, args in recorder.calls:
        torch.library.opcheck(operator, args, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("name", ["norm", "index_add"])
def test_opcheck_with_autograd(name):
    with Recorder() as recorder:
        CALLS["layer_norm" if name == "norm" else name](*arguments(6, False))
    ((operator, args),) = recorder.calls
    args[-3][-1].requires_grad_()
    assert operator.name().startswith(f"warpfold::{name}")
    torch.library.opcheck(operator, args)


def test_one_compiled_graph_serves_every_batch_size_forward_and_backward():
    def step(x, w):
        return Module(*DIFFERENTIABLE.values())(x, w), Module(*OTHERS.values())(x.detach(), w.detach())

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for n in (6, 9):
        x, w = arguments(n)
        torch._dynamo.mark_dynamic(x, 0)
        with torch._dynamo.config.patch(error_on_recompile=True):
            ours = with_gradients(compiled, x, w)
        assert_close(ours, with_gradients(step, *arguments(n)), equal_nan=True)


def test_inductor_keeps_strides_and_writes():
    """The graph holds no op of PyTorch's own, whose C++ would take half a minute to compile."""

    def step(x, index, table):
        wf.index_add(table, index, x.detach(), mode="drop")
        return wf.layer_norm(x.T, 0).T

    def outcome(function):
        x, table = arguments()[0], randn(6, 4)
        return with_gradients(lambda x: function(x, rows(x), table), x), table

    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "fx_graph_cache": False}):
        assert_close(outcome(torch.compile(step, fullgraph=True)), outcome(step))


def test_settings_that_change_are_followed():
    def step(x, axis, correction, eps, before):
        return wf.var(x, axis, correction=correction), wf.rms_norm(x, eps=eps), wf.reduce(x, "sum", before=before)

    compiled, x = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True), randn(6, 4, 5)
    for settings in ((2, 2, 0.5, SQUARE), (-2, 3, 0.25, wf.Map("square", "x * x", lambda x: x * x * x))):
        assert_close(compiled(x, *settings), step(x, *settings))


def test_other_arrays_and_plans_run_outside_a_compiled_graph():
    plan, index = wf.ReducePlan("sum", (6, 4), "float64", 0), np.array([1, 0])
    index_of_axis = torch.tensor(0)

    def step(x):
        return plan.run(x * 2) + wf.index_select(x, index) + wf.sum(x, np.int64(0)) + wf.max(x, index_of_axis)

    assert_close(torch.compile(step, backend="eager")(randn(6, 4)), step(randn(6, 4)))
    with pytest.raises(RuntimeError, match="not its plans"):
        plan.run(arguments()[0])


def test_an_exported_program_runs_and_trains_in_a_new_process(tmp_path):
    model = Module(*DIFFERENTIABLE.values(), *(lambda x, w, f=f: f(x.detach(), w.detach()) for f in OTHERS.values()))
    program = torch.export.export(model, arguments(), dynamic_shapes=({0: torch.export.Dim("n", min=3)}, None))
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((arguments(9), with_gradients(model, *arguments(9))), tmp_path / "expected.pt")
    code = """
import pytest, torch, warpfold as wf, warpfold.torch_ops
model = torch.export.load("model.pt2").module()
inputs, (results, gradients) = torch.load("expected.pt")
with pytest.raises(LookupError, match="named square"):
    model(*inputs)
square = wf.Map("square", "x * x", lambda x: x * x)
ours = torch.utils._pytree.tree_leaves(model(*inputs))
torch.testing.assert_close(ours, results, equal_nan=True)
dy = lambda y: torch.randn(y.shape, generator=torch.Generator().manual_seed(0), dtype=y.dtype)
loss = sum((y * dy(y)).sum() for y in ours if y.requires_grad)
torch.testing.assert_close(torch.autograd.grad(loss, inputs), gradients)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_get_the_real_shapes_and_strides(name):
    x, w = randn(4, 6).T, randn(4)
    for real, meta in zip(
        tree_leaves(CALLS[name](x, w)), tree_leaves(CALLS[name](x.to("meta"), w.to("meta"))), strict=True
    ):
        assert meta.is_meta and (meta.shape, meta.dtype) == (real.shape, real.dtype)
        assert all(a == b for a, b, size in zip(meta.stride(), real.stride(), real.shape, strict=True) if size > 1)


def test_bad_arguments_raise_the_same_errors_on_meta_tensors():
    x = torch.ones(2, 3, device="meta")
    with pytest.raises(np.exceptions.AxisError):
        wf.sum(x, 2)
    with pytest.raises(ValueError, match=r"out has shape \(2,\)"):
        wf.sum(x, 0, out=x[:, 0])
    with pytest.raises(ValueError, match="another array is on cpu"):
        wf.index_select(x, torch.tensor([0]))
    with pytest.raises(TypeError, match="not a ndarray"):
        wf.index_select(x, np.array([0]))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_calls_and_not_their_results(pre_dispatch):
    model = Module(CALLS["var_mean"], CALLS["into zeros"])
    graph = make_fx(model, pre_dispatch=pre_dispatch)(*arguments(6, False))
    assert_close(graph(randn(6, 4, seed=5), randn(4)), model(randn(6, 4, seed=5), randn(4)))


def test_a_wrapper_subclass_sees_the_call():
    from torch.testing._internal.two_tensor import TwoTensor

    a, b = randn(3, 4), randn(3, 4, seed=1)
    both = wf.softmax(TwoTensor(a, b))
    assert_close((both.a, both.b), (a.softmax(-1), b.softmax(-1)))


def test_what_has_no_gradient_is_refused():
    x, w = arguments()
    for call, error, message in (
        (lambda: torch.autograd.grad(wf.var(x), x, create_graph=True), RuntimeError, "no second derivative"),
        (lambda: wf.reduce_map(x, "max", SQUARE), RuntimeError, r"no gradient.*x\.detach"),
        (lambda: wf.sum(x * 1j), (TypeError, RuntimeError), "complex"),
        (lambda: wf.sum(x, 0, out=torch.empty(4, dtype=x.dtype)), RuntimeError, "out= has no gradient"),
        (lambda: wf.sum(x.detach(), 0, out=w), RuntimeError, "out= has no gradient"),
        (lambda: wf.index_put(np.zeros(4), [0, 1, 2, 3], w), TypeError, "out must be a tensor"),
        (lambda: wf.layer_norm(np.ones((2, 4)), weight=w), TypeError, "x must be a tensor"),
        (lambda: wf.vjp(wf.layer_norm, x), RuntimeError, "x requires grad"),
        (lambda: wf.sum(x, dtype="nonsense"), TypeError, "nonsense"),
        (lambda: torch.jit.trace(lambda x: wf.sum(x), x), RuntimeError, "torch.jit"),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("through", ["function", "operator"])
def test_transforms_are_refused(through):
    x = randn(3, 4)
    function = wf.softmax if through == "function" else make_fx(lambda x: wf.softmax(x))(x)
    for call in (torch.vmap(function), torch.func.jacrev(function), lambda x: torch.func.jvp(function, (x,), (x,))):
        with pytest.raises((TypeError, RuntimeError), match=r"must be a dense|torch\.func|Batching rule"):
            call(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="tangent"):
        function(torch.autograd.forward_ad.make_dual(x, x))


def test_a_leaf_is_refused_before_it_is_changed():
    x = torch.zeros(4, requires_grad=True)
    for target in (x, x[1:]):
        with pytest.raises(RuntimeError, match="leaf"):
            wf.index_put(target, [0], 1.0)
    assert not x.any()


def test_only_what_the_gradient_needs_is_held():
    x = arguments()[0] * 2
    held, total, share = weakref.ref(x), wf.sum(x), wf.softmax(x)
    gc.disable()
    try:
        del x
        assert held() is None and total.requires_grad
        held = weakref.ref(share)
        del share
        assert held() is None
    finally:
        gc.enable()


def test_a_change_to_what_is_held_is_noticed():
    x = arguments()[0] * 2
    y = wf.var(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_results_can_be_changed_in_place_and_calls_checkpointed():
    from torch.utils.checkpoint import checkpoint

    x = randn(6, 4, dtype=torch.bfloat16).requires_grad_()
    ours = with_gradients(lambda x: checkpoint(lambda x: wf.sum(x, 1).relu_(), x, use_reentrant=False), x)
    assert_close(ours, with_gradients(lambda x: x.sum(1).relu(), x))


def test_autocast_follows_pytorch(monkeypatch):
    from warpfold.torch_ops import autocast

    x = randn(4, 4, dtype=torch.bfloat16).requires_grad_()
    with torch.autocast("cpu"):
        for name in ("sum", "prod", "trace", "mean", "var"):
            assert getattr(wf, name)(x).dtype == getattr(torch, name)(x).dtype
        assert wf.prod(x, dtype="float16").dtype == torch.float16
        assert torch.compile(lambda x: wf.prod(x), backend="aot_eager", fullgraph=True)(x).dtype == torch.float32
        monkeypatch.setitem(autocast.FLOAT32, "cpu", autocast.FLOAT32["cuda"])
        ours = with_gradients(lambda x: (wf.softmax(x), wf.layer_norm(x), wf.logsumexp(x, 0)), x)
    theirs = with_gradients(lambda x: ((y := x.float()).softmax(-1), torch.layer_norm(y, (4,)), y.logsumexp(0)), x)
    assert_close(ours[0], theirs[0])
    assert_close(ours[1], theirs[1], atol=0.02, rtol=0.02)
