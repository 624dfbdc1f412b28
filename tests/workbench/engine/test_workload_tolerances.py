"""The default tolerance passes sound kernels and fails those that lose something, on real ops."""

import numpy as np
import pytest

from warpfold_bench import Workload


def softmax(x, n=None):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers[..., :n].sum(-1, keepdims=True)


def layer_norm(x, weight, n=None):
    deviations = x - x[..., :n].mean(-1, keepdims=True)
    return deviations / np.sqrt((deviations * deviations)[..., :n].mean(-1, keepdims=True) + 1e-5) * weight


def matmul(a, b, n=None):
    return a[:, :n] @ b[:n]


def long_sum(x, n=None):
    return x[..., :n].sum(-1)


def one_array(make, shape):
    return make(shape)


WORKLOADS = {
    "softmax": Workload("softmax", one_array, softmax),
    "layer_norm": Workload("layer_norm", lambda make, shape: (make(shape), make(shape[-1])), layer_norm),
    "matmul": Workload("matmul", lambda make, shape: (make(shape[:2]), make(shape[1:])), matmul),
    "long_sum": Workload("long_sum", one_array, long_sum),
}


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("softmax", "16x197"),
        ("softmax", "1x50257"),
        ("layer_norm", "8x768"),
        ("layer_norm", "1x32768"),
        ("matmul", "8x2048x8"),
        ("long_sum", "2^18"),
    ],
)
def test_a_sound_kernel_passes_and_one_that_drops_a_single_item_fails(measure, name, shape, dtype):
    workload = WORKLOADS[name]

    def sound(*arrays, n=None):
        return workload.reference(*(each.astype("float32") for each in arrays), n).astype(arrays[0].dtype)

    def drops_the_last(*arrays):
        return sound(*arrays, n=-1)

    right, wrong = measure([sound, drops_the_last], op=workload, shape=shape, dtype=dtype)
    assert (right.status, wrong.status) == ("ok", "wrong")
    assert right.error_ratio < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_a_sum_may_be_taken_in_order_but_not_in_halves(measure, seed):
    def by_32_lanes(x):
        return np.add.accumulate(x.reshape(-1, 32))[-1].sum()

    rows = measure(by_32_lanes, op=WORKLOADS["long_sum"], shape="2^17", dtype=["f32", "bf16"], seed=seed)
    assert [row.status for row in rows] == ["ok", "wrong"]


def test_a_norm_may_round_twice_but_not_lose_its_variance(measure):
    def rounds_before_the_weight(x, weight):
        return layer_norm(x.astype("float32"), 1).astype(x.dtype) * weight

    def textbook(x, weight):
        mean = x.mean(-1, keepdims=True)
        return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + 1e-5) * weight

    keys = {"op": WORKLOADS["layer_norm"], "shape": "32x768"}
    assert measure(rounds_before_the_weight, dtype="bf16", **keys)[0].status == "ok"
    assert [row.status for row in measure(textbook, values=["normal", "large-mean"], **keys)] == ["ok", "wrong"]


def test_pytorchs_own_kernels_pass(measure):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    for function in (lambda x: x.softmax(-1), lambda x: functional.layer_norm(x, x.shape[1:]), lambda x: x @ x.T):

        def in_float32(x, function=function):
            return function(x.float()).to(x.dtype)

        workload = Workload("op", one_array, function, tensors=True)
        rows = measure([in_float32, "reference"], op=workload, shape="16x1000", dtype=["bf16", "f32"])
        assert [row.status for row in rows] == ["ok"] * 4


@pytest.mark.parametrize(
    ("tolerance", "status"), [(None, "wrong"), (1e-3, "ok"), ((1e-3, 0), "ok"), (lambda dtype: (0, 1e-6), "wrong")]
)
def test_a_given_tolerance_replaces_the_default(measure, tolerance, status):
    copy = Workload("copy", one_array, lambda x: x + 0, tolerance=tolerance)
    assert measure(lambda x: x * np.float32(1.0005), op=copy, shape=99)[0].status == status
