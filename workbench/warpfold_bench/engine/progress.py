"""How a running sweep reports to whoever is watching."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from warpfold_bench.spec.case import Case
from warpfold_bench.store import Header, Row


class Progress(Protocol):
    """Called from one thread, in the runner's process, never the measuring one.

    A fleet with several device SKUs makes one run for each, one after another: `started` … `finished` then repeats.
    """

    def started(self, header: Header, total: int, done: Sequence[Row] = ()) -> None:
        """The run will have `total` rows; a resumed one has `done` already. Show `header.notes` to the user."""

    def case_started(self, case: Case) -> None: ...

    def row(self, row: Row) -> None:
        """The row is on disk."""

    def finished(self, path: Path) -> None:
        """Always follows `started`, also after Ctrl-C or an error, when the run has fewer rows than `total`."""


class Silent:
    def started(self, header: Header, total: int, done: Sequence[Row] = ()) -> None:
        pass

    def case_started(self, case: Case) -> None:
        pass

    def row(self, row: Row) -> None:
        pass

    def finished(self, path: Path) -> None:
        pass
