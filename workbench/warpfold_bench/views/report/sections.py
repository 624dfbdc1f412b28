"""What the report says of one group of runs, and of two devices, in the order of its reader's questions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from warpfold_bench.analysis.devices import Pair
from warpfold_bench.analysis.grids import heat_map
from warpfold_bench.analysis.ranking import rankings
from warpfold_bench.analysis.summary import LEVEL, Summary, subject_rows
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.ranking import ranking_sheets
from warpfold_bench.views.report import figures, strips, tables
from warpfold_bench.views.report.canvas import Plot
from warpfold_bench.views.sheet import Cell, Sheet

_WORST_CASES, _MOST_LISTED, _MOST_FAILURES, _MOST_VERDICTS = 8, 15, 100, 3
_MOST_LAYOUTS, _MOST_COLUMNS, _MOST_HEAT_MAPS = 40, 40, 8
_COLUMN_NAMES = {"vs best": "Speed-up", "Best": "Rival"}


@dataclass(frozen=True)
class Image:
    title: str
    aspect: float
    path: Path
    """Relative to the page."""
    data_url: str


Saver = Callable[[Iterable[Plot | None]], list[Image]]


class RunSection:
    def __init__(self, summary: Summary, saved: Saver) -> None:
        self.summary, self.header = summary, summary.results.header
        self.is_estimate = sheets.is_estimate(summary)
        self.name = f"{self.header.name}{', estimated for' if self.is_estimate else ' on'} {self.header.device.name}"
        self.leaders = summary.leaders[:_MOST_VERDICTS]
        self.case_numbers = {key: number for number, key in enumerate(summary.results.frame["key"].unique())}
        failures = summary.failures
        self.our_failures = failures[failures["role"] != "peer"]
        self.peer_failures = dict(iter(failures[failures["role"] == "peer"].groupby("impl", sort=False)))
        self.heat_maps = [self._heat_map(impl) for impl in self._mapped()[:_MOST_HEAT_MAPS]]

        subjects = summary.subjects
        spreads = saved([strips.speed_ups(summary, subjects), strips.shares(summary, subjects)])
        ranked = saved(figures.ranked_time(summary))
        parameters, self.parameter_scans = figures.parameter_curves(summary)
        aspects, self.aspect_scans = figures.aspect_curves(summary)
        self.images = {
            "first": spreads[:1],
            "ranked": ranked,
            "parameters": saved(parameters),
            "heat": saved(figures.heat_map(self.header, each.impl, each.grid) for each in self.heat_maps),
            "why": [*spreads[1:], *saved(figures.bandwidth(summary))],
            "aspects": saved(aspects),
            "accuracy": saved(figures.accuracy(summary)),
        }

    def _mapped(self) -> list[str]:
        """The leaders, the peers, and then any other."""
        table = self.summary.standings.dropna(subset="share")
        order = [*self.leaders, *table.index[table["is_peer"]], *table.index]
        return [impl for impl in dict.fromkeys(order) if impl in table.index]

    def _heat_map(self, impl: str) -> tables.HeatTable:
        rows = self._rows_of(impl)
        return tables.heat_table(impl, rows, heat_map(rows, _MOST_LAYOUTS, _MOST_COLUMNS))

    def _rows_of(self, impl: str) -> pd.DataFrame:
        return self.summary.ranked_rows[self.summary.ranked_rows["impl"] == impl]

    def contests(self, impl: str) -> str:
        rows = self._rows_of(impl)
        rows = rows[rows["rival_us"].notna()]
        ratios, failed = rows["speed_up"], (rows["failed"] & rows["speed_up"].isna()).sum()
        if not ratios.count() + failed:
            return ""
        faster, slower = (ratios > LEVEL).sum(), (ratios < 1 / LEVEL).sum()
        said = f"Faster on {faster:,}, within 5% on {ratios.count() - faster - slower:,}, slower on {slower:,}"
        said += f", wrong or failed on {failed:,}" * bool(failed)
        return f"{said} of {formats.count(ratios.count() + failed, 'case')}."

    def total(self, impl: str) -> str:
        """Of a program's calls, where a mean over cases would count a rare call as much as a common one."""
        for ranking in rankings(self.summary):
            if ranking.impl == impl:
                whole = ranking.ops.sum()
                time, share = (
                    formats.duration(whole["total_us"]),
                    formats.percent(whole["least_us"] / whole["total_us"]),
                )
                calls = formats.count(int(whole["calls"]), "timed call")
                return f"The program's {calls} take {'≈' * self.is_estimate}{time} in all: {share} of the ceiling."
        return ""

    @cached_property
    def soundness(self) -> Cell:
        """Whether anything under test is wrong, in a sentence that a filter cannot make untrue."""
        summary = self.summary
        if len(self.our_failures):
            return Cell(f"Wrong or failed: {_counts(self.our_failures)}.", "bad")
        hidden = summary.hidden_failures[summary.hidden_failures["role"] != "peer"]
        if len(hidden):
            return Cell(f"Wrong or failed, outside the filters: {_counts(hidden)}.", "bad")
        if self.is_estimate:
            return Cell("An estimate checks no result.", "quiet")
        checked = summary.rows[(summary.rows["role"] != "peer") & (summary.rows["status"] == "ok")]
        if checked.empty:
            return Cell("No result of warpfold's or of yours is shown.", "quiet")
        whose = (
            formats.short_impl(checked["impl"].iloc[0]) if checked["impl"].nunique() == 1 else "Each kernel under test"
        )
        return Cell(f"{whose} is right on every case that it ran ({checked['key'].nunique():,}).", "good")

    @cached_property
    def peer_soundness(self) -> str:
        failures = self.summary.failures[self.summary.failures["role"] == "peer"]
        return f"Peers wrong or failed: {_counts(failures)}." if len(failures) else ""

    @cached_property
    def standings(self) -> list[Sheet]:
        sheet = sheets.standings(self.summary)
        names = {
            name: f"Speed-up of {name}"
            for impl in self.summary.timed_subjects
            for name in (impl, formats.short_impl(impl))
        }
        return list(filter(None, [sheet.renamed(names), sheets.tuning(self.summary, _MOST_LISTED)]))

    @cached_property
    def rankings(self) -> list[Sheet]:
        return list(ranking_sheets(self.summary, _MOST_LISTED))

    def worst(self, *, details: bool = False) -> list[Sheet]:
        found = (sheets.worst(self.summary, _WORST_CASES, by, details=details) for by in sheets.WORST_KINDS)
        return [sheet.renamed(_COLUMN_NAMES) for sheet in found if sheet]

    @cached_property
    def breakdowns(self) -> list[Sheet]:
        about = "≈" * self.is_estimate
        return [sheet for impl in self.leaders[:1] for sheet in tables.breakdowns(self._rows_of(impl), about)]

    def failures(self, rows: pd.DataFrame, *, details: bool = False) -> Sheet:
        return sheets.failures(rows.head(_MOST_FAILURES), _MOST_FAILURES, details=details)

    @cached_property
    def not_run(self) -> Sheet:
        return sheets.not_run(self.summary, _MOST_FAILURES)

    @cached_property
    def table(self) -> dict[str, Any]:
        return tables.row_table(self.summary, self.case_numbers)


