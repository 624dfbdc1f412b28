"""The Python side of machine.cpp: tells it of arrays, launches kernels, and chooses the blocks to sample."""

import ctypes
import math
import random
import struct
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_double, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warpfold import nvrtc
from warpfold.architectures import ARCHITECTURES
from warpfold.emulator.host import EmulatorFault, build_library
from warpfold.emulator.sass.cubin import ARCHITECTURE, Compiled
from warpfold.emulator.sass.disassembly import find_nvdisasm
from warpfold.emulator.sass.lazy import Unbacked, unbacked_at
from warpfold.emulator.sass.trace import COUNTS, Footprint, Path, Trace
from warpfold.policy import resident_blocks
from warpfold.program import KernelResources

GPU = ARCHITECTURES[ARCHITECTURE]
_SECTOR, _BURST, _DRAWN_BYTES, _L1_AND_SHARED_BYTES, _LOCAL_WINDOW = 32, 64, 2048, 256 << 10, 0xFFFF0002
_PER_BLOCK, _SHARED_WITH_LAST, _SPAN, _LONE_SHARE, _BLOCKS, _ATOMICS_SPAN, _MOVED = range(7)
_FIGURES = _MOVED + 2 * 34  # first reads, first writes and rereads: of loads and stores, and then of atomics
# Effort is warp instructions plus sectors; a million take about 0.1 s. A launch within the first figure runs whole.
_WHOLE_EFFORT, _SAMPLE_EFFORT = 6_000_000, 800_000
# So does a longer one that writes much scratch, of which the next launch would otherwise get guesses.
_WRITERS_WHOLE_EFFORT, _MUCH_WRITTEN = 20_000_000, 4 << 20
# Neighbouring blocks are sampled together, to see what they share.
_NEIGHBOURS, _MOST_SAMPLES = 4, 256
# If a small sample's runs differ this much in instructions, it grows to so many pairs, or so many times the effort.
_UNEVEN, _MOST_PAIRS, _MOST_GROWTH = 1.1, 24, 8
_Run = tuple[int, int]  # the first of some neighbouring blocks, and their count
_STACK_BYTES = 1024  # a thread's, beyond the frames that the compiler reports; CUDA's default
_DRAW = ctypes.CFUNCTYPE(None, c_uint64, c_void_p)
Dim3 = tuple[int, int, int]


class _Launch(ctypes.Structure):
    _fields_ = (
        ("listing", c_char_p),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        *((name, c_uint32) for name in ("shared_bytes", "local_bytes", "l1_sectors")),
        ("constants", c_void_p),
        ("counts", c_void_p),
    )


@dataclass
class _Watched:
    number: int
    owner: np.ndarray  # held, so that no later array has its address
    begin: int
    end: int
    draw: Any


@cache
def _library() -> Any:
    library = ctypes.CDLL(str(build_library('#include "machine.cpp"', "sass", ("-O2", "-ftree-vectorize"))))
    for name, result, parameters in [
        ("create", c_void_p, [c_bool, c_bool]),
        ("destroy", None, [c_void_p]),
        ("set_array", None, [c_void_p, c_uint32, *[c_uint64] * 3, c_void_p, c_uint64, _DRAW, c_bool]),
        ("begin_launch", None, [c_void_p] * 2),
        ("run_blocks", c_char_p, [c_void_p, c_uint64, c_uint64, c_bool]),
        ("read_totals", None, [c_void_p, c_double, c_void_p, c_void_p]),
        ("spread_writes", None, [c_void_p, c_double]),
    ]:
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def require_tools() -> None:
    """Raises ImportError or RuntimeError, with the remedy, unless NVRTC, nvdisasm and a C++ compiler are here."""
    nvrtc.version()
    find_nvdisasm()
    _library()


