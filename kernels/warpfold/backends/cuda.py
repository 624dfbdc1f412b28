"""CuPy arrays, and launching through CuPy for any array on a GPU."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from warpfold import nvrtc
from warpfold.architectures import DeviceSpec
from warpfold.backends.base import Array, FaultWords, KernelBackend, Shape, Signature, Target
from warpfold.backends.lifetimes import outlast_graph, outside_capture
from warpfold.dtypes import UINT8, DType, is_fp8, unsigned
from warpfold.program import COUNTER_WORDS, Kernel

# Handles up to this one name default streams, which are never destroyed but may differ from thread to thread.
_LAST_DEFAULT_STREAM = 2
MOST_IDLE_STREAMS = 64


class StreamHandle:
    """Another library's stream, in the form that `cupy.cuda.Stream.from_external` takes."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def external_stream(handle: int) -> Any:
    return cupy.cuda.Stream.from_external(StreamHandle(handle))


@contextmanager
def using(stream: Any) -> Iterator[None]:
    """`with stream` would not go back to a stream that the caller chose by `use()`."""
    before = cupy.cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        before.use()


def device_spec(ordinal: int) -> DeviceSpec:
    device = cupy.cuda.Device(ordinal)
    properties, attributes = cupy.cuda.runtime.getDeviceProperties(ordinal), device.attributes
    return DeviceSpec(
        name=properties["name"].decode(),
        arch=f"sm_{device.compute_capability}",
        sm_count=attributes["MultiProcessorCount"],
        l2_bytes=attributes["L2CacheSize"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        peak_bytes_per_second=2e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8,
        threads_per_sm=attributes["MaxThreadsPerMultiProcessor"],
    )


class PackedStruct(cupy.cuda.function.CPointer):  # type: ignore[misc]
    """An argument in the form that CuPy converts all others to. A structured array would take 5 µs a launch."""

    def __init__(self, parameters: bytes) -> None:
        self.memory = np.frombuffer(parameters, np.uint8)
        super().__init__(self.memory.ctypes.data)


class CupyBackend(KernelBackend):
    pointer_of: Callable[[Array], int] = attrgetter("data.ptr")

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self.ordinal, self.location = ordinal, f"cuda:{ordinal}"
        self.current_ordinal = cupy.cuda.runtime.getDevice
        self.target = Target("cuda", device_spec(ordinal))
        # Launches on one stream run in turn, so they can share counters.
        self._of_this_thread = threading.local()
        self._of_streams: dict[int, SimpleNamespace] = {}

    def activate(self) -> AbstractContextManager[Any]:
        device: AbstractContextManager[Any] = cupy.cuda.Device(self.ordinal)
        return device

    def stream(self) -> Any:
        return cupy.cuda.get_current_stream(self.ordinal)

    def packed(self, parameters: bytes) -> Any:
        return PackedStruct(parameters)

    def is_capturing(self) -> bool:
        return bool(self.stream().is_capturing())

    def wait(self) -> None:
        self.stream().synchronize()

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        if is_fp8(dtype):  # CuPy can view memory as these, but refuses to allocate them
            return lambda: cupy.ndarray(shape, UINT8).view(dtype)
        return partial(cupy.ndarray, shape, dtype)

    def zeros(self, words: int) -> Array:
        return cupy.zeros(words, np.uint32)

    def keep_if_captured(self, array: Array) -> Array:
        stream = self.stream()
        if stream.is_capturing():  # CuPy's pool knows nothing of graphs
            outlast_graph(stream.ptr, array)
        elif stream.ptr > _LAST_DEFAULT_STREAM:
            self.state_of(stream)
        return array

    def counters(self, words: int) -> Array:
        stream = self.stream()
        if stream.is_capturing():  # a graph can be replayed on any stream, so it zeroes counters of its own
            return self.keep_if_captured(self.zeros(words))
        if stream.ptr > _LAST_DEFAULT_STREAM:
            state = self.state_of(stream)
        else:
            state = vars(self._of_this_thread).get(stream.ptr) or vars(self._of_this_thread).setdefault(
                stream.ptr, SimpleNamespace()
            )
        if not hasattr(state, "counters"):
            # They outlast the call, so they must not be PyTorch's: while it warms a graph up, that is the graph's pool.
            with using(stream):
                state.counters = cupy.zeros(COUNTER_WORDS, np.uint32)
        return state.counters

    def state_of(self, stream: Any) -> SimpleNamespace:
        """Holds on to a stream while it has work. Once destroyed, its handle would be given to a new stream, and
        with the handle its counters and the memory that the pool keeps for it."""
        if state := self._of_streams.get(stream.ptr):
            return state
        if not isinstance(stream, cupy.cuda.Stream):  # a bare handle cannot be held, so its calls share nothing
            return SimpleNamespace()
        if len(self._of_streams) >= MOST_IDLE_STREAMS:
            for handle, held in list(self._of_streams.items()):
                if not held.stream.is_capturing() and held.stream.done:
                    self._of_streams.pop(handle, None)
        return self._of_streams.setdefault(stream.ptr, SimpleNamespace(stream=stream))

    def from_numpy(self, array: np.ndarray) -> Array:
        if array.ndim and self.is_capturing():
            raise RuntimeError("a list cannot be copied to the GPU while a graph is being captured; pass an array")
        temporary = self.temporary(array.shape, array.dtype)
        self.fill(temporary, array)
        return temporary

    def upload(self, table: np.ndarray) -> Array:
        stream = self.stream()
        if not stream.is_capturing():
            with using(stream):
                return self.keep_if_captured(cupy.asarray(table))
        # A captured copy would read the host's memory at each replay. So it is made now, once, beside the capture.
        with outside_capture(), using(self._side_stream):
            uploaded = cupy.asarray(table)
            self._side_stream.synchronize()
        outlast_graph(stream.ptr, uploaded)
        return uploaded

    @cached_property
    def _side_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)

    def fill(self, destination: Array, array: np.ndarray) -> None:
        bits = unsigned(array.itemsize)
        if array.ndim:
            destination.set(array)
        else:
            destination.view(bits).fill(array.view(bits)[()])

    def copy(self, destination: Array, source: Array) -> None:
        bits = unsigned(source.dtype.itemsize)
        cupy.copyto(destination.view(bits), source.view(bits))

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array.get())

    def compile(self, kernel: Kernel) -> Path:
        return nvrtc.compile_cubin(kernel.source, self.spec.arch)

    def load(self, kernel: Kernel, binary: Path) -> Callable[..., None]:
        with self.activate():
            loaded = cupy.RawModule(path=str(binary)).get_function(kernel.name)
            loaded.max_dynamic_shared_size_bytes = self.spec.shared_bytes - loaded.shared_size_bytes
            function: Callable[..., None] = loaded.kernel
        return function

    def new_fault_words(self) -> FaultWords:
        """The host's word is pinned memory that kernels write directly, which spares a copy back."""
        on_device, pinned = cupy.cuda.Memory(8), cupy.cuda.alloc_pinned_memory(8)
        host_word = np.frombuffer(pinned, np.uint64, 1)
        return FaultWords(on_device.ptr, pinned.ptr, host_word, on_device)


class _Backends(dict[int, CupyBackend]):
    def __missing__(self, ordinal: int) -> CupyBackend:
        return self.setdefault(ordinal, CupyBackend(ordinal))


BACKENDS = _Backends()  # by ordinal; a dictionary is quicker than a cached function


def locate_cupy(array: Array) -> tuple[int, Signature]:
    data = array.data
    pointer = data.ptr
    return pointer, (BACKENDS[data.device_id], array.shape, array.strides, array.dtype, pointer & 15, True)
