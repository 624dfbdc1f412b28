"""The hardware counters that we ask Nsight Compute for, and its CSV turned into one record a kernel."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass

SECTOR_BYTES = 32

# The stall reasons that every architecture since Turing has, and what a warp in that state waits for.
STALLS = {
    "long_scoreboard": "global memory",
    "short_scoreboard": "shared memory or special functions",
    "lg_throttle": "the global load and store queue",
    "mio_throttle": "the shared memory queue",
    "tex_throttle": "the texture and float64 queue",
    "math_pipe_throttle": "a busy arithmetic pipe",
    "barrier": "other warps at a barrier",
    "membar": "a memory fence",
    "drain": "its stores to drain",
    "no_instruction": "an instruction fetch",
    "branch_resolving": "a branch target",
    "wait": "the result of its last instruction",
    "not_selected": "its turn to issue",
}
_STALL_METRIC = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"

_METRIC_OF_FIELD = {
    "duration_ns": "gpu__time_duration.sum",
    "l2_percent": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "l1_percent": "l1tex__throughput.avg.pct_of_peak_sustained_elapsed",
    "sm_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "l2_hit_percent": "lts__t_sector_hit_rate.pct",
    "load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "occupancy_limit_percent": "sm__maximum_warps_per_active_cycle_pct",
    "waves": "launch__waves_per_multiprocessor",
    "blocks": "launch__grid_size",
    "threads": "launch__block_size",
    "sm_count": "device__attribute_multiprocessor_count",
    "registers": "launch__registers_per_thread",
    "shared_bytes": "launch__shared_mem_per_block",
    "blocks_by_registers": "launch__occupancy_limit_registers",
    "blocks_by_shared": "launch__occupancy_limit_shared_mem",
    "blocks_by_warps": "launch__occupancy_limit_warps",
}
# Only the total has one name on every chip, and naming a metric that a chip lacks is an error.
_DRAM_TOTAL, _DRAM_PARTS = "dram__bytes.sum", ["dram__bytes_read.sum", "dram__bytes_write.sum"]
_DRAM_PERCENT = "dram__throughput.avg.pct_of_peak_sustained_elapsed"
# A chip that shares the host's memory, such as a Jetson or a DGX Spark, has no DRAM counters. What L2 fetches and
# what is written to it stand in.
_L2_TRAFFIC = ("lts__d_sectors_fill_device.sum", "lts__d_sectors_fill_sysmem.sum", "lts__t_sectors_op_write.sum")
_ATOMIC_METRICS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("atom", "red")]

_COMMON = (*_METRIC_OF_FIELD.values(), *_ATOMIC_METRICS, *map(_STALL_METRIC.format, STALLS))
METRIC_SETS = ((*_COMMON, _DRAM_TOTAL, _DRAM_PERCENT), (*_COMMON, *_L2_TRAFFIC), _COMMON)
"""To be tried in turn, until a chip has one."""


@dataclass(frozen=True)
class KernelCounters:
    """One launch. A counter that was not collected is NaN, so that no comparison with it holds."""

    name: str
    duration_ns: float
    dram_bytes: float
    dram_percent: float
    l2_percent: float
    l1_percent: float
    sm_percent: float
    l2_hit_percent: float
    load_requests: float
    load_sectors: float
    atomic_sectors: float
    occupancy_percent: float
    occupancy_limit_percent: float
    waves: float
    blocks: float
    threads: float
    sm_count: float
    registers: float
    shared_bytes: float
    blocks_by_registers: float
    blocks_by_shared: float
    blocks_by_warps: float
    stalls: tuple[tuple[str, float], ...]
    """Each reason with its share of the stalled cycles, largest first."""

    @property
    def short_name(self) -> str:
        """The name without its return type, template arguments and parameters."""
        name = self.name.removeprefix("void ").replace("<unnamed>::", "")
        return name.partition("<")[0].partition("(")[0]

    @property
    def duration_us(self) -> float:
        return self.duration_ns / 1e3

    @property
    def sectors_per_request(self) -> float:
        return self.load_sectors / self.load_requests if self.load_requests else math.nan


def parse_counters(text: str) -> list[KernelCounters]:
    """Read the output of `ncu --csv --page raw --print-units base`."""
    # Every CSV field is quoted; the tool's own messages (`==PROF==` and their continuation lines) are not.
    records = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    return [_kernel(record) for record in records if record["ID"]]  # the row of units has no ID


def _kernel(record: Mapping[str, str]) -> KernelCounters:
    def number(metric: str) -> float:
        cell = record.get(metric, "").replace(",", "")
        return math.nan if cell in ("", "n/a") else float(cell)

    stalled = {reason: cycles for reason in STALLS if (cycles := number(_STALL_METRIC.format(reason))) > 0}
    ranked = sorted(stalled, key=stalled.__getitem__, reverse=True)
    counted = [number(_DRAM_TOTAL), sum(map(number, _DRAM_PARTS)), SECTOR_BYTES * sum(map(number, _L2_TRAFFIC))]
    return KernelCounters(
        name=record["Kernel Name"],
        dram_bytes=next((moved for moved in counted if not math.isnan(moved)), math.nan),
        dram_percent=number(_DRAM_PERCENT),
        atomic_sectors=sum(map(number, _ATOMIC_METRICS)),
        stalls=tuple((reason, stalled[reason] / sum(stalled.values())) for reason in ranked),
        **{field: number(metric) for field, metric in _METRIC_OF_FIELD.items()},
    )
