"""The time of a launch: each unit's work at its price, and a smooth maximum over the units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from warpfold_bench.estimate.work import Work
from warpfold_bench.store.schema import Ceilings

Constants = Mapping[str, float]

# Where a fit starts, and what it is drawn back to where the runs say little.
PRIORS: Constants = {
    # Nanoseconds of the whole GPU.
    "launch": 1200,
    "code_line": 5,
    "copied_item": 0.002,
    "scattered_byte": 0.0002,
    "l2_read_sector": 0.003,
    "l2_read_line": 0.004,
    "l2_written_sector": 0.008,
    "l2_written_line": 0.008,
    "l2_unfilled_sector": 0.004,
    "atomic_sector": 0.012,
    "atomic_lane": 0.001,
    "swapping_lane": 0.01,
    "same_atomic": 5,
    "same_swap": 3,
    "arrival": 2,
    # Nanoseconds that a warp waits.
    "dram_trip": 400,
    "l2_trip": 150,
    "closing_trip": 250,
    # Cycles of one SM.
    "request": 1,
    "line": 1,
    "linked_sector": 0.5,
    "shared_atomic_wavefront": 2,
    "block": 100,
    # DRAM's own time, as a share of the ceiling's; and the share of a block's waits that nothing hides.
    "streaming": 1,
    "unhidden": 0.2,
    # The powers of two smooth maxima.
    "sm_sharpness": 2,
    "sharpness": 4,
}
# Not fitted, so that no estimate beats the hardware: an sm_90 SM's cycles for a warp's instruction of each kind.
_ISSUE_CYCLES, _INTEGER_CYCLES, _FLOAT64_CYCLES, _SPECIAL_CYCLES = 1 / 4, 1 / 2, 1 / 2, 2
# Not fitted either: most measured kernels load neighbouring units alike, so the runs cannot tell it from the prices.
_GROUP_SHARPNESS = 4

START, LATENCY, DRAM = "launch latency", "latency", "DRAM bandwidth"
_MEMORY_SYSTEM = (DRAM, "L2 reads", "L2 writes", "global atomics", "atomics on one address", "a copy")


class Hardware(NamedTuple):
    sm_count: int
    clock_mhz: float
    ceilings: Ceilings


def unit_times(work: Work, c: Constants, gpu: Hardware) -> dict[str, Any]:
    """Microseconds that each unit would take on its own. The fields of `work` may be arrays, of many launches."""
    cycle, blocks = 1e3 / gpu.clock_mhz, np.maximum(work.blocks, 1)
    rounds = np.ceil(blocks / gpu.sm_count)
    on_busiest_sm = cycle * rounds / blocks

    def waiting(cycles: Any, dram_trips: Any, l2_trips: Any) -> Any:
        return cycles * cycle + dram_trips * c["dram_trip"] + l2_trips * c["l2_trip"]

    average = waiting(work.cycles, work.dram_trips, work.l2_trips)
    longest = waiting(work.longest_cycles, work.longest_dram_trips, work.longest_l2_trips)
    # Blocks that count their arrivals queue at the very end, when nothing is left to hide it.
    arrivals = np.where(work.closing_cycles > 0, np.minimum(work.busiest_atomics, blocks), 0)
    closing = arrivals * c["arrival"] + work.closing_cycles * cycle + work.closing_trips * c["closing_trip"]
    # Of the swaps that meet at an address, one succeeds and the others try again.
    swaps = work.busiest_swaps * np.minimum(work.busiest_swaps, np.minimum(blocks, gpu.sm_count * work.resident_blocks))
    l2_writes = work.l2_written_sectors * c["l2_written_sector"] + work.l2_written_lines * c["l2_written_line"]
    l1 = work.requests * c["request"] + work.lines * c["line"] + work.wavefronts
    nanoseconds = {
        DRAM: 1e3 * c["streaming"] * _streaming_us(work, gpu.ceilings)
        + work.dram_scattered_bytes * c["scattered_byte"],
        "L2 reads": work.l2_read_sectors * c["l2_read_sector"] + work.l2_read_lines * c["l2_read_line"],
        "L2 writes": l2_writes + work.l2_unfilled_sectors * c["l2_unfilled_sector"],
        "global atomics": work.atomic_sectors * c["atomic_sector"]
        + work.atomic_lanes * c["atomic_lane"]
        + work.swapping_lanes * c["swapping_lane"],
        "atomics on one address": (work.busiest_atomics - arrivals) * c["same_atomic"] + swaps * c["same_swap"],
        "a copy": work.copied_items * c["copied_item"],
        "L1 and shared memory": on_busiest_sm * (l1 + work.shared_atomic_wavefronts * c["shared_atomic_wavefront"]),
        "an SM's link to L2": on_busiest_sm * (work.l2_read_sectors + work.l2_written_sectors) * c["linked_sector"],
        "instruction issue": on_busiest_sm * work.instructions * _ISSUE_CYCLES,
        "integer arithmetic": on_busiest_sm * work.integer * _INTEGER_CYCLES,
        "float64 arithmetic": on_busiest_sm * work.float64 * _FLOAT64_CYCLES,
        "special functions and conversions": on_busiest_sm * work.special * _SPECIAL_CYCLES,
        "starting blocks": cycle * rounds * c["block"],
        LATENCY: np.maximum(longest, average * np.ceil(rounds / work.resident_blocks)),
        START: c["launch"] + work.code_lines * c["code_line"] + c["unhidden"] * average + closing,
    }
    return {unit: time / 1e3 for unit, time in nanoseconds.items()}


def launch_time(units: Mapping[str, Any], c: Constants) -> Any:
    """Units overlap, though never fully. Nothing overlaps a launch's start and its closing block."""
    memory = _smooth_maximum([units[unit] for unit in _MEMORY_SYSTEM], _GROUP_SHARPNESS)
    pipes = [time for unit, time in units.items() if unit not in (START, LATENCY, *_MEMORY_SYSTEM)]
    sm = _smooth_maximum([_smooth_maximum(pipes, _GROUP_SHARPNESS), units[LATENCY]], c["sm_sharpness"])
    return units[START] + _smooth_maximum([memory, sm], c["sharpness"])


def _smooth_maximum(times: list[Any], power: float) -> Any:
    return sum(time**power for time in times) ** (1 / power)


def _streaming_us(work: Work, ceilings: Ceilings) -> Any:
    """Writes cost what a copy takes beyond its reads, so a read and a copy both come out at their ceilings."""

    def least(size: Any, kind: str) -> Any:
        sizes, times = np.transpose(ceilings[kind])
        return np.interp(size, sizes, times) * np.maximum(1, size / sizes[-1])

    read, written = work.dram_read_bytes, work.dram_written_bytes
    return least(read, "read") - least(0, "read") + np.maximum(0, least(2 * written, "copy") - least(written, "read"))
