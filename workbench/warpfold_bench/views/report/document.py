"""Putting a report together and writing its files."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from warpfold_bench.analysis.devices import shared_rows
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.views import formats, sheets
from warpfold_bench.views.files import write_files
from warpfold_bench.views.report import figures
from warpfold_bench.views.report.canvas import Plot, figure_style
from warpfold_bench.views.sheet import Sheet, markdown_text

_WORST_CASES, _MOST_LISTED = 10, 25
_MEDIA_TYPES = {"png": "image/png", "svg": "image/svg+xml"}


@dataclass(frozen=True)
class Image:
    title: str
    path: Path
    """Relative to the page."""
    data_url: str


@dataclass(frozen=True)
class Section:
    """One group of runs."""

    summary: Summary
    verdicts: dict[str, str]
    tables: list[Sheet]
    images: list[Image]
    rows: Sheet


@dataclass(frozen=True)
class ReportFiles:
    page: Path
    summary: Path
    figures: Path

    @classmethod
    def at(cls, out: Path) -> "ReportFiles":
        """`out` is the page itself if it ends in .html, else a folder."""
        page = out if is_page(out) else out / "report.html"
        return cls(page, page.with_name(f"{page.stem}-summary.md"), page.with_name(f"{page.stem}-figures"))


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def write_report(summaries: Sequence[Summary], out: Path, image_format: str = "png") -> ReportFiles:
    files = ReportFiles.at(out)
    files.figures.mkdir(parents=True, exist_ok=True)
    contents: dict[Path, bytes] = {}
    taken: set[str] = set()

    def saved(plots: Iterable[Plot], prefix: str = "") -> list[Image]:
        images = []
        for plot in plots:
            stem = re.sub(r"[^\w-]+", "-", prefix + plot.name, flags=re.ASCII)[:150]
            while stem.lower() in taken:
                stem += "_"
            taken.add(stem.lower())
            path, content = files.figures / f"{stem}.{image_format}", plot.image(image_format)
            contents[path] = content
            data_url = f"data:{_MEDIA_TYPES[image_format]};base64,{base64.b64encode(content).decode()}"
            images.append(Image(plot.title, path.relative_to(files.page.parent), data_url))
        return images

    headers = [summary.results.header for summary in summaries]
    shared = shared_rows(summaries)
    with figure_style():
        prefixes = [f"{header.device.sku}-{header.name}-" if len(headers) > 1 else "" for header in headers]
        sections = [
            _section(summary, saved(figures.run_figures(summary), prefix))
            for summary, prefix in zip(summaries, prefixes, strict=True)
        ]
        device_images = [] if shared.empty else saved([figures.side_by_side(shared, headers)])
    content = {
        "title": "warpfold: " + ", ".join(dict.fromkeys(header.name for header in headers)),
        "sections": sections,
        "several_devices": len({header.device.sku for header in headers}) > 1,
        "devices": None if shared.empty else sheets.devices(shared),
        "device_images": device_images,
    }
    templates = _templates()
    for path, template in {files.page: "report.html.j2", files.summary: "summary.md.j2"}.items():
        contents[path] = templates.get_template(template).render(content).encode(errors="replace")
    write_files(contents)
    return files


def _section(summary: Summary, images: list[Image]) -> Section:
    tables = [
        sheets.standings(summary),
        sheets.failures(summary.failures, _MOST_LISTED, details=True),
        sheets.worst(summary, _WORST_CASES, details=True),
        sheets.tuning(summary, _MOST_LISTED),
        sheets.not_run(summary, _MOST_LISTED),
    ]
    verdicts = {impl: sheets.verdict(summary, impl) for impl in summary.subjects["impl"].unique()}
    return Section(summary, verdicts, list(filter(None, tables)), images, sheets.all_rows(summary.rows, details=True))


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        formats=formats, caveats=sheets.caveats, ceiling_note=sheets.ceiling_note, DETAILS=sheets.DETAILS
    )
    environment.filters["md"] = markdown_text
    return environment
