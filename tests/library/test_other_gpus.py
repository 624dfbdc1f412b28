"""What other GPUs would run: their plans, and their branches of the source, compiled for the emulator's sm_90."""

from functools import partial

import numpy as np
import pytest
import test_machine_code as on_h100
import test_topk
from arrays import BF16, values
from devices import Device, needs_machine_code
from index_cases import FUNCTIONS, large_shapes, random_call
from segment_cases import Call, draw_offsets
from test_reduce_layouts import check
from test_reduce_masked import FP8S

import warpfold as wf
from warpfold import emulator
from warpfold.backends.base import Target
from warpfold.emulator.sass import machine, scopes

pytestmark = needs_machine_code


@pytest.fixture(params=["t4", "rtx3090"])
def older(request, monkeypatch):
    spec, backend, compiled = wf.ARCHITECTURES[request.param], scopes._MachineBackend(), scopes.compiled
    backend.target = Target("emulator", spec)
    header = f"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {spec.arch.removeprefix('sm_')}0\n#line 1\n"
    monkeypatch.setattr(scopes, "compiled", lambda source, *rest: compiled(header + source, *rest))
    monkeypatch.setattr(scopes, "_BACKEND", backend)
    monkeypatch.setattr(machine, "GPU", spec)
    device = Device("emulator")
    with emulator.checking():
        yield device
    device.check_guards()


def test_it_takes_their_plans_and_their_instructions(older):
    x = np.ones(1 << 24, "i2")
    with emulator.tracing() as traces:
        wf.max(x)
    assert traces[0].resources.blocks % machine.GPU.sm_count == 0
    assert not any("16x2" in instruction.text for instruction in traces[0].instructions)


@pytest.mark.parametrize(("dtype", "shape", "axis"), [("i1", (96, 256), 1), ("u2", (96, 256), 0), (BF16, (900, 45), 1)])
def test_narrow_reductions(older, dtype, shape, axis):
    for kind in ("plain", "ties", "extreme"):
        x = values(np.random.default_rng(1), shape, dtype, kind)
        check(older, ("max", "argmin", "logsumexp"), x, (axis,))


def test_conversions(older):
    on_h100.test_the_hardware_converts_fp8_as_numpy_does(older, FP8S[0])
    on_h100.test_the_hardware_rounds_a_float64_to_a_half_once(older, BF16)


def test_sorted_indices(older):
    on_h100.test_sorted_indices(older, on_h100.SORTED_WRITES[4])


def test_local_indices(older, shortcut_alone):
    on_h100.test_local_indices(older, shortcut_alone, on_h100.LOCAL_WRITES[2])


@pytest.mark.parametrize("number", [2, 8, 13])
def test_top_k(older, number):
    test_topk.check_forced(older, number)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_indexing(older, function):
    call = random_call(np.random.default_rng(0), function, shapes=partial(large_shapes, size=30_000))
    call.check(call.run(older))


def test_segments_and_norms(older):
    rng = np.random.default_rng(0)
    x = values(rng, (900, 72), "f4")
    call = Call(x, draw_offsets(rng, 900, "uniform"), "var")
    call.check(call.run(older))
    with wf.emulating(False):
        expected = wf.layer_norm(x)
    np.testing.assert_allclose(wf.layer_norm(older.put(x)), expected, rtol=1e-4, atol=1e-6)
