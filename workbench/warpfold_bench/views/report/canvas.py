"""What every figure shares: its style, title, provenance and legend."""

import io
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from warpfold_bench.store import Header
from warpfold_bench.views import formats, palette

WIDTH = 4.8
"""Narrow enough to read on a phone; a wider page sets figures side by side. Every length here is in inches.
Margins are worked out, not solved for, which would draw each figure twice."""
CHARACTER = 0.082
_MARGIN, _LINE_HEIGHT, _STAMP_LINE_HEIGHT, _STAMP_CHARACTER, _TITLE_CHARACTER = 0.1, 0.21, 0.125, 0.056, 0.096
_KEY_CHARACTERS = 5  # a legend's mark and gaps
_TICK_STEPS = {4: (1, 1.5, 2, 3, 5, 7), 60: (1, 2, 5), 400: (1, 3)}  # within each decade, by the span of an axis
QUIET = "#666666"

_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.4,
    "svg.hashsalt": "warpfold",
    "savefig.dpi": 190,
}


def figure_style() -> AbstractContextManager[None]:
    """Figures are both made and saved inside this, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _STYLE])


def series_style(number: int) -> dict[str, Any]:
    colours, markers = palette.SERIES_COLOURS, palette.SERIES_MARKERS
    return {"color": colours[number % len(colours)], "marker": markers[number % len(markers)]}


def log_ticks(axis: Axis, label: Callable[[float], str], base: int = 10, most: int = 7) -> None:
    low, high = axis.get_view_interval()
    steps = next((steps for span, steps in _TICK_STEPS.items() if base == 10 and high <= span * low), (1,))
    axis.set_major_locator(LogLocator(base, steps, numticks=most))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(float(value))))


def clipped(label: str, length: int) -> str:
    """Without its middle, since names tend to differ at their ends."""
    label, half = formats.one_line(label), (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}…{label[-half:]}"


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    figure: Figure
    aspect: float
    """Width over height, without the provenance at its foot, which a page says once for all its figures."""

    def image(self, image_format: str) -> bytes:
        buffer = io.BytesIO()
        options = {"pil_kwargs": {"compress_level": 3}} if image_format == "png" else {"metadata": {"Date": None}}
        self.figure.savefig(buffer, format=image_format, **options)
        return buffer.getvalue()


class Canvas:
    """A figure with a title above its one panel, and below it a legend and where the numbers come from."""

    def __init__(
        self,
        name: str,
        title: str,
        headers: Iterable[Header],
        height: float,
        keys: Mapping[str, Artist],
        width: float = WIDTH,
    ) -> None:
        def wrapped(text: str, character: float) -> list[str]:
            return textwrap.wrap(formats.one_line(text), int((width - 2 * _MARGIN) / character), max_lines=4)

        stamps = {f"{each.device.sku} · {formats.timing(each)} · {formats.versions(each)}": each for each in headers}
        stamp = [line for text in stamps for line in wrapped(text, _STAMP_CHARACTER)]
        marks = dict.fromkeys(map(formats.device_mark, stamps.values()))
        mark = "; ".join(filter(None, marks))
        mark = f"Includes a {mark}" if mark and "" in marks else mark
        lines = wrapped(title, _TITLE_CHARACTER)
        labels = [clipped(key, 48) for key in keys]
        room = (width - 2 * _MARGIN) / CHARACTER
        columns = len(labels)
        if sum(len(label) + _KEY_CHARACTERS for label in labels) > room:
            columns = max(int(room / (max(map(len, labels)) + _KEY_CHARACTERS)), 1)

        foot = 2 * _MARGIN + _STAMP_LINE_HEIGHT * len(stamp)
        self._bottom = foot + _LINE_HEIGHT * -(-len(labels) // max(columns, 1)) + _MARGIN
        self._top = self._bottom + height
        total = self._top + _LINE_HEIGHT * (len(lines) + bool(mark)) + 2 * _MARGIN
        figure = Figure((width, total))
        self.plot = Plot(name, title, figure, width / (total - foot))
        placed: dict[str, Any] = {"transform": figure.dpi_scale_trans, "x": _MARGIN}
        figure.text(y=total - _MARGIN, s="\n".join(lines), size=10.5, weight="bold", va="top", **placed)
        figure.text(y=self._top + _MARGIN, s=mark, color=palette.BAD, weight="bold", **placed)
        figure.text(y=_MARGIN, s="\n".join(stamp), size=7, color=QUIET, va="bottom", **placed)
        if keys:
            anchor = (0.5, foot / total)
            figure.legend(
                keys.values(), labels, loc="lower center", bbox_to_anchor=anchor, ncols=columns, borderaxespad=0
            )

    def panel(self, *, left: float = 0.8, right: float = 0.3, top: float = 0.05, bottom: float = 0.5) -> Axes:
        width, height = self.plot.figure.get_size_inches()
        low, high = self._bottom + bottom, self._top - top
        return self.plot.figure.add_axes(
            (left / width, low / height, 1 - (left + right) / width, (high - low) / height)
        )
