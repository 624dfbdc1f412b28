from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import CaseFlags, MeasureFlags, flag_groups, require_folder
from warpfold_bench.spec.impls import IMPL_GROUPS, IMPLS
from warpfold_bench.store import DEFAULT_DIRECTORY

_INTERRUPTED = 130

Impls = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help=f"{', '.join(IMPLS)}, FILE.py:FUNCTION; or a group: {', '.join(IMPL_GROUPS)}."),
]


@dataclass(frozen=True)
class RunFlags:
    out: Annotated[Path, typer.Option(metavar="DIR", help="Runs land in DIR/<device SKU>/.")] = DEFAULT_DIRECTORY
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Do what this run, or a folder's latest, still lacks.")
    ] = None
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster that has one worker a GPU.")
    ] = None
    workers: Annotated[
        int, typer.Option(metavar="N", help="Compile and check N cases at once. They are still timed one by one.")
    ] = 1
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cases and their memory; run nothing.")] = False


@flag_groups
def sweep(
    cases: CaseFlags,
    measure: MeasureFlags,
    run: RunFlags,
    impl: Impls = None,
) -> None:
    """Check and time kernels over ops, dtypes, shapes and axes."""
    run_from_flags(cases, measure, run, impl)


def run_from_flags(
    cases: CaseFlags, measure: MeasureFlags, run: RunFlags, impl: Impls, tune: bool | None = None
) -> None:
    from warpfold_bench.api import run_to_resume, source_or_resumed
    from warpfold_bench.engine.runner import run_sweep
    from warpfold_bench.spec.sweep import make_sweep
    from warpfold_bench.store import read_run

    require_folder(run.out, "give a folder, and use `warpfold export` for a file of the rows")
    keys, resume = asdict(cases) | asdict(measure), run_to_resume(run.resume)
    planned = make_sweep(source_or_resumed(keys.pop("preset"), resume), **keys, impl=impl, tune=tune)
    if run.dry_run:
        from warpfold_bench.views.dry_run import list_cases

        for line in list_cases(planned):
            typer.echo(line)
        return
    from warpfold_bench.views.dashboard import make_progress

    try:
        paths = run_sweep(
            planned, out=run.out, resume=resume, scheduler=run.scheduler, workers=run.workers, progress=make_progress()
        )
    except KeyboardInterrupt as interrupt:
        typer.echo(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]), err=True)
        raise typer.Exit(_INTERRUPTED) from None
    if any(row.fails_run for path in paths for row in read_run(path)[1]):
        raise typer.Exit(1)
