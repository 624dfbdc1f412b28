"""Rows summed up over two of their columns."""

import math
from collections.abc import Callable
from typing import ClassVar

import pandas as pd
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static

from warpfold_bench.analysis.grids import pivot
from warpfold_bench.views import formats
from warpfold_bench.views.heatmap import share_style
from warpfold_bench.views.terminal import STYLES, heading, text

_DIMENSIONS = {"op": "op", "dtype": "dtype", "shape": "shape", "axes": "axes", "place": "layout", "impl": "impl"}
_VALUES = {
    "share": ("Share of the ceiling", formats.percent),
    "speed_up": ("Speed-up over the fastest peer", formats.times),
    "counted_us": ("Time", formats.duration),
}
_MOST_ROWS, _MOST_COLUMNS = 500, 40


class PivotScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("d", "cycle('down')", "Down"),
        ("a", "cycle('across')", "Across"),
        ("v", "cycle('value')", "Value"),
        ("t", "transpose", "Transpose"),
        ("escape", "app.pop_screen", "Back"),
    ]

    def __init__(self, rows: pd.DataFrame, open_cell: Callable[[pd.DataFrame], None]) -> None:
        super().__init__()
        self._rows, self._open_cell = rows, open_cell
        self.choice = {"down": "op", "across": "impl", "value": "share"}

    def compose(self) -> ComposeResult:
        yield Static(classes="title")
        yield Static(id="status")
        yield DataTable(fixed_columns=1, cursor_background_priority="css")
        yield Footer()

    def on_mount(self) -> None:
        self._show()

    def action_cycle(self, what: str) -> None:
        taken = {name for other, name in self.choice.items() if other != what}
        names = [name for name in (_VALUES if what == "value" else _DIMENSIONS) if name not in taken]
        self.choice[what] = names[(names.index(self.choice[what]) + 1) % len(names)]
        self._show()

    def action_transpose(self) -> None:
        self.choice |= {"down": self.choice["across"], "across": self.choice["down"]}
        self._show()

    def on_data_table_cell_selected(self, event: DataTable.CellSelected) -> None:
        rows = self._rows[self._rows[self.choice["down"]] == event.cell_key.row_key.value]
        if event.coordinate.column:
            rows = rows[rows[self.choice["across"]] == event.cell_key.column_key.value]
        self._open_cell(rows)

    def _show(self) -> None:
        down, across, value = (self.choice[what] for what in ("down", "across", "value"))
        grid = pivot(self._rows, down, across, value)
        shown = grid.values.iloc[:_MOST_ROWS, :_MOST_COLUMNS]
        table: DataTable[Text] = self.query_one(DataTable)
        table.clear(columns=True).add_column(_DIMENSIONS[down])
        for name in shown.columns:
            table.add_column(Text(formats.one_line(name), justify="right"), key=name)
        for name, values, failed in zip(shown.index, shown.to_numpy(), grid.failed.to_numpy(), strict=False):
            table.add_row(text(formats.one_line(name)), *map(self._cell, values, failed), key=name)

        title = f"{_VALUES[value][0]}: {_DIMENSIONS[down]} × {_DIMENSIONS[across]}"
        self.query_one(".title", Static).update(heading(title, grid.caption))
        remarks = ["Enter lists a cell's rows; ✗ marks a failure."]
        if "impl" not in (down, across) and self._rows["impl"].nunique() > 1:
            remarks.append("Implementations are pooled: filter by impl= to see one.")
        if shown.shape != grid.values.shape:
            remarks.append("The first {} × {} of {} × {} cells.".format(*shown.shape, *grid.values.shape))
        self.query_one("#status", Static).update(text(" ".join(remarks)))

    def _cell(self, value: float, failed: bool) -> Text:
        name = self.choice["value"]
        style = share_style(value) if name == "share" and not math.isnan(value) else ""
        return Text.assemble(
            ("✗ " if failed else "", STYLES["bad"]), (f" {_VALUES[name][1](value)} ", style), justify="right"
        )
