"""The switches under which launches go to the machine-code emulator, and the backend that takes warpfold's there."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warpfold import nvrtc
from warpfold.backends.base import Array, FaultWords, Shape
from warpfold.backends.emulated import EmulatorBackend, hosting
from warpfold.dtypes import DType
from warpfold.emulator.sass.cubin import compiled
from warpfold.emulator.sass.lazy import lazy_array
from warpfold.emulator.sass.machine import Dim3, Machine
from warpfold.emulator.sass.trace import Footprint, Trace
from warpfold.program import Kernel

_machine: ContextVar[Machine] = ContextVar("machine")


class _MachineBackend(EmulatorBackend):
    """Prepared calls outlive a scope, so everything here looks up the machine when it is called."""

    def __init__(self) -> None:
        super().__init__()
        self.fault_words: list[np.ndarray] = []

    def pointer_of(self, array: np.ndarray) -> int:  # type: ignore[override]
        _machine.get().watch(array)
        return array.ctypes.data

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Array]:
        poisoned = super().allocator(shape, dtype)
        return lambda: lazy_array(shape, dtype) if _machine.get().samples else poisoned()

    def copy(self, destination: Array, source: Array) -> None:
        machine = _machine.get()
        if not machine.samples:
            return super().copy(destination, source)
        read, written = (
            min(end - begin, one.nbytes) for one in (source, destination) for begin, end in [byte_bounds(one)]
        )
        used = (
            Footprint(machine.watch(source), read, read, 0),
            Footprint(machine.watch(destination), written, 0, written),
        )
        return machine.traces.append(Trace(used, copied_items=destination.size))

    def compile(self, kernel: Kernel) -> Path:
        compiled(kernel.source, kernel.name, nvrtc.OPTIONS)
        return Path()

    def load(self, kernel: Kernel, binary: Path) -> Callable[..., None]:
        def run(
            grid: tuple[int, int], block: tuple[int], arguments: tuple[Any, ...], shared_bytes: int, _: None
        ) -> None:
            values = [
                one.tobytes() if isinstance(one, np.generic) else np.uint64(one or 0).tobytes() for one in arguments
            ]
            machine, code = _machine.get(), compiled(kernel.source, kernel.name, nvrtc.OPTIONS)
            for words in self.fault_words:
                machine.watch(words)
            machine.launch(code, (*grid, 1), (*block, 1, 1), values, shared_bytes, scratch=arguments[-3] or 0)

        return run

    def counters(self, words: int) -> Array:
        return np.zeros(words, np.uint32)  # blocks that are left out of a sample would not reset them

    def new_fault_words(self) -> FaultWords:
        words = super().new_fault_words()
        self.fault_words.append(np.asarray(words.host_word.base))
        return words


_BACKEND = _MachineBackend()


@contextmanager
def _using(machine: Machine) -> Iterator[None]:
    token = _machine.set(machine)
    try:
        with hosting(_BACKEND):
            yield
    finally:
        _machine.reset(token)


@contextmanager
def checking(*, races: bool = True) -> Iterator[None]:
    """As `wf.emulating()`, but an access out of bounds is an `EmulatorFault`, and with `races` so is a race."""
    with _using(Machine(samples=False, races=races)):
        yield


@contextmanager
def tracing() -> Iterator[list[Trace]]:
    """Within it, launches on host arrays are sampled in place of being run, and each adds a `Trace` to the list.

    No array is changed, so results hold nothing. Kernels do see what earlier ones of the scope wrote.
    """
    machine = Machine(samples=True)
    with _using(machine):
        yield machine.traces


def launch(
    source: str,
    name: str,
    options: tuple[str, ...],
    grid: Dim3,
    block: Dim3,
    arguments: Sequence[Any],
    shared_bytes: int,
) -> None:
    """Launches any kernel on NumPy arrays and scalars: traced within `tracing()`, else checked."""
    machine = _machine.get(None) or Machine(samples=False)
    kernel = compiled(source, name, options)
    if len(arguments) != len(kernel.parameters):
        raise TypeError(f"{name} takes {len(kernel.parameters)} arguments, not {len(arguments)}")
    values = []
    for number, (argument, (_, size)) in enumerate(zip(arguments, kernel.parameters, strict=True)):
        if isinstance(argument, np.ndarray):
            if not argument.flags.writeable and not machine.samples:
                argument = _private_copy(argument)
            machine.watch(argument)
            argument = np.uint64(argument.ctypes.data)
        if argument.nbytes != size:
            raise TypeError(f"{name}: argument {number} has {argument.nbytes} bytes, and its parameter {size}")
        values.append(argument.tobytes())
    machine.launch(kernel, grid, block, values, shared_bytes)


def _private_copy(array: np.ndarray) -> np.ndarray:
    """With the same strides and alignment, for a kernel might write where NumPy may not."""
    begin, end = byte_bounds(array)
    memory = np.empty(end - begin + 16, np.uint8)
    start = (begin - memory.ctypes.data) % 16
    ctypes.memmove(memory.ctypes.data + start, begin, end - begin)
    return np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - begin, array.strides)
