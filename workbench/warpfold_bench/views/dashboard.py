"""A sweep as it runs: a live dashboard on a terminal, plain lines anywhere else."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, SegmentLines
from rich.table import Column, Table
from rich.text import Text

from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.engine.progress import Progress
from warpfold_bench.spec.case import Case
from warpfold_bench.store import FAILURES, SUCCESSES, Header, Row
from warpfold_bench.store.frame import Run, to_frame
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.heatmap import HEADER_LINES, heat_map_view
from warpfold_bench.views.overview import print_overview, title_line, verdicts
from warpfold_bench.views.terminal import STYLES, make_console, sheet_view, text

# The summaries take at most this share of the sweep's time, however many rows there are.
_DRAWING_SHARE = 0.05
_LEAST_SECONDS_A_FRAME = 0.1
_WORST_CASES = 3
SAVED_TO = "Saved to "


def make_progress() -> Progress:
    console = make_console()
    watched = sys.stdout.isatty() and console.is_interactive and not os.environ.get("CI")
    return Dashboard(console) if watched else PlainLines(console)


class PlainLines:
    """A line for each row, and the summary at the end."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def started(self, header: Header, total: int, done: Sequence[Row] = ()) -> None:
        self.header, self.total, self.rows = header, total, list(done)
        for note in header.notes:
            self.console.print(text(note, STYLES["warning"]), soft_wrap=True)
        if done:
            self.console.print(f"Resuming after {len(done):,} of {formats.count(total, 'row')}.")

    def case_started(self, case: Case) -> None:
        pass

    def row(self, row: Row) -> None:
        self.rows.append(row)
        self.console.print(self.row_line(row), soft_wrap=True)

    def finished(self, path: Path) -> None:
        self.console.line()
        print_overview(self.console, self.summary())
        self.console.print(text(f"\n{SAVED_TO}{path}"), soft_wrap=True)

    def summary(self) -> Summary:
        return Summary.of(Results.of(Run(Path(), self.header, to_frame(self.header, self.rows))))

    def row_line(self, row: Row) -> Text:
        outcome = formats.one_line(row.reason or "")
        if row.status in SUCCESSES and row.time_us:
            share = formats.percent(row.ceiling_fraction or math.nan)
            outcome = f"{formats.duration(row.time_us)}, {share} of the ceiling" + (
                f", {row.limit}" if row.limit else ""
            )
        tone = STYLES["bad" if row.fails_run else "warning" if row.status in FAILURES else ""]
        return Text.assemble(
            f"[{len(self.rows):>{len(str(self.total))}}/{self.total}] ",
            (row.status, tone),
            text(f"  {row.impl}  {row.case.label}  {outcome}".rstrip()),
        )


class Dashboard(PlainLines):
    """Draws only when the runner calls, between measurements: no thread of ours competes with the timed code."""

    def __init__(self, console: Console, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(console)
        self._clock = clock

    def started(self, header: Header, total: int, done: Sequence[Row] = ()) -> None:
        super().started(header, total, done)
        self._began, self._resumed_rows = self._clock(), len(done)
        self._next_frame = self._next_summary = -math.inf
        self._current = "getting ready"
        self._body: list[list[Segment]] = []
        self._live = Live(self, console=self.console, auto_refresh=False, transient=True, vertical_overflow="crop")
        self._live.start(refresh=True)

    def case_started(self, case: Case) -> None:
        self._current = case.label
        if self.rows and self._clock() >= self._next_summary:
            before = self._clock()
            self._body = self.console.render_lines(self._summaries(), pad=False)
            self._next_summary = before + (self._clock() - before) / _DRAWING_SHARE
        elif self._clock() < self._next_frame:
            return
        self._live.refresh()
        self._next_frame = self._clock() + _LEAST_SECONDS_A_FRAME

    def row(self, row: Row) -> None:
        self.rows.append(row)
        if row.status in FAILURES:
            # Above the dashboard, where it stays. A peer's keeps to one line, since they can be many.
            self.console.print(
                self.row_line(row), no_wrap=not row.fails_run, overflow="fold" if row.fails_run else "ellipsis"
            )

    def finished(self, path: Path) -> None:
        self._live.stop()
        super().finished(path)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in (title_line(self.header), self._progress_line(), text(f"Now: {self._current}", "dim")):
            yield SegmentLines(console.render_lines(line, pad=False)[:1], new_lines=True)
        yield SegmentLines(self._body, new_lines=True)

    def _progress_line(self) -> Table:
        done, elapsed = len(self.rows), self._clock() - self._began
        state = Text(f"{done:,}/{self.total:,} rows  {timedelta(seconds=round(elapsed))}")
        if done > self._resumed_rows:
            left = elapsed * (self.total - done) / (done - self._resumed_rows)
            state.append(f", about {timedelta(seconds=round(left))} left")
        if failures := sum(row.fails_run for row in self.rows):
            state.append(f"  {failures:,} failed", STYLES["bad"])
        line = Table.grid(Column(width=20), Column(no_wrap=True), padding=(0, 2))
        line.add_row(ProgressBar(max(self.total, 1), done, complete_style=STYLES["good"]), state)
        return line

    def _summaries(self) -> Group:
        """The heat map gets the lines that the tables leave."""
        summary = self.summary()
        tables: list[RenderableType] = ["", verdicts(summary)]
        if worst := sheets.worst(summary, _WORST_CASES):
            tables += ["", sheet_view(worst, clip=True)]
        used = len(self.console.render_lines(Group(*tables))) + HEADER_LINES + 5
        if not summary.timed_subjects or used >= self.console.height:
            return Group(*tables)
        impl, rows = next(iter(summary.timed_subjects.items()))
        return Group(
            "", heat_map_view(impl, rows, self.console.width, self.console.height - used, latest=True), *tables
        )
