"""Rows that can be set against each other, and the one place that says which of them count."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

import pandas as pd

from warpfold_bench.spec.case import is_data_file
from warpfold_bench.store import FAILURES, Header
from warpfold_bench.store.frame import Run, all_rows
from warpfold_bench.store.rivals import counted_time, with_rivals


def latest_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and implementation: the last, unless one failed, since a flaky failure must show."""
    by_precedence = frame.loc[frame["status"].isin(FAILURES).sort_values(kind="stable").index]
    return by_precedence.drop_duplicates(["key", "impl"], keep="last").sort_index()


def _is_named(frame: pd.DataFrame) -> "pd.Series[bool]":
    """Whether the sweep has a name for the layout that tells its cases apart."""
    layouts = frame.groupby(["name", "op", "dtype"])["layout"].transform("nunique")
    return (frame["name"] != "") & (layouts.groupby(frame["name"]).transform("max") == 1)


def _short_layouts(frame: pd.DataFrame) -> "pd.Series[str]":
    """A data file keeps only as much of its path as tells it from the run's others."""
    layouts = frame["layout"]
    files = {file: PurePath(file).parts for file in frame["values"].unique() if is_data_file(file)}
    depth = 1
    while len({parts[-depth:] for parts in files.values()}) < len(set(files.values())):
        depth += 1
    for file, parts in files.items():
        uses_it = frame["values"] == file
        layouts = layouts.mask(uses_it, layouts[uses_it].str.replace(file, str(PurePath(*parts[-depth:]))))
    return layouts


@dataclass(frozen=True)
class Results:
    """The rows of runs that share a device, a timer and software versions.

    Beside the columns of `load`, `frame` has: `short_layout`; `place`, the layout's name or else that; the case's
    `title`; `failed`; and, NaN where the time does not count, `counted_us`, `share` of the ceiling, and `lost_us`,
    the time beyond the lesser of the ceiling's and the rival's.
    """

    header: Header
    paths: tuple[Path, ...]
    frame: pd.DataFrame
    peer_times: pd.DataFrame
    """Case keys down, peers across."""
    unfinished_rows: int

    @classmethod
    def of(cls, *runs: Run) -> Self:
        frame = with_rivals(latest_rows(all_rows(runs)))  # a rival may be in another of the runs
        is_named, layouts = _is_named(frame), _short_layouts(frame)
        frame = frame.assign(
            failed=frame["status"].isin(FAILURES),
            counted_us=counted_time(frame),
            short_layout=layouts,
            place=frame["name"].where(is_named, layouts),
        )
        peers = frame[(frame["role"] == "peer") & frame["counted_us"].notna()]
        frame = frame.assign(
            title=frame["op"] + " " + frame["dtype"] + " " + layouts.mask(is_named, frame["name"] + ": " + layouts),
            share=frame["ceiling_us"] / frame["counted_us"],
            lost_us=(frame["counted_us"] - frame[["ceiling_us", "rival_us"]].min(axis="columns")).clip(lower=0),
        )
        return cls(
            header=runs[-1].header,
            paths=tuple(run.path for run in runs),
            frame=frame,
            peer_times=peers.pivot(index="key", columns="impl", values="counted_us")[list(peers["impl"].unique())],
            unfinished_rows=sum(max(run.header.planned_rows - len(run.frame), 0) for run in runs),
        )

    def rows_of_case(self, key: str) -> pd.DataFrame:
        """Every implementation's row, fastest first."""
        return self.frame[self.frame["key"] == key].sort_values("counted_us")


def group_runs(runs: Iterable[Run]) -> list[Results]:
    """Pool the runs of one name whose times are comparable, and keep the others apart."""
    groups: dict[object, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.header.started):
        header = run.header
        software = (header.commit, frozenset(header.versions.items()))
        groups.setdefault((header.name, header.device.sku, header.timer, header.cache, software), []).append(run)
    return [Results.of(*group) for group in groups.values()]
