"""Autograd, the compiler, graphs and the drop-ins, on tensors of a real GPU."""

import subprocess
import sys
from functools import partial

import pytest
from devices import needs_gpu

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402
from torch_cases import (  # noqa: E402
    DIFFERENTIABLE,
    FUNCTIONAL,
    arguments,
    cases,
    check,
    lacked_by,
    leaf,
    outcome,
    samples_of,
    with_gradients,
)

from warpfold import nn  # noqa: E402

GPU = "cuda"
pytestmark = [*needs_gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")]
MOST_SAMPLES = 12  # each may compile several kernels


def on_gpu(tree):
    return tree_map_only(torch.Tensor, lambda x: x.detach().to(GPU).requires_grad_(x.requires_grad), tree)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_results_and_gradients_are_the_cpus(name):
    call = DIFFERENTIABLE[name]
    ours, expected = with_gradients(call, *on_gpu(arguments())), with_gradients(call, *arguments())
    assert_close(ours, expected, equal_nan=True, check_device=False)


@pytest.mark.parametrize("name", FUNCTIONAL)
def test_pytorchs_samples(name):
    samples = [sample for sample in samples_of(name) if not lacked_by(name, *sample)]
    for sample in samples[:: -(-len(samples) // MOST_SAMPLES)]:
        args, kwargs = on_gpu(sample)
        check(getattr(nn, name), getattr(F, name), *args, **kwargs)


@pytest.mark.parametrize("case", cases())
@pytest.mark.parametrize("autocast", [False, True])
def test_halves_get_the_originals_dtypes_and_layouts(case, autocast):
    name, args, kwargs = on_gpu(cases(torch.bfloat16)[case])
    with torch.autocast(GPU, torch.bfloat16, enabled=autocast):
        check(getattr(nn, name), getattr(F, name), *args, tolerance=0.06, **kwargs)
        assert getattr(nn, name)(*args, **kwargs).stride() == getattr(F, name)(*args, **kwargs).stride()


def step(module, x, weight, ids):
    hidden = module.layer_norm(module.embedding(ids, x), [8], weight)
    return module.cross_entropy(hidden, ids % 8) + module.softmax(hidden, 0).square().sum()


def step_arguments(seed):
    return on_gpu((leaf(50, 8, seed=seed), leaf(8, seed=seed + 1), (torch.arange(3000) * 7 + seed) % 50))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_step_agrees_with_pytorch(mode):
    compiled = torch.compile(partial(step, nn), mode=mode, fullgraph=True)
    for seed in range(4):  # the later calls replay a graph
        assert_close(outcome(compiled, *step_arguments(seed)), outcome(partial(step, F), *step_arguments(seed)))
    torch.compiler.reset()


def test_a_bad_index_fails_an_assertion_on_the_device():
    """In a process of its own, since that ends the context."""
    code = """
import torch, warpfold.nn as nn
table = torch.ones(3, 4, device="cuda")
print(nn.embedding(torch.tensor([0, 2], device="cuda"), table).sum().item())
print(nn.embedding(torch.tensor([0, 3], device="cuda"), table).sum().item())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.startswith("8.0\n") and "device-side assert" in result.stderr
