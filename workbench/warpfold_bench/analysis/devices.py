"""The same cases on two devices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import pandas as pd

from warpfold_bench.analysis.results import latest_rows
from warpfold_bench.analysis.summary import Summary, geometric_means
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.store import Header


@dataclass(frozen=True)
class Device:
    name: str
    headers: list[Header]
    rows: pd.DataFrame
    """Those that it timed."""


@dataclass(frozen=True)
class Pair:
    first: Device
    second: Device

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The second's rows of what both timed, with the first's `first_us` and `first_share`, and the `speed` over it.

        Cases are matched by all that they are, never by name: a mean over other shapes would compare the shapes.
        """
        first = self.first.rows[["key", "impl", "counted_us", "share"]]
        rows = self.second.rows.merge(first.rename(columns={"counted_us": "first_us", "share": "first_share"}))
        return rows.assign(speed=rows["first_us"] / rows["counted_us"])

    @cached_property
    def means(self) -> pd.DataFrame:
        """For each implementation, its number of `cases` and its geometric means."""
        means = geometric_means(self.rows[["speed", "first_share", "share"]], self.rows["impl"])
        return means.assign(cases=self.rows["impl"].value_counts())

    @cached_property
    def unequal(self) -> int:
        """How many cases bear one name on both devices, and are not the same."""
        columns = ["name", "op", "dtype"]
        first, second = (each.rows[each.rows["name"] != ""] for each in (self.first, self.second))
        alone = first[~first["key"].isin(second["key"])].drop_duplicates("key")
        return len(alone.merge(second[~second["key"].isin(first["key"])][columns].drop_duplicates()))


def device_pairs(summaries: Sequence[Summary]) -> list[Pair]:
    """Of the devices that measured something, the slower first. An estimate is never set against a measurement."""
    by_device: dict[str, list[Summary]] = {}
    for summary in summaries:
        header = summary.results.header
        if summary.rows["counted_us"].notna().any() and header.device.kind != ESTIMATE:
            name = header.device.sku + ("" if header.cache == "cold" else f" ({header.cache})")
            by_device.setdefault(name, []).append(summary)
    devices = [
        Device(
            name,
            [each.results.header for each in own],
            latest_rows(pd.concat([each.ranked_rows for each in own], ignore_index=True)).dropna(subset="counted_us"),
        )
        for name, own in by_device.items()
    ]
    pairs = (Pair(*two) for two in combinations(devices, 2))
    return [Pair(pair.second, pair.first) if (pair.rows["speed"] < 1).mean() > 0.5 else pair for pair in pairs]
