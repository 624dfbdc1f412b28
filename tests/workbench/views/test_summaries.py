import math

import pytest
from made_up_runs import ESTIMATED_GPU, OTHER_GPU, QUERIES, case, contest, row, run, searchable, summary

from warpfold_bench.analysis.devices import device_pairs
from warpfold_bench.analysis.grids import aspect_scans, heat_map, pivot
from warpfold_bench.analysis.parameters import parameter_scans
from warpfold_bench.analysis.results import group_runs
from warpfold_bench.analysis.search import Index
from warpfold_bench.analysis.selection import select
from warpfold_bench.errors import UsageError


def test_means_are_geometric_and_leave_out_our_wrong_result():
    contested = summary(contest())
    assert contested.speedups.loc["warpfold"].to_dict() == pytest.approx({"cupy": 4, "torch": 1, "fastest peer": 1})
    assert contested.standings.loc["warpfold", "share"] == pytest.approx(0.4)


def test_our_wrong_result_is_a_contest_lost():
    ours = summary(contest()).standings.loc["warpfold"]
    assert (ours["wins"], ours["contests"], ours["failed"]) == (1, 3, 1)


def test_a_peers_wrong_result_is_flagged_and_still_the_time_to_beat():
    contested = summary(contest())
    (worst,) = contested.worst(1).to_dict("records")
    assert (worst["op"], worst["rival"], worst["speed_up"]) == ("max", "torch", 0.5)
    assert list(contested.failures["impl"]) == ["warpfold", "torch"]


def test_a_users_kernel_is_a_contender_and_no_yardstick():
    rows = [row(case(), "warpfold", 200), row(case(), "mine.py:f", 100), row(case(), "cupy", 400)]
    assert summary(rows).speedups["cupy"].to_dict() == pytest.approx({"warpfold": 2, "mine.py:f": 4, "cupy": 1})
    assert summary([row(case(), "mine.py:f", 1, "wrong"), rows[2]]).standings.loc["mine.py:f", "wins"] == 0


def test_the_worst_are_ranked_by_time_lost_not_by_ratio():
    rows = [row(case(1), "warpfold", 10, ceiling_us=1.0), row(case(2), "warpfold", 150), row(case(3), "warpfold", 90)]
    assert list(summary(rows).worst(5)["lost_us"]) == [50, 9]


def test_without_contenders_the_peers_are_the_subject():
    assert list(summary([row(case(), "cupy", 900), row(case(), "torch", 200)]).worst(1)["impl"]) == ["cupy"]


def test_a_peer_is_set_against_the_fastest_other_and_never_itself():
    rows = summary(contest()).rows.query("role == 'peer' and counted_us > 0")
    assert list(rows["rival"]) == ["warpfold", "warpfold", "torch", "warpfold", ""]
    assert list(rows["speed_up"][:4]) == [0.125, 0.5, 0.25, 2]


def test_data_files_are_named_without_the_folder_that_they_share():
    rows = [row(case(values=f"/data/net/layer{n}/x.npy"), "warpfold", 200) for n in (1, 2)]
    assert list(summary(rows).rows["place"]) == ["1024x1024 axes 1 layer1/x.npy", "1024x1024 axes 1 layer2/x.npy"]
    assert list(summary(rows[:1]).rows["place"]) == ["1024x1024 axes 1 x.npy"]


def test_tuning_picks_the_fastest_right_candidate():
    tuned = summary(
        [
            row(case(), "warpfold@a", 300, planned=True),
            row(case(), "warpfold@b", 200, planned=False),
            row(case(), "warpfold@c", 100, "wrong", planned=False),
        ]
    )
    assert tuned.tuning[["impl", "gain", "is_clear"]].to_numpy().tolist() == [["warpfold@b", 1.5, True]]
    assert list(tuned.standings.index) == ["warpfold-plan"]


