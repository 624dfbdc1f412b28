"""The kernels compile for real GPUs, with wide loads and without spills. No GPU is needed."""

import ctypes

import numpy as np
import pytest
from arrays import BF16, DTYPES
from devices import has_gpu
from expected import ops_for
from test_index_strategies import FORCED as INDEXING
from test_index_strategies import make_call
from test_reduce_layouts import FORCED as REDUCTIONS
from test_reduce_masked import FP8S

import warpfold as wf
from warpfold import nvrtc, program

pytest.importorskip("cuda.bindings")
architectures = pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])


@architectures
@pytest.mark.parametrize(
    ("traversal", "dtype"), [(1, "f2"), (4, BF16), (7, "f8"), (9, "f4"), (12, "i1"), (6, "u8"), (9, bool)]
)
def test_every_op_in_every_traversal(arch, traversal, dtype):
    variant, shape, axes, view = REDUCTIONS[traversal]
    x = np.zeros(shape, dtype)[view]
    variant += "-u2" if variant.startswith(("p", "f")) else ""  # all ops at once make a long kernel
    plan = wf.ReducePlan(tuple(ops_for(dtype)), x.shape, dtype, axes, strides=x.strides, device=arch, variant=variant)
    assert all(kernel.registers for kernel in plan.compile())


@architectures
def test_every_indexing_strategy(arch):
    cases = {(case[0].split("-")[0], case[1] == "gather", case[6]): case for case in INDEXING}
    for variant, *arguments, options in cases.values():
        plan = make_call(*arguments, **options).plan(device=arch, variant=variant)
        assert all(kernel.registers for kernel in plan.compile())


@pytest.mark.parametrize("reduction", ["min", "product", "xor"])
def test_64_bit_offsets_and_the_supplied_atomics(monkeypatch, reduction):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    dtype = "i8" if reduction == "xor" else "f8"
    plans = [wf.IndexingPlan(wf.Scatter(0, reduction), (1 << 30,), dtype, (99,), "i4", device="h100")]
    plans.append(wf.ReducePlan(("argmax", wf.ReductionOp(reduction)), (9, 99999), dtype, 1, device="h100"))
    assert all(kernel.registers for plan in plans for kernel in plan.compile())


@pytest.mark.parametrize(("op", "dtype"), [("sum", "f4"), ("var", BF16), ("argmax", "i1"), ("any", bool)])
@pytest.mark.parametrize(("shape", "axis"), [((16384, 4096), 1), ((16384, 4096), 0), ((1 << 20, 100), 1)])
def test_the_usual_kernels_do_not_spill(op, dtype, shape, axis):
    assert not any(kernel.spill_bytes for kernel in wf.ReducePlan(op, shape, dtype, axis, device="h100").compile())


def test_a_cubin_is_compiled_once_and_errors_are_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFOLD_CACHE_DIR", str(tmp_path))
    cubin = nvrtc.compile_cubin('extern "C" __global__ void k() {}')
    assert cubin.parent == tmp_path and cubin.read_bytes().startswith(b"\x7fELF")
    with pytest.raises(wf.CompileError, match="undefined_name"):
        nvrtc.compile_cubin('extern "C" __global__ void k() { undefined_name; }')
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert nvrtc.compile_cubin('extern "C" __global__ void k() {}') == cubin


def test_a_gpu_that_nvrtc_does_not_know_is_refused_with_a_remedy():
    with pytest.raises(wf.CompileError, match=r"cannot compile for this GPU \(sm_990\): upgrade"):
        nvrtc.compile_cubin("", "sm_990")


def test_an_nvrtc_without_dp4a_is_given_one(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: (12, 1))
    source = 'extern "C" __global__ void k(int* x) { *x = warpfold_dp4a(x[1], x[2], 0) + __dp4a(x[3] + 0u, 1u, 0u); }'
    assert nvrtc.compile_cubin(source).exists()


@pytest.mark.skipif(has_gpu(), reason="it launches a null kernel")
def test_cupy_takes_a_launch_as_warpfold_makes_it():
    """Without a GPU, the real CuPy gets as far as the driver, having accepted and packed every argument."""
    cupy = pytest.importorskip("cupy")
    from warpfold.backends.cuda import PackedStruct, external_stream

    parameters = bytes(range(200))
    packed = PackedStruct(parameters)
    assert ctypes.string_at(packed.ptr, len(parameters)) == parameters
    assert cupy._core._scalar.CScalar(0).descr.itemsize == 8
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        function((1, 1), (32,), (1 << 47, None, packed), 0, external_stream(0))


@pytest.mark.parametrize(
    ("arch", "traversal", "dtype"),
    [("sm_90", 1, "float8_e4m3fn"), ("sm_75", 7, "float8_e4m3fn"), ("sm_90", 4, "c16"), ("sm_120", 12, "c8")],
)
def test_a_map_in_every_traversal(arch, traversal, dtype):
    variant, shape, axes, view = REDUCTIONS[traversal]
    x, mask = np.zeros(shape, dtype)[view], np.zeros(shape, bool)[view]
    ops = ("var", "prod", "any") if x.dtype.kind == "c" else ("var", "argmax", "max_abs")
    plans = [wf.plan_of(wf.reduce, x, ops, axes, where=mask), wf.plan_of(wf.average, x, axes, x[:1])]
    assert all(kernel.registers for plan in plans for kernel in plan.on(arch).pinned(variant).compile())


def test_a_list_of_arrays_does_not_spill():
    arrays = [np.zeros((40, 50), BF16)[:, 1:], np.zeros(9, "f4")]
    assert not any(kernel.spill_bytes for kernel in wf.plan_of(wf.reduce_many, arrays, "norm2").on("h100").compile())


@pytest.mark.parametrize("variant", ["cached", "bucketed", "queued"])
def test_scatters_of_wide_values_do_not_spill(variant):
    plan = wf.IndexingPlan(wf.Scatter(0, "add"), (4096, 512), "f8", (4096, 512), "i8", device="h100", variant=variant)
    assert not any(kernel.spill_bytes for kernel in plan.compile())


def test_a_list_with_an_array_of_every_dtype():
    """The host's compiler takes some source that NVRTC does not."""
    for dtypes in ([*DTYPES, *FP8S], ["c8", "c16"]):
        plan = wf.plan_of(wf.reduce_many, [np.zeros(99, dtype) for dtype in dtypes], "any").on("h100")
        assert len(plan.launches) > len(dtypes) and all(kernel.registers for kernel in plan.compile())
