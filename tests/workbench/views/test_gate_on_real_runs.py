"""`compare` on times that an H100 gave, with slowdowns planted in them."""

from pathlib import Path

import numpy as np
import pytest
from made_up_runs import warpfold

from warpfold_bench import load
from warpfold_bench.analysis.compare import compare, sides_of_run

H100 = Path(__file__).parents[3] / "results" / "reference" / "h100-80gb-hbm3-sm90"
REDUCTIONS, INDEXING = H100 / "20270102-095136-reductions.jsonl", H100 / "20270102-095526-indexing.jsonl"
LATER_RUNS = [H100 / "20270102-095654-fused.jsonl", H100 / "20270102-100105-reductions.jsonl"]
"""They repeat some cases of REDUCTIONS, with the same kernels."""


def with_samples(rows, samples):
    """The interval keeps its width, as a share of the time."""
    factors = np.array([np.median(each) for each in samples]) / rows["time_us"]
    times = {name: rows[name] * factors for name in ("time_us", "time_low_us", "time_high_us")}
    return rows.assign(samples_us=[list(each) for each in samples], **times)


def scaled(rows, factors):
    return with_samples(
        rows, [factor * np.array(each) for factor, each in zip(factors, rows["samples_us"], strict=True)]
    )


@pytest.fixture(scope="module", params=[REDUCTIONS, INDEXING], ids=["reductions", "indexing"])
def halves(request):
    """Two runs of the same code that share no sample."""
    rows = load(request.param).dropna(subset="time_us").reset_index(drop=True)
    return [with_samples(rows, [each[start::2] for each in rows["samples_us"]]) for start in (0, 1)]


@pytest.fixture(params=["peers", "alone", "within"])
def gate(request, halves):
    """Compares the halves, once warpfold's times in the second are multiplied by the given factors."""
    base, new = (rows if request.param == "peers" else rows[rows["impl"] == "warpfold"] for rows in halves)

    def compared(factors):
        planted = np.ones(len(new))
        planted[new["impl"] == "warpfold"] = factors
        return compare(base, scaled(new, planted), in_turns=request.param == "within")

    compared.labels = new.loc[new["impl"] == "warpfold", "label"].to_numpy()
    return compared


def slower(comparison):
    return set(comparison.cases.loc[comparison.cases["verdict"] == "slower", "label"])


def test_unchanged_code_passes(gate):
    comparison = gate(1.0)
    assert comparison.regressions() == [] and not comparison.is_unsure


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("others", [1.0, 0.3])
def test_ten_percent_fails_whatever_the_other_cases_do(gate, count, others):
    draw = np.random.default_rng(0)
    factors = draw.uniform(others, 1, len(gate.labels))
    planted = draw.choice(len(factors), count, replace=False)
    factors[planted] = 1.1
    assert slower(gate(factors)) == set(gate.labels[planted])


def test_ten_percent_in_every_case_is_found_in_nearly_each(gate):
    comparison = gate(1.1)
    assert "warpfold slower overall" in comparison.regressions()
    assert len(slower(comparison)) >= 0.9 * len(gate.labels)


@pytest.mark.parametrize("later", LATER_RUNS, ids=lambda path: path.stem)
def test_a_real_repeat_passes_and_with_ten_percent_more_it_fails(later):
    first, second = load(REDUCTIONS), load(later)
    for base, new in ((first, second), (second, first)):
        assert compare(base, new).regressions(allow_missing=True) == []
    comparison = compare(first, scaled(second, np.where(second["impl"] == "warpfold", 1.1, 1)))
    assert comparison.count("slower") >= 0.9 * comparison.cases["ratio"].count()


def test_real_differences_between_cases_are_not_taken_for_noise():
    result = warpfold("compare", "jax", "torch", "--within", REDUCTIONS, "--op", "sum", "--dtype", "f32")
    assert result.exit_code == 1 and "451 µs" in result.output.partition("Slower")[2]
    comparison = compare(*sides_of_run(load(REDUCTIONS), "warpfold", "torch"), in_turns=True)
    assert comparison.count("cannot tell") <= 0.05 * 260
