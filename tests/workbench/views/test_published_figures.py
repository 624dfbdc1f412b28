"""The figures of the README and the performance page, computed afresh from the reference runs."""

import re
from pathlib import Path
from statistics import geometric_mean

import pytest

from warpfold_bench import load
from warpfold_bench.views.formats import times

ROOT = Path(__file__).parents[3]
FIGURE = r"\d[\d.]*[×%]|\d+ of \d+|\d[\d.]* (?:µs|ms|s|GB/s)\b"
H100_GBPS = 3350


def run(started):
    (path,) = (ROOT / "results" / "reference").glob(f"*/20270102-{started}-*.jsonl")
    return load(path)


def estimate(name):
    """The cases from 32 MiB on."""
    (path,) = (ROOT / "results" / "reference" / "estimate-h100").glob(f"*-{name}.jsonl")
    return load(path).query("status == 'estimated' and bytes >= 2**25")


def ours(rows):
    return rows[(rows["impl"] == "warpfold") & (rows["status"] != "skipped")]


def some(mask):
    return f"{mask.sum()} of {len(mask)}"


def right(rows):
    return some(ours(rows)["status"] == "ok")


def mean_and_median(ratios):
    return [times(geometric_mean(ratios.dropna())), times(ratios.median())]


def against(rows, *peers):
    """The fastest peer, or each of those named."""
    table = rows.pivot(index="key", columns="impl", values="time_us")
    ratios = [table[peer] / table["warpfold"] for peer in peers] or [ours(rows)["speed_up"]]
    return [figure for each in ratios for figure in mean_and_median(each)]


def ceiling(rows):
    return f"{geometric_mean(ours(rows)['ceiling_fraction']):.0%}"


def worst(rows):
    return times(ours(rows)["speed_up"].min())


def furthest_from_ceiling(rows, count):
    large = ours(rows).query("bytes >= 2**25")
    return [f"{share:.0%}" for share in large["ceiling_fraction"].nsmallest(count)]


def outlook(rows):
    return [ceiling(rows), some(rows["ceiling_fraction"] < 0.7), *furthest_from_ceiling(rows, 1)]


@pytest.fixture(scope="module")
def figures():
    """For each page, in the order in which they stand."""
    reductions, indexing, fused, compiled, random = map(run, ("095136", "095526", "095654", "100105", "100519"))
    drawn_reductions, drawn_indexing = random.query("index_shape == ''"), random.query("index_shape != ''")
    fused_times = ours(fused).pivot(index="name", columns="op", values="time_us")
    five_over_one = fused_times["mean+var+min+max+argmax"] / fused_times["sum"]
    is_flat_add = (indexing["op"] == "scatter_add") & ~indexing["shape"].str.contains("x")
    of_data_sheet = f"{geometric_mean(ours(reductions)['gbps']) / H100_GBPS:.0%}"
    drawn_slowest = furthest_from_ceiling(drawn_reductions, 5)
    on_cpu = [run("133430"), run("133430").query("dtype == 'float32'"), run("191038")]
    segments, drawn = estimate("segments"), estimate("random")
    by_offsets = segments["op"].str.startswith("segment_")
    families = [
        estimate("masked"),
        estimate("normalise"),
        segments[by_offsets],
        segments[~by_offsets],
        estimate("topk"),
    ]
    by_order = [estimate(draw).query(f"draw {test} '{draw}'") for draw in ("sorted", "local") for test in ("==", "!=")]
    estimates = [estimate("reductions"), estimate("indexing"), *by_order, *families, estimate("models"), drawn]
    page = [
        [right(reductions), *against(reductions), *against(reductions, "cupy", "torch", "jax")],
        [right(compiled), *against(compiled)],
        [right(indexing), *against(indexing), *against(indexing, "cupy", "torch", "torch-compile", "jax")],
        *([right(rows), *against(rows)] for rows in (drawn_reductions, drawn_indexing)),
        [ceiling(reductions), some(ours(reductions)["ceiling_fraction"] > 1), of_data_sheet],
        [ceiling(drawn_reductions.query("bytes >= 2**25")), *mean_and_median(five_over_one)],
        [some(is_flat_add[ours(indexing).index]), *against(indexing[~is_flat_add])],
        [some(ours(reductions)["speed_up"] < 1 / 1.05), worst(reductions)],
        [
            *(ceiling(reductions[reductions["name"] == name]) for name in ("rows-decode", "full-medium")),
            worst(compiled),
        ],
        furthest_from_ceiling(reductions, 2),
        [*drawn_slowest[:2], worst(drawn_reductions.query("bytes >= 2**25")), *drawn_slowest[2:]],
        [some(ours(drawn_indexing)["speed_up"].dropna() < 1 / 1.1), worst(drawn_indexing)],
        [times(five_over_one.max())],
        *map(outlook, estimates),
        *([right(rows), *against(rows), worst(rows)] for rows in on_cpu),
    ]
    return {
        "README.md": [
            ceiling(reductions),
            *against(reductions),
            *against(indexing),
            *map(ceiling, families),
            of_data_sheet,
        ],
        "docs/performance.md": [figure for line in page for figure in line],
    }


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_a_page_has_the_figures_of_the_runs_and_no_others(figures, page):
    assert re.findall(FIGURE, (ROOT / page).read_text(encoding="utf-8")) == figures[page]
