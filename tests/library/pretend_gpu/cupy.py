"""A stand-in for the part of CuPy that warpfold calls, over the emulator.

It keeps the hazards: work waits in its stream's queue until something needs it, the pool hands freed memory
straight out again, and a destroyed stream's handle goes to the next one. It shows that the CUDA backend's
logic is right, not that CuPy behaves like this.
"""

import ctypes
import itertools
import threading
import weakref
from collections import defaultdict, deque
from contextlib import AbstractContextManager
from math import prod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from warpfold import emulator, nvrtc
from warpfold.program import Kernel

driver = pytest.importorskip("cuda.bindings.driver")
_local, _lock = threading.local(), threading.RLock()
_streams, _free, _handles = weakref.WeakValueDictionary(), defaultdict(list), itertools.count(16)
_freed_handles, _ids, _used_bytes, _device_of = [], itertools.count(1), [0], {}


RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def _capture_mode():
    return getattr(_local, "mode", driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)


def _exchange_capture_mode(mode):
    before, _local.mode = _capture_mode(), mode
    return 0, before


class Graph(list):
    def __init__(self):
        self.id = next(_ids)

    def launch(self, stream):
        stream.queue.extend([*self, lambda: self])  # a pending launch keeps the graph


class Stream(AbstractContextManager):
    def __init__(self, non_blocking=False, ptr=None):
        if ptr is None:
            ptr = _freed_handles.pop() if _freed_handles else next(_handles)
            weakref.finalize(self, _freed_handles.append, ptr)
        self.ptr, self.id, self.queue, self.captured = ptr, next(_ids), deque(), None
        _streams[self.ptr] = self

    @property
    def done(self):
        return not self.queue

    def __enter__(self):
        _local.__dict__.setdefault("stack", []).append(self)
        return self.use()

    def __exit__(self, *_):
        _local.stack.pop()
        (_local.stack or [NULL_STREAM])[-1].use()  # as in CuPy, whichever was current before

    def use(self):
        _local.stream = self
        return self

    @staticmethod
    def from_external(other):
        return _streams[other.__cuda_stream__()[1]]

    def put(self, work):
        (self.queue if self.captured is None else self.captured).append(work)

    def synchronize(self):
        assert self.captured is None, "waiting during a capture"
        assert _capture_mode() == RELAXED or not any(one.is_capturing() for one in list(_streams.values()))
        with _lock:
            while self.queue:
                self.queue.popleft()()

    def record(self, event=None):
        passed = threading.Event()
        self.put(passed.set)
        return SimpleNamespace(stream=self, synchronize=passed.wait)

    def wait_event(self, event):
        self.put(event.stream.synchronize)

    def is_capturing(self):
        return self.captured is not None

    def begin_capture(self):
        self.captured = Graph()

    def end_capture(self):
        captured, self.captured = self.captured, None
        return captured


NULL_STREAM = Stream(ptr=0)


def get_current_stream(device_id=0):
    return getattr(_local, "stream", NULL_STREAM)


class Device(AbstractContextManager):
    compute_capability = "90"
    attributes = {  # noqa: RUF012
        "MultiProcessorCount": 132,
        "L2CacheSize": 52428800,
        "MaxSharedMemoryPerBlockOptin": 232448,
        "MemoryClockRate": 2619000,
        "GlobalMemoryBusWidth": 5120,
        "MaxThreadsPerMultiProcessor": 2048,
    }

    def __init__(self, ordinal=0):
        self.id = ordinal

    def __enter__(self):
        _local.__dict__.setdefault("devices", []).append(self.id)
        return self

    def __exit__(self, *_):
        _local.devices.pop()


def _current_device():
    return (getattr(_local, "devices", None) or [0])[-1]


def _give_back(pool, memory):
    _used_bytes[0] -= memory.size
    pool.append(memory)


def get_default_memory_pool():
    return SimpleNamespace(used_bytes=lambda: _used_bytes[0])


