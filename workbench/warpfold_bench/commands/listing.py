from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.store import DEFAULT_DIRECTORY


def list_names(
    topic: Annotated[
        str | None,
        typer.Argument(metavar="[TOPIC]", help="ops, dtypes, inputs, presets, impls, gpus or runs. Default: all."),
    ] = None,
    directory: Annotated[Path, typer.Option("--dir", help="Where to look for runs.")] = DEFAULT_DIRECTORY,
) -> None:
    """List the ops, dtypes, presets, implementations and stored runs."""
    from warpfold_bench.spec.spellings import parse_name
    from warpfold_bench.views.catalogue import topics
    from warpfold_bench.views.terminal import make_console, print_blocks, sheet_view

    known = topics(directory)
    chosen = [parse_name("topic", topic, known, {"implementations": "impls"})] if topic else list(known)
    print_blocks(make_console(), (sheet_view(sheet) for name in chosen for sheet in known[name]()))
