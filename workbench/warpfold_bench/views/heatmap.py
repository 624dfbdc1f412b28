"""Share of the ceiling as a grid of coloured terminal cells."""

import math

import pandas as pd
from rich.console import Group
from rich.text import Text

from warpfold_bench.analysis.grids import heat_map
from warpfold_bench.views import formats, palette
from warpfold_bench.views.terminal import STYLES, heading, text

HEADER_LINES = 3
_NARROWEST_CELL, _WIDEST_CELL, _LEAST_LABEL = 4, 14, 16


def share_style(share: float) -> str:
    return "{} on {}".format(*palette.share_colours(share))


def heat_map_view(impl: str, rows: pd.DataFrame, width: int, most_rows: int, *, latest: bool = False) -> Group:
    grid = heat_map(rows, most_rows, max((width - _LEAST_LABEL) // _NARROWEST_CELL, 1), latest=latest)
    labels = [formats.one_line(label) for label in grid.values.index]
    ops = [formats.short_op(op) for op, _ in grid.columns]
    dtypes = [formats.short_dtype(dtype) for _, dtype in grid.columns]
    label_width = min(max(map(len, labels)) + 1, width - _NARROWEST_CELL * len(ops))
    cell_width = min((width - label_width) // len(ops), max(6, max(map(len, ops)) + 1), _WIDEST_CELL)

    def line(label: str, cells: list[Text]) -> Text:
        start = text(label)
        start.truncate(label_width - 1, overflow="ellipsis", pad=True)
        return Text.assemble(start, " ", *cells, no_wrap=True, overflow="crop")

    def header(names: list[str]) -> Text:
        return line("", [text(_abbreviated(name, cell_width - 1).rjust(cell_width), "dim") for name in names])

    def cell(share: float, failed: bool) -> Text:
        if math.isnan(share):
            return Text(("✗ " if failed else "· ").rjust(cell_width), STYLES["bad" if failed else "quiet"])
        return Text(f"{formats.heat_label(share)}{'✗' if failed else ' '}".rjust(cell_width), share_style(share))

    shortened = {_abbreviated(op, cell_width - 1): op for op in ops if len(op) >= cell_width}
    key = text(", ".join(f"{short}: {op}" for short, op in shortened.items()), "dim")
    cells = zip(labels, grid.values.to_numpy(), grid.failed.to_numpy(), strict=True)
    return Group(
        heading(f"{formats.short_impl(impl)}: % of the ceiling", grid.caption),
        *(header(names) for names in (ops, dtypes) if any(names)),
        *(line(label, list(map(cell, shares, failed))) for label, shares, failed in cells),
        *([key] if shortened and not latest else []),
    )


def _abbreviated(name: str, width: int) -> str:
    """Keeps the end of a long name too, which is where argmax and argmin, or two scatters, differ."""
    if len(name) <= width:
        return name
    if "_" in name or "+" in name:
        *leading, last = name.replace("+", "_").split("_")
        return ("".join(word[:1] for word in leading) + ("_" if width > 4 else "") + last)[:width]
    return name.replace("arg", "i", 1)[:width]  # as BLAS names the index of an extreme
