"""The CPU, for the NumPy path and for the emulator."""

import contextlib
import os
import platform
import re
import socket
import sys
import tracemalloc
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import warpfold as wf
from warpfold_bench.devices.device import Generator, sku_of
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.store import DeviceInfo

_FLUSH_BYTES = 64 * 2**20  # twice a usual last-level cache; a large server's is only partly cleared


class HostDevice:
    xp: Any = np
    block_items = 2**17  # float64 temporaries that stay in cache

    def __init__(self, kind: str = "cpu") -> None:
        model = _cpu_model()
        self.info = DeviceInfo(
            kind=kind,
            name=model,
            sku=sku_of(model) if kind == "cpu" else "emulator",
            memory_bytes=psutil.virtual_memory().total,
            processors=os.cpu_count() or 1,
            architecture=platform.machine(),
        )
        self.identity = socket.gethostname()
        self.ceiling_sizes = [4**power for power in range(6, 14)]

    def generator(self, seed: int) -> Generator:
        return np.random.default_rng(seed)

    def synchronize(self) -> None:
        pass

    def hold_stream(self, microseconds: float) -> None:
        pass

    def flush_cache(self, cold: bool) -> None:
        if cold:
            self.read(self._flush_buffer)

    def read(self, buffer: Any) -> None:
        buffer.view("uint32").argmax()  # a bare SIMD loop; `max` goes through the slower ufunc machinery

    def copy(self, destination: Any, source: Any) -> None:
        np.copyto(destination, source)

    def free_bytes(self) -> int:
        return int(psutil.virtual_memory().available)

    def release_memory(self) -> None:
        pass

    def peak_bytes(self, call: Callable[[], object]) -> int:
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def clocks(self) -> dict[str, Any]:
        return {}

    def annotate(self, label: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @cached_property
    def _flush_buffer(self) -> Any:
        return np.ones(_FLUSH_BYTES, "uint8")


class EstimatedDevice(HostDevice):
    """A GPU that is not here. Its large arrays are lazy, so it never lacks memory."""

    block_items = 2**16

    def __init__(self, gpu: str = "h100") -> None:
        super().__init__()
        spec = wf.ARCHITECTURES[gpu]
        self.info = DeviceInfo(ESTIMATE, spec.name, f"{ESTIMATE}-{gpu}", 0, spec.sm_count, spec.l2_bytes, spec.arch)

    def free_bytes(self) -> int:
        return sys.maxsize


def _cpu_model() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()
