"""CUDA tensors: PyTorch's allocator and current stream, with kernels launched through CuPy."""

from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from warpfold.backends.base import Array, Shape, Signature
from warpfold.backends.cuda import MOST_IDLE_STREAMS, CupyBackend, external_stream
from warpfold.backends.lifetimes import driver
from warpfold.backends.torch_arrays import as_bits, as_ndarray, as_tensor, mark_written, torch_dtype
from warpfold.dtypes import DType, is_complex
from warpfold.view import View


class TorchBackend(CupyBackend):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self.device = torch.device("cuda", ordinal)
        self.pointer_of = torch.Tensor.data_ptr
        self.mark_written = mark_written
        self.stream_argument = self.stream
        # The look-up that Inductor and Triton use; torch.cuda.current_stream() costs as much as a launch.
        self._stream_handle = partial(torch._C._cuda_getCurrentRawStream, ordinal)
        self._stream_of = lru_cache(maxsize=256)(external_stream)
        # Evicted counters go back to their own stream's pool, behind the work that used them.
        self._state_by_id = lru_cache(maxsize=MOST_IDLE_STREAMS)(lambda stream_id: SimpleNamespace())

    def state_of(self, stream: Any) -> SimpleNamespace:
        """PyTorch's streams cannot be held, so they are known by their ids, which unlike handles are never reused."""
        return self._state_by_id(int(driver("cuStreamGetId", stream.ptr)[0]))

    def stream(self) -> Any:
        return self._stream_of(self._stream_handle())

    def view(self, signature: Signature, argument: str) -> View:
        view = super().view(signature, argument)
        return view._replace(strides=tuple(stride * view.dtype.itemsize for stride in view.strides))

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        return partial(torch.empty, shape, dtype=torch_dtype(dtype), device=self.device)

    def result_allocator(self, view: View) -> Callable[[], Array]:
        """Inductor's allocator takes a third of the time, but only on the device that PyTorch holds to be current.
        That need not be CUDA's: PyTorch puts off going back to a device that has no context."""
        shape, dtype = tuple(map(int, view.shape)), torch_dtype(view.dtype)
        strides = tuple(int(stride) // view.dtype.itemsize for stride in view.strides)
        here, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        anywhere, ordinal = partial(torch.empty_strided, dtype=dtype, device=self.device), self.ordinal
        return lambda: here(shape, strides, dtype) if current() == ordinal else anywhere(shape, strides)

    def zeros(self, words: int) -> Array:
        return torch.zeros(words, dtype=torch.int32, device=self.device)

    def pointer_of_counters(self, counters: Array) -> int:
        """A graph's are a tensor, and a stream's a CuPy array."""
        return int(counters.data_ptr() if isinstance(counters, torch.Tensor) else counters.data.ptr)

    def keep_if_captured(self, array: Array) -> Array:
        return array  # PyTorch gives a graph a pool of its own

    def fill(self, destination: Array, array: np.ndarray) -> None:
        if array.ndim:
            destination.copy_(as_tensor(array))
        else:
            as_bits(destination).fill_((array if is_complex(array.dtype) else array.view(f"i{array.itemsize}")).item())

    def copy(self, destination: Array, source: Array) -> None:
        as_bits(destination).copy_(as_bits(source))

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(as_ndarray(array.cpu(), "index"))
