"""What every backend offers, and the running of a planned program on one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import UINT8, DType, checked_dtype
from warpfold.program import Kernel, Program

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
# (backend, shape, strides, dtype, address % 16, writable) in the array library's own terms. It keys the cache
# of prepared calls, so it is a plain tuple, and is checked and normalised only on a miss.
Signature: TypeAlias = tuple[Any, ...]
# A caller's scratch memory, as (address, bytes).
Workspace: TypeAlias = tuple[int, int] | None
# Called as (pointers, workspace). It ignores two more arguments, the arrays, which the NumPy path takes instead.
Runner: TypeAlias = Callable[..., None]


class View(NamedTuple):
    """An array without its address."""

    shape: Shape
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    offset: int = 0  # bytes past a 16-byte boundary

    @property
    def size(self) -> int:
        return prod(self.shape)

    def element_strides(self, argument: str) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        if self.size and any(step % itemsize for step in (self.offset, *strides)):
            raise ValueError(f"{argument}: a GPU cannot read elements that are not aligned to their {itemsize} bytes")
        return tuple(stride // itemsize for stride in strides)

    def span(self) -> tuple[int, int]:
        """The first byte and the end of its memory, relative to its address."""
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps) + self.dtype.itemsize

    def overlap_range(self, other: "View") -> tuple[int, int]:
        """The two may share memory if other's address less this one's lies strictly between these."""
        (first, end), (other_first, other_end) = self.span(), other.span()
        return (first - other_end, end - other_first) if self.size and other.size else (0, 0)


class Target(NamedTuple):
    """What a plan is made for."""

    backend: str  # "cuda", "emulator" or "numpy"
    spec: DeviceSpec | None  # None for the NumPy path

    @property
    def architecture(self) -> str:
        return self.spec.arch if self.spec else "cpu"


class Backend(ABC):
    """One array library on one device. Callables that every call uses are attributes, to cost no Python frame."""

    target: Target
    location = "cpu"
    ordinal = 0
    current_ordinal: Callable[[], int] = int
    pointer_of: Callable[[Array], int]
    # Tells the arrays' library, if it cares, that they were changed in place.
    mark_written: Callable[[tuple[Array, ...]], None] | None = None

    def activate(self) -> AbstractContextManager[Any]:
        """Makes this the current device."""
        return nullcontext()

    def view(self, signature: Signature, argument: str) -> View:
        _, shape, strides, dtype, offset, _ = signature
        return View(tuple(shape), strides, checked_dtype(dtype, argument), offset)

    def writable_view(self, signature: Signature, argument: str) -> View:
        view = self.view(signature, argument)
        if not signature[-1]:
            raise ValueError(f"{argument} is read-only")
        if view.size and any(size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)):
            raise ValueError(f"{argument} is a broadcast view, whose elements share memory; it cannot be written")
        return view

    @abstractmethod
    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        """A function that makes C-ordered arrays."""

    def temporary(self, shape: Shape, dtype: DType) -> Array:
        """An array that may be dropped as soon as the work that uses it is queued."""
        return self.allocator(shape, dtype)()

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Array:
        """A temporary with these values. A 0-d one is filled by a kernel, which a graph can capture."""

    @abstractmethod
    def copy(self, destination: Array, source: Array) -> None:
        """Copies bits, with broadcasting."""

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray: ...


class FaultWords(NamedTuple):
    """Where kernels report a bad index: one word that later kernels read, and one that the host reads."""

    device_pointer: int
    host_pointer: int
    host_word: np.ndarray
    owner: Any = None


class KernelBackend(Backend):
    """A backend that launches kernels."""

    stream_argument: Callable[[], Any] = type(None)

    def __init__(self) -> None:
        self._functions: dict[Kernel, Callable[..., None]] = {}
        self.idle_fault_words: list[FaultWords] = []

    def functions(self, kernels: list[Kernel]) -> list[Callable[..., None]]:
        """The loaded kernels, each called as (grid, block, arguments, shared bytes, stream)."""
        missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._functions]
        # Plain threads, since an executor refuses work once the main thread has ended.
        helpers = [threading.Thread(target=self._compile_ahead, args=(kernel,)) for kernel in missing[1:]]
        for helper in helpers:
            helper.start()
        for i, kernel in enumerate(missing):
            if i:
                helpers[i - 1].join()
            self._functions[kernel] = self.load(kernel, self.compile(kernel))
        return [self._functions[kernel] for kernel in kernels]

    def _compile_ahead(self, kernel: Kernel) -> None:
        with suppress(Exception):  # the caller compiles again, and meets the error itself
            self.compile(kernel)

    @abstractmethod
    def compile(self, kernel: Kernel) -> Path: ...

    @abstractmethod
    def load(self, kernel: Kernel, binary: Path) -> Callable[..., None]: ...

    @abstractmethod
    def counters(self, words: int) -> Array:
        """Zeroed words that nothing else uses while the current stream's next launch runs."""

    @abstractmethod
    def new_fault_words(self) -> FaultWords: ...

    def packed(self, parameters: bytes) -> Any:
        """A struct, as the argument of a loaded kernel."""
        return np.void(parameters)

    def is_capturing(self) -> bool:
        return False

    def wait(self) -> None:
        """Blocks until the current stream is idle."""


def runner(backend: KernelBackend, program: Program) -> Runner:
    """Loads a program, and works out all that is the same on every call."""
    functions = backend.functions([launch.kernel for launch in program.launches])
    steps = [
        (function, launch.grid, (launch.threads,), backend.packed(launch.parameters), launch.shared_bytes)
        for function, launch in zip(functions, program.launches, strict=True)
    ]
    scratch_bytes, counter_words, stream_argument = (
        program.scratch_bytes,
        program.counter_words,
        backend.stream_argument,
    )

    def run(pointers: tuple[int, ...], workspace: Workspace, x: Any = None, results: Any = None) -> None:
        scratch = counters = None  # a null pointer, and the argument that CuPy converts soonest
        # The arrays made here must live until every launch is queued, or another thread could be handed them.
        if scratch_bytes:
            if workspace and workspace[1] >= scratch_bytes:
                scratch = workspace[0]
            else:
                scratch_array = backend.temporary((scratch_bytes,), UINT8)
                scratch = backend.pointer_of(scratch_array)
        if counter_words:
            counter_array = backend.counters(counter_words)
            counters = backend.pointer_of(counter_array)
        stream = stream_argument()
        for function, grid, block, parameters, shared_bytes in steps:
            function(grid, block, pointers + (scratch, counters, parameters), shared_bytes, stream)  # noqa: RUF005

    return run
