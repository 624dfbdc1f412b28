from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import flag_groups
from warpfold_bench.commands.viewing import RowFilters
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.spellings import parse_positive

_MOST_LISTED = 10


@flag_groups
def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="A run file, or a folder of repeats.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, after the change or on another machine.")],
    *,
    threshold: Annotated[str, typer.Option(metavar="SHARE", help="A smaller change does not count.")] = "5%",
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Pass though NEW lacks cases.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on `cannot tell` too.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every case.")] = False,
    filters: RowFilters,
) -> None:
    """Say which cases got slower, faster, wrong or lost. Exits with 1 on a regression."""
    import pandas as pd

    from warpfold_bench.analysis import compare as analysis
    from warpfold_bench.store.frame import load_runs
    from warpfold_bench.views.comparison import comparison_blocks
    from warpfold_bench.views.terminal import STYLES, make_console, print_blocks, text

    if (share := parse_positive(threshold)) >= 1 and "%" not in threshold:
        raise UsageError(f"--threshold {threshold} would mean {share:.0%}; write it with a % sign")
    base_runs, new_runs = load_runs(base), load_runs(new)
    base_rows, new_rows = (pd.concat([run.frame for run in runs], ignore_index=True) for runs in (base_runs, new_runs))
    comparison = analysis.compare(base_rows, new_rows, threshold=share, select=filters.select)
    console = make_console()
    print_blocks(console, comparison_blocks(comparison, base_runs, new_runs, None if everything else _MOST_LISTED))
    if regressions := comparison.regressions(allow_missing=allow_missing, strict=strict):
        console.print(text(f"Regression: {', '.join(regressions)}.", STYLES["bad"]))
        raise typer.Exit(1)
    console.print(text("No regression found.", STYLES["good"]))
