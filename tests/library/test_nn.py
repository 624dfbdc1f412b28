"""warpfold.nn beside the functions that it replaces."""

import inspect
import itertools
from functools import partial

import pytest
from devices import needs_compiler

import warpfold as wf

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402
from torch_cases import FUNCTIONAL, cases, check, lacked_by, leaf, randn, samples_of  # noqa: E402

from warpfold import nn  # noqa: E402

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.mark.parametrize("name", [*FUNCTIONAL, "clip_grad_norm_"])
def test_signatures_are_the_originals(name):
    def described(module):
        return [
            (one.name, one.default, one.kind) for one in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert described(nn) == described(F if name in FUNCTIONAL else torch.nn.utils)


@pytest.mark.parametrize("name", FUNCTIONAL)
def test_pytorchs_samples(name):
    for args, kwargs in samples_of(name):
        if lacked := lacked_by(name, args, kwargs):
            with pytest.raises(ValueError, match="|".join(lacked)):
                getattr(nn, name)(*args, **kwargs)
        else:
            check(getattr(nn, name), getattr(F, name), *args, **kwargs)


@needs_compiler
@pytest.mark.parametrize("case", ["batch_norm", "batch_norm in eval", "group_norm", "embedding"])
def test_on_the_emulator(case):
    name, args, kwargs = cases(torch.float32)[case]
    with wf.emulating():
        check(getattr(nn, name), getattr(F, name), *args, **kwargs)


@pytest.mark.parametrize("case", cases())
@pytest.mark.parametrize("autocast", [False, True])
def test_halves_get_the_originals_dtypes_and_layouts(case, autocast):
    name, args, kwargs = cases(torch.bfloat16)[case]
    with torch.autocast("cpu", enabled=autocast):
        check(getattr(nn, name), getattr(F, name), *args, tolerance=0.06, **kwargs)
        assert getattr(nn, name)(*args, **kwargs).stride() == getattr(F, name)(*args, **kwargs).stride()


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(nn.checks, "checks_on_device", lambda tensor: True)


def test_all_compile_into_one_graph_for_any_batch_size(as_on_a_gpu):
    def step(module, arguments, src, index):
        results = [getattr(module, name)(*args, **kwargs) for name, args, kwargs in arguments]
        size, offsets = src.shape[0], torch.arange(3) * 2
        results += [nn.scatter(src, index, 0, None, size, reduce) for reduce in ("mean", "max")]
        results += [nn.scatter_softmax(src, index, 0, size), nn.segment_csr(src, offsets, reduce="mean")]
        return sum(result.sin().sum() for result in results)

    def with_dynamic_batch(*arguments):
        for tensor in tree_leaves(arguments):
            if isinstance(tensor, torch.Tensor):
                torch._dynamo.mark_dynamic(tensor, [axis for axis, size in enumerate(tensor.shape) if size % 7 == 0])
        return compiled(*arguments)

    compiled = torch.compile(partial(step, nn), backend="aot_eager", fullgraph=True)
    for n in (7, 9):
        arguments = [*cases(n=n).values()], leaf(n, 2), torch.arange(n) // 2
        with torch._dynamo.config.patch(error_on_recompile=True):
            check(with_dynamic_batch, partial(step, F), *arguments)
    torch.compiler.reset()


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_bad_index_is_never_passed_over(request, on_gpu):
    if on_gpu:
        request.getfixturevalue("as_on_a_gpu")
    x, tensor = randn(3, 4), torch.tensor
    for bad in (tensor([0, 4, 1]), tensor([0, -1, 1])):
        for call in (
            partial(nn.embedding, bad, x),
            partial(nn.embedding_bag, bad[None], x),
            partial(nn.embedding_bag, bad[None], x, padding_idx=0),
            partial(nn.embedding_bag, tensor([0, 1, 2]), x, bad),
            partial(nn.cross_entropy, x, bad),
            partial(nn.scatter, x, bad, 0, dim_size=3),
            partial(nn.scatter_max, x, bad, 0, dim_size=3),
            partial(nn.segment_csr, x, bad),
        ):
            with pytest.raises((IndexError, ValueError, RuntimeError), match=r"out of bounds|offsets"):
                call()


@needs_compiler
def test_the_check_that_does_not_wait_runs_as_a_kernel():
    with wf.emulating():
        nn.checks.assert_in_range(torch.tensor([[0, -100, 2]] * 500), 3, -100)
        with pytest.raises(RuntimeError, match="out of bounds"):
            nn.checks.assert_in_range(torch.tensor([[0, -100, 2]] * 499 + [[0, 3, 0]]), 3, -100)


def test_a_variance_far_below_eps_is_kept(device):
    x = (randn(500, 3) * torch.tensor([1e-7, 0, 1]) + torch.tensor([0, 7, 1e4])).float()
    mean, variance = torch.zeros(2, 3).unbind()
    nn.batch_norm(x, mean, variance, training=True, momentum=1)
    assert_close((variance, mean), tuple(one.float() for one in torch.var_mean(x.double(), 0)), atol=0, rtol=1e-5)


def test_bad_arguments_are_named():
    x, index = randn(4, 6), torch.tensor([0, 1, 2, 3])
    for call, name in (
        (lambda: nn.cross_entropy(x, index, size_average=True), "size_average"),
        (lambda: nn.cross_entropy(x, index, x[0, :5]), "weight"),
        (lambda: nn.cross_entropy(x, x, reduction="max"), "reduction"),
        (lambda: nn.layer_norm(x, [4]), "normalized_shape"),
        (lambda: nn.layer_norm(x, [6], x[0, :1]), "weight"),
        (lambda: nn.batch_norm(x, None, None), "running_mean"),
        (lambda: nn.batch_norm(x[:1], None, None, training=True), "more than 1 value"),
        (lambda: nn.group_norm(x, 4), "equal groups"),
        (lambda: nn.embedding(index, x, padding_idx=4), "padding_idx"),
        (lambda: nn.embedding_bag(index, x), "offsets"),
        (lambda: nn.scatter(x, index, 0, reduce="median"), "reduce"),
        (lambda: nn.segment_csr(x, index.reshape(2, 2)), "indptr"),
        (lambda: nn.clip_grad_norm_([], 1, norm_type=3), "norm_type"),
    ):
        with pytest.raises(ValueError, match=name):
            call()


@pytest.mark.parametrize(("norm_type", "max_norm"), [(2, 1), (2, 100), ("inf", 0.5)])
def test_clip_grad_norm(norm_type, max_norm):
    def clipped(clip):
        parameters = [leaf(3, 4), leaf(5, dtype=torch.float32), leaf(), leaf(2)]
        for parameter in parameters[:3]:
            parameter.grad = parameter.detach() * 2
        return clip(iter(parameters), max_norm, norm_type), [parameter.grad for parameter in parameters]

    assert_close(clipped(nn.clip_grad_norm_), clipped(torch.nn.utils.clip_grad_norm_), atol=1e-6, rtol=1e-6)
    x = leaf(2)
    assert nn.clip_grad_norm_(x, 1) == 0
    x.grad = torch.full_like(x, torch.nan)
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.clip_grad_norm_(x, 1, error_if_nonfinite=True)


def by_loops(src, index, out, size, reduce):
    """What torch_scatter documents, along axis 1 of a matrix: the values, and the positions of extremes."""
    index, values, places = index.expand(src.shape), [], []
    for row, group in itertools.product(range(len(src)), range(size)):
        members = [i for i in range(src.shape[1]) if index[row, i] == group]
        items = ([] if out is None else [out[row, group]]) + [src[row, i] for i in members]
        if reduce in ("max", "min") and items:
            best = {"max": max, "min": min}[reduce](range(len(items)), key=items.__getitem__)
            values.append(items[best])
            places.append([src.shape[1], *members][best + (out is None)])
            continue
        total = sum(items, src.new_zeros(())) if reduce != "mul" else torch.stack([src.new_ones(()), *items]).prod()
        values.append(total / max(len(members), 1) if reduce == "mean" else total)
        places.append(src.shape[1])
    return torch.stack(values).reshape(-1, size), torch.tensor(places).reshape(-1, size)


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "max", "min"])
@pytest.mark.parametrize("index", [[3, 0, 0, 3, 0, 1], [[3, 0, 0, 3, 0, 1], [1, 1, 1, 1, 0, 3]]], ids=["1-D", "2-D"])
@pytest.mark.parametrize("out", [None, torch.ones(2, 4, dtype=torch.float64)], ids=["new", "out"])
def test_scatter(reduce, index, out):
    src, index = (
        torch.tensor([[2, -1, -1, 2, 0, 1], [4, 4, -3, -3, 5, 6]]).double().requires_grad_(),
        torch.tensor(index),
    )

    def ours(src):
        return nn.scatter(src, index, out=None if out is None else out.clone(), reduce=reduce)

    check(ours, lambda src: by_loops(src, index, out, 4, reduce)[0], src)
    if reduce in ("max", "min"):
        given = None if out is None else out.clone()
        values, places = getattr(nn, f"scatter_{reduce}")(src, index, 1, given)
        assert_close((values, places), by_loops(src, index, out, 4, reduce))
        assert given is None or values is given


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_segment_csr(reduce):
    src, indptr, index = leaf(2, 6).round(), torch.tensor([1, 3, 3, 6]), torch.tensor([-1, 0, 0, 2, 2, 2])
    for ours in (
        lambda x: nn.segment_csr(x, indptr[None], reduce=reduce),
        lambda x: nn.segment_csr(x.T, indptr, None, reduce).T,
    ):
        for given in (src, src.detach()):
            check(ours, lambda x: by_loops(x, index, None, 3, reduce)[0], given)


def test_integer_means_round_as_torch_scatters_do():
    src = torch.tensor([-1, -2, 3, 4], dtype=torch.int32)
    assert_close(nn.scatter(src, torch.tensor([0, 0, 2, 2]), reduce="mean"), src.new_tensor([-2, 0, 3]))
    assert_close(nn.segment_csr(src, torch.tensor([0, 2, 2, 4]), reduce="mean"), src.new_tensor([-1, 0, 3]))


def test_scatter_softmax():
    def theirs(src):
        return torch.stack([src[0::2].softmax(0), src[1::2].softmax(0)], 1).flatten(0, 1)

    check(lambda src: nn.scatter_softmax(src, torch.tensor([2, 0] * 3), 0), theirs, leaf(6, 3) * 5 + 1e4)
