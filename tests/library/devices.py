"""The three places where one suite runs, and arrays with guard bands round them."""

import os
from importlib.util import find_spec

import numpy as np
import pytest

from warpfold import emulator

GUARD_BYTES, GUARD_VALUE = 256, 0x7B  # a large number in every dtype, so that reading a guard spoils a result
MACHINE_CODE = "WARPFOLD_TEST_MACHINE_CODE" in os.environ  # then "emulator" runs that, with its checks


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="no GPU")]
needs_compiler = pytest.mark.skipif(emulator.find_compiler() is None, reason="no C++ compiler")
needs_machine_code = [needs_compiler, pytest.mark.skipif(not find_spec("cuda"), reason="no NVRTC")]
KERNEL_DEVICES = [pytest.param("emulator", marks=needs_compiler), pytest.param("cuda", marks=needs_gpu)]
ALL_DEVICES = ["cpu", *KERNEL_DEVICES]


class Device:
    def __init__(self, name):
        self.name = name
        self.guarded = []

    def put(self, array):
        """A copy on this device, with the same strides and alignment, between guard bands."""
        array = np.asarray(array)
        low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        padded = np.full(high - low + 2 * GUARD_BYTES + 32, GUARD_VALUE, np.uint8)
        memory = padded[-padded.ctypes.data % 16 :]
        start = GUARD_BYTES + low % 16 + array.ctypes.data - low
        copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
        once = (*(slice(None if stride else 1) for stride in array.strides), ...)
        copy[once] = array[once]
        outside = np.ones(memory.shape, bool)
        np.ndarray((*array.shape, array.itemsize), bool, outside, start, (*array.strides, 1))[once] = False
        if self.name == "cuda":
            import cupy

            memory = cupy.asarray(memory)
            copy = cupy.ndarray(array.shape, array.dtype, memory.data + start, array.strides)
        self.guarded.append((memory, outside))
        return copy

    def get(self, array):
        return array.get() if self.name == "cuda" else array

    def check_guards(self):
        """Nothing was written round any array, nor in the gaps of a view."""
        guarded, self.guarded = self.guarded, []
        for memory, outside in guarded:
            assert (self.get(memory)[outside] == GUARD_VALUE).all()
