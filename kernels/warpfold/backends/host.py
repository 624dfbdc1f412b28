"""NumPy arrays, on the NumPy path."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from warpfold.backends.base import Array, Backend, Shape, Target
from warpfold.dtypes import DType

_word_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


class NumpyBackend(Backend):
    target = Target("numpy", None)

    @staticmethod
    def pointer_of(array: np.ndarray) -> int:
        """`array.ctypes.data`, in a fifth of the time: NumPy's ABI puts it first after the object's header."""
        return _word_at(id(array) + _HEADER_BYTES).value

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        return partial(np.empty, shape, dtype)

    def from_numpy(self, array: np.ndarray) -> Array:
        return array

    def copy(self, destination: Array, source: Array) -> None:
        np.copyto(destination, source)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)


NUMPY = NumpyBackend()
