"""What a launch does, scaled up from the blocks that were sampled."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from warpfold.emulator.sass.disassembly import Instruction
from warpfold.program import KernelResources

# A request is one warp's access. It touches 128-byte lines and their 32-byte sectors, of which `l2_sectors` get past
# L1. In shared memory it takes `wavefronts`, of which `conflicts` are due to banks. `atomics` counts lanes.
COUNTS = np.dtype(
    [
        (name, "f8")
        for name in (
            *("executions", "requests", "bytes", "lines", "sectors"),
            *("l2_sectors", "wavefronts", "conflicts", "atomics"),
        )
    ]
)


class Path(NamedTuple):
    """A chain of instructions that each wait for the last."""

    cycles: float = 0
    dram_trips: float = 0
    l2_trips: float = 0


class Footprint(NamedTuple):
    """A launch's use of one array, in bytes of whole 64-byte bursts."""

    array: int  # the same number in every launch of a trace; negative for the small part of one that atomics keep to
    size: int
    read: float  # leaving out what the sample saw another block read, so it may still be over `size`
    written: float
    reach: float = 0  # how much of the array neighbouring blocks pick from
    lone_share: float = 0  # of the bursts, those whose 128-byte line was not otherwise touched
    rereads: tuple[float, ...] = ()  # item k: read again by a block that had moved about 2^k sectors in between


@dataclass(frozen=True)
class Trace:
    """Of a launch, or with no `resources` of a copy that the array library makes."""

    footprints: tuple[Footprint, ...]
    resources: KernelResources | None = None
    resident_blocks: int = 1
    sampled_blocks: int = 0
    copied_items: int = 0
    source: str = field(default="", repr=False)
    instructions: list[Instruction] = field(default_factory=list, repr=False)
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, COUNTS), repr=False)  # for each instruction
    path: Path = field(default_factory=Path)  # of the average block
    longest_path: Path = field(default_factory=Path)
    closing_path: Path = field(default_factory=Path)  # of the last block to arrive at a counter, from then on
    busiest_atomics: float = 0  # requests to one sector
    busiest_swaps: float = 0  # the same, for compare-and-swaps that change it
