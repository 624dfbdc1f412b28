import runpy
import shlex
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.errors import UsageError


class _ScriptFailed(Exception):
    pass


def capture(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", exists=True, dir_okay=False, help="Runs as __main__.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENTS]", help="The script's own.", show_default=False)
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.txt", help="The operator log.")] = Path("ops.txt"),
) -> None:
    """Record a PyTorch script's reducing and indexing calls, for `sweep`. It needs no GPU."""
    from warpfold_bench.oplog.capturing import capture as recording
    from warpfold_bench.views.formats import count

    if out.exists() and out.samefile(script):
        raise UsageError(f"--out {out} is the script itself")
    try:
        with recording(out) as recorder:
            _run(script, arguments or [])
    except _ScriptFailed:
        typer.echo(f"Error: {script} failed, so {out} was not written.", err=True)
        raise typer.Exit(1) from None
    typer.echo(f"Recorded {count(recorder.calls, 'call')} of {count(len(recorder.counts), 'op')} in {out}.", err=True)
    typer.echo(f"To rank them: {shlex.join(['warpfold', 'sweep', str(out)])} [--estimate h100]", err=True)


def _run(script: Path, arguments: list[str]) -> None:
    """As `python SCRIPT.py` would."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except KeyboardInterrupt:
        typer.echo("Interrupted; the calls so far are kept.", err=True)
    except SystemExit as ending:
        if isinstance(ending.code, str):
            typer.echo(ending.code, err=True)
        if ending.code not in (None, 0):
            raise _ScriptFailed from None
    except Exception:
        traceback.print_exc()
        raise _ScriptFailed from None
