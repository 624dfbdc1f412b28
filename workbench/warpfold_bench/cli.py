"""The `warpfold` command."""

import functools
import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from warpfold_bench.commands import (
    capture,
    compare,
    doctor,
    explain,
    explore,
    export,
    listing,
    profile,
    report,
    show,
    sweep,
    tune,
)
from warpfold_bench.errors import UsageError

app = typer.Typer(
    help="Check, time and report on GPU reduction and indexing kernels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help appears in half the time
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"warpfold {version('warpfold')}")
        raise typer.Exit


@app.callback()
def _common_flags(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def register(name: str, command: Callable[..., None]) -> None:
    @functools.wraps(command)
    def reporting_errors(**flags: Any) -> None:
        try:
            command(**flags)
        except BrokenPipeError:
            raise  # typer ends quietly, as a pipe into `head` expects
        except (UsageError, OSError) as error:
            message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
            typer.echo("\n".join([f"Error: {message}", *getattr(error, "__notes__", [])]), err=True)
            raise typer.Exit(2) from None

    app.command(name)(reporting_errors)


register("sweep", sweep.sweep)
register("tune", tune.tune)
register("capture", capture.capture)
register("show", show.show)
register("explore", explore.explore)
register("report", report.report)
register("export", export.export)
register("compare", compare.compare)
register("explain", explain.explain)
register("profile", profile.profile)
register("list", listing.list_names)
register("doctor", doctor.doctor)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale without µ must not end a sweep
    app(prog_name="warpfold")
