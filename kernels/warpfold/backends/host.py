"""NumPy arrays, on the NumPy path."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from warpfold.backends.base import Array, Backend, Shape, Target
from warpfold.dtypes import DType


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


NUMPY = NumpyBackend()