def test_only_comparable_runs_are_pooled_and_a_flaky_failure_stays():
    flaky = run([row(case(1), "warpfold", 200, "wrong"), row(case(2), "warpfold", 200)])
    later = run([row(case(n), "warpfold", 300) for n in (1, 2)], started="2026-01-02T00:00:00+00:00")
    others = [run([], timer="cupti"), run([], device=OTHER_GPU), run([], commit="abc")]
    pooled, *apart = group_runs([later, flaky, *others])
    assert pooled.frame[["status", "time_us"]].to_numpy().tolist() == [["wrong", 200], ["ok", 300]]
    assert len(apart) == 3


def test_devices_are_compared_on_equal_shapes_and_never_with_an_estimate():
    first = summary([row(case(1), "warpfold", 200), row(case(2, name="large"), "warpfold", 9000)])
    second = summary([row(case(1), "warpfold", 400), row(case(3, name="large"), "warpfold", 9)], device=OTHER_GPU)
    estimate = summary([row(case(1), "warpfold", 100, "estimated")], device=ESTIMATED_GPU)
    (pair,) = device_pairs([first, estimate, second])
    assert pair.means.loc["warpfold"].to_dict() == pytest.approx(
        {"speed": 2, "first_share": 0.25, "share": 0.5, "cases": 1}
    )
    assert pair.unequal == 1


def test_a_parameter_is_scanned_with_all_else_fixed():
    rows = [
        row(case(), f"k.py:f@block={n},wide={wide}", n * (2 if wide == "true" else 1))
        for n in (128, 64)
        for wide in ("true", "false")
    ]
    rows += [row(case(), "k.py:f@block=32,wide=true", 1, "wrong"), row(case(), "cupy", 90)]
    rows += [row(case(op="topk", params=f"k={k}"), "warpfold", 100 * k) for k in (3, 30)]
    of_op, of_kernel = parameter_scans(summary(rows).rows)
    assert (of_op.parameter, of_op.curves["warpfold"].to_dict(), of_op.levels) == ("k", {3: 300, 30: 3000}, {})
    assert [(name, list(times.items())) for name, times in of_kernel.curves.items()] == [
        ("k.py:f@wide=false", [(64, 64), (128, 128)]),
        ("k.py:f@wide=true", [(64, 128), (128, 256)]),
    ]
    assert of_kernel.levels == {"cupy": 90}


def test_a_name_stands_for_a_layout_only_if_it_tells_cases_apart():
    rows = [row(case(n, name=name), "warpfold", 200) for n, name in ((1, "one"), (2, "range"), (3, "range"))]
    assert list(summary(rows).rows["place"]) == ["one", "1024x2 axes 1", "1024x3 axes 1"]


def test_a_crowded_heat_map_keeps_the_worst():
    dtypes = ("float16", "float32", "float64")
    rows = [row(case(n, dtype=dtype), "warpfold", 200) for n in range(1, 9) for dtype in dtypes]
    rows[7], rows[15] = row(rows[7].case, "warpfold", 1000), row(rows[15].case, "warpfold", 1, "wrong")
    grid = heat_map(summary(rows).rows, most_rows=2, most_columns=2)
    assert list(grid.values.index) == ["1024x3 axes 1", "1024x6 axes 1"]
    assert grid.values.iloc[0, 0] == 0.1
    assert math.isnan(grid.values.iloc[1, 0]) and grid.failed.iloc[1, 0]
    assert grid.caption == "worst dtype, worst 2 of 8 layouts"


def test_a_peers_wrong_cell_keeps_its_share_and_is_marked():
    grid = heat_map(summary([row(case(), "cupy", 200, "wrong")]).rows, most_rows=2, most_columns=2)
    assert (grid.values.iloc[0, 0], grid.failed.iloc[0, 0]) == (0.5, True)


def test_unrelated_layouts_are_pooled_by_size():
    rows = [row(case(n), "warpfold", 100 * n, bytes=2**n) for n in range(10, 30)]
    grid = heat_map(summary(rows).rows, most_rows=8, most_columns=8)
    assert len(grid.values) == 5
    assert grid.values.loc["1 to 16 MiB"].item() == pytest.approx(1 / 23)


def test_layouts_of_one_size_are_not_pooled_into_one_cell():
    rows = [row(case(n), "warpfold", 100 * n) for n in range(10, 30)]
    assert heat_map(summary(rows).rows, most_rows=8, most_columns=8).caption == "worst 8 of 20 layouts"


