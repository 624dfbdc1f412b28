"""An NVIDIA GPU, through CuPy. All work goes on the default stream, which PyTorch and Triton share."""

import contextlib
import socket
import sys
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

import cupy
import numpy as np
import pynvml
from cupy_backends.cuda.libs import curand

from warpfold.nvrtc import compile_cubin
from warpfold_bench.devices.device import ORACLE_BLOCK_ITEMS, Generator, sku_of
from warpfold_bench.errors import UsageError
from warpfold_bench.store import DeviceInfo

_THREADS = 256
_BLOCKS_AN_SM = 8
_WORD_BYTES = 16
_FLUSHES_OF_L2 = 2  # replacement is not strictly oldest-first, so one cache's worth leaves survivors
_LARGEST_CEILING_BYTES = 2**30
# NVML's clock event reasons, less those that slow nothing: idle, and clocks that were set on purpose.
_THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


def probe_source() -> str:
    return files(__package__).joinpath("probes.cuh").read_text(encoding="utf-8")


class CudaDevice:
    xp: Any = cupy
    block_items = ORACLE_BLOCK_ITEMS

    def __init__(self, ordinal: int = 0) -> None:
        count = cupy.cuda.runtime.getDeviceCount()
        if ordinal >= count:
            raise UsageError(f"there is no cuda:{ordinal}; this machine has {count} GPU(s)")
        self._device = cupy.cuda.Device(ordinal)
        self._device.use()
        properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        name, capability = properties["name"].decode(), f"{properties['major']}{properties['minor']}"
        self._nvml, driver = None, None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            driver = pynvml.nvmlSystemGetDriverVersion()
            self._nvml = pynvml.nvmlDeviceGetHandleByPciBusId(self._device.pci_bus_id)
        self.info = DeviceInfo(
            kind="cuda",
            name=name,
            sku=f"{sku_of(name)}-sm{capability}",
            memory_bytes=properties["totalGlobalMem"],
            processors=properties["multiProcessorCount"],
            l2_bytes=properties["l2CacheSize"],
            architecture=f"sm_{capability}",
            driver=driver,
            peak_gbps=self._device.attributes["MemoryClockRate"]
            * self._device.attributes["GlobalMemoryBusWidth"]
            / 4e6,
        )
        self.identity = f"{socket.gethostname()} {self._device.pci_bus_id} {properties.get('uuid', b'').hex()}"
        largest = min(_LARGEST_CEILING_BYTES, self.free_bytes() // 4)
        self.ceiling_sizes = [size for power in range(6, 16) if (size := 4**power) <= largest]
        self._cycles_a_microsecond = self._device.attributes["ClockRate"] / 1000
        self._module = cupy.RawModule(path=str(compile_cubin(probe_source(), f"sm_{capability}")))
        self._kernels = {
            name: self._module.get_function(f"warpfold_bench_{name}") for name in ("read", "flush", "copy", "spin")
        }
        self._sink = cupy.zeros(1, "uint32")
        self._flush_buffer = cupy.ones(_FLUSHES_OF_L2 * properties["l2CacheSize"], "uint8")
        self.generator(0).random(2)  # a missing cuRAND should show here, with the remedy, and not in every row

    def generator(self, seed: int) -> Generator:
        return _Philox(seed)

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def hold_stream(self, microseconds: float) -> None:
        self._kernels["spin"]((1,), (1,), (np.int64(microseconds * self._cycles_a_microsecond),))

    def flush_cache(self, cold: bool) -> None:
        self._over_words("flush", self._flush_buffer, self._flush_buffer.nbytes if cold else 0, self._sink)

    def read(self, buffer: Any) -> None:
        self._over_words("read", buffer, buffer.nbytes, self._sink)

    def copy(self, destination: Any, source: Any) -> None:
        self._over_words("copy", source, source.nbytes, destination)

    def free_bytes(self) -> int:
        return int(cupy.cuda.runtime.memGetInfo()[0])

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def peak_bytes(self, call: Callable[[], object]) -> int:
        with _PeakHook() as hook:
            call()
        return int(hook.peak)

    def clocks(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self._nvml is not None:
            with contextlib.suppress(pynvml.NVMLError):
                found["sm_clock_mhz"] = pynvml.nvmlDeviceGetClockInfo(self._nvml, pynvml.NVML_CLOCK_SM)
                found["memory_clock_mhz"] = pynvml.nvmlDeviceGetClockInfo(self._nvml, pynvml.NVML_CLOCK_MEM)
                reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._nvml)
                found["throttle"] = ", ".join(name for bit, name in _THROTTLE_REASONS.items() if reasons & bit) or None
        return found

    @contextlib.contextmanager
    def annotate(self, label: str) -> Iterator[None]:
        cupy.cuda.nvtx.RangePush(label)
        try:
            yield
        finally:
            cupy.cuda.nvtx.RangePop()

    def _over_words(self, kernel: str, buffer: Any, size: int, other: Any) -> None:
        words = size // _WORD_BYTES
        blocks = max(1, min(-(-words // _THREADS), _BLOCKS_AN_SM * self.info.processors))
        self._kernels[kernel]((blocks,), (_THREADS,), (buffer, np.int64(words), other))


class _Philox:
    """Counter-based, so a new seed costs no set-up kernel worth the name."""

    def __init__(self, seed: int) -> None:
        self._state = cupy.random.RandomState(seed, method=curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)

    def standard_normal(self, size: int, dtype: Any) -> Any:
        return self._state.standard_normal(size, dtype)

    def random(self, size: int) -> Any:
        return self._state.random_sample(size)


class _PeakHook(cupy.cuda.MemoryHook):  # type: ignore[misc]
    name = "warpfold_bench_peak"
    held = peak = 0

    def malloc_postprocess(self, *, mem_size: int, **_: Any) -> None:
        self.held += mem_size
        self.peak = max(self.peak, self.held)

    def free_postprocess(self, *, mem_size: int, **_: Any) -> None:
        self.held -= mem_size
