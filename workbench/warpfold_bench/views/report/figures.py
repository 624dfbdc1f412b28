"""The report's figures. A function yields none where the run has nothing to draw."""

import math
from collections.abc import Iterator, Sequence
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from warpfold_bench.analysis.devices import device_means
from warpfold_bench.analysis.grids import aspect_scans, heat_map
from warpfold_bench.analysis.summary import Summary, subject_rows
from warpfold_bench.store import Header
from warpfold_bench.views import formats, palette
from warpfold_bench.views.report.canvas import QUIET, WIDTH, Canvas, Plot, log_ticks, series_style

_MOST_LAYOUTS, _MOST_COLUMNS, _MOST_SCANS, _MOST_HEAT_MAPS = 64, 26, 12, 8
_EXACT = 1e-6  # where a result with no error stands on a logarithmic axis
_SHARE_LABEL = "share of the ceiling"


def run_figures(summary: Summary) -> Iterator[Plot]:
    for draw in (bandwidth, heat_maps, aspect_curves, accuracy):
        yield from draw(summary)


def _series(summary: Summary, rows: pd.DataFrame) -> dict[str, int]:
    """The implementations among `rows`, each with the number that gives it one look in every figure."""
    present = set(rows["impl"])
    return {impl: number for number, impl in enumerate(summary.standings.index) if impl in present}


def _scatter(axes: Axes, x: "pd.Series[float]", y: "pd.Series[float]", number: int, total: int) -> Line2D:
    """Draws one series of `total` dots in all, earlier series on top, and gives its handle for the legend."""
    size = 6 if total < 200 else 4 if total < 2000 else 2.5
    axes.plot(x, y, ls="", ms=size, mew=0, alpha=0.75, zorder=3 - number / 100, **series_style(number))
    return Line2D([], [], ls="", **series_style(number))


def bandwidth(summary: Summary) -> Iterator[Plot]:
    header, rows = summary.results.header, summary.ranked_rows
    rows = rows[rows["counted_us"].notna() & (rows["bytes"] > 0)]
    if rows.empty:
        return
    series = _series(summary, rows)
    ceilings = [kind for kind, points in header.ceilings.items() if points]
    keys = [*map(formats.short_impl, series), *(f"{kind} ceiling" for kind in ceilings)]
    canvas = Canvas("bandwidth", "Bandwidth against size", [header], 4.4, keys)
    (axes,) = canvas.panels()
    handles: list[Artist] = []
    for impl, number in series.items():
        own = rows[rows["impl"] == impl]
        # Many cases share a size; a small shift keeps one implementation's dots from hiding another's.
        sizes = own["bytes"] * 1.03 ** (len(handles) - (len(series) - 1) / 2)
        handles.append(_scatter(axes, sizes, own["gbps"], number, len(rows)))
    span = np.geomspace(rows["bytes"].min() / 2, rows["bytes"].max() * 2, 100)
    for kind in ceilings:
        limits = [size / (header.ceiling_us(size, kind) or math.nan) / 1e3 for size in span]
        handles += axes.plot(span, limits, color="black", lw=1.2, ls="-" if kind == "read" else ":", zorder=4)
    axes.set(xscale="log", yscale="log", xlabel="bytes that the op must move", ylabel="GB/s", xlim=span[[0, -1]])
    log_ticks(axes.xaxis, formats.size, base=2)
    log_ticks(axes.yaxis, "{:,g}".format)
    yield canvas.finish(handles)


def heat_maps(summary: Summary) -> Iterator[Plot]:
    rows = summary.ranked_rows
    for impl in list(_series(summary, rows[rows["share"].notna()]))[:_MOST_HEAT_MAPS]:
        yield _heat_map(summary.results.header, impl, rows[rows["impl"] == impl])


