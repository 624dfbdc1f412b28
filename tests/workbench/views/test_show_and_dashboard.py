import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from made_up_runs import AWKWARD, CPU, ODD_RUNS, case, contest, header, recording_console, row, warpfold, write

from warpfold_bench.views import formats
from warpfold_bench.views.dashboard import Dashboard, PlainLines, make_progress


def grid_of_rows(layouts=20):
    ops = ("sum", "max", "argmax", "argmin", "logsumexp", "count_nonzero", "mean+var")
    cases = [case(n + 1, op, dtype) for n in range(layouts) for op in ops for dtype in ("float32", "bfloat16")]
    times = {"warpfold": 125, "cupy": 1000, "torch": 250, "torch-compile": 250, "jax": 250}
    return [row(each, impl, time) for each in cases for impl, time in times.items()]


def test_show_gives_the_means_and_the_failures(tmp_path):
    shown = warpfold("show", write(tmp_path, contest())).output
    assert re.search(r"^cupy +3/3 +10% +4\.00×", shown, re.MULTILINE)
    assert re.search(r"^cases won +1/3", shown, re.MULTILINE)
    assert re.search(r"max float16 1024x128 axes 1 .* 250 µs wrong +0\.50×", shown)
    assert re.search(r"mean\+var float32 1024x256 axes 0 +wrong +– +– ", shown)
    assert "the reason for wrong" in shown and "the reason for unsupported" in shown


def test_show_ends_with_the_command_for_the_smallest_failure(tmp_path):
    rows = [row(case(n), "mine.py:f", 1, "wrong", bytes=n) for n in (9, 3, 5)] + [row(case(1), "cupy", 1, "wrong")]
    last = warpfold("show", write(tmp_path, rows)).output.splitlines()[-1]
    assert "--shape 1024x3 --axes 1 --impl mine.py:f" in last


def test_a_tuning_run_gives_each_gain_and_the_argument_that_pins_the_best(tmp_path):
    times = {"own": 300, "wide[4]": 200, "near": 299.9, "slow": 600}
    rows = [row(case(), f"warpfold@{name}", time, planned=name == "own") for name, time in times.items()]
    shown = warpfold("show", write(tmp_path, [*rows, row(case(), "warpfold@bad", 50, "wrong", planned=False)])).output
    gains = re.findall(r"^(\S+) +\d+ µs +\d+% +(.+?) *$", shown, re.MULTILINE)
    assert gains == [("wide[4]", "1.50×"), ("near", "within noise"), ("own", "the planner's choice"), ("slow", "0.50×")]
    assert re.search(r"300 µs +200 µs +1\.50× +wide\[4\]", shown) and "6.00×" not in shown


def test_show_writes_a_file_but_never_over_a_run(tmp_path):
    path = write(tmp_path, contest())
    before = path.read_bytes()
    assert warpfold("show", path, "--out", tmp_path / "shown.txt").output == (tmp_path / "shown.txt").read_text("utf-8")
    assert warpfold("show", path, "--out", path).exit_code == 2 and path.read_bytes() == before


def test_filters_keep_the_peers_as_the_yardstick(tmp_path):
    shown = warpfold("show", write(tmp_path, contest()), "--impl", "warpfold", "--dtype", "f16").output
    assert re.search(r"^cupy +2\.00×", shown, re.MULTILINE)
    assert "mean+var" not in shown


def test_a_filter_that_keeps_nothing_or_is_mistyped_says_so(tmp_path):
    path = write(tmp_path, contest())
    assert "No row passes the filters" in warpfold("show", path, "--op", "prod").output
    refused = warpfold("show", path, "--op", "summ")
    assert refused.exit_code == 2 and "did you mean 'sum'" in refused.output


def test_show_defaults_to_the_latest_run_and_marks_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("results"), contest())
    rows = [row(case(), "warpfold", 200, throttle="thermal")]
    write(Path("results"), rows, name="latest", started="2026-02-01T00:00:00+00:00", device=CPU, planned_rows=4)
    shown = warpfold("show").output
    assert shown.startswith("latest on Made-up CPU  CPU run")
    assert "3 rows to go" in shown and "throttled during 1 row (thermal)" in shown


@pytest.mark.parametrize("kind", ODD_RUNS)
def test_odd_runs_are_shown_stored_and_live(tmp_path, kind):
    rows = ODD_RUNS[kind]
    shown = warpfold("show", write(tmp_path, rows))
    assert shown.exit_code == 0 and "nan" not in shown.output
    assert ("Standings" if rows else "no rows") in shown.output
    assert "nan" not in dashboard_frame(rows)


def test_a_large_run_fits_eighty_columns(tmp_path):
    lines = warpfold("show", write(tmp_path, grid_of_rows(40)), columns=80).output.splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) < 72
    assert any(line.split() == ["1024x1", "axes", "1", *["80"] * 14] for line in lines)
    assert any(line.split() == ["torch-compile", "560/560", "40%", "2.00×", "(2.00×)"] for line in lines)


@pytest.mark.parametrize("columns", [60, 160])
def test_headers_are_whole_and_names_have_their_shapes(tmp_path, columns):
    ops = ("count_nonzero", "mean+var+min+max+argmax", "logsumexp", "sum", "scatter_add", "argmax", "argmin")
    rows = [row(case(n, op, name=f"layer-{n}"), "warpfold", 200) for n in range(1, 8) for op in ops]
    shown = warpfold("show", write(tmp_path, [*rows, row(rows[0].case, "cupy", 150)]), columns=columns).output
    heat_map, _, lists = shown.partition("Behind a rival")
    assert set(ops) <= set(heat_map.replace("│", " ").split())
    assert re.search(r"layer-7:?\s+1024x7\s+axes\s+1", heat_map)
    assert "Furthest from the ceiling" in lists and "Most time lost" in lists and "1024x1" in lists


