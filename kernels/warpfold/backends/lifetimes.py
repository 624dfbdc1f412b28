"""Keeps memory alive for as long as a GPU may use it, where its owner cannot know."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

import cupy

from warpfold.backends.base import Array

_of_captures: dict[int, list[Any]] = {}
_capturing = Lock()


def outlast_work(natives: list[Array], wait: bool) -> None:
    """Keeps guests alive until queued work has read them. Their own library cannot see it, and would reuse them."""
    with natives[0].device:
        stream = cupy.cuda.get_current_stream()
        if stream.is_capturing():
            return
        if wait:
            stream.synchronize()
        else:
            _releaser().put((stream.record(cupy.cuda.Event(block=True, disable_timing=True)), natives))


@cache
def _releaser() -> "SimpleQueue[tuple[Any, Any]]":
    """A queue of (event, arrays). A thread of its own drops each entry once the event has passed."""
    held: SimpleQueue[tuple[Any, Any]] = SimpleQueue()

    def release() -> None:
        while True:
            entry = held.get()
            with suppress(RuntimeError):  # the caller's own stream reports a failed kernel
                entry[0].synchronize()
            del entry

    Thread(target=release, name="warpfold-release", daemon=True).start()
    return held


def outlast_graph(stream_handle: int, array: Array) -> None:
    """Keeps `array` until the graph that the stream is capturing, its copies and their last launch are all gone."""
    _, capture, graph, *_ = driver("cuStreamGetCaptureInfo", stream_handle)
    with _capturing:
        if int(capture) not in _of_captures:
            _when_destroyed(graph, lambda: _of_captures.pop(int(capture)))
        _of_captures.setdefault(int(capture), []).append(array)


@contextmanager
def outside_capture() -> Iterator[None]:
    """Lets this thread allocate, and wait for other streams, while a capture that forbids it is under way."""
    from cuda.bindings.driver import CUstreamCaptureMode

    (before,) = driver("cuThreadExchangeStreamCaptureMode", CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        driver("cuThreadExchangeStreamCaptureMode", before)


def _when_destroyed(graph: Any, action: Callable[[], object]) -> None:
    """The driver calls back on a thread of its own, perhaps after Python has ended, so all it does is open a lock."""

    def function(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))

    def wait_and_act() -> None:
        acquire(lock, 1)
        action()

    from cuda.bindings.driver import CUhostFn, CUuserObject_flags, CUuserObjectRetain_flags

    acquire = function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    lock = function("PyThread_allocate_lock", ctypes.c_void_p)()
    acquire(lock, 1)
    release = CUhostFn(ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value)
    (token,) = driver("cuUserObjectCreate", lock, release, 1, CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    driver("cuGraphRetainUserObject", graph, token, 1, CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    Thread(target=wait_and_act, name="warpfold-graph", daemon=True).start()


def driver(name: str, *arguments: Any) -> list[Any]:
    """Calls a function of CUDA's driver that CuPy does not offer."""
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed: {status!r}")
    return list(results)
