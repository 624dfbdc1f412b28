"""The tables that only the report has: its heat maps, and those that sort and filter."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from warpfold_bench.analysis.devices import Pair
from warpfold_bench.analysis.grids import Grid, named_layouts, size_bands
from warpfold_bench.analysis.search import Index
from warpfold_bench.analysis.summary import Summary, geometric_means
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.store import Header
from warpfold_bench.views import formats, palette, sheets
from warpfold_bench.views.details import explain_flags
from warpfold_bench.views.formats import Record
from warpfold_bench.views.sheet import Cell, Sheet


class Column(NamedTuple):
    header: str
    sorts_by: str
    draw: Callable[[Record], Cell | str]
    is_number: bool = True


_CASE = Column("Case", "title", lambda row: formats.one_line(row["title"]), False)
_IMPL = Column(
    "Impl", "impl", lambda row: Cell(formats.short_impl(row["impl"]), "quiet" if row["role"] == "peer" else ""), False
)
_ROW_COLUMNS = (
    _CASE,
    _IMPL,
    Column("Time", "counted_us", sheets.time_cell),
    Column("GB/s", "gbps", sheets.bandwidth),
    Column("GFLOP/s", "gflops", sheets.gflops),
    Column("Ceiling", "share", lambda row: formats.percent(row["share"])),
    Column("Speed-up", "speed_up", lambda row: sheets.speedup_cell(row["speed_up"])),
    Column("Lost", "lost_us", lambda row: "≈" * (row["status"] == "estimated") + formats.duration(row["lost_us"])),
    Column("Error", "error_ratio", lambda row: formats.error(row["error_ratio"])),
    Column("Limit", "limit", lambda row: row["limit"], False),
)


def row_table(summary: Summary, numbers: Mapping[str, int]) -> dict[str, Any]:
    header = summary.results.header
    return _table(summary.rows, _ROW_COLUMNS, numbers, lambda row: _details(header, row))


def device_table(pair: Pair) -> dict[str, Any]:
    columns = (
        _CASE,
        _IMPL,
        Column(pair.first.name, "first_us", lambda row: formats.duration(row["first_us"])),
        Column(pair.second.name, "counted_us", lambda row: formats.duration(row["counted_us"])),
        Column("Speed", "speed", lambda row: sheets.speedup_cell(row["speed"])),
    )
    return _table(pair.rows.sort_values("speed").assign(reason=""), columns, {}, lambda row: {})


def _details(header: Header, row: Record) -> dict[str, str]:
    details = {"Repeat": formats.repeat_command(row)}
    if row["role"] == "ours":
        details["Explain"] = shlex.join(["warpfold", "explain", *explain_flags(header, row)])
    if row["device_kind"] in ("cuda", ESTIMATE):
        estimate = ["--estimate", row["device_sku"].removeprefix(f"{ESTIMATE}-")] * (row["device_kind"] == ESTIMATE)
        flags = [
            *Case.from_row(row).flags,
            "--impl",
            row["impl"],
            *estimate,
            *["--seed", str(row["seed"])] * bool(row["seed"]),
        ]
        details["Profile"] = shlex.join(["warpfold", "profile", *flags])
    return details | {"Kernel": row["kernel_sku"], "Rival": row["rival"]}


def _table(
    rows: pd.DataFrame,
    columns: Sequence[Column],
    numbers: Mapping[str, int],
    details: Callable[[Record], dict[str, str]],
) -> dict[str, Any]:
    """As `table.js` reads it."""
    index, records = Index.of(rows), rows.to_dict("records")
    drawn = []
    for column in columns:
        cells = [Cell(cell) if isinstance(cell := column.draw(row), str) else cell for row in records]
        if any(cell.text not in ("", formats.MISSING) for cell in cells):
            values = rows[column.sorts_by] if column.is_number else _natural(rows[column.sorts_by])
            ranks = (
                values.where(np.array([cell.text != formats.MISSING for cell in cells]))
                .rank(method="dense")
                .fillna(0)
                .astype(int)
            )
            drawn.append(
                {
                    "header": column.header,
                    "isNumber": column.is_number,
                    "texts": [cell.text for cell in cells],
                    "tones": [cell.tone for cell in cells],
                    "ranks": ranks.tolist(),
                }
            )
    facts = rows[["shape", "axes"]].assign(
        tags=index.tags, words=index.words, only=(rows["name"] + " " + rows["label"]).str.lower()
    )
    return {
        "columns": drawn,
        "meanings": list(index.meanings.items()),
        "rows": [
            fact
            | {
                "case": numbers.get(row["key"]),
                "reason": formats.one_line(row["reason"]),
                "details": [(name, formats.printable(text)) for name, text in details(row).items() if text],
            }
            for fact, row in zip(facts.to_dict("records"), records, strict=True)
        ],
    }


def _natural(texts: "pd.Series[str]") -> "pd.Series[str]":
    """So that 64 sorts before 1024."""
    return texts.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)


class HeatCell(NamedTuple):
    label: str
    step: int | None
    """Of `palette.SHARE_COLOURS`."""
    keys: list[str]


@dataclass(frozen=True)
class HeatTable:
    impl: str
    grid: Grid
    layouts: dict[str, str]
    lines: dict[str, list[HeatCell]]


def heat_table(impl: str, rows: pd.DataFrame, grid: Grid) -> HeatTable:
    keys: dict[tuple[str, ...], list[str]] = {}
    for cell, key in zip(grid.cells.itertuples(index=False), rows.loc[grid.cells.index, "key"], strict=True):
        keys.setdefault(tuple(cell), []).append(key)
    lines = {
        place: [
            HeatCell(
                ("" if math.isnan(share) else formats.heat_label(share)) + "✗" * bool(failed),
                None if math.isnan(share) else palette.share_step(share),
                keys.get((place, *column), []),
            )
            for column, share, failed in zip(grid.columns, shares, failures, strict=True)
        ]
        for place, shares, failures in zip(
            grid.values.index, grid.values.to_numpy(), grid.failed.to_numpy(), strict=True
        )
    }
    return HeatTable(impl, grid, named_layouts(rows), lines)


def breakdowns(rows: pd.DataFrame, about: str) -> list[Sheet]:
    """Of one implementation: what its slow cases have in common."""
    rows = rows[rows["share"].notna()]
    variants = rows["variant"].where(rows["role"] == "ours", "")
    traits = {
        "Size": size_bands(rows),
        "Limit": rows["limit"],
        "Traversal": variants.str.replace(r"-.*", "", regex=True),
        "Dtype": rows["dtype"],
    }
    found = []
    for name, trait in traits.items():
        if trait.nunique() > 1 or (name == "Limit" and (trait != "").any()):
            own = rows.loc[trait.index]
            table = geometric_means(own[["share", "speed_up"]], trait)
            table = table.assign(cases=trait.value_counts(), lost_us=own["lost_us"].groupby(trait).sum())
            records = [
                {
                    name: str(value),
                    "Cases": f"{row['cases']:,.0f}",
                    "Ceiling": formats.percent(row["share"]),
                    "Speed-up": "" if math.isnan(row["speed_up"]) else sheets.speedup_cell(row["speed_up"]),
                    "Lost": about + formats.duration(row["lost_us"]),
                }
                for value, row in (table if name == "Size" else table.sort_values("share")).iterrows()
            ]
            found.append(Sheet.of(f"By {name.lower()}", records, (name,)))
    return found
