"""The GPU side: what can be shown without a GPU, and then the real thing."""

import importlib
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from warpfold_bench import UsageError, make_sweep
from warpfold_bench.devices import detect, open_device
from warpfold_bench.devices.host import HostDevice
from warpfold_bench.engine import compiling
from warpfold_bench.engine.bench import Bench, DeviceLost
from warpfold_bench.engine.protocol import Job
from warpfold_bench.timing.timers import WallTimer
from warpfold_bench.workloads import all_ops


@pytest.mark.parametrize("cuda", [12, 13])
def test_a_gpu_without_a_working_cupy_is_never_a_silent_cpu_run(monkeypatch, cuda):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(detect, "driver_cuda_version", lambda: cuda)
    monkeypatch.delitem(sys.modules, "warpfold_bench.devices.cuda", raising=False)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: [])
    with pytest.raises(UsageError, match=rf"(?s)has an NVIDIA GPU.*\[cuda{cuda}].*--device cpu"):
        open_device()
    assert open_device("cpu").info.kind == "cpu"


@pytest.fixture
def cuda_module():
    pytest.importorskip("cupy")
    return importlib.import_module("warpfold_bench.devices.cuda")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_probes_compile(cuda_module, architecture):
    cubin = cuda_module.compile_cubin(cuda_module.probe_source(), architecture).read_bytes()
    assert all(f"warpfold_bench_{name}".encode() in cubin for name in ("read", "flush", "copy", "spin"))


def test_all_blocks_of_the_read_probe_fit_an_h100_at_once(cuda_module):
    report = cuda_module.compile_cubin(cuda_module.probe_source(), "sm_90").with_suffix(".log").read_text()
    registers = int(re.search(r"(?s)'warpfold_bench_read'.*?Used (\d+) registers", report)[1])
    assert registers * cuda_module._THREADS * cuda_module._BLOCKS_AN_SM <= 65536


def test_the_device_describes_an_h100_and_launches_its_probes(cuda_module, monkeypatch):
    """CuPy's and NVML's answers are those of a real H100; only names that they really have can be patched."""
    cupy, nvml, launches = cuda_module.cupy, cuda_module.pynvml, []
    properties = {"name": b"NVIDIA H100 80GB HBM3", "major": 9, "minor": 0, "multiProcessorCount": 132}
    properties |= {"totalGlobalMem": 85017493504, "l2CacheSize": 52428800}
    attributes = {"ClockRate": 1980000, "MemoryClockRate": 2619000, "GlobalMemoryBusWidth": 5120}
    handle = SimpleNamespace(use=lambda: None, pci_bus_id="0000:00:06.0", attributes=attributes)
    module = SimpleNamespace(get_function=lambda name: lambda *launch: launches.append((name, *launch)))
    answers = {
        cupy.cuda.runtime: {"getDeviceCount": 1, "getDeviceProperties": properties, "memGetInfo": (8 * 10**10, 0)},
        cupy.cuda: {"Device": handle},
        cupy: {"RawModule": module},
        cupy.random: {"RandomState": np.random.RandomState(0)},
        nvml: {
            "nvmlInit": None,
            "nvmlSystemGetDriverVersion": "580.178.04",
            "nvmlDeviceGetHandleByPciBusId": object(),
            "nvmlDeviceGetClockInfo": 1980,
            "nvmlDeviceGetCurrentClocksEventReasons": nvml.nvmlClocksEventReasonSwPowerCap
            | nvml.nvmlClocksEventReasonGpuIdle,
        },
    }
    for owner, names in answers.items():
        for name, answer in names.items():
            monkeypatch.setattr(owner, name, lambda *_, answer=answer, **__: answer)
    for name in ("zeros", "ones"):
        monkeypatch.setattr(cupy, name, np.empty)

    device = cuda_module.CudaDevice()
    assert (device.info.sku, device.info.architecture) == ("h100-80gb-hbm3-sm90", "sm_90")
    assert device.ceiling_sizes[-1] == 2**30
    assert device.clocks() == {"sm_clock_mhz": 1980, "memory_clock_mhz": 1980, "throttle": "power cap"}
    with device.annotate("a case"):
        device.hold_stream(10)
        device.flush_cache(True)
        device.flush_cache(False)
    spin, cold, warm = launches
    assert spin == ("warpfold_bench_spin", (1,), (1,), (19800,))
    assert (cold[1], cold[3][1] * 16) == ((1056,), 2 * 52428800)
    assert (warm[1], warm[3][1]) == ((1,), 0)
    with pytest.raises(UsageError, match="no cuda:1"):
        cuda_module.CudaDevice(1)


def test_a_sticky_error_ends_the_worker_and_is_laid_on_its_kernel():
    device, running = HostDevice(), []

    def illegal_address(x, axis):
        def fails():
            raise RuntimeError("cudaErrorIllegalAddress")

        device.synchronize = fails
        return x.sum(axis)

    sweep = make_sweep(shape=5, impl=["numpy", illegal_address])
    bench = Bench(device, WallTimer(device, cold=False), sweep.settings, {}, sweep.functions, running.append)
    with pytest.raises(DeviceLost, match="IllegalAddress"):
        list(bench.measure(Job(sweep.cases[0], sweep.impls)))
    assert running[-1] == "python:illegal_address"


@pytest.mark.gpu
@pytest.mark.usefixtures("needs_gpu")
class TestOnAGpu:
    def test_the_oracle_gives_what_it_gives_on_the_host(self):
        from warpfold_bench.arrays import from_host, to_host
        from warpfold_bench.check.checker import expect
        from warpfold_bench.workloads.lookup import op_of

        gpu, cpu = open_device("cuda"), open_device("cpu")
        cases = make_sweep(random=len(all_ops()), max_bytes="100KB").cases
        compiling.compile_ahead([Job(case, ()) for case in cases], gpu, lambda: None)
        for case in cases:
            stored = op_of(case).make(case, gpu, 0)
            for ours, theirs in zip(expect(case, stored, gpu), expect(case, stored.map(to_host), cpu), strict=True):
                rounded = theirs.value.astype(stored.arrays[0].dtype if theirs.dtype == case.dtype else theirs.dtype)
                assert ours.judge(from_host(gpu.xp, rounded).reshape(ours.shape)).fault is None, case.label

    @pytest.mark.parametrize("timer", ["events", "cupti"])
    def test_rows_are_checked_and_timed(self, measure, timer):
        if timer == "cupti" and not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("this PyTorch cannot use the GPU")
        rows = measure(["warpfold", "cupy"], "cuda", op=["sum", "index_add"], shape="512x512", timer=timer)
        assert [(row.status, row.waits) for row in rows] == [("ok", False), ("ok", False), ("ok", True), ("ok", False)]
        assert all(row.time_us > 0 and row.scratch_bytes is not None for row in rows)

    def test_a_side_stream_is_caught(self, measure):
        import cupy

        side = cupy.cuda.Stream(non_blocking=True)

        def on_a_side_stream(x, axis):
            with side:
                return x.sum(axis)

        (row,) = measure(on_a_side_stream, "cuda", shape="512x512", axes=1)
        assert "side stream" in row.reason
