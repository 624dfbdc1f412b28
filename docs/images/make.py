"""Remakes the manual's pictures from real runs.

    python docs/images/make.py results/reference/h100-80gb-hbm3-sm90/20270102-095136-reductions.jsonl

Given two runs, the dashboard is of the first and the figure of the second.
"""

import io
import re
from datetime import datetime
from pathlib import Path

import typer
from rich.console import Console
from rich.terminal_theme import MONOKAI

from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.store import find_runs, read_header, read_run
from warpfold_bench.store.frame import load_runs
from warpfold_bench.views.dashboard import Dashboard
from warpfold_bench.views.report import strips
from warpfold_bench.views.report.canvas import figure_style

FOLDER = Path(__file__).parent
SHARE_DONE = 0.72


def terminal() -> Console:
    return Console(file=io.StringIO(), width=96, height=28, record=True, color_system="truecolor", markup=False)


def draw_dashboard(run: Path) -> None:
    """Replays the first rows. Rows carry no clock, so the time shown is that share of the time until the next run."""
    header, rows = read_run(run)
    done = int(SHARE_DONE * len(rows))
    start = datetime.fromisoformat(header.started).timestamp()
    starts = (datetime.fromisoformat(read_header(each).started).timestamp() for each in find_runs(run.parent))
    seconds = min((later for later in starts if later > start), default=run.stat().st_mtime) - start
    now = 0.0
    dashboard = Dashboard(terminal(), clock=lambda: now)
    dashboard.started(header, len(rows))
    for row in rows[:done]:
        dashboard.row(row)
    now = SHARE_DONE * seconds
    dashboard.case_started(rows[done].case)
    screen = terminal()
    screen.print(dashboard)
    svg = screen.export_svg(title="warpfold sweep", theme=MONOKAI, unique_id="dashboard")
    without_web_fonts = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    (FOLDER / "dashboard.svg").write_text(without_web_fonts, encoding="utf-8")


def draw_figure(run: Path) -> None:
    summary = Summary.of(Results.of(*load_runs(run)))
    with figure_style():
        plot = strips.speed_ups(summary, summary.subjects)
        (FOLDER / "report-figure.png").write_bytes(plot.image("png"))


def main(runs: list[Path]) -> None:
    draw_dashboard(runs[0])
    draw_figure(runs[-1])


if __name__ == "__main__":
    typer.run(main)