def test_a_live_heat_map_follows_the_cells_that_are_filling_in():
    rows = [row(case(n, op), "warpfold", 200) for op, count in (("sum", 9), ("var", 4)) for n in range(1, count + 1)]
    grid = heat_map(summary(rows).rows, most_rows=2, most_columns=8, latest=True)
    assert list(grid.values.index) == ["1024x3 axes 1", "1024x4 axes 1"]


def test_pivot_agrees_with_the_standings():
    contested = summary(contest())
    grid = pivot(contested.rows, "view", "impl", "share")
    assert grid.values.loc["contiguous"].to_dict() == pytest.approx(contested.standings["share"].to_dict())
    assert grid.failed.loc["contiguous"].to_dict() == {"warpfold": True, "cupy": False, "torch": True}


def test_aspect_scans_hold_the_item_count_fixed():
    scan = [row(case(shape=(rows, 10**6 // rows)), "warpfold", 200) for rows in (1, 32, 1024, 4096)]
    growing = [row(case(2**n, "max"), "warpfold", 200) for n in range(8)]
    (found,) = aspect_scans(summary(scan + growing).rows).values()
    assert list(found["row_length"]) == [244, 976, 31250, 10**6]


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({"dtype": ["half"]}, 3),
        ({"op": ["amax", "Mean+Var"], "impl": ["pytorch"]}, 2),
        ({"shape": ["[1024, 64]"]}, 3),
        ({"shape": ["1024x128..4096"]}, 6),
        ({"axes": ["-1"]}, 6),
        ({"axes": ["all"]}, 0),
        ({"status": ["failed"]}, 2),
        ({"impl": ["peers"]}, 6),
        ({"impl": ["interfaces"]}, 3),
        ({"impl": ["default"]}, 9),
        ({"only": ["max float16"]}, 3),
        ({"op": ["prod"], "shape": ["4"], "only": ["x"]}, 0),
    ],
)
def test_filters_take_the_spellings_of_sweep(filters, count):
    assert len(select(summary(contest()).rows, filters)) == count


def test_a_users_file_is_matched_without_its_folder_or_its_presence():
    rows = summary([row(case(), "gone/mine.py:f", 200), row(case(), "gone/not_mine.py:f", 200)]).rows
    assert list(select(rows, {"impl": ["mine.py:f"]})["impl"]) == ["gone/mine.py:f"]
    assert len(select(rows, {"impl": ["f"]})) == 2


@pytest.mark.parametrize(("query", "kept"), QUERIES.items())
def test_the_filter_box(query, kept):
    index = Index.of(summary(searchable()).rows)
    if isinstance(kept, str):
        with pytest.raises(UsageError, match=kept):
            index.search(query)
    else:
        assert list(index.search(query).index) == kept


def test_each_kind_of_worst_case_has_its_own_order():
    rows = [row(case(1), "warpfold", 10, ceiling_us=1.0), row(case(2), "warpfold", 150), row(case(3), "warpfold", 90)]
    found = summary([*rows, row(case(2), "cupy", 140), row(case(3), "cupy", 60)])
    orders = {by: list(found.worst(5, by).index) for by in ("share", "speed_up", "lost_us")}
    assert orders == {"share": [0, 1], "speed_up": [2, 1], "lost_us": [1, 2, 0]}


def test_a_kernels_variants_do_not_crowd_out_the_other_contenders():
    times = {"warpfold": 300, "warpfold-out": 100, "k.py:f@n=1": 400, "k.py:f@n=2": 200, "cupy": 50}
    assert summary([row(case(), *each) for each in times.items()]).leaders == ["k.py:f@n=2", "warpfold", "warpfold-out"]


def test_the_worst_failure_comes_first():
    rows = [row(case(n), "cupy", 200, "wrong", error_ratio=error) for n, error in enumerate([2, 900, None])]
    assert list(summary([*rows, row(case(), "warpfold", 200, "wrong")]).failures.index) == [3, 2, 1, 0]
