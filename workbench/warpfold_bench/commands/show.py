from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import Runs, flag_groups
from warpfold_bench.commands.viewing import RowFilters, write_output


@flag_groups
def show(
    *,
    runs: Runs = None,
    filters: RowFilters,
    top: Annotated[int, typer.Option(min=1, help="How many failures, and worst cases of each kind, to list.")] = 8,
    everything: Annotated[bool, typer.Option("--all", help="List every case and every failure.")] = False,
    out: Annotated[Path | None, typer.Option(help="Also write it to this file, as plain text.")] = None,
) -> None:
    """Print the summary of stored runs."""
    from warpfold_bench.views.overview import print_overview
    from warpfold_bench.views.terminal import make_console

    console, summaries = make_console(), filters.summaries(runs)
    console.record = out is not None
    for number, summary in enumerate(summaries):
        if number:
            console.line(2)
        print_overview(console, summary, top=top, everything=everything)
    if out:
        write_output(out, console.export_text().encode(), (path for each in summaries for path in each.results.paths))
