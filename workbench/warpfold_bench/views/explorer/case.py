"""One row in full, and the keys that measure, profile and explain its case."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self, cast

from rich.console import Group
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.summary import subject_rows
from warpfold_bench.spec.case import Case
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.dashboard import SAVED_TO
from warpfold_bench.views.details import explain_flags, row_facts
from warpfold_bench.views.formats import Record
from warpfold_bench.views.terminal import STYLES, heading, sheet_view, text

if TYPE_CHECKING:
    from warpfold_bench.views.explorer.app import Explorer

FirstAction = Literal["edit", "measure", "profile"] | None


async def command_lines(arguments: list[str], width: int) -> AsyncIterator[Text]:
    """The output of a `warpfold` command. It has a process of its own, so that no kernel can take the explorer down."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "warpfold_bench", *arguments),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env={**os.environ, "COLUMNS": str(width), "FORCE_COLOR": "1", "PYTHONIOENCODING": "utf-8"},
        limit=2**24,
    )
    assert process.stdout is not None
    try:
        async for line in process.stdout:
            yield Text.from_ansi(line.decode(errors="replace").rstrip("\n"))
        await process.wait()
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)  # as Ctrl-C, so that a sweep stops its worker


class CaseScreen(Screen[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("m", "measure", "Measure again"),
        Binding("e", "edit", "Edit", priority=True),
        ("p", "profile", "Profile"),
        ("x", "explain", "Explain"),
        ("escape", "back", "Back"),
    ]

    class Measured(Message):
        def __init__(self, path: Path) -> None:
            super().__init__()
            self.path = path

    def __init__(self, results: Results, row: Record, then: FirstAction = None) -> None:
        super().__init__()
        self.results, self.row, self._then = results, row, then
        self._case = Case.from_row(row)
        self._sweep_flags = formats.repeat_flags(row, results.frame.loc[results.frame["key"] == row["key"], "impl"])

    @classmethod
    def of_run(cls, results: Results) -> Self:
        return cls(results, subject_rows(results.frame).iloc[0].to_dict())

    def compose(self) -> ComposeResult:
        yield Static(heading(formats.one_line(self.row["label"]), formats.one_line(self.row["impl"])), classes="title")
        editor = Input(shlex.join(self._sweep_flags), select_on_focus=False)
        editor.border_title = "warpfold sweep … (enter measures it, escape cancels)"
        editor.display = False
        yield editor
        with VerticalScroll():
            yield Static(row_facts(self.results.header, self.row), id="details")
            yield Static(sheet_view(sheets.rivals(self.results, self.row["key"])), id="rivals")
            yield Static(id="output")
        yield Footer()

    async def on_mount(self) -> None:
        if self._then:
            await self.run_action(self._then)
        elif self._case.workload:
            return  # warpfold has no plan to show
        elif self._case.is_users:
            # Planning imports the file that the run names, which merely looking at a run must not do.
            self.query_one("#output", Static).update(text("x runs this op's file and shows its plan.", "dim"))
        else:
            self._run(["explain", *explain_flags(self.results.header, self.row)], follow=False)

    def action_explain(self) -> None:
        self._run(["explain", *explain_flags(self.results.header, self.row)])

    def action_measure(self) -> None:
        self._measure(self._sweep_flags)

    def action_profile(self) -> None:
        self._run(["profile", *self._case.flags, "--impl", self.row["impl"], "--seed", str(self.row["seed"])])

    def action_edit(self) -> None:
        editor = self.query_one(Input)
        editor.display = True
        editor.cursor_position = 0
        self.set_focus(editor)

    def action_back(self) -> None:
        if self.query_one(Input).display:
            self._close_editor()
        else:
            self.app.pop_screen()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            flags = shlex.split(event.value)
        except ValueError as error:
            self.notify(str(error), severity="error", markup=False)
            return
        self._close_editor()
        self._measure(flags)

    def _measure(self, flags: list[str]) -> None:
        self._run(["sweep", "--out", str(cast("Explorer", self.app).out), *flags])

    def _close_editor(self) -> None:
        self.query_one(Input).display = False
        self.query_one(VerticalScroll).focus()

    @work(exclusive=True)
    async def _run(self, arguments: list[str], *, follow: bool = True) -> None:
        output, scroll = self.query_one("#output", Static), self.query_one(VerticalScroll)
        lines = [text(f"$ {shlex.join(['warpfold', *arguments])}", "bold")]

        def show(*extra: Text) -> None:
            output.update(Group(*lines, *extra))
            if follow:
                scroll.scroll_end(animate=False)

        running = text("running…", STYLES["warning"])
        show(running)
        async for line in command_lines(arguments, self.app.size.width - 4):
            lines.append(line)
            show(running)
        show()
        for line in lines:
            if line.plain.startswith(SAVED_TO):
                self.post_message(self.Measured(Path(line.plain.removeprefix(SAVED_TO))))
