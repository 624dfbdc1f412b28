"""The application, and its list of runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static

from warpfold_bench.analysis.results import Results
from warpfold_bench.errors import UsageError
from warpfold_bench.store import DEFAULT_DIRECTORY, read_header
from warpfold_bench.store.frame import load_runs
from warpfold_bench.views import formats
from warpfold_bench.views.catalogue import run_progress
from warpfold_bench.views.explorer.case import CaseScreen
from warpfold_bench.views.explorer.help import HelpScreen
from warpfold_bench.views.explorer.rows import RowsScreen
from warpfold_bench.views.terminal import cell_text, heading, text


class RunsScreen(Screen[None]):
    def __init__(self, paths: list[Path]) -> None:
        super().__init__()
        self.paths = paths

    def compose(self) -> ComposeResult:
        yield Static(heading("Runs", "newest first; enter opens one"), classes="title")
        yield DataTable(cursor_type="row")
        yield Footer()

    def on_screen_resume(self) -> None:
        """Measuring a case again adds a run."""
        table: DataTable[Text] = self.query_one(DataTable)
        if table.row_count == len(self.paths):
            return
        table.clear(columns=True).add_columns("Started (UTC)", "Sweep", "Rows", "Device")
        for path in reversed(self.paths):
            try:
                header = read_header(path)
                started, name, device = header.started[:16].replace("T", " "), header.name, header.device.sku
            except UsageError:
                started, name, device = "", path.name, ""
            cells = (text(started), text(formats.one_line(name)), cell_text(run_progress(path)), text(device))
            table.add_row(*cells, key=str(path))

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        self.open(Path(str(event.row_key.value)))

    def open(self, path: Path) -> None:
        try:
            self.app.push_screen(RowsScreen(Results.of(*load_runs(path))))
        except (UsageError, OSError) as error:
            self.notify(formats.printable(str(error)), severity="error", markup=False)


class Explorer(App[None]):
    TITLE = "warpfold"
    CSS_PATH = "explorer.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [("question_mark", "help", "Help"), ("q", "quit", "Quit")]

    def __init__(self, paths: Sequence[Path], first: Path | None = None, out: Path = DEFAULT_DIRECTORY) -> None:
        """Lists `paths`, oldest first, and opens `first` at once. New runs land in `out`."""
        super().__init__()
        self._runs, self._first = RunsScreen(list(paths)), first
        self.out = out

    def on_mount(self) -> None:
        self.push_screen(self._runs)
        if self._first:
            self._runs.open(self._first)

    def action_help(self) -> None:
        self.push_screen(HelpScreen())

    def on_case_screen_measured(self, message: CaseScreen.Measured) -> None:
        self._runs.paths.append(message.path)
        results = Results.of(*load_runs(message.path))
        self.push_screen(CaseScreen.of_run(results) if results.frame["key"].nunique() == 1 else RowsScreen(results))
