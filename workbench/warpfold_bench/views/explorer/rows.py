"""A run's rows, filtered and sorted."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import pandas as pd
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Input, Static

from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.search import Index
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.explorer.case import CaseScreen, FirstAction
from warpfold_bench.views.explorer.pivot import PivotScreen
from warpfold_bench.views.formats import Record
from warpfold_bench.views.heatmap import share_style
from warpfold_bench.views.overview import title_line
from warpfold_bench.views.terminal import STYLES, cell_text, text

_PAGE_ROWS = 200  # the table measures every cell that it is given, so it gets them as the cursor nears its end


class Field(NamedTuple):
    header: str
    sorts_by: str
    draw: Callable[[Record], Text]
    is_number: bool = False


def _share(row: Record) -> Text:
    return text(formats.percent(row["share"]), "" if math.isnan(row["share"]) else share_style(row["share"]))


def _rest_of_layout(row: Record) -> Text:
    rest = row["layout"].removeprefix(row["shape"]).removeprefix(f" axes {row['axes']}")
    return text(formats.one_line(f"{row['name']} {rest}"))


FIELDS = (
    Field("Op", "op", lambda row: text(formats.short_op(row["op"]))),
    Field("Type", "dtype", lambda row: text(formats.short_dtype(row["dtype"]))),
    Field("Shape", "extents", lambda row: text(row["shape"])),
    Field("Axes", "axes", lambda row: text(row["axes"])),
    Field("Impl", "impl", lambda row: text(formats.short_impl(row["impl"]), "dim" if row["role"] == "peer" else "")),
    Field("Time", "counted_us", lambda row: cell_text(sheets.time_cell(row, wrong="✗")), True),
    Field("Ceil", "share", _share, True),
    Field("Speed", "speed_up", lambda row: cell_text(sheets.speedup_cell(row["speed_up"])), True),
    Field("Lost", "lost_us", lambda row: text(formats.duration(row["lost_us"])), True),
    Field("Error", "error_ratio", lambda row: text(formats.error(row["error_ratio"])), True),
    Field("Layout", "place", _rest_of_layout),
)


class RowsScreen(Screen[None]):
    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "focus_filter", "Filter", priority=True),  # else keys typed at once would act as commands
        ("s", "sort(1)", "Sort"),
        Binding("S", "sort(-1)", show=False),
        ("r", "reverse", "Reverse"),
        ("v", "pivot", "Pivot"),
        Binding("e", "open('edit')", show=False),
        ("m", "open('measure')", "Measure"),
        ("p", "open('profile')", "Profile"),
        ("escape", "back", "Back"),
    ]

    def __init__(self, results: Results, rows: pd.DataFrame | None = None) -> None:
        super().__init__()
        self.results = results
        rows = results.frame if rows is None else rows
        shapes = rows.drop_duplicates("shape").to_dict("records")
        extents = {row["shape"]: Case.from_row(row).shape for row in shapes}
        self._found = self.rows = rows.assign(extents=rows["shape"].map(extents.__getitem__))
        self._index = Index.of(self.rows)
        self._sort: int | None = None
        self._descending = False

    def compose(self) -> ComposeResult:
        yield Static(title_line(self.results.header), classes="title")
        yield Static(id="status")
        yield Input(placeholder="/ filters: words, or op=sum dtype=bf16 shape=4096x1024 axes=0 impl=cupy", compact=True)
        yield DataTable(cursor_type="row", cursor_background_priority="css")
        yield Footer()

    @property
    def table(self) -> DataTable[Text]:
        return self.query_one(DataTable)

    def on_mount(self) -> None:
        self._show()

    def on_input_changed(self, event: Input.Changed) -> None:
        try:
            self._found = self._index.search(event.value)
        except UsageError as error:
            self.query_one("#status", Static).update(text(str(error), STYLES["warning"]))
        else:
            self._show()

    def on_input_submitted(self) -> None:
        self.table.focus()

    def on_data_table_header_selected(self, event: DataTable.HeaderSelected) -> None:
        self._descending = self._sort == event.column_index and not self._descending
        self._sort = event.column_index
        self._show()

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        if event.cursor_row > self.table.row_count - _PAGE_ROWS // 2:
            self._add_page()

    def on_data_table_row_selected(self) -> None:
        self.action_open(None)

    def action_focus_filter(self) -> None:
        self.set_focus(self.query_one(Input))

    def action_back(self) -> None:
        if self.query_one(Input).has_focus:
            self.table.focus()
        else:
            self.app.pop_screen()

    def action_sort(self, step: int) -> None:
        self._sort = (min(step, 0) if self._sort is None else self._sort + step) % len(FIELDS)
        self._descending = FIELDS[self._sort].sorts_by in ("lost_us", "error_ratio")  # the worst first
        self._show()

    def action_reverse(self) -> None:
        self._descending = not self._descending
        self._show()

    def action_pivot(self) -> None:
        def open_cell(rows: pd.DataFrame) -> None:
            self.app.push_screen(RowsScreen(self.results, rows))

        if not self.rows.empty:
            self.app.push_screen(PivotScreen(self.rows, open_cell))

    def action_open(self, then: FirstAction) -> None:
        if not self.rows.empty:
            self.app.push_screen(CaseScreen(self.results, self.rows.iloc[self.table.cursor_row].to_dict(), then))

    def _show(self) -> None:
        if self._sort is None:
            self.rows = self._found.sort_index(ascending=not self._descending)
        else:
            self.rows = self._found.sort_values(
                FIELDS[self._sort].sorts_by, ascending=not self._descending, kind="stable"
            )
        self.table.clear(columns=True)
        for number, field in enumerate(FIELDS):
            arrow = ("↓" if self._descending else "↑") if number == self._sort else ""
            self.table.add_column(Text(field.header + arrow, justify="right" if field.is_number else "left"))
        self._add_page()
        self.query_one("#status", Static).update(self._status())

    def _add_page(self) -> None:
        start = self.table.row_count
        for row in self.rows.iloc[start : start + _PAGE_ROWS].to_dict("records"):
            cells = [field.draw(row) for field in FIELDS]
            for field, cell in zip(FIELDS, cells, strict=True):
                cell.justify = "right" if field.is_number else "left"
            self.table.add_row(*cells)

    def _status(self) -> Text:
        summary = Summary(self.results, self.rows)
        status = text(f"{len(self.rows):,} of {formats.count(len(self.results.frame), 'row')}")
        if len(summary.failures):
            status.append(f", {len(summary.failures):,} failed (status=failed)", STYLES["bad"])
        for impl in list(summary.timed_subjects)[:1]:
            status.append(text(f". {formats.short_impl(impl)}: {sheets.verdict(summary, impl)}"))
        for caveat in sheets.caveats(summary):
            status.append(text(f"\n{caveat}", STYLES["warning"]))
        return status
