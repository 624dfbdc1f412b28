"""The console and the table style that every command shares."""

import os
import sys
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from warpfold_bench.views import palette
from warpfold_bench.views.formats import printable
from warpfold_bench.views.sheet import Cell, Sheet, Tone

STYLES: dict[Tone, str] = {
    "": "",
    "good": palette.GOOD,
    "warning": palette.WARNING,
    "bad": f"bold {palette.BAD}",
    "quiet": "dim",
}
_LONGEST_WHOLE_HEADER = 14
_PIPE_WIDTH = 160  # a log has no edge, and a line that is not folded can be searched


def make_console() -> Console:
    """Markup is off, so that brackets in a user's name or message stay text."""
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    return Console(markup=False, highlight=False, emoji=False, width=None if has_width else _PIPE_WIDTH)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def heading(title: str, remark: str = "") -> Text:
    return Text.assemble(text(title, "bold"), text(f"  {remark}" if remark else "", "dim"))


def cell_text(cell: Cell) -> Text:
    return text(cell.text, STYLES[cell.tone])


def sheet_view(sheet: Sheet, *, clip: bool = False) -> Group:
    """Where the terminal is too narrow, text gives way and numbers stay whole. With `clip`, a row keeps to one line."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for header in sheet.headers:
        if header in sheet.text_columns:
            table.add_column(text(header), overflow="fold")
        else:
            table.add_column(
                text(header), justify="right", no_wrap=len(header) <= _LONGEST_WHOLE_HEADER, overflow="fold"
            )
    for row in sheet.rows:
        cells = [cell_text(cell) for cell in row]
        for cell in cells if clip else ():
            cell.no_wrap, cell.overflow = True, "ellipsis"
        table.add_row(*cells)
    return Group(*([heading(sheet.title, sheet.remark)] if sheet.title else []), table)


def facts(pairs: Iterable[tuple[str, str]]) -> Table:
    """Names down the left, each with its value."""
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in pairs:
        table.add_row(text(name), text(value))
    return table


def print_blocks(console: Console, blocks: Iterable[RenderableType]) -> None:
    """With an empty line between them."""
    for number, block in enumerate(blocks):
        if number:
            console.line()
        console.print(block)