class Machine:
    """Runs launches whole and checks them or, if it `samples`, traces them and writes to no array."""

    def __init__(self, samples: bool, races: bool = True) -> None:
        self.samples = samples
        self.traces: list[Trace] = []
        self._watched: dict[int, _Watched] = {}
        self._failed_draws: list[BaseException] = []
        self._handle = _library().create(samples, races and not samples)
        weakref.finalize(self, _library().destroy, self._handle)

    def watch(self, array: np.ndarray) -> int:
        """Lets kernels touch the array, from its lowest byte to its highest. Views of one array share a number."""
        lazy = unbacked_at(array.ctypes.data) if self.samples else None
        owner = _owner(array) if lazy is None else np.frombuffer(lazy, np.uint8)
        key = id(owner if lazy is None else lazy)
        begin, end = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        if key not in self._watched:
            self._watched[key] = _Watched(len(self._watched), owner, begin, end, self._drawing(lazy))
        known = self._watched[key]
        known.begin, known.end = min(known.begin, begin), max(known.end, end)
        draw = None if lazy is None else lazy.draw
        pattern = (draw.ctypes.data, draw.nbytes) if isinstance(draw, np.ndarray) else (None, 0)
        origin, blank = min(byte_bounds(owner)[0], known.begin) & -16, lazy is not None and draw is None
        _library().set_array(self._handle, known.number, origin, known.begin, known.end, *pattern, known.draw, blank)
        return known.number

    def _drawing(self, lazy: Unbacked | None) -> Any:
        if lazy is None or not callable(function := lazy.draw):
            return _DRAW()
        dtype, failures = lazy.dtype, self._failed_draws
        last = len(lazy) // dtype.itemsize - 1

        def draw(offset: int, piece: int) -> None:
            positions = np.arange(offset // dtype.itemsize, (offset + _DRAWN_BYTES) // dtype.itemsize)
            items = np.empty(positions.shape, dtype)
            try:
                items[:] = function(np.minimum(positions, last))
            except BaseException as error:  # it cannot pass through C
                failures.append(error)
            ctypes.memmove(piece, items.ctypes.data, _DRAWN_BYTES)

        return _DRAW(draw)

    def launch(
        self, kernel: Compiled, grid: Dim3, block: Dim3, arguments: list[bytes], shared_bytes: int, scratch: int = 0
    ) -> None:
        """`scratch` is an address in the array, if any, through which launches hand work on."""
        blocks, threads, shared = math.prod(grid), math.prod(block), kernel.static_shared_bytes + shared_bytes
        resources = KernelResources(kernel.name, kernel.registers, shared, kernel.spill_bytes, threads, blocks)
        _check_shape(resources, grid, block)
        for variable in kernel.variables.values():
            self.watch(variable)
        resident = max(1, resident_blocks(GPU, threads, kernel.registers, shared))
        sharing = min(resident, -(-blocks // GPU.sm_count))
        local_bytes = (2 * kernel.spill_bytes + _STACK_BYTES) & -16
        banks = kernel.constant_banks(arguments)
        preamble = struct.pack("<6I8x4I", *block, *grid, 0, _LOCAL_WINDOW, local_bytes, shared_bytes)
        banks[0, : len(preamble)] = list(preamble)
        counts = np.zeros(len(kernel.instructions), COUNTS)
        l1_sectors = (_L1_AND_SHARED_BYTES // sharing - shared) // _SECTOR
        sizes = shared, local_bytes, l1_sectors
        launch = _Launch(kernel.listing, grid, block, *sizes, banks.ctypes.data, counts.ctypes.data)
        _library().begin_launch(self._handle, ctypes.byref(launch))

        def run(first: int, count: int, is_last_sample: bool = False) -> None:
            fault = _library().run_blocks(self._handle, first, count, is_last_sample)
            if self._failed_draws:
                raise self._failed_draws.pop()
            if fault:
                raise EmulatorFault(_described(fault.decode(), kernel, grid, block))

        if self.samples:
            self.traces.append(self._sample(kernel, resources, resident, counts, run, scratch))
        else:
            run(0, blocks)

    def _sample(
        self, kernel: Compiled, resources: KernelResources, resident: int, counts: Any, run: Any, scratch: int
    ) -> Trace:
        """The first and the last block stand for themselves, and runs of neighbours between them for the rest."""
        blocks, figures = resources.blocks, counts.view("f8")

        def tallies() -> list[np.ndarray]:
            totals, footprints = self._totals(1)
            return [figures.copy(), totals[:3], footprints]

        run(0, 1)
        first, effort = tallies(), counts["executions"].sum() + counts["sectors"].sum()
        in_scratch = [known.number for known in self._watched.values() if known.begin <= scratch < known.end]
        written = first[2][in_scratch, _MOVED + 1].sum() * _BURST * blocks
        runs, further = _runs_between(
            blocks, effort, _WRITERS_WHOLE_EFFORT if written > _MUCH_WRITTEN else _WHOLE_EFFORT
        )
        executed = [counts["executions"].sum()]
        for start, count in runs:
            run(start, count)
            executed.append(counts["executions"].sum())
        each = np.diff(executed)
        if further and each.max() > _UNEVEN * each.min():
            runs += further
            for start, count in further:
                run(start, count)
        between = sum(count for _, count in runs)
        whole, middle = between >= blocks - 2, tallies()
        if blocks > 1:
            run(blocks - 1, 1, not whole)
        more = 0 if whole else (blocks - 2) / between - 1
        scaled, path, footprints = (
            every + more * (later - early) for early, later, every in zip(first, middle, tallies(), strict=True)
        )
        sampled = min(blocks, between + 2)
        totals, seen = self._totals(blocks / sampled)
        if not whole:
            _library().spread_writes(self._handle, blocks / sampled)
        pairs = sum(count - 1 for _, count in runs)
        used = [
            use
            for known in self._watched.values()
            if seen[known.number, _PER_BLOCK]
            for use in _footprints(
                known, footprints[known.number] * _BURST, seen[known.number] * _BURST, sampled, pairs
            )
        ]
        paths = Path(*path / blocks), Path(*totals[3:6]), Path(*totals[6:9])
        code = kernel.source, kernel.instructions, scaled.view(COUNTS)
        return Trace(tuple(used), resources, resident, sampled, 0, *code, *paths, totals[9], totals[10])

    def _totals(self, scale: float) -> tuple[np.ndarray, np.ndarray]:
        totals, footprints = np.zeros(11), np.zeros((len(self._watched), _FIGURES))
        _library().read_totals(self._handle, scale, totals.ctypes.data, footprints.ctypes.data)
        return totals, footprints


def _owner(array: np.ndarray) -> np.ndarray:
    base = array.base
    while base is not None:
        array, base = base if isinstance(base, np.ndarray) else array, getattr(base, "base", None)
    return array


def _runs_between(blocks: int, effort: float, whole_effort: float) -> tuple[list[_Run], list[_Run]]:
    """The runs to sample, and those to add if they turn out uneven."""
    inner = max(0, blocks - 2)
    wanted = min(max(int(_SAMPLE_EFFORT / effort), 2), _MOST_SAMPLES)
    if blocks * effort <= whole_effort or wanted + _NEIGHBOURS > inner:
        return [(1, inner)] if inner else [], []
    pairs = min(_MOST_PAIRS, int(_MOST_GROWTH * _SAMPLE_EFFORT / effort) // 2, inner // 2)
    if wanted >= 2 * pairs:
        length = min(wanted, _NEIGHBOURS)
        return _spread(inner, wanted // length, length), []
    runs, step = _spread(inner, pairs, 2), max(1, pairs // max(wanted // 2, 4))
    return runs[step // 2 :: step], [one for i, one in enumerate(runs) if i % step != step // 2]


def _spread(inner: int, count: int, length: int) -> list[_Run]:
    """One in each equal stretch of the grid, at a place that does not keep step with its rows."""
    places = random.Random(0)
    return [(1 + i * inner // count + places.randint(0, inner // count - length), length) for i in range(count)]


def _footprints(known: _Watched, scaled: np.ndarray, seen: np.ndarray, sampled: int, pairs: int) -> Iterator[Footprint]:
    # Two blocks that each pick n bursts from a pool of p have n² / p in common, beside one where their own parts meet.
    own, shared = seen[_PER_BLOCK] / sampled, seen[_SHARED_WITH_LAST] / max(pairs, 1) - _BURST
    reach = min(seen[_SPAN] / sampled, own * own / shared if shared > 0 else math.inf)
    size = -(-(known.end - known.begin) // _BURST) * _BURST
    (plain, by_atomics), lone_share = scaled[_MOVED:].reshape(2, -1), seen[_LONE_SHARE] / _BURST
    # Atomics that keep to a small part of an array, such as the totals in scratch, meet there as if it were the whole.
    part = round(seen[_ATOMICS_SPAN])
    are_apart = 0 < part < size / 2
    read, written, *rereads = plain if are_apart else plain + by_atomics
    if 2 * seen[_BLOCKS] / _BURST < sampled:
        # One of many arrays that share out the grid. Some get too many samples and some too few, so none is capped.
        size = round(max(read, written))
    yield Footprint(known.number, size, read, written, reach, lone_share, tuple(rereads))
    if are_apart:
        read, written, *rereads = by_atomics
        yield Footprint(~known.number, part, read, written, min(reach, part), lone_share, tuple(rereads))


def _check_shape(kernel: KernelResources, grid: Dim3, block: Dim3) -> None:
    warps = -(-kernel.threads // 32)
    limits = {
        f"a grid of {grid}": min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16,
        f"a block of {block}": min(block) > 0 and kernel.threads <= 1024 and block[2] <= 64,
        f"{kernel.shared_bytes} bytes of shared memory": 0 <= kernel.shared_bytes <= GPU.shared_bytes,
        f"{kernel.threads} threads of {kernel.registers} registers": 32 * warps * kernel.registers <= 2**16,
    }
    for what, fits in limits.items():
        if not fits:
            raise EmulatorFault(f"{kernel.name}: a GPU cannot launch {what}")


def _described(fault: str, kernel: Compiled, grid: Dim3, block: Dim3) -> str:
    *figures, message = fault.split(" ", 4)
    instruction, other, block_number, thread = map(int, figures)

    def coordinates(number: int, sizes: Dim3) -> str:
        place = number % sizes[0], number // sizes[0] % sizes[1], number // sizes[0] // sizes[1]
        return str(number if sizes[1:] == (1, 1) else place)

    where = f"thread {coordinates(thread, block)} of block {coordinates(block_number, grid)}"
    also = f" at {kernel.instructions[other].place}" if other >= 0 else ""
    return f"{kernel.name}, {kernel.instructions[instruction].place}, {where}: {message}{also}"
