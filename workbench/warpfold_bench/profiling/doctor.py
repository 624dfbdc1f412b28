"""Checks of everything that a sweep or a profile can need, each with its remedy."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from warpfold_bench.devices.detect import has_nvidia_gpu
from warpfold_bench.installing import CUPY_BUILDS, cuda_major, install_command, installed_version, too_old
from warpfold_bench.profiling import ncu

DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")
_PROBE_SECONDS = 120  # the first import of PyTorch or JAX from a network disk is slow

State = Literal["ok", "absent", "broken"]


@dataclass(frozen=True)
class Finding:
    """`absent` is a part that one can do without; `broken` is one that is here, or is needed, and does not work."""

    subject: str
    state: State
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Driver:
    version: str
    cuda_major: int
    gpus: list[str]


_CUPY_PROBE = """
import cupy
print(cupy.__version__, "for CUDA", cupy.cuda.runtime.runtimeGetVersion() // 1000)
"""
_CUPY_GPU_PROBE = """
import cupy, warpfold
assert int(warpfold.sum(cupy.ones(1000, "int32"))) == 1000, "a test kernel gave a wrong sum"
print(cupy.__version__, "runs a warpfold kernel")
"""
_NVRTC_PROBE = """
import warpfold, warpfold.nvrtc
warpfold.ReducePlan("sum", (1024,), "float32", None, device="h100").compile()
print(".".join(map(str, warpfold.nvrtc.version())), "compiles a warpfold kernel")
"""
_TORCH_PROBE = """
import torch
assert not {gpu} or torch.cuda.is_available(), torch.__version__ + " does not see the GPU"
print(torch.__version__)
"""
_JAX_PROBE = """
import jax
assert not {gpu} or jax.default_backend() == "gpu", jax.__version__ + " does not see the GPU"
print(jax.__version__)
"""


def examine() -> Iterator[Finding]:
    finding, driver = _driver()
    yield finding
    gpu = driver is not None and has_nvidia_gpu()  # CUDA_VISIBLE_DEVICES may hide it
    newest = driver.cuda_major if driver else 12
    cuda, install_cuda = cuda_major(newest), install_command(newest)
    yield from _versions()
    yield _cupy(gpu, install_cuda, newest)
    yield _probed("NVRTC", "cuda-bindings", _NVRTC_PROBE, install_cuda, needed=gpu)
    yield _compiler()
    yield _probed("PyTorch", "torch", _TORCH_PROBE.format(gpu=gpu), "pip install torch" + gpu * " (a CUDA build)")
    yield _probed(
        "JAX", "jax", _JAX_PROBE.format(gpu=gpu), f"pip install 'jax[cuda{cuda}]'" if gpu else "pip install jax"
    )
    yield _profiler()


def _driver() -> tuple[Finding, Driver | None]:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        gpus = [pynvml.nvmlDeviceGetName(handle) for handle in handles]
        driver = Driver(pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, gpus)
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            remedy = "Sweeps run on the CPU. For a GPU, install NVIDIA's driver; give a container --gpus all."
            return Finding("Driver", "absent", "no NVIDIA driver", remedy), None
        return Finding("Driver", "broken", str(error), "Reboot after a driver update; else reinstall the driver."), None
    detail = f"{driver.version}, CUDA {driver.cuda_major}: "
    if not gpus:
        return Finding("Driver", "absent", detail + "no GPU", "Give a container --gpus all."), None
    detail += ", ".join(f"{gpus.count(name)} × {name}" for name in dict.fromkeys(gpus))
    if driver.cuda_major < 12:
        return Finding("Driver", "broken", detail, "Update to a driver for CUDA 12 or later (525 and up)."), None
    return Finding("Driver", "ok", detail), driver


def _versions() -> Iterator[Finding]:
    for name, floor in (old := too_old()).items():
        detail = f"{name} {installed_version(name)} is too old: warpfold needs {floor} or later"
        yield Finding("Versions", "broken", detail, f"pip install '{name}>={floor}'")
    if not old:
        yield Finding("Versions", "ok", "no package is older than warpfold needs")


def _cupy(gpu: bool, install: str, driver_cuda: int) -> Finding:
    builds = [name for name in ("cupy", *CUPY_BUILDS) if installed_version(name)]
    if len(builds) > 1:
        remedy = f"pip uninstall {' '.join(builds)}, then {install}"
        return Finding("CuPy", "broken", f"{' and '.join(builds)} overwrite each other", remedy)
    if gpu and builds == ["cupy-cuda13x"] and driver_cuda < 13:
        remedy = "Update the driver to 580 or later; or pip uninstall cupy-cuda13x, and install the extra cuda12."
        return Finding("CuPy", "broken", f"it is built for CUDA 13, and the driver has CUDA {driver_cuda}", remedy)
    return _probed("CuPy", builds[0] if builds else "cupy", _CUPY_GPU_PROBE if gpu else _CUPY_PROBE, install, gpu)


def _compiler() -> Finding:
    from warpfold.emulator import find_compiler

    if compiler := find_compiler():
        return Finding("C++ compiler", "ok", f"{compiler}, for the emulator")
    return Finding("C++ compiler", "absent", "none found", "Install g++ or clang++ to check kernels without a GPU.")


def _profiler() -> Finding:
    path = ncu.find_ncu()
    if path is None:
        return Finding("ncu", "absent", "not found", ncu.INSTALL_REMEDY)
    works, lines = _run([path, "--version"])
    if not works:
        return Finding("ncu", "broken", lines[-1], ncu.INSTALL_REMEDY)
    detail = f"{lines[-1]} at {path}"
    restricted = DRIVER_PARAMETERS.exists() and "RmProfilingAdminOnly: 1" in DRIVER_PARAMETERS.read_text("utf-8")
    if restricted and os.geteuid() != 0:
        return Finding("ncu", "absent", f"{detail}; the driver keeps its counters for root", ncu.PERMISSION_REMEDY)
    return Finding("ncu", "ok", detail)


def _probed(subject: str, distribution: str, probe: str, remedy: str, needed: bool = False) -> Finding:
    """Try a package in a process of its own, since a broken CUDA install can crash on import."""
    if not installed_version(distribution):
        return Finding(subject, "broken" if needed else "absent", "not installed", remedy)
    works, lines = _run([sys.executable, "-c", probe])
    return Finding(subject, "ok", lines[-1]) if works else Finding(subject, "broken", lines[-1], remedy)


def _run(command: list[str]) -> tuple[bool, list[str]]:
    """Whether the command worked, and what it said: its output if so, else its errors."""
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        finished = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", env=environment, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, [f"no answer in {_PROBE_SECONDS} s"]
    said = finished.stderr if finished.returncode else finished.stdout
    return not finished.returncode, said.strip().splitlines() or [f"exit status {finished.returncode}"]