class Pointer:
    def __init__(self, size=None, memory=None, owner=None, start=0):
        self.device_id = owner.device_id if owner else _current_device()
        if memory is None:
            pool = _free[self.device_id, get_current_stream().ptr, -(-size // 512)]
            with _lock:
                memory = pool.pop() if pool else np.full(size // 512 * 512 + 512, 0xF5, "u1")
            _used_bytes[0] += memory.size
            weakref.finalize(self, _give_back, pool, memory)
        self.memory, self.owner, self.start, self.ptr = memory, owner, start, memory.ctypes.data + start
        _device_of[self.ptr] = self.device_id

    def __add__(self, offset):
        return Pointer(memory=self.memory, owner=self, start=self.start + offset)


class ndarray:
    device = property(lambda self: Device(self.data.device_id))

    def __init__(self, shape, dtype, memptr=None, strides=None):
        if memptr is None and "float8" in np.dtype(dtype).name:
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data = memptr or Pointer(prod(np.atleast_1d(shape).astype(int)) * np.dtype(dtype).itemsize)
        self.host = np.ndarray(shape, dtype, self.data.memory, self.data.start, strides)
        self.shape, self.strides, self.dtype = self.host.shape, self.host.strides, self.host.dtype

    def _like(self, host):
        return ndarray(host.shape, host.dtype, self.data + (host.ctypes.data - self.data.ptr), host.strides)

    def __getitem__(self, key):
        return self._like(self.host[key])

    def view(self, dtype):
        return self._like(self.host.view(dtype))

    def transpose(self, axes):
        return self._like(self.host.transpose(axes))

    def squeeze(self, axis):
        return self._like(self.host.squeeze(axis))

    def fill(self, value):
        host = self.host  # queued work holds the memory, as a kernel does, but not the array that owns it
        get_current_stream().put(lambda: np.copyto(host, value))

    set = fill

    def get(self):
        get_current_stream().synchronize()
        return self.host.copy()

    @property
    def __cuda_array_interface__(self):
        return {"data": (self.data.ptr, False), "version": 3, "stream": 1, "pretend": self}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version=None):
        _streams[stream].wait_event(get_current_stream().record())
        return self


def zeros(shape, dtype):
    array = ndarray(shape, dtype)
    array.fill(0)
    return array


def asarray(source):
    if hasattr(source, "__cuda_array_interface__"):
        assert "stream" not in source.__cuda_array_interface__, "CuPy would block the host"
        array = source.__cuda_array_interface__["pretend"]
        return array if array.device.id == _current_device() else asarray(array.get())
    array = ndarray(source.shape, source.dtype)
    array.set(source)
    get_current_stream().synchronize()
    return array


def from_dlpack(producer):
    return producer.__dlpack__(stream=get_current_stream().ptr, max_version=(1, 0))


def copyto(destination, source):
    destination.fill(source.host)


def RawKernel(code, name):
    return lambda *_: None


class RawModule:
    def __init__(self, path):
        self.source = _sources[path]

    def get_function(self, name):
        kernel = Kernel(name, self.source)
        run = emulator.load(kernel, emulator.compile_kernel(kernel))
        loaded = SimpleNamespace(shared_size_bytes=0, max_dynamic_shared_size_bytes=49152)

        def launch(grid, block, arguments, shared_bytes, stream):
            assert shared_bytes <= loaded.max_dynamic_shared_size_bytes
            assert all(argument is None or type(argument) is int for argument in arguments[:-1])
            arguments = (*arguments[:-1], arguments[-1].memory)
            (stream or get_current_stream()).put(lambda: run(grid, block, arguments, shared_bytes, None))

        loaded.kernel = launch
        return loaded


_sources = {}


def _remember(source, arch):
    path = Path(f"{hash(source)}.cubin")
    _sources[str(path)] = source
    return path


nvrtc.compile_cubin = _remember


class Pinned(bytearray):
    @property
    def ptr(self):
        return np.frombuffer(self, "u1").ctypes.data


class CPointer:
    def __init__(self, address):
        self.ptr = address


cuda = SimpleNamespace(
    function=SimpleNamespace(CPointer=CPointer),
    Device=Device,
    Event=lambda block, disable_timing: None,
    Stream=Stream,
    Memory=Pointer,
    alloc_pinned_memory=Pinned,
    get_current_stream=get_current_stream,
    runtime=SimpleNamespace(
        pointerGetAttributes=lambda pointer: SimpleNamespace(device=_device_of[pointer]),
        getDevice=_current_device,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda _: {"name": b"Pretend H100"},
    ),
)


def _retain(graph, user_object, count, flags):
    pointer, destroy = user_object
    weakref.finalize(graph, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(destroy)), pointer)
    return (0,)


driver.cuThreadExchangeStreamCaptureMode = _exchange_capture_mode
driver.cuStreamGetId = lambda handle: (0, _streams[handle].id)
driver.cuStreamGetCaptureInfo = lambda handle: (0, 1, _streams[handle].captured.id, _streams[handle].captured)
driver.cuUserObjectCreate = lambda pointer, destroy, count, flags: (0, (pointer, destroy))
driver.cuGraphRetainUserObject = _retain
