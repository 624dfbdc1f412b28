"""What a program's calls cost in all, and what another implementation would save."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from warpfold_bench.analysis.summary import FASTEST_PEER, Summary
from warpfold_bench.oplog.coverage import Coverage


@dataclass(frozen=True)
class Ranking:
    """Of one implementation's rows whose cases have `calls`."""

    impl: str
    rows: pd.DataFrame
    peer_times: pd.DataFrame

    @cached_property
    def cases(self) -> pd.DataFrame:
        """Those whose time counts, by `total_us`, which is calls × time; with each one's `part` of the whole."""
        timed = self.rows[self.rows["counted_us"].notna()]
        totals = timed["calls"] * timed["counted_us"]
        ranked = timed.assign(
            total_us=totals, part=totals / totals.sum(), least_us=timed["calls"] * timed["ceiling_us"]
        )
        return ranked.sort_values("total_us", ascending=False, kind="stable")

    @cached_property
    def ops(self) -> pd.DataFrame:
        totals = self.cases.groupby("op")[["calls", "total_us", "part", "least_us"]].sum()
        return totals.sort_values("total_us", ascending=False)

    @property
    def untimed(self) -> pd.DataFrame:
        """Wrong, failed or not run. They are in no total, on either side."""
        return self.rows[self.rows["counted_us"].isna()]

    @cached_property
    def savings(self) -> pd.DataFrame:
        """For each peer, over the `cases` that both timed: `peer_us`, `own_us`, `saved_us` and their `speed_up`."""
        cases = self.cases.set_index("key")
        times = self.peer_times.drop(columns=self.impl, errors="ignore").reindex(cases.index)
        times = times.dropna(axis="columns", how="all")
        if len(times.columns) > 1:
            times.insert(0, FASTEST_PEER, times.min(axis="columns"))
        table = pd.DataFrame(
            {
                "cases": times.count(),
                "peer_us": times.mul(cases["calls"], axis="index").sum(),
                "own_us": times.notna().mul(cases["total_us"], axis="index").sum(),
            }
        )
        return table.assign(saved_us=table["peer_us"] - table["own_us"], speed_up=table["peer_us"] / table["own_us"])


def rankings(summary: Summary) -> list[Ranking]:
    """One for each subject that has a time on a case with `calls`."""
    counted = summary.subjects[summary.subjects["calls"] > 0]
    found = (Ranking(str(impl), rows, summary.results.peer_times) for impl, rows in counted.groupby("impl", sort=False))
    return [each for each in found if len(each.cases)]


def coverage_of(summary: Summary) -> Coverage | None:
    """None unless the sweep was of a log."""
    table = summary.results.header.sweep.get("coverage")
    return Coverage.of(table) if table else None