def _heat_map(header: Header, impl: str, rows: pd.DataFrame) -> Plot:
    grid = heat_map(rows, _MOST_LAYOUTS, _MOST_COLUMNS)
    shares, failed = grid.values.to_numpy(), grid.failed.to_numpy()
    down = [_clipped(place, 48) for place in grid.values.index]
    across = [_clipped(f"{formats.short_op(op)} {formats.short_dtype(dtype)}", 30) for op, dtype in grid.columns]
    left, top = 0.3 + 0.075 * max(map(len, down)), 0.2 + 0.05 * max(map(len, across))
    right = max(WIDTH - left - 1.5 * len(across), 0.3 + 0.035 * len(across[-1]))
    steps = [formats.percent(step) for step in palette.SHARE_STEPS]
    keys = [f"under {steps[0]}", *(f"from {step}" for step in steps), "✗ wrong or failed"]
    title = f"{_clipped(formats.short_impl(impl), 30)}: % of the ceiling"
    canvas = Canvas(f"heat-{impl.rpartition(':')[2]}", title, [header], top + 0.24 * len(down) + 0.25, keys)
    (axes,) = canvas.panels(left=left, right=right, top=top, bottom=0.25)
    norm = BoundaryNorm([0, *palette.SHARE_STEPS, 1e9], len(palette.SHARE_COLOURS))
    axes.pcolormesh(shares, cmap=ListedColormap(palette.SHARE_COLOURS), norm=norm, edgecolors="white", lw=1)
    for row, column in np.argwhere(failed | ~np.isnan(shares)):
        share = shares[row, column]
        label, ink = (
            ("", "black") if math.isnan(share) else (formats.heat_label(share), palette.share_colours(share)[0])
        )
        label += "✗" if failed[row, column] else ""
        axes.text(column + 0.5, row + 0.5, label, color=ink, ha="center", va="center_baseline", size=8)
    axes.set_axis_off()  # plain text draws several times faster than tick labels
    axes.invert_yaxis()
    for row, label in enumerate(down):
        axes.text(-0.08, row + 0.5, label, ha="right", va="center_baseline")
    for column, label in enumerate(across):
        axes.text(column + 0.4, -0.2, label, rotation=35, rotation_mode="anchor")
    axes.text(0, len(down) + 0.2, grid.caption, va="top", color=QUIET, size=8)
    return canvas.finish([*(Patch(color=colour) for colour in palette.SHARE_COLOURS), Patch(color="none")])


def _clipped(label: str, length: int) -> str:
    label = formats.one_line(label)
    return label if len(label) <= length else label[: length - 1] + "…"


