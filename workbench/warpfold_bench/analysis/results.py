"""Rows that can be set against each other, and the one place that says which of them count."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

import pandas as pd

from warpfold_bench.spec.case import is_data_file
from warpfold_bench.store import FAILURES, Header
from warpfold_bench.store.frame import Run, all_rows


def counted_time(frame: pd.DataFrame) -> "pd.Series[float]":
    """The time that a row may be credited with. A peer's wrong result is still the time to beat; ours is nothing."""
    counts = (frame["status"] == "ok") | ((frame["status"] == "wrong") & (frame["role"] == "peer"))
    return frame["time_us"].where(counts & (frame["time_us"] > 0))


def latest_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and implementation: the last, unless one failed, since a flaky failure must show."""
    by_precedence = frame.loc[frame["status"].isin(FAILURES).sort_values(kind="stable").index]
    return by_precedence.drop_duplicates(["key", "impl"], keep="last").sort_index()


def _places(frame: pd.DataFrame) -> "pd.Series[str]":
    """The sweep's name for each layout, where it has one that tells its cases apart."""
    layouts = frame.groupby(["name", "op", "dtype"])["layout"].transform("nunique")
    is_telling = (frame["name"] != "") & (layouts.groupby(frame["name"]).transform("max") == 1)
    return frame["name"].where(is_telling, _short_layouts(frame))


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


def _rivals(frame: pd.DataFrame) -> pd.DataFrame:
    """For each row, the `impl` and `counted_us` to beat: the fastest peer's or, for a peer, the fastest other's."""
    keys, _ = frame["key"].factorize()  # numbers are matched faster than text

    def fastest(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop_duplicates("key").set_index("key").reindex(keys).set_axis(frame.index)

    timed = frame[["impl", "role", "counted_us"]].assign(key=keys).dropna().sort_values("counted_us")
    first, second = fastest(timed), fastest(timed[timed["key"].duplicated()])
    other = first.where(first["impl"] != frame["impl"], second)
    return other.where(frame["role"] == "peer", fastest(timed[timed["role"] == "peer"]))


@dataclass(frozen=True)
class Results:
    """The rows of runs that share a device, a timer and software versions.

    Beside the columns of `load`, `frame` has: `place` and `title`, short names of the layout and the case;
    `failed`; the row's `rival` and its `rival_us`; and, NaN where the time does not count, `counted_us`,
    `share` of the ceiling, `speedup` over the rival, and `lost_us`, the time beyond the lesser of those two.
    """

    header: Header
    paths: tuple[Path, ...]
    frame: pd.DataFrame
    peer_times: pd.DataFrame
    """Case keys down, peers across."""
    unfinished_rows: int

    @classmethod
    def of(cls, *runs: Run) -> Self:
        frame = latest_rows(all_rows(runs))
        frame = frame.assign(
            failed=frame["status"].isin(FAILURES), counted_us=counted_time(frame), place=_places(frame)
        )
        peers = frame[(frame["role"] == "peer") & frame["counted_us"].notna()]
        rivals = _rivals(frame)
        frame = frame.assign(rival=rivals["impl"].fillna(""), rival_us=rivals["counted_us"])
        frame = frame.assign(
            title=frame["op"] + " " + frame["dtype"] + " " + frame["place"],
            share=frame["ceiling_us"] / frame["counted_us"],
            speedup=frame["rival_us"] / frame["counted_us"],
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
