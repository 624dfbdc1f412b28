import random
from dataclasses import replace

import pytest
from made_up_runs import OTHER_GPU, case, contest, row, run, warpfold, write

from warpfold_bench.analysis.compare import compare


def measured(seed, noise=0.003, cases=60, impls=("warpfold", "cupy"), factor=lambda number, impl: 1):
    """The same code on a machine whose medians move by `noise` between runs, which its samples do not betray."""
    draw = random.Random(seed)
    return [
        row(case(number + 1), impl, (100 + number) * factor(number, impl) * draw.lognormvariate(0, noise))
        for number in range(cases)
        for impl in impls
    ]


def compared(base, new, **options):
    return compare(run(base).frame, run(new).frame, **options)


def verdicts(comparison):
    return comparison.cases["verdict"].astype(str).value_counts().to_dict()


def spread_out(each, spread):
    return replace(each, samples_us=[each.time_us * (1 + spread * step) for step in (-1, -0.5, 0, 0.5, 1)])


@pytest.mark.parametrize("noise", [0.003, 0.05])
@pytest.mark.parametrize("shown_by", ["peers", "samples"])
def test_the_same_code_passes(noise, shown_by):
    runs = [measured(seed, noise, 200) for seed in range(6)]
    if shown_by == "samples":
        runs = [[spread_out(each, 2 * noise) for each in rows if each.impl == "warpfold"] for rows in runs]
    assert [compared(base, new).regressions() for base, new in zip(runs[::2], runs[1::2], strict=True)] == [[]] * 3


@pytest.mark.parametrize("cases", [1, 3, 260])
@pytest.mark.parametrize("impls", [("warpfold", "cupy"), ("mine.py:f",)])
def test_one_case_ten_percent_slower_fails(cases, impls):
    def planted(number, impl):
        return 1.1 if number == 0 and impl != "cupy" else 1

    comparison = compared(measured(1, cases=cases, impls=impls), measured(2, cases=cases, impls=impls, factor=planted))
    worst = comparison.cases.iloc[0]
    assert comparison.count("slower") == 1 and comparison.regressions()[0] == "1 slower"
    assert worst["label"] == case(1).label and 1 < worst["low"] < 1.1 < worst["high"]


def test_a_slowdown_of_all_cases_shows_in_the_mean_where_noise_hides_each():
    slowed = measured(2, 0.06, factor=lambda _, impl: 1.1 if impl == "warpfold" else 1)
    comparison = compared(measured(1, 0.06), slowed)
    assert comparison.count("cannot tell") > 50
    assert "warpfold slower overall" in comparison.regressions()


def test_a_clean_slowdown_of_everything_is_no_drift():
    assert verdicts(compared(measured(1), measured(2, factor=lambda *_: 1.1))) == {"slower": 60}


def test_a_busy_machine_that_slows_the_peers_too_is_no_regression():
    assert compared(measured(1, 0.05), measured(2, 0.05, factor=lambda *_: 1.15)).regressions() == []


def test_quiet_runs_are_the_same_and_a_speed_up_is_faster():
    faster = measured(2, factor=lambda number, impl: 0.8 if number < 5 and impl == "warpfold" else 1)
    assert verdicts(compared(measured(1), faster)) == {"same": 55, "faster": 5}


def test_intervals_widen_with_the_number_of_comparisons():
    few, many = (compared(measured(1, 0, n), measured(1, 0, n)).cases.set_index("label") for n in (1, 500))
    assert many.loc[case(1).label, "high"] > few.loc[case(1).label, "high"] > 1


def test_repeats_outvote_one_disturbed_run(tmp_path):
    write(tmp_path / "base", measured(0))
    for seed, factor in enumerate((1, 1, 1.5), start=1):
        last = write(tmp_path / "new", measured(seed, factor=lambda *_, factor=factor: factor))
    assert warpfold("compare", tmp_path / "base", tmp_path / "new").exit_code == 0
    assert warpfold("compare", tmp_path / "base", last).exit_code == 1


@pytest.mark.parametrize(
    ("before", "after", "verdict", "fails"),
    [
        ("ok", "wrong", "newly failing", True),
        ("ok", "timeout", "newly failing", True),
        (None, "crashed", "newly failing", True),
        ("ok", None, "missing", True),
        ("ok", "unsupported", "missing", True),
        ("wrong", "wrong", "still failing", False),
        ("wrong", "ok", "mended", False),
        ("skipped", "ok", "added", False),
    ],
)
def test_a_change_of_status_outranks_a_faster_time(before, after, verdict, fails):
    steady = row(case(1), "warpfold", 200)
    base, new = (
        [steady, *[row(case(2), "warpfold", time, status)] * bool(status)]
        for status, time in ((before, 200), (after, 50))
    )
    comparison = compared(base, new)
    assert verdicts(comparison) == {verdict: 1, "same": 1}
    assert bool(comparison.regressions()) == fails


