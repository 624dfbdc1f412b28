"""From a call's traces to the work that each of its launches gives the GPU's units. No fitted constant enters here."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import warpfold as wf
from warpfold.emulator import Footprint, Trace

_SECTOR, _CODE_LINE_INSTRUCTIONS = 32, 8
# An H100's L2 has two halves, and a line that the far half's SMs use is kept in both.
_L2_USABLE = 0.5
# A sample that accounts for this much of an array is taken to cover it.
_COVERS = 0.85

# By the start of an instruction. The first match counts.
_KINDS = {
    "atomic": r"ATOMG|ATOM\.|REDG|RED\.",
    "shared_atomic": r"ATOMS",
    "local": r"LDL|STL",
    "load": r"LDG[. S]|LD[. ]",
    "store": r"STG|ST[. ]",
    "shuffle": r"SHFL|MATCH|REDUX",
    "float64": r"DADD|DMUL|DFMA|DSETP",
    "special": r"MUFU|I2F[. ]|F2I|F2F[. ]|FRND|POPC|FLO|BREV|FCHK",
    "integer": r"IADD3|LOP3|PLOP3|LEA|SHF|ISETP|SEL|PRMT|VI|IABS|SGXT|BMSK|MOV|FSETP|FSEL|FMNMX|I2FP|F2FP|P2R|R2P|VOTE",
}
_KIND = re.compile(r"(?:@\S+ )?(?:" + "|".join(f"(?P<{name}>{start})" for name, start in _KINDS.items()) + ")")


class Work(NamedTuple):
    """Of one launch, over the whole GPU. Instructions and requests are those of warps."""

    blocks: float = 0
    resident_blocks: float = 1
    copied_items: float = 0
    dram_read_bytes: float = 0
    dram_written_bytes: float = 0
    dram_scattered_bytes: float = 0
    """Of those, what moves in lone bursts, and not in a stream."""
    l2_read_sectors: float = 0
    l2_read_lines: float = 0
    l2_written_sectors: float = 0
    l2_written_lines: float = 0
    l2_unfilled_sectors: float = 0
    """What written sectors lack of being whole, in sectors."""
    atomic_sectors: float = 0
    atomic_lanes: float = 0
    swapping_lanes: float = 0
    """Of those, the ones that compare and swap."""
    busiest_atomics: float = 0
    busiest_swaps: float = 0
    requests: float = 0
    lines: float = 0
    wavefronts: float = 0
    shared_atomic_wavefronts: float = 0
    instructions: float = 0
    integer: float = 0
    float64: float = 0
    special: float = 0
    code_lines: float = 0
    cycles: float = 0
    dram_trips: float = 0
    l2_trips: float = 0
    """These three are the chain of waits of the average block; then come the longest's, and the closing block's."""
    longest_cycles: float = 0
    longest_dram_trips: float = 0
    longest_l2_trips: float = 0
    closing_cycles: float = 0
    closing_trips: float = 0


def kinds_of(trace: Trace) -> np.ndarray:
    matches = (_KIND.match(instruction.text) for instruction in trace.instructions)
    return np.array([match.lastgroup if match else "" for match in matches])


def work_of(traces: Sequence[Trace], gpu: wf.DeviceSpec) -> list[Work]:
    """L2 is cold before the first launch, and keeps what it can for the later ones."""
    cache = _L2(gpu.l2_bytes * _L2_USABLE)
    return [_work(trace, cache, gpu) for trace in traces]


class _Traffic(NamedTuple):
    read: float
    written: float
    scattered: float
    hit_share: float
    """Of the reads that the sample took for first ones."""


class _L2:
    def __init__(self, capacity: float) -> None:
        self._capacity, self._passed = capacity, 0.0
        # By array: the share of it that its last launch touched, and the bytes that had passed before that launch.
        self._last_use: dict[int, tuple[float, float]] = {}

    def _survives(self, bytes_since: float) -> float:
        return min(1, max(0, 2 - bytes_since / self._capacity))

    def traffic(self, footprints: Sequence[Footprint], concurrent_blocks: float) -> _Traffic:
        read = written = scattered = touched = 0.0
        for use in footprints:
            first_read, first_written = (_distinct(amount, use) for amount in (use.read, use.written))
            share, since = self._last_use.get(use.array, (0, 0))
            kept = share * self._survives(self._passed - since)
            misses = max(0, 1 - self._capacity / max(use.reach, 1))
            read_again, written_again = (
                max(0, use.read - first_read) * misses,
                max(0, use.written - first_written) * misses,
            )
            read += first_read * (1 - kept) + read_again
            for power, again in enumerate(use.rereads):
                read += again * (1 - self._survives(min(use.size, 1.5 * 2**power * _SECTOR * concurrent_blocks)))
            written += first_written + written_again
            sparse = sum(first for first in (first_read, first_written) if first < use.size)
            scattered += (sparse + read_again + written_again) * use.lone_share
            touched += max(first_read + read_again, first_written + written_again)
            self._last_use[use.array] = max(kept, max(first_read, first_written) / max(use.size, 1)), self._passed
        self._passed += touched
        return _Traffic(read, written, scattered, max(0, 1 - read / max(sum(use.read for use in footprints), 1)))


def _distinct(amount: float, use: Footprint) -> float:
    return use.size if amount >= _COVERS * use.size else amount


def _work(trace: Trace, cache: _L2, gpu: wf.DeviceSpec) -> Work:
    blocks = trace.resources.blocks if trace.resources else 0
    dram = cache.traffic(trace.footprints, min(blocks, trace.resident_blocks * gpu.sm_count))
    moved = Work(blocks, trace.resident_blocks, trace.copied_items, dram.read, dram.written, dram.scattered)
    if not trace.resources:
        return moved
    counts, kinds = trace.counts, kinds_of(trace)

    def total(column: str, kind: str | None = None) -> float:
        return float((counts if kind is None else counts[kinds == kind])[column].sum())

    def waits(cycles: float, dram_trips: float, l2_trips: float) -> tuple[float, float, float]:
        return cycles, dram_trips * (1 - dram.hit_share), l2_trips + dram_trips * dram.hit_share

    loads, swaps = counts[kinds == "load"], np.array([".CAS" in each.text for each in trace.instructions])
    (cycles, dram_trips, l2_trips), longest = waits(*trace.path), waits(*trace.longest_path)
    return moved._replace(
        l2_read_sectors=total("l2_sectors", "load"),
        l2_read_lines=float((loads["lines"] * loads["l2_sectors"] / np.maximum(loads["sectors"], 1)).sum()),
        l2_written_sectors=total("l2_sectors", "store"),
        l2_written_lines=total("lines", "store"),
        l2_unfilled_sectors=max(0, total("l2_sectors", "store") - total("bytes", "store") / _SECTOR),
        atomic_sectors=total("l2_sectors", "atomic"),
        atomic_lanes=total("atomics", "atomic"),
        swapping_lanes=float(counts["atomics"][(kinds == "atomic") & swaps].sum()),
        busiest_atomics=trace.busiest_atomics,
        busiest_swaps=trace.busiest_swaps,
        requests=total("requests", "load") + total("requests", "store") + total("requests", "atomic"),
        lines=total("lines"),
        wavefronts=total("wavefronts") - total("wavefronts", "shared_atomic") + total("executions", "shuffle"),
        shared_atomic_wavefronts=total("wavefronts", "shared_atomic"),
        instructions=total("executions"),
        integer=total("executions", "integer"),
        float64=total("executions", "float64"),
        special=total("executions", "special"),
        code_lines=len(np.unique(np.flatnonzero(counts["executions"]) // _CODE_LINE_INSTRUCTIONS)),
        cycles=cycles,
        dram_trips=dram_trips,
        l2_trips=l2_trips,
        longest_cycles=longest[0],
        longest_dram_trips=longest[1],
        longest_l2_trips=longest[2],
        closing_cycles=trace.closing_path.cycles,
        closing_trips=trace.closing_path.dram_trips + trace.closing_path.l2_trips,
    )
