"""NumPy arrays through the real kernels, on the emulator."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from math import prod
from pathlib import Path

import numpy as np

from warpfold.architectures import ARCHITECTURES
from warpfold.backends.base import Array, Backend, FaultWords, KernelBackend, Shape, Target
from warpfold.backends.host import NUMPY, NumpyBackend
from warpfold.dtypes import DType
from warpfold.program import COUNTER_WORDS, Kernel


class EmulatorBackend(NumpyBackend, KernelBackend):
    # It plans as an H100 would, so that tests see the launch shapes that a GPU gets.
    target = Target("emulator", ARCHITECTURES["h100"])

    def __init__(self) -> None:
        super().__init__()
        self._counters = np.zeros(COUNTER_WORDS, np.uint32)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        """Fresh memory is poisoned, so that what a kernel leaves unwritten cannot pass for a result. As a float the
        poison is huge, or it would be lost in a sum."""
        return lambda: np.full(prod(shape) * dtype.itemsize, 0xF5, np.uint8).view(dtype).reshape(shape)

    def compile(self, kernel: Kernel) -> Path:
        from warpfold.emulator import host

        return host.compile_kernel(kernel)

    def load(self, kernel: Kernel, binary: Path) -> Callable[..., None]:
        from warpfold.emulator import host

        return host.load(kernel, binary)

    def counters(self, words: int) -> Array:
        return self._counters

    def new_fault_words(self) -> FaultWords:
        words = np.zeros(2, np.uint64)
        return FaultWords(words.ctypes.data, words[1:].ctypes.data, words[1:])


EMULATOR = EmulatorBackend()
_chosen: ContextVar[Backend | None] = ContextVar("host_backend", default=None)
# For a variable that is not set, os.environ.get raises and catches two errors, which would be a tenth of a small call.
_variable, _SWITCH = os.environ._data.get, os.environ.encodekey("WARPFOLD_EMULATE")  # type: ignore[attr-defined]
_OFF = {None, *map(os.environ.encodevalue, ("", "0"))}


def host_backend() -> Backend:
    """The backend of arrays in the host's memory, here and now."""
    return _chosen.get() or (NUMPY if _variable(_SWITCH) in _OFF else EMULATOR)


@contextmanager
def hosting(backend: Backend) -> Iterator[None]:
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def emulating(on: bool = True) -> AbstractContextManager[None]:
    """Within it, in this thread, NumPy arrays and CPU tensors go through the real planner and CUDA source."""
    return hosting(EMULATOR if on else NUMPY)
