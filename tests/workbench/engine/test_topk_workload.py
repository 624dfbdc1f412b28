"""The top-k workload: its inputs, its oracle and its peers."""

import numpy as np
import pytest

import warpfold as wf
from warpfold_bench import Case
from warpfold_bench.devices.host import HostDevice
from warpfold_bench.impls.registry import bind
from warpfold_bench.spec.case import Impossible
from warpfold_bench.spec.expand import complete
from warpfold_bench.workloads.lookup import op_of

DEVICE = HostDevice()


def made(view="contiguous", values="normal", axes=(1,), dtype="float32", **params):
    case = complete(Case("topk", dtype, (6, 40), axes, view=view, values=values).with_params(**params))
    operands = op_of(case).make(case, DEVICE, 0)
    return case, operands, op_of(case).expect(case, operands, DEVICE)


@pytest.mark.parametrize("view", ["contiguous", "transposed", "reversed", "sliced"])
@pytest.mark.parametrize("axis", [0, 1])
def test_orders_hold_along_the_axis(view, axis):
    for order, sign in (("ascending", 1), ("descending", -1), ("equal", 0)):
        x = made(view, axes=(axis,), order=order)[1].viewed(np)["x"]
        assert (np.sign(np.diff(x, axis=axis)) == sign).all()


def test_only_a_peer_may_choose_otherwise_among_ties():
    _, _, (_, indices) = made(order="equal", k=2)
    first, others = np.tile([0, 1], (6, 1)), np.tile([9, 3], (6, 1))
    assert not indices.judge(first).fault
    assert indices.judge(others).fault and not indices.judge(others, of_peer=True).fault
    assert indices.judge(others + 40, of_peer=True).fault
    assert made(order="ascending", k=2)[2][1].judge(others, of_peer=True).fault


@pytest.mark.parametrize("impl", ["warpfold", "warpfold-plan", "numpy", "torch", "jax"])
@pytest.mark.parametrize(("dtype", "values"), [("float32", "nan-inf"), ("int8", "ties")])
def test_all_agree_with_the_oracle(impl, dtype, values):
    pytest.importorskip(impl.removesuffix("-plan"))
    for k, largest in ((1, True), (5, True), (5, False)):
        case, operands, expected = made(values=values, dtype=dtype, k=k, largest=largest)
        with wf.emulating(False):
            call = bind(impl, case, operands, DEVICE)
            for wanted, found in zip(expected, call.outputs(call.run()), strict=True):
                assert not wanted.judge(found, of_peer="warpfold" not in impl).fault


def test_k_defaults_to_what_fits_and_is_refused_beyond():
    assert made(axes=(0,))[0].params == "k=6"
    with pytest.raises(Impossible, match="k is 41, but the axis has 40"):
        made(k=41)
