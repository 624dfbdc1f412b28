from pathlib import Path
from typing import Annotated, Literal

import typer

from warpfold_bench.commands.options import Runs, flag_groups, require_folder
from warpfold_bench.commands.viewing import RowFilters
from warpfold_bench.store import DEFAULT_DIRECTORY


@flag_groups
def report(
    *,
    runs: Runs = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder, or the page itself (.html). Default: results/reports/RUN/.")
    ] = None,
    image_format: Annotated[Literal["png", "svg"], typer.Option("--format", help="Of the figures.")] = "png",
    filters: RowFilters,
) -> None:
    """Write an HTML report, its figures and a Markdown summary."""
    from warpfold_bench.views.report.document import is_page, write_report

    if out and not is_page(out):
        require_folder(out, "give a folder, or a page that ends in .html")
    summaries = filters.summaries(runs)
    paths = [path for summary in summaries for path in summary.results.paths]
    name = paths[-1].stem + (f"-and-{len(paths) - 1}-more" if len(paths) > 1 else "")
    files = write_report(summaries, out or DEFAULT_DIRECTORY / "reports" / name, image_format)
    typer.echo(f"Report   {files.page}\nSummary  {files.summary}\nFigures  {files.figures}/")
