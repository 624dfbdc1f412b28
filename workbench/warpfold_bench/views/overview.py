"""A run in the terminal: what `sweep` ends with and `show` prints."""

import sys
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from warpfold_bench.analysis.summary import Summary
from warpfold_bench.store import Header
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.heatmap import heat_map_view
from warpfold_bench.views.ranking import ranking_sheets
from warpfold_bench.views.terminal import STYLES, facts, print_blocks, sheet_view, text

_MOST_CASES_LISTED = 40
_MOST_LAYOUTS = 24
_WIDTH_WITHOUT_PEERS, _WIDTH_A_PEER = 76, 12


def title_line(header: Header) -> Text:
    mark = formats.device_mark(header)
    return Text.assemble(
        text(header.name, "bold"),
        text(f" on {header.device.name}"),
        text(f"  {mark}" if mark else "", STYLES["warning"]),
    )


def print_overview(console: Console, summary: Summary, *, top: int = 8, everything: bool = False) -> None:
    """The answer comes last, where a terminal leaves it in view."""
    limit = len(summary.rows) if everything else top
    closing = [
        sheets.not_run(summary, limit),
        sheets.failures(summary.failures, limit),
        sheets.standings(summary),
        sheets.tuning(summary, limit),
        *ranking_sheets(summary, sys.maxsize if everything else top),
    ]
    blocks = [_preamble(summary), *_cases(console.width, summary, top, everything)]
    print_blocks(console, [*blocks, *(sheet_view(sheet) for sheet in closing if sheet), *_answer(summary)])
    failed = summary.failures[summary.failures["role"] != "peer"]
    for row in failed.sort_values("bytes", kind="stable").head(1).to_dict("records"):
        console.print(text(f"\nTo repeat the smallest failure: {formats.repeat_command(row)}"), soft_wrap=True)


def verdicts(summary: Summary) -> Table:
    return facts((formats.short_impl(impl), sheets.verdict(summary, impl)) for impl in summary.timed_subjects)


def _answer(summary: Summary) -> Iterator[RenderableType]:
    if summary.timed_subjects:
        yield Group(verdicts(summary), text(sheets.ceiling_note(summary), "dim"))


def _preamble(summary: Summary) -> Group:
    results, header = summary.results, summary.results.header
    cases = formats.count(summary.rows["key"].nunique(), "case")
    lines = [
        title_line(header),
        text(f"{cases}; {header.device.sku}; {formats.timing(header)}; {formats.versions(header)}", "dim"),
    ]
    lines += [text(caveat, STYLES["warning"]) for caveat in sheets.caveats(summary)]
    if len(results.paths) > 1:
        lines.append(text(f"{len(results.paths)} runs pooled; a case shows its latest row, or a failure.", "dim"))
    return Group(*lines)


def _cases(width: int, summary: Summary, top: int, everything: bool) -> Iterator[RenderableType]:
    """A few cases are listed; many are drawn as heat maps, with the worst named."""
    subjects = summary.subjects
    listed = everything or (subjects["key"].nunique() <= _MOST_CASES_LISTED and len(subjects) <= 2 * _MOST_CASES_LISTED)
    if listed and len(summary.candidates):
        for _, rows in summary.candidates.groupby("key"):
            yield sheet_view(sheets.candidates(rows))
        subjects = subjects.drop(summary.candidates.index, errors="ignore")
    if listed:
        each_peer = width >= _WIDTH_WITHOUT_PEERS + _WIDTH_A_PEER * len(summary.results.peer_times.columns)
        for impl, rows in subjects.groupby("impl", sort=False):
            sheet = sheets.cases(summary.results, str(impl), rows, each_peer=each_peer)
            yield sheet_view(sheet if each_peer else sheet.without("GB/s"))
    for impl, rows in summary.timed_subjects.items():
        if not listed or 1 < rows["place"].nunique() <= len(rows) / 2:  # else it would only repeat the list
            yield heat_map_view(impl, rows, width, _MOST_LAYOUTS)
    if len(subjects) > top:
        yield from map(sheet_view, filter(None, (sheets.worst(summary, top, by) for by in sheets.WORST_KINDS)))
