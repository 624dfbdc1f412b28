"""What every backend offers, and the running of a planned program on one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import UINT8, DType, checked_dtype
from warpfold.program import Kernel, Program
from warpfold.view import Shape as Shape
from warpfold.view import View

Array: TypeAlias = Any
# (backend, shape, strides, dtype, address % 16, writable) in the array library's own terms. It keys the cache
# of prepared calls, so it is a plain tuple, and is checked and normalised only on a miss.
Signature: TypeAlias = tuple[Any, ...]
# The signatures of guests: arrays that have no backend, and must first be viewed as those of one.
GUEST: Signature = (None, "guest")
CPU_TENSOR = "tensor"  # follows None in a signature that goes on as a GPU tensor's does
# Those of tensors that PyTorch follows: to cast them, to see each op that they meet, or to record their gradients.
AUTOCAST, DISPATCHED, RECORDED = ((None, reason) for reason in ("autocast", "dispatched", "recorded"))
FOLLOWED: frozenset[Signature] = frozenset((AUTOCAST, DISPATCHED, RECORDED))
# A caller's scratch memory, as (address, bytes).
Workspace: TypeAlias = tuple[int, int] | None
# Called as (pointers, workspace, inputs, results). Kernels need only the first two, and the NumPy path the others.
Runner: TypeAlias = Callable[..., None]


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
    # Tells the arrays' library, if it cares, that one was changed in place.
    mark_written: Callable[[Array], None] | None = None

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
        if view.overlaps_itself():
            raise ValueError(
                f"{argument} is a broadcast or overlapping view, whose elements share memory; it cannot be written"
            )
        return view

    @abstractmethod
    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        """A function that makes C-ordered arrays."""

    def result_allocator(self, view: View) -> Callable[[], Array]:
        """A function that makes arrays with the strides of a dense view."""
        order = view.order
        allocate = self.allocator(tuple(view.shape[axis] for axis in order), view.dtype)
        back = tuple(map(order.index, range(len(order))))
        return allocate if back == tuple(range(len(order))) else lambda: allocate().transpose(back)

    def keep_if_captured(self, array: Array) -> Array:
        """Lets a new array be dropped as soon as the work that uses it is queued, even into a graph."""
        return array

    def temporary(self, shape: Shape, dtype: DType) -> Array:
        return self.keep_if_captured(self.allocator(shape, dtype)())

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

    @property
    def spec(self) -> DeviceSpec:
        assert self.target.spec is not None
        return self.target.spec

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

    def pointer_of_counters(self, counters: Array) -> int:
        return self.pointer_of(counters)

    @abstractmethod
    def new_fault_words(self) -> FaultWords: ...

    def upload(self, table: np.ndarray) -> Array:
        """Bytes for the next launches to read. It does not wait, and a graph that is being captured keeps them."""
        return table.copy()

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
        (
            function,
            launch.grid,
            (launch.threads,),
            backend.packed(launch.parameters),
            launch.shared_bytes,
            launch.pointers,
        )
        for function, launch in zip(functions, program.launches, strict=True)
    ]
    scratch_bytes, counter_words, stream_argument = (
        program.scratch_bytes,
        program.counter_words,
        backend.stream_argument,
    )
    allocate_scratch = backend.result_allocator(View.dense((scratch_bytes,), UINT8))

    def run(pointers: tuple[int, ...], workspace: Workspace, inputs: Any = None, results: Any = None) -> None:
        scratch = counters = None  # a null pointer, and the argument that CuPy converts soonest
        # The arrays made here must live until every launch is queued, or another thread could be handed them.
        if scratch_bytes:
            if workspace and workspace[1] >= scratch_bytes:
                scratch = workspace[0]
            else:
                scratch_array = backend.keep_if_captured(allocate_scratch())
                scratch = backend.pointer_of(scratch_array)
        if counter_words:
            counter_array = backend.counters(counter_words)
            counters = backend.pointer_of_counters(counter_array)
        stream = stream_argument()
        for function, grid, block, parameters, shared_bytes, chosen in steps:
            own = (
                pointers
                if chosen is None
                else tuple([pointers[one] if isinstance(one, int) else (scratch or 0) + one.offset for one in chosen])
            )
            function(grid, block, own + (scratch, counters, parameters), shared_bytes, stream)  # noqa: RUF005

    if len(steps) != 1 or scratch_bytes or counter_words or program.launches[0].pointers is not None:
        return run
    ((function, grid, block, parameters, shared_bytes, _),) = steps
    last_arguments = (None, None, parameters)

    def run_one(pointers: tuple[int, ...], workspace: Workspace, inputs: Any = None, results: Any = None) -> None:
        """The usual program of a small call, whose host time shows."""
        function(grid, block, pointers + last_arguments, shared_bytes, stream_argument())

    return run_one