def test_a_users_kernel_is_matched_across_checkouts():
    base = [row(case(), "../base/mine.py:f", 200)]
    assert verdicts(compared(base, [row(case(), "mine.py:f", 300)])) == {"slower": 1}
    assert verdicts(compared(base, [row(case(), f"{folder}/mine.py:f", 300) for folder in "ab"])) == {
        "missing": 1,
        "added": 2,
    }


def test_untimed_rows_are_compared_for_being_right():
    rows = [row(case(), "warpfold-emulator", None)]
    assert verdicts(compared(rows, rows)) == {"right, untimed": 1}


def test_peers_gate_only_when_named(tmp_path):
    base = write(tmp_path, measured(1))
    new = write(tmp_path, measured(2, factor=lambda _, impl: 1.3 if impl == "cupy" else 1))
    assert warpfold("compare", base, new).exit_code == 0
    assert warpfold("compare", base, new, "--impl", "cupy").exit_code == 1


def test_the_gate_follows_its_flags(tmp_path):
    base = write(tmp_path, measured(1))
    short = write(tmp_path, measured(2, cases=50))
    slower = write(tmp_path, measured(2, factor=lambda _, impl: 1.1 if impl == "warpfold" else 1))
    noisy = write(tmp_path, measured(2, 0.05))
    assert "Regression: 10 missing." in warpfold("compare", base, short).output
    assert warpfold("compare", base, write(tmp_path, [])).exit_code == 1
    for new, flags, statuses in [
        (short, ["--allow-missing"], [1, 0]),
        (slower, ["--threshold", "20%"], [1, 0]),
        (noisy, ["--strict"], [0, 1]),
        (base, ["--threshold", "5"], [0, 2]),
    ]:
        assert [warpfold("compare", base, new, *given).exit_code for given in ([], flags)] == statuses


def test_two_machines_are_compared_as_measured(tmp_path):
    base = write(tmp_path, measured(1))
    new = write(tmp_path, measured(2, 0.05, factor=lambda *_: 0.5), device=OTHER_GPU, timer="cupti")
    result = warpfold("compare", base, new)
    assert result.exit_code == 0
    assert all(part in result.output for part in ("devices differ", "not timed alike", "60 faster"))
    mixed = warpfold("compare", tmp_path, new)
    assert mixed.exit_code == 2 and "several devices" in mixed.output


def test_an_empty_base_cannot_pass(tmp_path):
    result = warpfold("compare", write(tmp_path, []), write(tmp_path, contest()))
    assert result.exit_code == 2 and "nothing to compare" in result.output


def disturbed(impl, factor):
    return [spread_out(row(case(n), impl, 100.0 * n * factor), 0.2) for n in range(1, 9)]


def test_two_kernels_of_one_run_are_told_apart_where_two_runs_cannot_be(tmp_path):
    base, same, slow = disturbed("base/k.py:f", 1), disturbed("same/k.py:f", 1.002), disturbed("k.py:f", 1.1)
    apart = warpfold("compare", write(tmp_path, base), write(tmp_path, same))
    assert apart.exit_code == 0 and "noise could hide one" in apart.output
    together = write(tmp_path, base + same + slow)
    assert "8 same" in warpfold("compare", "base/k.py:f", "same/k.py:f", "--within", together).output
    slowed = warpfold("compare", "base/k.py:f", "k.py:f", "--within", together)
    assert slowed.exit_code == 1 and "Regression: 8 slower" in slowed.output


@pytest.mark.parametrize(
    ("base", "new", "status", "said"),
    [
        ("cupy", "warpfold", 1, "1 newly failing, 2 faster"),
        ("cupy", "pytorch", 1, "1 newly failing, 1 missing, 1 faster"),
        ("peers", "warpfold", 2, "must name one of the run's implementations: warpfold, cupy, torch"),
        ("jax", "warpfold", 2, "must name one"),
        ("cupy", "cupy", 2, "both cupy"),
    ],
)
def test_any_two_implementations_of_a_run_can_be_compared(tmp_path, base, new, status, said):
    result = warpfold("compare", base, new, "--within", write(tmp_path, contest()))
    assert result.exit_code == status and said in result.output


def test_a_run_on_both_sides_is_pointed_out(tmp_path):
    base, new = write(tmp_path, measured(1)), write(tmp_path / "new", measured(2))
    assert f"{new.name} is on both sides" in warpfold("compare", tmp_path, new).output
    assert "both sides" not in warpfold("compare", base, new).output
