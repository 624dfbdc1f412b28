"""The report's curves, scatters and heat maps. A function yields none where the run has nothing to draw."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from warpfold_bench.analysis.grids import Grid, aspect_scans
from warpfold_bench.analysis.parameters import parameter_scans
from warpfold_bench.analysis.ranking import rankings
from warpfold_bench.analysis.summary import Summary, subject_rows
from warpfold_bench.store import Header
from warpfold_bench.views import formats, palette, sheets
from warpfold_bench.views.report.canvas import CHARACTER, QUIET, Canvas, Plot, clipped, log_ticks, series_style

_MOST_SCANS, _MOST_SERIES, _MOST_BARS, _MOST_TICKS = 12, 7, 12, 7
_EXACT = 1e-6  # where a result with no error stands on a logarithmic axis
_SHARE_LABEL = "share of the ceiling"


def _series(summary: Summary, rows: pd.DataFrame) -> dict[str, int]:
    """The implementations among `rows`, each with the number that gives it one look in every figure.

    Of more than can be told apart, the peers and the first contenders.
    """
    standings, present = summary.standings, set(rows["impl"])
    if len(standings) > _MOST_SERIES:
        room = max(_MOST_SERIES - standings["is_peer"].sum(), 1)
        contenders = list(dict.fromkeys([*summary.leaders, *standings.index]))
        standings = standings[standings["is_peer"] | standings.index.isin(contenders[:room])]
    return {impl: number for number, impl in enumerate(standings.index) if impl in present}


def _keys(series: dict[str, int], line: str = "") -> dict[str, Artist]:
    short = len(set(map(formats.short_impl, series))) == len(series)
    return {
        formats.short_impl(impl) if short else impl: Line2D([], [], ls=line, **series_style(number))
        for impl, number in series.items()
    }


def _scatter(axes: Axes, x: "pd.Series[float]", y: "pd.Series[float]", number: int, total: int) -> None:
    """Draws one series of `total` dots in all, earlier series on top."""
    size = 6 if total < 200 else 3.5 if total < 2000 else 2.5
    axes.plot(x, y, ls="", ms=size, mew=0, alpha=0.75, zorder=3 - number / 100, **series_style(number))


def bandwidth(summary: Summary) -> Iterator[Plot]:
    header, rows = summary.results.header, summary.ranked_rows
    rows = rows[rows["counted_us"].notna() & (rows["bytes"] > 0)]
    if rows.empty:
        return
    series = _series(summary, rows)
    ceilings = {kind: "-" if kind == "read" else ":" for kind, points in header.ceilings.items() if points}
    keys = _keys(series) | {f"plain {kind}": Line2D([], [], color="black", ls=line) for kind, line in ceilings.items()}
    canvas = Canvas("bandwidth", "Bandwidth against size", [header], 3.2, keys)
    axes = canvas.panel()
    for place, (impl, number) in enumerate(series.items()):
        own = rows[rows["impl"] == impl]
        # Many cases share a size; a small shift keeps one implementation's dots from hiding another's.
        _scatter(axes, own["bytes"] * 1.05 ** (place - (len(series) - 1) / 2), own["gbps"], number, len(rows))
    span = np.geomspace(rows["bytes"].min() / 2, rows["bytes"].max() * 2, 100)
    for kind, line in ceilings.items():
        limits = [size / (header.ceiling_us(size, kind) or math.nan) / 1e3 for size in span]
        axes.plot(span, limits, color="black", lw=1.2, ls=line, zorder=4)
    axes.set(xscale="log", yscale="log", xlabel="bytes that the op must move", ylabel="GB/s", xlim=span[[0, -1]])
    log_ticks(axes.xaxis, formats.size, base=2, most=5)
    log_ticks(axes.yaxis, "{:,g}".format)
    yield canvas.plot


def heat_map(header: Header, impl: str, grid: Grid) -> Plot:
    """For where the page's own table cannot go, and so as wide as it needs."""
    shares, failed = grid.values.to_numpy(), grid.failed.to_numpy()
    down = [clipped(place, 48) for place in grid.values.index]
    across = [clipped(f"{formats.short_op(op)} {formats.short_dtype(dtype)}", 30) for op, dtype in grid.columns]
    left, top = 0.3 + CHARACTER * max(map(len, down)), 0.2 + 0.05 * max(map(len, across))
    right, steps = 0.3 + 0.06 * max(map(len, across)), formats.share_steps()
    keys: dict[str, Artist] = {
        step: Patch(color=colour) for step, colour in zip(steps, palette.SHARE_COLOURS, strict=True)
    }
    keys["✗ wrong or failed"] = Patch(color="none")
    title, width = f"{formats.short_impl(impl)}: % of the ceiling", max(left + 0.45 * len(across) + right, 6)
    canvas = Canvas(f"heat-{impl.rpartition(':')[2]}", title, [header], top + 0.24 * len(down) + 0.25, keys, width)
    axes = canvas.panel(left=left, right=right, top=top, bottom=0.25)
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
    return canvas.plot


