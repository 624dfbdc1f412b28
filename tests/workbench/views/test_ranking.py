"""Ranking a program's calls by what they cost in all."""

from made_up_runs import case, contest, row, summary, warpfold, write

from warpfold_bench.analysis.ranking import rankings

OFTEN, SLOW, WRONG = case(64, calls=100), case(128, "max", calls=2), case(256, calls=7)
ROWS = [
    *(row(SLOW, impl, time) for impl, time in {"warpfold": 1000, "torch": 500}.items()),
    *(row(OFTEN, impl, time) for impl, time in {"warpfold": 200, "torch": 600, "cupy": 300}.items()),
    row(WRONG, "warpfold", 1, "wrong"),
    row(WRONG, "torch", 9000),
]


def test_savings_are_weighted_by_calls_over_the_cases_that_both_timed():
    (ranking,) = rankings(summary(ROWS))
    assert ranking.cases[["op", "total_us"]].values.tolist() == [["sum", 20_000], ["max", 2000]]
    assert ranking.savings[["cases", "peer_us", "own_us", "saved_us"]].T.to_dict("list") == {
        "fastest peer": [2, 31_000, 22_000, 9000],
        "torch": [2, 61_000, 22_000, 39_000],
        "cupy": [1, 30_000, 20_000, 10_000],
    }
    assert len(ranking.untimed) == 1


def test_a_run_without_calls_has_no_ranking():
    assert rankings(summary(contest())) == []


def test_show_gives_the_ranking_a_loss_and_what_was_passed_over(tmp_path):
    passed_over = [{"op": "cumsum", "reason": "no workload has it", "calls": 3, "bytes": 2**20}]
    path = write(tmp_path, ROWS, sweep={"coverage": {"calls": 112, "bytes": 2**22, "passed_over": passed_over}})
    shown = " ".join(warpfold("show", path).output.split())
    assert "cumsum 3 1 MiB 25% no workload has it" in shown
    assert "100 200 µs 20.0 ms 91% 50% 10.0 ms cupy" in shown and "−1.00 ms torch" in shown
    assert "torch 2/3 61.0 ms 22.0 ms 39.0 ms 2.77×" in shown
    assert "without 1 case that failed or did not run" in shown
