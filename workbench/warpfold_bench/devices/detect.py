"""Choosing the device, without ever falling back from a GPU in silence."""

import contextlib
import os

from warpfold_bench.devices.device import Device
from warpfold_bench.errors import UsageError
from warpfold_bench.installing import install_command


def driver_cuda_version() -> int | None:
    """The major CUDA version of the driver, if NVML finds a GPU. Needs no CuPy."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if pynvml.nvmlDeviceGetCount():
            return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000
    return None


def has_nvidia_gpu() -> bool:
    """False also where the user has hidden every GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # The device nodes are there when NVML is missing or does not match the driver.
    return driver_cuda_version() is not None or any(map(os.path.exists, ("/dev/nvidia0", "/dev/nvidiactl")))


def has_compiler() -> bool:
    """Whether the emulator has a C++ compiler to use."""
    from warpfold.emulator import find_compiler

    return find_compiler() is not None


def open_device(name: str = "auto") -> Device:
    """`auto`, `cuda`, `cuda:N`, `cpu` or `emulator`. Raises `UsageError`, with the remedy, where it cannot be had."""
    if name == "auto":
        emulate = os.environ.get("WARPFOLD_EMULATE", "") not in ("", "0")
        name = "emulator" if emulate else "cuda" if has_nvidia_gpu() else "cpu"
    if name.startswith("cuda"):
        return _open_gpu(int(name.partition(":")[2] or 0))
    if name == "emulator" and not has_compiler():
        raise UsageError("the emulator needs a C++ compiler; install g++ or clang++, or set CXX")
    from warpfold_bench.devices.host import HostDevice

    return HostDevice(name)


def open_estimated(gpu: str) -> Device:
    """Raises `UsageError`, with the remedy, where a tool that estimates need is missing."""
    from warpfold import emulator
    from warpfold_bench.devices.host import EstimatedDevice

    try:
        emulator.require_tools()
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"cannot estimate: {error}") from None
    return EstimatedDevice(gpu)


def _open_gpu(ordinal: int) -> Device:
    try:
        from warpfold_bench.devices.cuda import CudaDevice

        return CudaDevice(ordinal)
    except UsageError:
        raise
    except Exception as error:  # CuPy, NVRTC and cuRAND each have errors of their own for a broken install
        if not has_nvidia_gpu():
            raise UsageError("no NVIDIA GPU was found; use --device cpu or --device emulator") from error
        raise UsageError(
            f"this machine has an NVIDIA GPU, but CuPy cannot use it ({type(error).__name__}: {str(error).strip()}).\n"
            f"`warpfold doctor` says more. To install it: {install_command(driver_cuda_version() or 13)}\n"
            "To measure the CPU instead, pass --device cpu."
        ) from error
