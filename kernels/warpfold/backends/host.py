"""NumPy arrays: on the NumPy path, or through the real kernels on the emulator."""

import os
from collections.abc import Callable
from functools import partial
from math import prod
from operator import attrgetter
from pathlib import Path

import numpy as np

from warpfold.architectures import ARCHITECTURES
from warpfold.backends.base import Array, Backend, FaultWords, KernelBackend, Shape, Signature, Target
from warpfold.dtypes import DType
from warpfold.program import COUNTER_WORDS, Kernel


class NumpyBackend(Backend):
    target = Target("numpy", None)
    pointer_of = attrgetter("ctypes.data")

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        return partial(np.empty, shape, dtype)

    def from_numpy(self, array: np.ndarray) -> Array:
        return array

    def copy(self, destination: Array, source: Array) -> None:
        np.copyto(destination, source)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)


class EmulatorBackend(NumpyBackend, KernelBackend):
    # It plans as an H100 would, so that tests see the launch shapes that a GPU gets.
    target = Target("emulator", ARCHITECTURES["h100"])

    def __init__(self) -> None:
        super().__init__()
        self._counters = np.zeros(COUNTER_WORDS, np.uint32)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        """Fresh memory is poisoned, so that what a kernel leaves unwritten cannot pass for a result."""
        return lambda: np.full(prod(shape) * dtype.itemsize, 0xA5, np.uint8).view(dtype).reshape(shape)

    def compile(self, kernel: Kernel) -> Path:
        from warpfold import emulator

        return emulator.compile_kernel(kernel)

    def load(self, kernel: Kernel, binary: Path) -> Callable[..., None]:
        from warpfold import emulator

        return emulator.load(kernel, binary)

    def counters(self, words: int) -> Array:
        return self._counters

    def new_fault_words(self) -> FaultWords:
        words = np.zeros(2, np.uint64)
        return FaultWords(words.ctypes.data, words[1:].ctypes.data, words[1:])


NUMPY = NumpyBackend()
EMULATOR = EmulatorBackend()


def is_emulating() -> bool:
    return os.environ.get("WARPFOLD_EMULATE", "") not in ("", "0")


def locate_ndarray(array: np.ndarray) -> tuple[int, Signature]:
    pointer = array.ctypes.data
    backend = EMULATOR if is_emulating() else NUMPY
    return pointer, (backend, array.shape, array.strides, array.dtype, pointer & 15, array.flags.writeable)