def aspect_curves(summary: Summary) -> tuple[list[Plot], int]:
    """Those with the deepest dips, and how many scans there are."""
    scans = aspect_scans(summary.ranked_rows)
    plots = []
    for title in sorted(scans, key=lambda title: subject_rows(scans[title])["share"].min())[:_MOST_SCANS]:
        scan = scans[title]
        series = _series(summary, scan)
        canvas = Canvas(f"aspect-{title}", title, [summary.results.header], 2.5, _keys(series, "-"))
        axes = canvas.panel()
        axes.axhline(1, color="black", lw=0.8)
        for impl, number in series.items():
            own = scan[scan["impl"] == impl]
            axes.plot(own["row_length"], own["share"], lw=1.3, ms=3.5, zorder=3 - number / 100, **series_style(number))
        axes.set(
            xscale="log", ylim=(0, 1.08 * max(1, scan["share"].max())), xlabel="items in a row", ylabel=_SHARE_LABEL
        )
        log_ticks(axes.xaxis, _power_of_two, base=2)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        plots.append(canvas.plot)
    return plots, len(scans)


def _power_of_two(count: float) -> str:
    return f"{count / 2**20:g}Mi" if count >= 2**20 else f"{count / 2**10:g}Ki" if count >= 2**10 else f"{count:g}"


def parameter_curves(summary: Summary) -> tuple[list[Plot], int]:
    """Those where the parameter matters most, and how many scans there are."""
    scans = parameter_scans(summary.rows)
    plots = []
    for scan in scans[:_MOST_SCANS]:
        curves, levels = dict(list(scan.curves.items())[:_MOST_SERIES]), scan.levels
        numbers = {name: number for number, name in enumerate(curves)}
        keys = _keys(numbers, "-")
        for number, name in enumerate(levels, start=len(curves)):
            keys[formats.short_impl(name)] = Line2D([], [], ls="--", color=series_style(number)["color"])
        some = f" (the fastest {len(curves)} of {len(scan.curves):,})" * (len(curves) < len(scan.curves))
        title = f"Time against {scan.parameter}: {scan.title}{some}"
        canvas = Canvas(f"parameter-{scan.parameter}-{scan.title}", title, [summary.results.header], 2.5, keys)
        axes = canvas.panel(left=0.9)
        for name, times in curves.items():
            axes.plot(times.index, times, lw=1.3, ms=4.5, **series_style(numbers[name]))
        for number, time in enumerate(levels.values(), start=len(curves)):
            axes.axhline(time, ls="--", lw=1.2, color=series_style(number)["color"])
        values = sorted({value for times in curves.values() for value in times.index})
        axes.set(xlabel=scan.parameter, xscale="log" if 0 < 8 * values[0] <= values[-1] else "linear")
        ticks = values[:: math.ceil(len(values) / _MOST_TICKS)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(lambda time, _: formats.duration(time))
        plots.append(canvas.plot)
    return plots, len(scans)


def ranked_time(summary: Summary) -> Iterator[Plot]:
    for ranking in rankings(summary)[:1]:
        ops = ranking.ops.head(_MOST_BARS)
        labels = [clipped(formats.short_op(op), 24) for op in ops.index]
        colours = {"the ceiling's time": palette.SERIES_COLOURS[0], "beyond it": palette.WARNING}
        some = f", the first {len(ops)} of {len(ranking.ops)} ops" * (len(ops) < len(ranking.ops))
        title = f"{formats.short_impl(ranking.impl)}: calls × time{some}"
        keys = {label: Patch(color=colour) for label, colour in colours.items()}
        canvas = Canvas("ranked-time", title, [summary.results.header], 0.2 + 0.27 * max(len(ops), 3), keys)
        axes = canvas.panel(left=0.25 + CHARACTER * max(map(len, labels)), right=0.85, bottom=0.05)
        within, beyond = colours.values()
        bars = axes.barh(range(len(ops)), ops["total_us"], 0.7, color=beyond)
        axes.barh(range(len(ops)), ops[["least_us", "total_us"]].min(axis="columns"), 0.7, color=within)
        about = "≈" * sheets.is_estimate(summary)
        axes.bar_label(bars, [about + formats.duration(time) for time in ops["total_us"]], padding=3)
        axes.set_yticks(range(len(ops)), labels)
        axes.set(xticks=[], ylim=(len(ops) - 0.5, -0.5), xmargin=0)
        axes.grid(False)
        axes.spines["bottom"].set_visible(False)
        yield canvas.plot


def accuracy(summary: Summary) -> Iterator[Plot]:
    """Wrong results are drawn too, beyond the bound, though their speed counts for nothing."""
    rows = summary.ranked_rows.dropna(subset=["error_ratio", "ceiling_fraction"])
    if rows.empty:
        return
    series = _series(summary, rows)
    keys = _keys(series) | {"wrong": Patch(color=palette.BAD, alpha=0.12, lw=0)}
    canvas = Canvas("accuracy", "Error against speed", [summary.results.header], 3.2, keys)
    axes = canvas.panel(left=0.95)
    for impl, number in series.items():
        own = rows[rows["impl"] == impl]
        _scatter(axes, own["ceiling_fraction"], own["error_ratio"].clip(_EXACT, 1 / _EXACT), number, len(rows))
    axes.axhline(1, color="black", lw=1.2)
    highest = 4 * min(max(1, rows["error_ratio"].max()), 1 / _EXACT)
    axes.axhspan(1, highest, color=palette.BAD, alpha=0.12, lw=0)
    axes.set(
        yscale="log", ylim=(_EXACT / 3, highest), xlim=(0, None), xlabel=_SHARE_LABEL, ylabel="error over its bound"
    )
    log_ticks(axes.yaxis, lambda ratio: f"{'≤' * (ratio < 2 * _EXACT)}{ratio:g}", most=14)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    yield canvas.plot