def aspect_curves(summary: Summary) -> Iterator[Plot]:
    scans = aspect_scans(summary.ranked_rows)
    if not scans:
        return
    deepest = sorted(scans, key=lambda title: subject_rows(scans[title])["share"].min())[:_MOST_SCANS]
    shown = {title: scan for title, scan in scans.items() if title in deepest}
    title = "Aspect ratios" + (
        f": the {len(shown)} deepest dips of {len(scans)} scans" if len(shown) < len(scans) else ""
    )
    series = _series(summary, pd.concat(shown.values()))
    across = min(len(shown), 2 if len(shown) <= 4 else 3)
    height = 2.5 * math.ceil(len(shown) / across) + 0.6
    canvas = Canvas("aspect", title, [summary.results.header], height, list(map(formats.short_impl, series)))
    highest = 1.08 * max(1, *(scan["share"].max() for scan in shown.values()))
    for place, (axes, (name, scan)) in enumerate(
        zip(canvas.panels(len(shown), across, top=0.35), shown.items(), strict=True)
    ):
        axes.axhline(1, color="black", lw=0.8)
        for impl, number in series.items():
            own = scan[scan["impl"] == impl]
            axes.plot(own["row_length"], own["share"], lw=1.3, ms=3.5, zorder=3 - number / 100, **series_style(number))
        axes.set(xscale="log", ylim=(0, highest), title=fill(formats.one_line(name), 130 // across - 5))
        axes.set(xlabel="items in a row", ylabel="" if place % across else _SHARE_LABEL)
        octaves = np.log2(scan["row_length"].clip(lower=1).agg(["min", "max"]).to_numpy())
        ticks = 2.0 ** np.arange(math.ceil(octaves[0]), octaves[1] + 0.01, math.ceil(np.ptp(octaves) / 6) or 1)
        axes.set_xticks(ticks, map(_power_of_two, ticks))
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.tick_params(labelleft=not place % across)
    yield canvas.finish([Line2D([], [], **series_style(number)) for number in series.values()])


def _power_of_two(count: float) -> str:
    return f"{count / 2**20:g}Mi" if count >= 2**20 else f"{count / 2**10:g}Ki" if count >= 2**10 else f"{count:g}"


def accuracy(summary: Summary) -> Iterator[Plot]:
    """Wrong results are drawn too, beyond the bound, though their speed counts for nothing."""
    rows = summary.ranked_rows.dropna(subset=["error_ratio", "ceiling_fraction"])
    if rows.empty:
        return
    series = _series(summary, rows)
    keys = [*map(formats.short_impl, series), "allowed error"]
    canvas = Canvas("accuracy", "Error against speed", [summary.results.header], 4.2, keys)
    (axes,) = canvas.panels()
    handles: list[Artist] = []
    for impl, number in series.items():
        own = rows[rows["impl"] == impl]
        errors = own["error_ratio"].clip(_EXACT, 1 / _EXACT)
        handles.append(_scatter(axes, own["ceiling_fraction"], errors, number, len(rows)))
    handles.append(axes.axhline(1, color="black", lw=1.2))
    highest = 4 * min(max(1, rows["error_ratio"].max()), 1 / _EXACT)
    axes.axhspan(1, highest, color=palette.BAD, alpha=0.08, lw=0)
    axes.set(
        yscale="log", ylim=(_EXACT / 3, highest), xlim=(0, None), xlabel=_SHARE_LABEL, ylabel="error over its bound"
    )
    log_ticks(axes.yaxis, lambda ratio: f"{'≤ ' * (ratio < 2 * _EXACT)}{ratio:g}", most=14)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    yield canvas.finish(handles)


def side_by_side(shared: pd.DataFrame, headers: Sequence[Header]) -> Plot:
    """Of the first contender among the rows that every device timed."""
    impl = subject_rows(shared)["impl"].iloc[0]
    means = device_means(shared[shared["impl"] == impl], "op")
    devices, ops = list(means["device"].unique()), list(means["op"].unique())
    labels = [_clipped(formats.short_op(op), 30) for op in ops]
    title = f"{_clipped(formats.short_impl(impl), 30)} on each device"
    canvas = Canvas("devices", title, headers, 0.8 + len(ops) * (0.12 + 0.13 * len(devices)), devices)
    panels = canvas.panels(2, 2, left=0.35 + 0.075 * max(map(len, labels)))
    thickness = 0.8 / len(devices)
    for axes, (column, label) in zip(panels, {"gbps": "GB/s", "share": _SHARE_LABEL}.items(), strict=True):
        for number, device in enumerate(devices):
            places = np.arange(len(ops)) - 0.4 + thickness * (number + 0.5)
            lengths = means.loc[means["device"] == device, column]
            bars = axes.barh(places, lengths, thickness, color=series_style(number)["color"])
            axes.bar_label(bars, fmt=formats.percent if column == "share" else formats.figure, padding=2, size=7)
        axes.set_yticks(range(len(ops)), labels if axes is panels[0] else [""] * len(ops))
        axes.set(xlabel=f"{label}, geometric mean", ylim=(len(ops) - 0.5, -0.5), xmargin=0.12)
        axes.grid(False, axis="y")
    panels[1].xaxis.set_major_formatter(PercentFormatter(1))
    return canvas.finish([Patch(color=series_style(number)["color"]) for number in range(len(devices))])
