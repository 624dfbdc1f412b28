from pathlib import Path
from typing import Annotated

import typer

from warpfold_bench.commands.options import Runs, flag_groups
from warpfold_bench.commands.viewing import RowFilters, write_output


@flag_groups
def export(
    *,
    runs: Runs = None,
    out: Annotated[Path | None, typer.Option(help="The file to write. Default: standard output.")] = None,
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="FORMAT", help="csv, parquet, json or md. Default: the file's suffix, or csv."
        ),
    ] = None,
    filters: RowFilters,
) -> None:
    """Write the rows of runs as CSV, Parquet, JSON or Markdown."""
    from warpfold_bench.spec.spellings import parse_name
    from warpfold_bench.store.frame import load
    from warpfold_bench.store.locate import resolve_runs
    from warpfold_bench.views.export import ENCODERS

    paths = resolve_runs(runs)
    named = file_format or (out and out.suffix.removeprefix(".")) or "csv"
    encode = ENCODERS[parse_name("format", named, ENCODERS, {"markdown": "md"})]
    rows = filters.select(load(paths))
    content = encode(rows)
    if out is None:
        typer.echo(content, nl=False)
        return
    write_output(out, content, paths)
    typer.echo(f"Wrote {len(rows):,} rows to {out}")
