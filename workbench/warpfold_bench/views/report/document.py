"""Putting a report together and writing its files."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2

from warpfold_bench.analysis.devices import device_pairs
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.views import formats, palette, sheets, terms
from warpfold_bench.views.files import write_files
from warpfold_bench.views.report.canvas import Plot, figure_style
from warpfold_bench.views.report.sections import DeviceSection, Image, RunSection
from warpfold_bench.views.sheet import markdown_text

_MEDIA_TYPES = {"png": "image/png", "svg": "image/svg+xml"}
_KIND_ORDER = {"cuda": 0, ESTIMATE: 1}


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

    def saved(plots: Iterable[Plot | None], prefix: str = "") -> list[Image]:
        images = []
        for plot in filter(None, plots):
            stem = re.sub(r"[^\w-]+", "-", prefix + plot.name, flags=re.ASCII)[:150]
            while stem.lower() in taken:
                stem += "_"
            taken.add(stem.lower())
            path, content = files.figures / f"{stem}.{image_format}", plot.image(image_format)
            contents[path] = content
            data_url = f"data:{_MEDIA_TYPES[image_format]};base64,{base64.b64encode(content).decode()}"
            images.append(Image(plot.title, plot.aspect, path.relative_to(files.page.parent), data_url))
        return images

    # The page opens on the first, so what a GPU measured leads.
    summaries = sorted(summaries, key=lambda each: _KIND_ORDER.get(each.results.header.device.kind, len(_KIND_ORDER)))
    headers = [summary.results.header for summary in summaries]
    prefixes = [f"{header.device.sku}-{header.name}-" if len(headers) > 1 else "" for header in headers]
    with figure_style():
        content = {
            "title": "warpfold: " + ", ".join(dict.fromkeys(header.name for header in headers)),
            "runs": [
                RunSection(each, partial(saved, prefix=prefix))
                for each, prefix in zip(summaries, prefixes, strict=True)
            ],
            "pairs": [DeviceSection(pair, saved) for pair in device_pairs(summaries)],
        }
    templates = _templates()
    for path, template in {files.page: "report.html.j2", files.summary: "summary.md.j2"}.items():
        contents[path] = templates.get_template(template).render(content).encode(errors="replace")
    write_files(contents)
    return files


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(formats=formats, palette=palette, sheets=sheets, terms=terms)
    environment.filters["md"] = markdown_text
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
