"""Softmax, the norms and the loss: sound kernels pass, faulty ones fail, and every peer's form is the same op."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import warpfold as wf
from warpfold_bench import UsageError, make_sweep
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.spec.traffic import needed_bytes, sector_bytes
from warpfold_bench.workloads.normalise import OPS

ALL = [op.name for op in OPS]
NORMS = [name for name in ALL if name.startswith(("layer", "rms"))]


def statuses(rows):
    return {(row.status, row.reason) for row in rows if row.status != "unsupported"}


def test_random_cases_pass_through_every_interface(measure):
    rows = measure(["warpfold", "warpfold-plan", "warpfold-out", "numpy"], op=ALL, random=30, max_bytes="8KB")
    assert statuses(rows) == {("ok", None)}
    assert all(row.kernel_sku.startswith(f"map/{row.case.op}/") for row in rows if row.impl == "warpfold")


@pytest.mark.parametrize("values", ["large-mean", "nan-inf", "undecided"])
def test_hard_values_pass(measure, values):
    assert statuses(measure("warpfold", op=ALL, shape="5x37", dtype=["bf16", "f64"], values=values)) == {("ok", None)}


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_each_form_of_a_peer_is_the_op(measure, peer):
    pytest.importorskip(peer)
    layouts = [
        {"op": ALL, "shape": "4x5x6", "axes": ["1", "2"]},
        {"op": ["softmax_gradient", *NORMS], "shape": "4x5x6", "axes": "0,2", "param": "weight=1,none"},
        {"op": NORMS, "shape": "2x3x4x5", "axes": ["2,3", "1,2"], "param": "weight=1+2,2+3"},
    ]
    rows = measure(peer, cases=layouts if peer == "torch" else layouts[:1])
    assert {row.status for row in rows} == {"ok"}


def test_liger_and_quack_are_called_by_their_own_signatures(measure, monkeypatch):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    def layernorm_fwd(x, weight, bias=None, eps=1e-6, return_rstd=False, return_mean=False):
        y, mean, rstd = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
        return (y, rstd, mean) if return_rstd and return_mean else y

    def layernorm_bwd(x, weight, dout, rstd, mean, has_bias=True):
        return torch.ops.aten.native_layer_norm_backward(dout, x, weight.shape, mean, rstd, weight, weight, [True] * 3)

    stand_in = SimpleNamespace(
        liger_softmax=lambda x: x.softmax(-1),
        liger_layer_norm=lambda X, W, B, eps: functional.layer_norm(X, W.shape, W, B, eps),
        liger_rms_norm=lambda X, W, eps, casting_mode, in_place: functional.rms_norm(X, W.shape, W, eps),
        liger_cross_entropy=functional.cross_entropy,
        softmax=lambda x: x.softmax(-1),
        rmsnorm=lambda x, weight=None, eps=1e-6: functional.rms_norm(x, weight.shape, weight, eps),
        cross_entropy=lambda x, target, reduction="mean": functional.cross_entropy(x, target, reduction=reduction),
        layernorm_fwd=layernorm_fwd,
        layernorm_bwd=layernorm_bwd,
    )
    for name in ("liger_kernel.transformers.functional", "quack", "quack.rmsnorm"):
        monkeypatch.setitem(sys.modules, name, stand_in)
    for row in measure(["liger", "quack"], op=[*ALL, "sum"], shape="3x4x8", axes=2):
        assert row.status == ("unsupported" if row.case.op.startswith(("log_", "fixed", "sum")) else "ok"), row


def softmax(x, axis, kept=slice(None)):
    terms = np.exp(x.astype("f") - x.astype("f").max(axis, keepdims=True))
    return (terms / terms[:, kept].sum(axis, keepdims=True)).astype(x.dtype)


def loss(x, target, axis, kept=slice(None)):
    x = x.astype("f")
    return (np.log(np.exp(x[:, kept]).sum(axis)) - x[np.arange(len(x)), target]).mean()


def layer_norm(x, axis, weight, bias, kept=slice(None)):
    wide = x.astype("f") - x.astype("f")[:, kept].mean(axis, keepdims=True)
    unit = wide / np.sqrt((wide[:, kept] ** 2).mean(axis, keepdims=True) + np.float32(1e-5))
    return (unit * weight.astype("f") + bias.astype("f")).astype(x.dtype)


def layer_norm_gradient(x, axis, weight, bias, dy, kept=slice(None)):
    _, pullback = wf.vjp(wf.layer_norm, x, axis, weight=weight, bias=bias)
    _, of_some_rows = wf.vjp(wf.layer_norm, x[kept], axis, weight=weight, bias=bias)
    return pullback(dy)["x"], of_some_rows(dy[kept])["weight"], pullback(dy)["bias"]


@pytest.mark.parametrize(
    ("op", "kernel", "shape"),
    [
        ("softmax", softmax, "2x65537"),
        ("cross_entropy", loss, "2x65537"),
        ("layer_norm", layer_norm, "2x65537"),
        ("layer_norm_gradient", layer_norm_gradient, "65537x2"),
    ],
)
def test_a_sound_bfloat16_kernel_passes_and_one_that_drops_its_last_item_fails(measure, op, kernel, shape):
    def dropping(*arrays, **options):
        return kernel(*arrays, **options, kept=slice(-1))

    assert [row.status for row in measure([kernel, dropping], op=op, dtype="bf16", shape=shape)] == ["ok", "wrong"]


def test_the_textbook_variance_fails_on_a_large_mean(measure):
    def textbook(x, axis):
        mean = x.mean(axis, keepdims=True)
        return (x - mean) / np.sqrt((x * x).mean(axis, keepdims=True) - mean * mean + np.float32(1e-5))

    rows = measure(textbook, op="layer_norm", shape="8x256", param="weight=none", values=["normal", "large-mean"])
    assert [row.status for row in rows] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("keys", "passes"),
    [
        ({"op": "softmax", "shape": "64x2^19"}, 2),
        ({"op": "softmax", "shape": "64x2^20"}, 3),
        ({"op": "softmax_gradient", "shape": "64x2^18"}, 3),
        ({"op": "softmax_gradient", "shape": "64x2^19"}, 5),
        ({"op": "fixed_norm_gradient", "shape": "2^20x64"}, 3),
        ({"op": "fixed_norm_gradient", "shape": "2^20x64", "view": "sliced", "param": "affine=false"}, 2),
        ({"op": "cross_entropy", "shape": "64x2^20"}, 1),
        ({"op": "cross_entropy_gradient", "shape": "64x2^20"}, 2),
        ({"op": "layer_norm", "shape": "128x64x32x32", "axes": "0,2,3", "param": "weight=1"}, 2),
        (
            {
                "op": "layer_norm",
                "shape": "128x64x32x32",
                "axes": "0,2,3",
                "param": "weight=1",
                "view": "channels-last",
            },
            3,
        ),
    ],
)
def test_only_a_set_too_large_for_the_chip_may_be_read_twice(keys, passes):
    (case,) = make_sweep(**keys).cases
    assert sector_bytes(case) / (4 * np.prod(case.shape)) == pytest.approx(passes, abs=0.001)
    assert needed_bytes(case) <= sector_bytes(case)


def test_a_gradient_is_planned_without_memory_and_runs_pinned(measure):
    (vast,) = make_sweep(op="layer_norm_gradient", shape="2^24x4096").cases
    assert plan_for(vast, "h100").sku.op == "layer_norm_gradient"
    (case,) = make_sweep(op="softmax_gradient", shape="9x300").cases
    variant = plan_for(case, "emulator").variants[1]
    (row,) = measure(f"warpfold@{variant}", device="emulator", op=case.op, shape=case.shape)
    assert (row.status, row.variant) == ("ok", variant)


def test_equal_cases_have_one_spelling_and_bad_ones_are_refused():
    spellings = {"weight": ["axes", "1", "-1"], "dy_strides": ["None", "8+1"], "weight_dtype": ["same", "float32"]}
    assert [case.params for case in make_sweep(op="rms_norm_gradient", shape="4x8", param=spellings).cases] == [""]
    for param, message in (("weight=2", "does not fit rank 2"), ("weight=rows", "not a whole number")):
        with pytest.raises(UsageError, match=message):
            make_sweep(op="rms_norm", shape="4x8", param=param)
