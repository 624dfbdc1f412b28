"""A traced launch by source line, and a sentence on its limit."""

import re
from collections.abc import Mapping

import pandas as pd

from warpfold_bench.estimate.calls import LaunchEstimate
from warpfold_bench.estimate.model import DRAM, LATENCY, START
from warpfold_bench.estimate.work import kinds_of

# For each unit that lines can be blamed for: the kinds of instruction that load it, or all, and their counts that do.
_LOADED_BY: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    DRAM: (("load", "store", "atomic"), ("l2_sectors",)),
    "L2 reads": (("load",), ("l2_sectors",)),
    "L2 writes": (("store",), ("l2_sectors",)),
    "global atomics": (("atomic",), ("l2_sectors",)),
    "L1 and shared memory": ((), ("lines", "wavefronts")),
    "an SM's link to L2": (("load", "store"), ("l2_sectors",)),
    "instruction issue": ((), ("executions",)),
    "integer arithmetic": (("integer",), ("executions",)),
    "float64 arithmetic": (("float64",), ("executions",)),
    "special functions and conversions": (("special",), ("executions",)),
}
_CLOSE_BEHIND, _WASTEFUL = 0.7, 1.5


def by_instruction(launch: LaunchEstimate) -> pd.DataFrame:
    """The trace's counts, with each instruction's `text`, `place` and `kind`."""
    code = launch.trace.instructions
    texts, places = [one.text for one in code], [one.place for one in code]
    return pd.DataFrame(launch.trace.counts).assign(text=texts, place=places, kind=kinds_of(launch.trace))


def by_line(launch: LaunchEstimate) -> pd.DataFrame:
    """Sums for each place, with `spills`, its requests to local memory. The busiest by any count come first."""
    rows = by_instruction(launch)
    rows["spills"] = rows["requests"].where(rows["kind"] == "local", 0)
    lines = rows.groupby("place").sum(numeric_only=True)
    weights = lines[["executions", "sectors", "wavefronts", "atomics", "spills"]]
    importance = (weights / weights.sum().clip(lower=lines["executions"].sum() / 100)).sum(axis="columns")
    return lines.loc[importance[importance > 0].sort_values(ascending=False).index]


def source_lines(source: str) -> dict[str, str]:
    """The text of each `file:line`."""
    found, file, number = {}, "warpfold.cu", 1
    for line in source.splitlines():
        if mark := re.fullmatch(r'#line (\d+) "(.+)"', line):
            number, file = int(mark[1]), mark[2]
        else:
            found[f"{file}:{number}"], number = line.strip(), number + 1
    return found


def diagnosis(launch: LaunchEstimate, waves: float) -> str:
    (limit, longest), (second, next_longest), *_ = launch.units.items()
    also = f" Close behind: {second}." if next_longest > _CLOSE_BEHIND * longest else ""
    return f"Limited by {limit}: {_evidence(launch, waves)}.{also}"


def _evidence(launch: LaunchEstimate, waves: float) -> str:
    work, limit = launch.work, launch.limit
    if not launch.trace.resources:
        return f"it writes {work.copied_items:,.0f} items, one a thread"
    if limit == START:
        closing = "; the last block to arrive then works on alone" if work.closing_cycles else ""
        return f"starting and ending take {launch.units[START]:.1f} µs of its {launch.time_us:.1f}{closing}"
    if limit == LATENCY:
        trips = work.dram_trips + work.l2_trips
        waits = f"a block waits for memory {trips:,.1f} times in a row and runs for {work.cycles:,.0f} cycles"
        return f"{waits}, in {waves:.2f} waves"
    if limit == "atomics on one address":
        return f"{max(work.busiest_atomics, work.busiest_swaps):,.0f} requests queue at one sector"
    if limit not in _LOADED_BY:
        return f"it has {work.blocks:,.0f}, which each do little"
    (kinds, columns), rows = _LOADED_BY[limit], by_instruction(launch)
    lines = (rows[rows["kind"].isin(kinds)] if kinds else rows).groupby("place").sum(numeric_only=True)
    loads = lines[list(columns)].sum(axis="columns")
    worst = lines.to_dict("index")[loads.idxmax()]
    said = f"{loads.max() / loads.sum():.0%} of it comes from {loads.idxmax()}"
    if "executions" in columns:
        return said
    if worst["conflicts"] > worst["wavefronts"] / 3:
        return (
            f"{said}, where a request takes {worst['wavefronts'] / worst['requests']:.1f} wavefronts for bank conflicts"
        )
    if 32 * worst["sectors"] > _WASTEFUL * worst["bytes"]:
        sectors, used = worst["sectors"] / worst["requests"], worst["bytes"] / worst["sectors"] / 32
        return f"{said}, where a request touches {sectors:.1f} sectors and uses {used:.0%} of them"
    return f"{said}, where a request moves {worst['bytes'] / worst['requests']:.0f} of a possible 512 bytes"
