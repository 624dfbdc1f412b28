"""From a kernel's counters to a sentence on what limits it."""

from collections.abc import Iterator
from dataclasses import dataclass

from warpfold_bench.profiling.counters import SECTOR_BYTES, STALLS, KernelCounters

# Refresh and bank conflicts keep even a plain read about a tenth under the data sheet's bandwidth.
DRAM_SATURATED_PERCENT = 80
UNIT_SATURATED_PERCENT = 70
# A launch costs a few microseconds whatever it does; under this, that cost hides every other.
SHORT_KERNEL_US = 6
# With half of the warp slots empty, too few loads are in flight to cover the latency of DRAM.
LOW_OCCUPANCY_PERCENT, FEW_WAVES = 50, 0.5
# A warp of coalesced 4-byte loads touches 4 sectors, one of 16-byte loads 16.
NARROW_SECTORS, WIDEST_SECTORS = 4.5, 16
EXCESS_TRAFFIC = 1.5
# Up to here, the second wave leaves about a third of the whole launch idle.
TAIL_WAVES = 1.4


@dataclass(frozen=True)
class Cause:
    name: str
    evidence: str
    remedy: str


def causes(kernel: KernelCounters, bytes_needed: int) -> list[Cause]:
    """What holds a kernel back, most telling first. `bytes_needed` is that of the whole call."""
    traffic = list(_excess_traffic(kernel, bytes_needed))
    if kernel.dram_percent >= DRAM_SATURATED_PERCENT:
        remedy = "" if traffic else "only moving fewer bytes would make it faster"
        return [Cause("DRAM bandwidth", f"{kernel.dram_percent:.0f}% of peak", remedy), *traffic]
    if kernel.duration_us < SHORT_KERNEL_US:
        evidence = f"it runs for only {kernel.duration_us:.1f} µs"
        return [Cause("launch latency", evidence, "fuse it with a neighbour or give it more work")]
    found = [*_saturated_units(kernel), *_idle_slots(kernel), *_load_pattern(kernel, bytes_needed), *traffic]
    return found or list(_top_stall(kernel))


def diagnose(kernel: KernelCounters, bytes_needed: int) -> str:
    found = causes(kernel, bytes_needed)
    if not found:
        return "The counters that were collected do not show what limits it."
    limits = " and ".join(f"{cause.name} ({cause.evidence})" for cause in found)
    return f"Limited by {limits}: {'; '.join(cause.remedy for cause in found if cause.remedy)}."


def _saturated_units(kernel: KernelCounters) -> Iterator[Cause]:
    if kernel.atomic_sectors > kernel.load_sectors / 4:
        evidence = f"{kernel.atomic_sectors:,.0f} sectors updated atomically"
        yield Cause("global atomics", evidence, "combine updates in registers or shared memory first")
    elif kernel.l2_percent >= UNIT_SATURATED_PERCENT:
        yield Cause("L2 bandwidth", f"{kernel.l2_percent:.0f}% of peak", "keep reused data in shared memory")
    if kernel.l1_percent >= UNIT_SATURATED_PERCENT:
        evidence = f"{kernel.l1_percent:.0f}% of peak"
        yield Cause("L1 and shared memory", evidence, "look for bank conflicts and make fewer, wider accesses")
    elif kernel.sm_percent >= UNIT_SATURATED_PERCENT:
        evidence = f"SMs at {kernel.sm_percent:.0f}% of peak"
        yield Cause("instruction throughput", evidence, "do less arithmetic a value, above all float64 and division")


def _idle_slots(kernel: KernelCounters) -> Iterator[Cause]:
    if kernel.waves < FEW_WAVES:
        evidence = f"{kernel.blocks:,.0f} on {kernel.sm_count:.0f} SMs, {kernel.waves:.2f} of a wave"
        yield Cause("too few blocks", evidence, "split the work over more blocks")
    if kernel.occupancy_limit_percent < LOW_OCCUPANCY_PERCENT:
        evidence = f"at most {kernel.occupancy_limit_percent:.0f}% of the warp slots can fill"
        yield Cause("low occupancy", evidence, _occupancy_remedy(kernel))
    if 1 < kernel.waves < TAIL_WAVES:
        yield Cause("a nearly empty last wave", f"{kernel.waves:.2f} waves", "size the grid to whole waves")


def _occupancy_remedy(kernel: KernelCounters) -> str:
    fewest_blocks = min(kernel.blocks_by_registers, kernel.blocks_by_shared)
    if fewest_blocks >= min(kernel.blocks_by_warps, 16):  # no SM since Turing holds fewer than 16 blocks
        return f"use blocks of more than {kernel.threads:.0f} threads"
    if kernel.blocks_by_registers == fewest_blocks:
        return f"use fewer than {kernel.registers:.0f} registers a thread"
    return f"use less than {kernel.shared_bytes:,.0f} bytes of shared memory a block"


def _load_pattern(kernel: KernelCounters, bytes_needed: int) -> Iterator[Cause]:
    waits_for_memory = any(reason in ("long_scoreboard", "lg_throttle") for reason, _ in kernel.stalls[:1])
    if not (waits_for_memory or kernel.l1_percent >= UNIT_SATURATED_PERCENT):
        return
    sectors = kernel.sectors_per_request
    fetched = kernel.load_sectors * SECTOR_BYTES / max(bytes_needed, 1)
    if sectors > NARROW_SECTORS and fetched > EXCESS_TRAFFIC:
        evidence = f"{sectors:.1f} sectors a request, {fetched:.1f}× the bytes needed"
        yield Cause("scattered loads", evidence, "have neighbouring lanes read neighbouring addresses")
    elif sectors <= NARROW_SECTORS:
        evidence = f"{sectors:.1f} sectors a request, of {WIDEST_SECTORS} possible"
        yield Cause("narrow loads", evidence, "load 16 bytes a thread, several at a time")


def _excess_traffic(kernel: KernelCounters, bytes_needed: int) -> Iterator[Cause]:
    if bytes_needed and kernel.dram_bytes > EXCESS_TRAFFIC * bytes_needed:
        evidence = f"{kernel.dram_bytes / bytes_needed:.1f}× the bytes needed"
        yield Cause("excess traffic", evidence, "read the input once and use whole sectors")


def _top_stall(kernel: KernelCounters) -> Iterator[Cause]:
    for reason, share in kernel.stalls[:1]:
        evidence = f"{share:.0%} of stalled cycles wait for {STALLS[reason]}"
        yield Cause("latency", evidence, "give each warp more independent work between waits")
