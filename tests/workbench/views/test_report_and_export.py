import csv
import io
import json
import re
import resource
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from made_up_runs import AWKWARD, CPU, ESTIMATED_GPU, ODD_RUNS, OTHER_GPU, case, contest, row, summary, warpfold, write
from markdown_it import MarkdownIt
from matplotlib.text import Text

from warpfold_bench import load
from warpfold_bench.views.report import figures, strips
from warpfold_bench.views.report.canvas import figure_style
from warpfold_bench.views.report.sections import RunSection


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(markup)
        self.text = " ".join("".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        if self.cdata_elem is None:  # not a script or a style
            self.texts.append(data)


def report(folder, *runs_and_flags):
    assert warpfold("report", *runs_and_flags, "--out", folder / "out").exit_code == 0
    markdown = MarkdownIt().enable("table").render((folder / "out/report-summary.md").read_text("utf-8"))
    return Page((folder / "out/report.html").read_text("utf-8")), Page(markdown)


def test_the_report_opens_with_the_answer_and_stands_alone(tmp_path):
    page, markdown = report(tmp_path, write(tmp_path, contest()))
    answer = "warpfold: 1.00× the fastest peer (median 1.25×), 40% of the ceiling."
    assert page.text.index(answer) < page.text.index("warpfold on 1 case") < page.text.index("Most time lost")
    assert answer in markdown.text
    assert all(
        "plain read of as many bytes" in each.text and "on 0 of 2 cases" in each.text for each in (page, markdown)
    )
    assert page.sources and all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert {(tmp_path / "out" / source).read_bytes()[1:4] for source in markdown.sources} == {b"PNG"}
    assert "Faster on 1, within 5% on 0, slower on 1, wrong or failed on 1 of 3 cases." in page.text
    assert "warpfold-kernel" in markdown.text


def test_a_rows_command_names_its_case_and_method(tmp_path):
    viewed = case(view="transposed", values="ties")
    _, markdown = report(tmp_path, write(tmp_path, [row(viewed, "warpfold", None, "error")], seed=7, cache="warm"))
    command = shlex.split(next(text for text in markdown.texts if text.startswith("warpfold sweep")))
    assert viewed.label in warpfold(*command[1:], "--dry-run").output
    assert " ".join(command).endswith("--impl warpfold --device cuda --timer events --cache warm --seed 7")


def test_a_filter_cannot_make_a_run_look_right(tmp_path):
    rows = [row(case(1), "warpfold", None), row(case(2), "warpfold", None, "wrong")]
    for document in report(tmp_path, write(tmp_path, rows), "--status", "ok"):
        assert "Filtered by --status ok: 1 of 2 rows" in document.text and "is right" not in document.text
        assert "outside the filters: warpfold on 1 case" in document.text


def drawn(rows, **fields):
    plots = []
    with figure_style():
        section = RunSection(summary(rows, **fields), lambda more: plots.extend(filter(None, more)) or [])
    return section, {plot.name: " ".join(text.get_text() for text in plot.figure.findobj(Text)) for plot in plots}


def test_an_estimate_says_so_everywhere_and_claims_no_right_result():
    rows = [
        row(case(op="topk", params=f"k={k}", calls=k), "warpfold", 200, "estimated", error_ratio=None, limit="latency")
        for k in (2, 4)
    ]
    section, words = drawn(rows, device=ESTIMATED_GPU, timer="estimate")
    assert "ranked-time" in words and any(name.startswith("parameter-k") for name in words)
    assert all("Estimate: not measured" in each for each in words.values())
    assert section.soundness.text == "An estimate checks no result."
    assert "≈1.20 ms" in words["ranked-time"] and "6 timed calls take ≈1.20 ms in all: 50%" in section.total("warpfold")


def test_the_first_figure_has_each_speed_up_and_marks_our_failure():
    contested = summary(contest())
    with figure_style():
        (axes,) = strips.speed_ups(contested, contested.subjects).figure.axes
    assert [list(dots.get_offsets()[:, 0]) for dots in axes.collections] == [[2, 0.5], [2], [0.5], []]
    assert [text.get_text() for text in axes.texts] == [
        "all 3 cases ✗1",
        "1.00×",
        "sum",
        "2.00×",
        "max",
        "0.50×",
        "mean+var ✗1",
        "–",
    ]


def test_every_figure_says_where_it_is_from():
    rows = [row(case(shape=(2**n, 2 ** (20 - n))), "warpfold", 200 + n) for n in range(5)]
    _, words = drawn([*rows, row(rows[0].case, "numpy", 300)], device=CPU, timer="wall")
    assert {name.partition("-")[0] for name in words} == {"speed", "ceiling", "bandwidth", "heat", "aspect", "accuracy"}
    for each in words.values():
        assert all(part in each for part in ("made-up-cpu", "wall timer", "14.2.0", "CPU run"))


def test_bandwidth_draws_the_ceiling_and_not_our_wrong_result():
    with figure_style():
        ours, *_, ceiling = next(figures.bandwidth(summary(contest()))).figure.axes[0].lines
    assert list(ours.get_ydata()) == pytest.approx([2**28 / 125e3, 2**28 / 500e3])
    assert ceiling.get_ydata()[-1] == pytest.approx(2**28 / 100e3)


def test_devices_stand_side_by_side(tmp_path):
    write(tmp_path, [row(case(), "warpfold", 200)])
    write(tmp_path, [row(case(), "warpfold", 400)], device=OTHER_GPU, started="2026-01-02T00:00:00+00:00")
    page, markdown = report(tmp_path, tmp_path)
    assert re.search(r"warpfold ?1 ?2\.00× ?50% against 25%", page.text)
    assert "made-up-sm90 against other-sm80" in page.text
    assert "report-figures/devices.png" in markdown.sources and len(set(markdown.sources)) == len(markdown.sources)


def test_users_text_stays_text_in_page_markdown_and_figures(tmp_path):
    impl = "_$x^$<i>.py:f"
    rows = [row(case(name=AWKWARD), impl, 200, kernel_sku=AWKWARD), row(case(2), impl, None, "error", reason=AWKWARD)]
    for document in report(tmp_path, write(tmp_path, rows, name=AWKWARD), "--format", "svg"):
        assert document.text.count(AWKWARD) >= 4 and impl in document.text
        assert not document.tags & {"i", "em"}
    images = {path.stem: path.read_text("utf-8") for path in (tmp_path / "out/report-figures").iterdir()}
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in images.values())
    assert "_$x^$&lt;i&gt;.py:f" in images["bandwidth"]


