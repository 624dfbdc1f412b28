from typing import Annotated

import typer

from warpfold_bench.commands.options import Runs, flag_groups
from warpfold_bench.commands.viewing import RowFilters


@flag_groups
def show(
    *,
    runs: Runs = None,
    filters: RowFilters,
    top: Annotated[int, typer.Option(min=1, help="How many worst cases and failures to list.")] = 8,
    everything: Annotated[bool, typer.Option("--all", help="List every case and every failure.")] = False,
) -> None:
    """Print the summary of stored runs."""
    from warpfold_bench.views.overview import print_overview
    from warpfold_bench.views.terminal import make_console

    console = make_console()
    for number, summary in enumerate(filters.summaries(runs)):
        if number:
            console.line(2)
        print_overview(console, summary, top=top, everything=everything)