def test_filters_are_stated_with_the_failures_that_they_hide(tmp_path):
    shown = warpfold("show", write(tmp_path, contest()), "--status", "ok").output
    assert "Filtered by --status ok: 6 of 9 rows. That hides 2 failures: 1 of torch, 1 of warpfold." in shown


def test_a_peers_many_failures_do_not_crowd_out_ours(tmp_path):
    path = write(
        tmp_path, [*(row(case(n), "cupy", 200, "wrong") for n in range(1, 30)), row(case(), "warpfold", 1, "wrong")]
    )
    assert re.findall(r"^wrong +(\w+)", warpfold("show", path).output, re.MULTILINE) == ["warpfold", *["cupy"] * 3]
    assert warpfold("show", path, "--all").output.count("the reason for wrong") == 30


def test_users_text_stays_text(tmp_path):
    rows = [row(case(name=AWKWARD), "[red].py:f", None, "error", reason=f"{AWKWARD}\x1b[2J")]
    shown = warpfold("show", write(tmp_path, rows, name=AWKWARD), columns=300).output
    assert shown.count(AWKWARD) == 4 and "[red].py:f" in shown and "\x1b" not in shown


def dashboard_frame(rows, total=None, seconds=60):
    now = [0]
    dashboard = Dashboard(recording_console(), clock=lambda: now[0])
    dashboard.started(header(), total or len(rows))
    for each in rows:
        dashboard.row(each)
    now[0] = seconds
    dashboard.case_started(case(77))
    screen = recording_console()
    screen.print(dashboard)
    dashboard.finished(Path("run.jsonl"))
    return screen.file.getvalue()


def test_the_dashboard_has_everything_on_a_small_terminal():
    frame = dashboard_frame(grid_of_rows()[:1050], total=1400)
    assert len(frame.splitlines()) < 24
    expected = [
        "Made-up GPU",
        "1,050/1,400",
        "0:00:20 left",
        "1024x77",
        "1024x15 axes 1",
        "fastest peer (median",
        "Most time lost",
    ]
    assert [part for part in expected if part not in frame] == []


def test_the_dashboard_prints_failures_at_once_and_starts_no_thread():
    console, threads = recording_console(force_terminal=True), threading.active_count()
    dashboard = Dashboard(console)
    dashboard.started(header(), 9)
    dashboard.row(row(case(), "warpfold", None, "crashed"))
    printed, threads_now = console.file.getvalue(), threading.active_count()
    dashboard.finished(Path("run.jsonl"))
    assert "the reason for crashed" in printed and threads_now == threads


def test_plain_lines_count_on_from_a_resumed_run():
    console, rows = recording_console(), contest()
    progress = PlainLines(console)
    progress.started(header(notes=["a note"]), 9, rows[:3])
    progress.row(rows[3])
    progress.finished(Path("run.jsonl"))
    lines = console.file.getvalue().splitlines()
    assert lines[0] == "a note" and lines[-1] == "Saved to run.jsonl"
    assert lines[2] == "[4/9] ok  warpfold  max float16 1024x128 axes 1  500 µs, 20% of the ceiling"


@pytest.mark.parametrize(
    ("is_terminal", "variables", "expected"),
    [(True, {}, Dashboard), (True, {"CI": "true"}, PlainLines), (False, {"FORCE_COLOR": "1"}, PlainLines)],
)
def test_only_a_watched_terminal_gets_the_dashboard(monkeypatch, is_terminal, variables, expected):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    for name, value in {"CI": "", "TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    assert type(make_progress()) is expected


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_is_respected(tmp_path, monkeypatch, no_color, coloured):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm-256color", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    if not no_color:
        monkeypatch.delenv("NO_COLOR")
    assert bool(re.search(r"[34]8;[25];", warpfold("show", write(tmp_path, contest())).output)) == coloured


@pytest.mark.parametrize(
    ("convert", "value", "expected"),
    [
        (formats.duration, 999.7, "1.00 ms"),
        (formats.duration, 99.96, "100 µs"),
        (formats.duration, 2.5e9, "2,500 s"),
        (formats.size, 2**28, "256 MiB"),
        (formats.size, 1024, "1 KiB"),
        (formats.size, 0, "0 B"),
        (formats.percent, 0.004, "0.4%"),
        (formats.times, 9.999, "10.0×"),
        (formats.error, 0.9998, "<1"),
        (formats.error, 1.02, "1.02"),
        (formats.heat_label, 0.001, "<1"),
    ],
)
def test_numbers_round_into_the_next_unit(convert, value, expected):
    assert convert(value) == expected


def test_without_textual_only_the_explorer_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "textual", None)
    path = write(tmp_path, contest())
    refused = warpfold("explore", path)
    assert refused.exit_code == 2 and "pip install textual" in refused.output
    assert warpfold("show", path).exit_code == 0


def test_a_terminal_without_unicode_is_no_error(tmp_path):
    command = [sys.executable, "-m", "warpfold_bench", "show", write(tmp_path, contest())]
    assert b"125 ?s" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


@pytest.mark.parametrize(
    ("versions", "said"), [({"kernels": "0123abcd"}, "changed: this run measured 0123abcd"), ({}, "may have changed")]
)
def test_figures_of_other_kernels_are_marked_unless_only_peers_are_shown(tmp_path, versions, said):
    path = write(tmp_path, contest(), versions=versions)
    assert said in warpfold("show", path).output
    assert "changed" not in warpfold("show", path, "--impl", "peers").output
    assert "changed" not in warpfold("show", write(tmp_path, contest())).output