@pytest.mark.parametrize("kind", ODD_RUNS)
def test_odd_runs_get_a_report(tmp_path, kind):
    page, markdown = report(tmp_path, write(tmp_path, ODD_RUNS[kind]))
    for document in (page, markdown):
        assert ("Standings" if ODD_RUNS[kind] else "no rows") in document.text
        assert not re.search(r"\bnan\b", document.text)


def test_out_may_name_the_page(tmp_path):
    warpfold("report", write(tmp_path / "runs", []), "--out", tmp_path / "a.html")
    assert {path.name for path in tmp_path.iterdir()} == {"runs", "a.html", "a-summary.md", "a-figures"}


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("json", pd.read_json)]
)
@pytest.mark.parametrize("rows", [contest(), []], ids=["some", "none"])
def test_exports_read_back(tmp_path, suffix, read, rows):
    path, out = write(tmp_path, rows), tmp_path / "new" / f"rows.{suffix}"
    assert warpfold("export", path, "--out", out).exit_code == 0
    back, loaded = read(out), load(path)
    assert len(back) == len(rows)
    if rows:
        assert set(back) == set(loaded) and list(back["status"]) == list(loaded["status"])
        assert list(back["gbps"]) == pytest.approx(list(loaded["gbps"]), nan_ok=True)


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"])
def test_a_spreadsheet_gets_no_formula_and_json_the_exact_text(tmp_path, formula):
    path = write(tmp_path, [row(case(name=formula), "warpfold", None, "error", reason='µ,"\n=2')])
    (record,) = csv.DictReader(io.StringIO(warpfold("export", path).stdout_bytes.decode("utf-8-sig")))
    assert (record["name"], record["reason"]) == (f"'{formula}", 'µ,"\n=2')
    assert json.loads(warpfold("export", path, "--format", "json").stdout)[0]["name"] == formula


def test_filtered_csv_rows_keep_their_own_samples(tmp_path):
    rows = [row(case(n), "warpfold", 200, samples_us=each) for n, each in enumerate([[1.0], [2.5, 3.0], None], start=1)]
    exported = warpfold("export", write(tmp_path, rows), "--shape", "1024x2..3+1").stdout_bytes
    assert list(pd.read_csv(io.BytesIO(exported))["samples_us"].map(json.loads)) == [[2.5, 3.0], []]


def test_markdown_keeps_a_row_to_one_line(tmp_path):
    path = write(tmp_path, [*contest(), row(case(), "warpfold", None, "error", reason=f"{AWKWARD}\nmore")])
    exported = warpfold("export", path, "--format", "markdown", "--status", "error").stdout
    assert len(exported.splitlines()) == 3
    assert f"{AWKWARD} more" in Page(MarkdownIt().enable("table").render(exported)).text


def test_export_refuses_a_run_file_and_an_unknown_format(tmp_path):
    path = write(tmp_path, contest())
    before = path.read_bytes()
    (tmp_path / "link.csv").symlink_to(path)
    for out in (path, tmp_path / "link.csv", tmp_path / "rows.xlsx"):
        assert warpfold("export", path, "--out", out, *["--format", "csv"] * (out == path)).exit_code == 2
    assert path.read_bytes() == before and not (tmp_path / "rows.xlsx").exists()


@pytest.mark.parametrize(("command", "name"), [("export", "rows.csv"), ("show", "text.txt"), ("report", "page.html")])
def test_a_write_that_fails_leaves_the_earlier_files_standing(tmp_path, command, name):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}

    out = tmp_path / "out" / name
    warpfold(command, write(tmp_path, ODD_RUNS["all failed"]), "--out", out)
    earlier, other_run = files(), write(tmp_path, ODD_RUNS["untimed"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = warpfold(command, other_run, "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 2 and f"{out}: File too large" in result.output
    assert out in earlier and files() == earlier


def test_a_replaced_file_keeps_its_links_and_its_permissions(tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.touch(0o600)
    link.symlink_to(private)
    warpfold("export", write(tmp_path, contest()), "--out", link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600 and b"warpfold" in private.read_bytes()
