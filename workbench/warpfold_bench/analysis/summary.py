"""The summaries behind every table and figure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from warpfold import ARCHITECTURES
from warpfold_bench.analysis.results import Results
from warpfold_bench.spec.impls import VARIANT_PREFIX
from warpfold_bench.store import SUCCESSES

_ESTIMATES_TELL = 0.03
FASTEST_PEER = "fastest peer"
LEVEL = 1.05
"""Two times within this factor are level."""
WorstBy = Literal["share", "speed_up", "lost_us"]


def geometric_means(values: pd.DataFrame, by: "pd.Series[str] | list[pd.Series[str]]") -> pd.DataFrame:
    """Of each column within each group, in order of appearance. NaN is passed over."""
    return values.where(values > 0).apply(np.log).groupby(by, sort=False).mean().apply(np.exp)


def subject_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Those under test: warpfold's and the user's or, where there are none, the peers'."""
    contenders = rows[rows["role"] != "peer"]
    return rows if contenders.empty else contenders


def _is_candidate(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["impl"].str.startswith(VARIANT_PREFIX) | rows["planned"].notna()


def _kernels(rows: pd.DataFrame) -> "pd.Series[str]":
    return rows["impl"].str.replace(r"@[^@]*$", "", regex=True)


def _contests(rows: pd.DataFrame) -> "pd.Series[str]":
    """Candidates are set against others of the same case and kernel."""
    return rows["key"] + " " + _kernels(rows)


@dataclass(frozen=True)
class Summary:
    """Of some rows of `results`. Peers stay the yardstick even if their own rows are not among them."""

    results: Results
    rows: pd.DataFrame
    filters: str = ""
    """The flags that picked the rows."""

    @classmethod
    def of(cls, results: Results) -> "Summary":
        return cls(results, results.frame)

    @cached_property
    def ranked_rows(self) -> pd.DataFrame:
        """Of a tuning run's candidates only the baseline: what an unpinned plan, or a kernel by default, runs."""
        rows = self.rows
        is_candidate, is_planned = _is_candidate(rows), rows["planned"].fillna(False)
        if not is_planned.any():
            return rows
        renamed = rows.assign(impl=rows["impl"].mask(is_planned & (rows["role"] == "ours"), "warpfold-plan"))
        return renamed[is_planned | ~is_candidate].drop_duplicates(["key", "impl"])

    @cached_property
    def subjects(self) -> pd.DataFrame:
        return subject_rows(self.ranked_rows)

    @cached_property
    def timed_subjects(self) -> dict[str, pd.DataFrame]:
        """The rows of each subject that has a share of the ceiling to show."""
        by_impl = self.subjects.groupby("impl", sort=False)
        return {str(impl): rows for impl, rows in by_impl if rows["share"].notna().any()}

    @cached_property
    def leaders(self) -> list[str]:
        """The fastest variant of each subject. A user's kernels come first, and warpfold's keep their order."""
        rows = self.subjects.drop_duplicates("impl")
        is_ours = rows["role"] == "ours"
        share = self.standings["share"].reindex(rows["impl"]).set_axis(rows.index).astype(float)
        slowness = -share.mask(is_ours & ~_is_candidate(rows), np.inf)
        ranked = rows.assign(is_ours=is_ours, slowness=slowness).sort_values(["is_ours", "slowness"])
        return list(ranked["impl"][~_kernels(ranked).duplicated()])

    @cached_property
    def speedups(self) -> pd.DataFrame:
        """Geometric means of a peer's time over an implementation's: implementations down, peers across.

        The fastest peer of each case comes first: any one peer's mean owes much to its worst cases.
        """
        return geometric_means(self._case_speedups, self.ranked_rows["impl"])

    @cached_property
    def median_speedups(self) -> pd.DataFrame:
        return self._case_speedups.groupby(self.ranked_rows["impl"], sort=False).median()

    @cached_property
    def _case_speedups(self) -> pd.DataFrame:
        rows = self.ranked_rows
        peer_times = self.results.peer_times.reindex(rows["key"]).set_axis(rows.index).dropna(axis="columns", how="all")
        if len(peer_times.columns) > 1:
            peer_times.insert(0, FASTEST_PEER, peer_times.min(axis="columns"))
        return peer_times.div(rows["counted_us"], axis="index")

    @cached_property
    def peak_gbps(self) -> float | None:
        """The data sheet's bandwidth, where the run recorded it or its GPU is a known one."""
        device = self.results.header.device
        known = (gpu for gpu in ARCHITECTURES.values() if device.name.removeprefix("NVIDIA ") == gpu.name)
        return device.peak_gbps or next((gpu.peak_bytes_per_second / 1e9 for gpu in known), None)

    @cached_property
    def standings(self) -> pd.DataFrame:
        """For each implementation, contenders first: its counts of cases, mean `share` of the ceiling and `gbps`.

        `contests` are the cases that it tried and a peer timed, so a failure is a contest that it did not win.
        """
        rows = self.ranked_rows
        tried = rows["status"].isin(SUCCESSES) | rows["failed"]
        flags = {
            "ok": rows["status"].isin(SUCCESSES),
            "wrong": rows["status"] == "wrong",
            "failed": rows["failed"],
            "not_run": ~tried,
            "timed": rows["counted_us"].notna(),
            "contests": tried & rows["rival_us"].notna(),
            "above_ceiling": rows["share"] > 1,
            "wins": rows["speed_up"] > 1,
        }
        table = pd.DataFrame(flags).groupby(rows["impl"], sort=False).sum()
        speeds = rows[["share", "gbps"]].where(rows["counted_us"].notna(), axis="index")
        table = table.join(geometric_means(speeds, rows["impl"]))
        table["is_peer"] = (rows["role"] == "peer").groupby(rows["impl"]).all()
        return table.sort_values("is_peer", kind="stable")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Contenders' before peers', and then by their error, with those that have no finite one first."""
        rows = self.rows[self.rows["failed"]].sort_values(
            "error_ratio", ascending=False, na_position="first", kind="stable"
        )
        return rows.sort_values("role", key=lambda role: role == "peer", kind="stable")

    @cached_property
    def hidden_failures(self) -> pd.DataFrame:
        frame = self.results.frame
        return frame[frame["failed"] & ~frame.index.isin(self.rows.index)]

    @cached_property
    def not_run(self) -> pd.DataFrame:
        """How many `cases` each implementation left out, for each status and reason."""
        rows = self.rows[~self.rows["failed"] & ~self.rows["status"].isin(SUCCESSES)]
        return rows.value_counts(["impl", "status", "reason"]).rename("cases").reset_index()

    def worst(self, count: int, by: WorstBy = "lost_us") -> pd.DataFrame:
        """Of the subjects' rows that are under the ceiling, behind their rival, or either."""
        rows = self.subjects
        return rows[rows[by] > 0].nlargest(count, by) if by == "lost_us" else rows[rows[by] < 1].nsmallest(count, by)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """A tuning run's rows, fastest first, with the `planned_us` of their baseline and the `gain` over it.

        A gain or loss `is_clear` unless the confidence intervals of the two times meet, or two estimates are close.
        """
        frame = self.results.frame
        planned = frame[frame["planned"].fillna(False)]
        planned = planned.assign(contest=_contests(planned)).drop_duplicates("contest").set_index("contest")
        rows = self.rows[_is_candidate(self.rows) & _contests(self.rows).isin(planned.index)]
        choice = planned.reindex(_contests(rows)).set_axis(rows.index)
        return rows.assign(
            planned=rows["planned"].fillna(False),
            planned_us=choice["counted_us"],
            gain=choice["counted_us"] / rows["counted_us"],
            is_clear=(rows["time_high_us"] < choice["time_low_us"])
            | (rows["time_low_us"] > choice["time_high_us"])
            | (
                (rows["status"] == "estimated")
                & ((choice["counted_us"] / rows["counted_us"] - 1).abs() > _ESTIMATES_TELL)
            ),
        ).sort_values("counted_us", kind="stable")

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """Each tuned case's fastest correct candidate, the largest gain first."""
        best = self.candidates.dropna(subset="counted_us").pipe(lambda rows: rows[~_contests(rows).duplicated()])
        return best.sort_values("gain", ascending=False, na_position="first")