def _counts(failures: pd.DataFrame) -> str:
    counts = failures["impl"].value_counts(sort=False)
    said = [f"{formats.short_impl(str(impl))} on {formats.count(cases, 'case')}" for impl, cases in counts.items()]
    return ", ".join(said[:_MOST_HEAT_MAPS]) + ", …" * (len(said) > _MOST_HEAT_MAPS)


class DeviceSection:
    def __init__(self, pair: Pair, saved: Saver) -> None:
        self.pair, self.name = pair, f"{pair.second.name} against {pair.first.name}"
        rows = pair.rows
        self.sheet = sheets.devices(pair)
        self.images = saved(
            [strips.device_speeds(pair, rows[rows["impl"] == impl]) for impl in subject_rows(rows)["impl"][:1]]
        )
        self.table = tables.device_table(pair)

    @property
    def notices(self) -> list[str]:
        pair = self.pair
        headers = [*pair.first.headers, *pair.second.headers]
        said = [f"Includes a {mark}." for mark in dict.fromkeys(map(formats.device_mark, headers)) if mark]
        if self.pair.rows.empty:
            said.append("No case was timed on both devices, so they cannot be compared.")
        if pair.unequal:
            said.append(f"Left out, as one name has two shapes: {formats.count(pair.unequal, 'case')}.")
        if len(timers := dict.fromkeys(header.timer for header in headers)) > 1:
            said.append(f"The timers differ ({', '.join(timers)}), which matters most on small cases.")
        return said
