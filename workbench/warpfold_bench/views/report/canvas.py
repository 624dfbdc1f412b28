"""What every figure shares: its style, title, provenance and legend."""

import io
import textwrap
from collections.abc import Callable, Iterable, Sequence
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

WIDTH = 10.0
"""Every length here is in inches. Margins are worked out, not solved for, which would draw each figure twice."""
_TITLE_HEIGHT, _STAMP_LINE_HEIGHT, _LEGEND_LINE_HEIGHT = 0.45, 0.15, 0.24
_STAMP_CHARACTERS, _LEGEND_CHARACTERS = 165, 125
QUIET = "#666666"

_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "svg.hashsalt": "warpfold",
    "savefig.dpi": 130,
}


def figure_style() -> AbstractContextManager[None]:
    """Figures are both made and saved inside this, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _STYLE])


def series_style(number: int) -> dict[str, Any]:
    colours, markers = palette.SERIES_COLOURS, palette.SERIES_MARKERS
    return {"color": colours[number % len(colours)], "marker": markers[number % len(markers)]}


def log_ticks(axis: Axis, label: Callable[[float], str], base: int = 10, most: int = 9) -> None:
    low, high = axis.get_view_interval()
    steps = (1.0, 2.0, 5.0) if base == 10 and high < 300 * low else (1.0,)
    axis.set_major_locator(LogLocator(base, steps, numticks=most))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(float(value))))


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    figure: Figure

    def image(self, image_format: str) -> bytes:
        buffer = io.BytesIO()
        options = {"pil_kwargs": {"compress_level": 3}} if image_format == "png" else {"metadata": {"Date": None}}
        self.figure.savefig(buffer, format=image_format, **options)
        return buffer.getvalue()


class Canvas:
    """A figure with a title above its panels, and below them a legend and where the numbers come from."""

    def __init__(self, name: str, title: str, headers: Iterable[Header], height: float, keys: Sequence[str]) -> None:
        """`keys` are the legend's labels, in the order of the handles that `finish` gets."""
        stamps, marks = [], {}
        for header in headers:
            stamp = f"{header.device.sku} · {formats.timing(header)} · {formats.versions(header)}"
            stamps += textwrap.wrap(formats.one_line(stamp), _STAMP_CHARACTERS)
            marks[formats.device_mark(header)] = header
        stamps = list(dict.fromkeys(stamps))
        self._keys = [formats.one_line(key) for key in keys]
        self._key_columns = len(keys)
        if sum(len(key) + 8 for key in self._keys) > _LEGEND_CHARACTERS:
            self._key_columns = max(_LEGEND_CHARACTERS // (max(map(len, self._keys)) + 8), 1)
        self._stamp_top = 0.15 + _STAMP_LINE_HEIGHT * len(stamps)
        self._panels_bottom = self._stamp_top + _LEGEND_LINE_HEIGHT * -(-len(keys) // self._key_columns) + 0.1
        self._height = self._panels_bottom + height + _TITLE_HEIGHT
        self._plot = Plot(name, title, figure := Figure((WIDTH, self._height)))

        inches, top = figure.dpi_scale_trans, self._height - 0.28
        figure.text(0.15, top, formats.one_line(title), size=12, weight="bold", transform=inches)
        mark = "; ".join(filter(None, marks))
        mark = f"Includes a{'n' * mark.startswith('E')} {mark}" if mark and "" in marks else mark
        figure.text(WIDTH - 0.15, top, mark, ha="right", color=palette.BAD, weight="bold", transform=inches)
        figure.text(0.15, 0.1, "\n".join(stamps), size=7, color=QUIET, va="bottom", transform=inches)

    def panels(
        self,
        count: int = 1,
        across: int = 1,
        *,
        left: float = 0.8,
        right: float = 0.25,
        top: float = 0.05,
        bottom: float = 0.5,
    ) -> list[Axes]:
        down = -(-count // across)
        grid = self._plot.figure.add_gridspec(
            down,
            across,
            left=left / WIDTH,
            right=1 - right / WIDTH,
            bottom=(self._panels_bottom + bottom) / self._height,
            top=1 - (_TITLE_HEIGHT + top) / self._height,
            wspace=0.12,
            hspace=0.5,
        )
        return [self._plot.figure.add_subplot(grid[number]) for number in range(count)]

    def finish(self, handles: Sequence[Artist]) -> Plot:
        anchor = (0.5, self._stamp_top / self._height)
        self._plot.figure.legend(
            handles, self._keys, loc="lower center", bbox_to_anchor=anchor, ncols=self._key_columns, borderaxespad=0
        )
        return self._plot
