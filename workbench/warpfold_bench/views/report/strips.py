"""A ratio of every case as a dot, in a line for each op, against a rule at 1."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from warpfold_bench.analysis.devices import Pair
from warpfold_bench.analysis.summary import LEVEL, Summary, geometric_means
from warpfold_bench.store import Header
from warpfold_bench.views import formats, palette
from warpfold_bench.views.report.canvas import CHARACTER, Canvas, Plot, clipped, log_ticks

_MOST_LINES, _LINE_HEIGHT, _LONGEST_LABEL = 13, 0.27, 23
_AHEAD, _LEVEL, _BEHIND = palette.SERIES_COLOURS[0], "#8c8c8c", palette.BAD
_MOST_SHARE = 1.5  # a rare case far above the ceiling would squeeze all the others
_GOLDEN = 0.618  # its multiples spread dots evenly, and alike in every report


def speed_ups(summary: Summary, rows: pd.DataFrame) -> Plot | None:
    peers = list(summary.results.peer_times.columns)
    rival = "the fastest of " * (len(peers) > 1) + ", ".join(peers)
    title = f"{_whose(rows)}peed-up over {'the fastest other' if (rows['role'] == 'peer').all() else rival}"
    return _strips("speed-up", title, [summary.results.header], rows, "speed_up")


def shares(summary: Summary, rows: pd.DataFrame) -> Plot | None:
    title = f"{_whose(rows)}hare of the ceiling" + f", up to {_MOST_SHARE:.0%}" * bool(
        rows["share"].max() > _MOST_SHARE
    )
    return _strips("ceiling", title, [summary.results.header], rows, "share")


def device_speeds(pair: Pair, rows: pd.DataFrame) -> Plot | None:
    title = f"{_whose(rows)}peed on {pair.second.name}, over that on {pair.first.name}"
    return _strips("devices", title, [*pair.first.headers, *pair.second.headers], rows, "speed")


def _whose(rows: pd.DataFrame) -> str:
    return f"{formats.short_impl(rows['impl'].iloc[0])}: s" if rows["impl"].nunique() == 1 else "S"


def _lines(rows: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """By the first thing in which the rows differ, the best first. Of too many, those in the middle share a line."""
    names = {
        "impl": lambda impl: formats.short_impl(impl).rpartition(":")[2],
        "op": formats.short_op,
        "dtype": str,
        "place": str,
    }
    by = next((each for each in names if rows[each].nunique() > 1), "op")
    order = list(geometric_means(rows[[column]], rows[by])[column].sort_values(ascending=False).index)
    short = {name: clipped(names[by](name), _LONGEST_LABEL) for name in order}
    labels = short if len(set(short.values())) == len(order) else {name: name for name in order}
    if len(order) > _MOST_LINES:
        middle = order[_MOST_LINES // 2 : -(_MOST_LINES // 2)]
        labels |= dict.fromkeys(middle, f"{len(middle):,} others")
    line_of = rows[by].map(labels)
    lines = {label: rows[line_of == label] for label in dict.fromkeys(labels.values())}
    return lines if by == "impl" or len(lines) == 1 else {f"all {formats.count(len(rows), 'case')}": rows, **lines}


def _strips(name: str, title: str, headers: Sequence[Header], rows: pd.DataFrame, column: str) -> Plot | None:
    is_share = column == "share"
    rows = rows[(rows[column] > 0) | rows["failed"]]
    if rows[column].isna().all():
        return None
    lines = _lines(rows, column)
    failures = [(line["failed"] & line[column].isna()).sum() for line in lines.values()]
    labels = [
        clipped(label, _LONGEST_LABEL) + f" ✗{count}" * bool(count)
        for label, count in zip(lines, failures, strict=True)
    ]
    kinds = {"a case": _AHEAD} if is_share else {"slower": _BEHIND, "within 5%": _LEVEL, "faster": _AHEAD}
    keys: dict[str, Artist] = {kind: Line2D([], [], ls="", marker="o", color=colour) for kind, colour in kinds.items()}
    keys["mean"] = Line2D([], [], ls="", marker="|", ms=11, mew=2, color="black")
    if any(failures):
        keys["✗ wrong or failed"] = Line2D([], [], ls="")
    canvas = Canvas(name, title, headers, 0.35 + _LINE_HEIGHT * max(len(lines), 3), keys)
    axes = canvas.panel(left=0.25 + CHARACTER * max(map(len, labels)), right=0.7, bottom=0.3, top=0)
    write = formats.percent if is_share else formats.times
    for place, (label, line) in enumerate(zip(labels, lines.values(), strict=True)):
        values = line[column].dropna().to_numpy()
        colours = _AHEAD if is_share else np.select([values > LEVEL, values < 1 / LEVEL], [_AHEAD, _BEHIND], _LEVEL)
        spread = ((np.arange(len(values)) * _GOLDEN + 0.5) % 1 - 0.5) * 0.55
        axes.scatter(
            values.clip(max=_MOST_SHARE) if is_share else values,
            place + spread,
            26 if len(rows) < 60 else 12,
            colours,
            alpha=0.7,
            linewidths=0,
        )
        mean = float(np.exp(np.log(values).mean())) if len(values) else np.nan
        axes.plot([mean], [place], marker="|" if len(values) > 1 else "", ms=15, mew=2, color="black")
        weight = "bold" if len(line) == len(rows) else "normal"
        for x, words, side in ((-0.02, label, "right"), (1.02, write(mean), "left")):
            axes.text(x, place, words, transform=axes.get_yaxis_transform(), ha=side, va="center", weight=weight)
    axes.axvline(1, color="black", lw=0.8, zorder=0.9)
    axes.set(ylim=(len(lines) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    low, high = min(rows[column].min(), 1), max(rows[column].max(), 1)
    if is_share:
        axes.set_xlim(0, min(high, _MOST_SHARE) * 1.05)
        axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2.5, 5]), major_formatter=PercentFormatter(1, decimals=0))
    else:
        axes.set(xscale="log", xlim=(min(low / 1.15, 0.48), max(high * 1.15, 2.1)))
        log_ticks(axes.xaxis, "{:,g}×".format, most=6)
    return canvas.plot
