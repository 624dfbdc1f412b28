from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import flag_groups
from warpfold_bench.commands.viewing import RowFilters
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.spellings import parse_positive
from warpfold_bench.store import resolve_runs

_MOST_LISTED = 10


@flag_groups
def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A run file, or a folder of repeats.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same, after the change or on another machine.")],
    *,
    within: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="BASE and NEW are two implementations of this run, or a folder's latest."),
    ] = None,
    threshold: Annotated[str, typer.Option(metavar="SHARE", help="A smaller change does not count.")] = "5%",
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Pass though NEW lacks cases.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on `cannot tell` too.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every case.")] = False,
    filters: RowFilters,
) -> None:
    """Say which cases got slower, faster, wrong or lost. Exits with 1 on a regression."""
    from warpfold_bench.analysis import compare as analysis
    from warpfold_bench.store.frame import all_rows, load_runs
    from warpfold_bench.views.comparison import comparison_blocks, sides_of_runs, sides_within
    from warpfold_bench.views.terminal import STYLES, make_console, print_blocks, text

    if (share := parse_positive(threshold)) >= 1 and "%" not in threshold:
        raise UsageError(f"--threshold {threshold} would mean {share:.0%}; write it with a % sign")
    if within:
        (run,) = load_runs(resolve_runs(within)[-1])
        base_rows, new_rows = analysis.sides_of_run(run.frame, base, new)
        sides = sides_within(run, base, new)
    else:
        base_runs, new_runs = load_runs(base), load_runs(new)
        base_rows, new_rows = all_rows(base_runs), all_rows(new_runs)
        sides = sides_of_runs(base_runs, new_runs)
    comparison = analysis.compare(base_rows, new_rows, threshold=share, select=filters.select, in_turns=bool(within))
    console = make_console()
    print_blocks(console, [sides, *comparison_blocks(comparison, None if everything else _MOST_LISTED)])
    if regressions := comparison.regressions(allow_missing=allow_missing, strict=strict):
        console.print(text(f"Regression: {', '.join(regressions)}.", STYLES["bad"]))
        raise typer.Exit(1)
    if comparison.is_unsure:
        advice = (
            "raise the sweep's --max-time" if within else "repeat the runs, or sweep both together and use --within"
        )
        console.print(text(f"No regression found, but noise could hide one: {advice}.", STYLES["warning"]))
    else:
        console.print(text("No regression found.", STYLES["good"]))
