"""The keys, the filter's rules and the columns' meanings."""

from typing import ClassVar

from rich.console import Group
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static

from warpfold_bench.views.terminal import facts, heading
from warpfold_bench.views.terms import FILTER_EXAMPLES, TERMS

_TOPICS = {
    "Rows": {
        "/": "Filter. Enter or escape goes back to the table.",
        "s S r": "Sort by the next or the previous column; reverse. A click on a header sorts too.",
        "v": "Pivot the rows that are shown.",
        "enter": "Open the case: samples, error, peers, kernel and plan.",
    },
    "Rows, and a case": {
        "m": "Measure the case again, into a new run.",
        "e": "Edit its flags, then measure.",
        "p": "Profile it.",
        "x": "In a case: explain its plan again.",
    },
    "Pivot": {
        "d a t": "Change what goes down, or across; transpose.",
        "v": "Change the value: share of the ceiling, speed-up or time.",
        "enter": "List a cell's rows.",
    },
    "Everywhere": {"escape": "Back, as far as the list of runs.", "q": "Quit."},
    "Filters": FILTER_EXAMPLES,
    "Terms": TERMS,
}


class HelpScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "app.pop_screen", "Back"),
        Binding("question_mark", "app.pop_screen", show=False),
    ]

    def compose(self) -> ComposeResult:
        yield Static(heading("Help"), classes="title")
        with VerticalScroll():
            for topic, lines in _TOPICS.items():
                yield Static(Group(heading(topic), facts(lines.items()), ""))
        yield Footer()
