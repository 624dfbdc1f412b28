import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import Runs
from warpfold_bench.errors import UsageError
from warpfold_bench.store import DEFAULT_DIRECTORY, find_runs, resolve_runs


def explore(
    runs: Runs = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where a case that is measured again lands.")
    ] = DEFAULT_DIRECTORY,
) -> None:
    """Browse runs: filter, sort and pivot their rows; open a case, measure it again or profile it."""
    named = resolve_runs(runs)
    if not find_spec("textual"):
        raise UsageError("the explorer needs Textual: pip install textual")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("the explorer needs a terminal; `warpfold show` and `warpfold export` write to a pipe")
    from warpfold_bench.views.explorer.app import Explorer

    Explorer(named if runs else find_runs(), first=named[0] if len(named) == 1 else None, out=out).run()
