"""A table of finished text, which the terminal, HTML and Markdown each draw in their own way."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, Self

from warpfold_bench.views.formats import one_line

Tone = Literal["", "good", "warning", "bad", "quiet"]

# An underscore between letters is no emphasis, and op names are full of them.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Cell(NamedTuple):
    text: str
    tone: Tone = ""
    case: str = ""
    """The key of the case that it names, to which the report links it."""


@dataclass(frozen=True)
class Sheet:
    title: str
    remark: str
    headers: list[str]
    rows: list[list[Cell]]
    text_columns: frozenset[str]
    """The others hold numbers."""

    @classmethod
    def of(cls, title: str, records: Iterable[Mapping[str, str | Cell]], text: Iterable[str], remark: str = "") -> Self:
        """Columns are the records' keys; one that is empty throughout is left out."""
        rows = [{key: Cell(cell) if isinstance(cell, str) else cell for key, cell in row.items()} for row in records]
        headers = [header for header in (rows[0] if rows else ()) if any(row[header].text for row in rows)]
        return cls(title, remark, headers, [[row[header] for header in headers] for row in rows], frozenset(text))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def without(self, *headers: str) -> Self:
        kept = [place for place, header in enumerate(self.headers) if header not in headers]
        rows = [[row[place] for place in kept] for row in self.rows]
        return replace(self, headers=[self.headers[place] for place in kept], rows=rows)

    def renamed(self, names: Mapping[str, str]) -> Self:
        text_columns = frozenset(names.get(header, header) for header in self.text_columns)
        return replace(self, headers=[names.get(header, header) for header in self.headers], text_columns=text_columns)

    def markdown(self) -> str:
        """The table, without its title."""
        return markdown_table(self.headers, self.text_columns, ([cell.text for cell in row] for row in self.rows))


def markdown_table(headers: list[str], text_columns: Container[str], rows: Iterable[list[str]]) -> str:
    escaped = cache(markdown_text)  # most cells of a long table repeat
    rule = ["---" if header in text_columns else "--:" for header in headers]
    body = (map(escaped, row) for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (map(escaped, headers), rule, *body))


def markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))
