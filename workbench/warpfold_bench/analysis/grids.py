"""Rows laid out in two dimensions: heat maps, pivots and aspect-ratio scans."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from warpfold_bench.analysis.summary import geometric_means
from warpfold_bench.spec.case import Case

_SIZE_BANDS = {2**16: "under 64 KiB", 2**20: "64 KiB to 1 MiB", 2**24: "1 to 16 MiB", 2**28: "16 to 256 MiB"}
_LEAST_BANDS, _LEAST_SCAN_POINTS = 3, 4


@dataclass(frozen=True)
class Grid:
    values: pd.DataFrame
    failed: pd.DataFrame
    """True where a case of that cell failed."""
    caption: str
    cells: pd.DataFrame
    """For each row that went in, the labels of its cell: down, then across."""

    @property
    def columns(self) -> list[Any]:
        """For a heat map, pairs of op and dtype."""
        return list(self.values.columns)


def size_bands(rows: pd.DataFrame) -> "pd.Series[str]":
    """Sorted by size."""
    bands = [*_SIZE_BANDS.values(), "256 MiB and more"]
    return pd.cut(rows["bytes"].fillna(0).sort_values(), [0, *_SIZE_BANDS, math.inf], right=False, labels=bands).astype(
        "str"
    )


def named_layouts(rows: pd.DataFrame) -> dict[str, str]:
    """What each name among the places stands for. Where ops or dtypes differ in that, the first and an ellipsis."""
    layouts = rows[rows["place"] != rows["short_layout"]].groupby("place", sort=False)["short_layout"].unique()
    return {str(name): each[0] + ", …" * (len(each) > 1) for name, each in layouts.items()}


def heat_map(rows: pd.DataFrame, most_rows: int, most_columns: int, *, latest: bool = False) -> Grid:
    """One implementation's share of the ceiling, layouts down and (op, dtype) across.

    Where they do not fit, dtypes are pooled and layouts cut to the worst, or to the `latest`. A pooled cell shows its
    worst case, since a mean would hide a cliff.
    """
    rows = rows[rows["share"].notna() | rows["failed"]]
    down = rows["place"]
    remarks = []
    dtype = rows["dtype"]
    if rows.groupby(["op", "dtype"]).ngroups > most_columns and dtype.nunique() > 1:
        dtype = pd.Series("", index=rows.index)
        remarks.append("worst dtype")
    sizes = size_bands(rows)
    # Where nearly every case has a layout of its own, sizes stand in for layouts, if they tell cases apart.
    if down.nunique() > max(most_rows, len(rows) / 2) and sizes.nunique() >= _LEAST_BANDS:
        rows, down = rows.loc[sizes.index], sizes
        remarks.append("worst case of each size")

    by = [down.rename("down"), rows["op"], dtype.rename("dtype")]
    ranked = rows["share"].mask(rows["failed"] & (rows["role"] != "peer"), -1.0)
    cells = rows[["failed"]].assign(ranked=ranked).groupby(by, sort=False).agg({"ranked": "min", "failed": "max"})
    across = pd.MultiIndex.from_frame(cells.index.to_frame()[["op", "dtype"]].drop_duplicates())
    table = cells["ranked"].unstack(["op", "dtype"]).reindex(index=down.unique(), columns=across)
    if latest:
        table = table[table.index.isin(down.sort_index().drop_duplicates(keep="last").tail(most_rows))]
    else:
        table = _keep_worst(table, most_rows, "layouts", remarks)
    table = _keep_worst(table.T, most_columns, "ops", remarks).T
    failed = cells["failed"].unstack(["op", "dtype"]).reindex(index=table.index, columns=table.columns).eq(True)
    return Grid(table.where(table >= 0), failed, ", ".join(remarks), pd.concat(by, axis="columns"))


def _keep_worst(table: pd.DataFrame, count: int, what: str, remarks: list[str]) -> pd.DataFrame:
    if len(table) <= count:
        return table
    remarks.append(f"worst {count} of {len(table):,} {what}")
    return table[table.min(axis="columns").rank(method="first", na_option="top") <= count]


def pivot(rows: pd.DataFrame, down: str, across: str, value: str) -> Grid:
    """Geometric means of `value` over two columns of the rows."""
    by = [rows[down].rename("down"), rows[across].rename("across")]
    order = {"index": rows[down].unique(), "columns": rows[across].unique()}
    values = geometric_means(rows[[value]], by)[value].unstack().reindex(**order)
    failed = rows["failed"].groupby(by).any().unstack(fill_value=False)
    return Grid(values, failed.reindex(**order), "geometric means", pd.concat(by, axis="columns"))


def aspect_scans(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Reductions of matrices that differ only in how the same number of items is split into rows, by title.

    The rows gain `row_length` and are sorted by it.
    """
    matrices = rows[(rows["shape"].str.count("x") == 1) & (rows["index_shape"] == "") & rows["share"].notna()]
    if matrices.empty:
        return {}
    extents = matrices["shape"].str.split("x", expand=True).astype("float64")
    # Odd row lengths cannot divide the count exactly, so counts are matched to an eighth of an octave.
    octaves = (np.log2((extents[0] * extents[1]).clip(lower=1)) * 8).round() / 8
    matrices = matrices.assign(row_length=extents[1], octaves=octaves).sort_values("row_length")
    family = ["op", "dtype", "axes", "view", "values", "octaves"]
    points = matrices.groupby(family)["row_length"].transform("nunique")
    scans = {}
    for _, scan in matrices[points >= _LEAST_SCAN_POINTS].groupby(family):
        case = Case.from_row(scan.iloc[0].to_dict())
        items = f"{max(math.prod(case.shape), 1):,} items"
        scans[case.label.replace(scan["shape"].iloc[0], items, 1)] = scan
    return scans
