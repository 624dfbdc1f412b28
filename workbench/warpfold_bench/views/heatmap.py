"""Share of the ceiling as a grid of coloured terminal cells."""

import math
from itertools import groupby

import pandas as pd
from rich.console import Group
from rich.text import Text

from warpfold_bench.analysis.grids import heat_map, named_layouts
from warpfold_bench.views import formats, palette
from warpfold_bench.views.terminal import STYLES, heading, text

HEADER_LINES = 3
_NARROWEST_CELL, _ROOMY_CELL, _WIDEST_CELL, _LEAST_LABEL = 4, 5, 14, 16


def share_style(share: float) -> str:
    return "{} on {}".format(*palette.share_colours(share))


def heat_map_view(impl: str, rows: pd.DataFrame, width: int, most_rows: int, *, latest: bool = False) -> Group:
    grid = heat_map(rows, most_rows, max((width - _LEAST_LABEL) // _NARROWEST_CELL, 1), latest=latest)
    labels = [formats.one_line(label) for label in grid.values.index]
    layouts = named_layouts(rows[rows["place"].isin(grid.values.index)])
    name_width = max(map(len, labels))
    with_layouts = [
        f"{label:{name_width}}  {formats.one_line(layouts[place])}" if place in layouts else label
        for place, label in zip(grid.values.index, labels, strict=True)
    ]
    if max(map(len, with_layouts)) < width - _ROOMY_CELL * len(grid.columns):
        labels, layouts = with_layouts, {}
    ops = [formats.short_op(op) for op, _ in grid.columns]
    dtypes = [formats.short_dtype(dtype) for _, dtype in grid.columns]
    label_width = min(max(map(len, labels)) + 1, width - _NARROWEST_CELL * len(ops))
    cell_width = min((width - label_width) // len(ops), max(6, *(len(name) + 1 for name in ops + dtypes)), _WIDEST_CELL)

    def line(label: str, cells: list[Text]) -> Text:
        start = text(label)
        start.truncate(label_width - 1, overflow="ellipsis", pad=True)
        return Text.assemble(start, " ", *cells, no_wrap=True, overflow="crop")

    def cell(share: float, failed: bool) -> Text:
        if math.isnan(share):
            return Text(("✗ " if failed else "· ").rjust(cell_width), STYLES["bad" if failed else "quiet"])
        return Text(f"{formats.heat_label(share)}{'✗' if failed else ' '}".rjust(cell_width), share_style(share))

    headers = _op_lines(ops, label_width, cell_width)
    if any(dtypes):
        headers.append(" " * label_width + "".join(f"{dtype} "[:cell_width].rjust(cell_width) for dtype in dtypes))
    cells = zip(labels, grid.values.to_numpy(), grid.failed.to_numpy(), strict=True)
    lines = [line(label, list(map(cell, shares, failed))) for label, shares, failed in cells]
    key = "; ".join(f"{name}: {layout}" for name, layout in layouts.items())
    return Group(
        heading(f"{formats.short_impl(impl)}: % of the ceiling", grid.caption),
        *(Text(header, "dim", no_wrap=True, overflow="crop") for header in headers),
        *(lines[-max(most_rows + HEADER_LINES - 1 - len(headers), 1) :] if latest else lines),
        *([text(formats.one_line(key), "dim")] if key and not latest else []),
    )


def _op_lines(ops: list[str], start: int, cell_width: int) -> list[str]:
    """Each op's whole name, ending at a bar at the right of its columns. One that is wider than those moves up."""
    lines, end = [""], start  # the lowest first
    for op, columns in groupby(ops):
        room = cell_width * len(list(columns))
        end += room
        name = f"{op}│" if len(op) < end else f"…{op[2 - end :]}│"
        free = (level for level, line in enumerate(lines) if len(line) + len(name) <= end)
        level = next(free, len(lines))
        lines += [""] * (level == len(lines))
        for below in range(level + 1):
            lines[below] += (name if below == level else "│").rjust(end - len(lines[below]))
    return lines[::-1]
