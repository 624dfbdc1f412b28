"""Two sets of runs, case by case: what got slower, faster, wrong or lost."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pandas as pd

from warpfold_bench.analysis import selection
from warpfold_bench.analysis.noise import SIGMA_A_DEVIATION, Noise, own_error
from warpfold_bench.analysis.results import latest_rows
from warpfold_bench.analysis.summary import subject_rows
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.store import FAILURES, SUCCESSES
from warpfold_bench.store.rivals import counted_time

DEFAULT_THRESHOLD = 0.05

SLOWER, FASTER, SAME, UNSURE = "slower", "faster", "same", "cannot tell"
BROKEN, MISSING = "newly failing", "missing"
STILL_BROKEN, MENDED, ADDED, UNTIMED = "still failing", "mended", "added", "right, untimed"
VERDICTS = (BROKEN, MISSING, SLOWER, FASTER, UNSURE, STILL_BROKEN, MENDED, ADDED, SAME, UNTIMED)
"""From the most urgent to the least."""

_IDENTITY = ["key", "impl"]
_ERROR_A_DEVIATION = SIGMA_A_DEVIATION * 1.25  # from a mean's error to a median's


@dataclass(frozen=True)
class Comparison:
    cases: pd.DataFrame
    """A row for each case and implementation under test, the most urgent first.

    It has `label`, `impl`, `verdict`, `base_us`, `new_us`, their `ratio` with its `low` and `high`, and NEW's
    `status` and `reason`.
    """
    means: pd.DataFrame
    """For each implementation: its `cases`, their geometric mean `ratio` with `low` and `high`, and a `verdict`."""
    peer_ratio: float
    """How the peers' times moved, as a geometric mean; NaN without peers."""

    def count(self, verdict: str) -> int:
        return int((self.cases["verdict"] == verdict).sum())

    @property
    def is_unsure(self) -> bool:
        return self.count(UNSURE) > len(self.cases) / 2

    def regressions(self, *, allow_missing: bool = False, strict: bool = False) -> list[str]:
        """Each reason to fail the comparison, in words."""
        gating = [BROKEN, SLOWER, *([] if allow_missing else [MISSING]), *([UNSURE] if strict else [])]
        found = [f"{self.count(verdict):,} {verdict}" for verdict in gating if self.count(verdict)]
        return found + [f"{impl} slower overall" for impl in self.means.index[self.means["verdict"] == SLOWER]]


def compare(
    base: pd.DataFrame,
    new: pd.DataFrame,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    select: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows,
    in_turns: bool = False,
) -> Comparison:
    """Frames are as `load` gives them; several runs on one side are repeats. `select` picks the rows to judge.

    `in_turns` says that the sides are two implementations of one run, as `sides_of_run` gives them.
    """
    for name, frame in {"BASE": base, "NEW": new}.items():
        if len(devices := frame["device_sku"].unique()) > 1:
            raise UsageError(f"{name} has runs of several devices ({', '.join(devices)}); name those of one")
    if (pd.concat([base, new])["device_kind"] == ESTIMATE).nunique() > 1:
        raise UsageError("one side is an estimate and the other is not; compare like with like")
    judged = subject_rows(pd.concat([select(base), select(new)]))
    renamed = _moved_files(base, new)
    new, judged = (frame.assign(impl=frame["impl"].replace(renamed)) for frame in (new, judged))
    judged = judged[judged["status"].isin([*SUCCESSES, *FAILURES])].drop_duplicates(_IDENTITY)
    if judged.empty or base.empty:
        raise UsageError("there is nothing to compare: BASE has no rows, or none that ran passes the filters")

    rows = _side(base, in_turns).add_suffix("_base").join(_side(new, in_turns), how="outer")
    rows["change"] = rows["log_time"] - rows["log_time_base"]
    rows["error"] = np.hypot(rows["error"], rows["error_base"])
    rows = rows.join(judged.set_index(_IDENTITY)[["label"]]).reset_index()
    timed = rows.dropna(subset="change")
    tested = timed[timed["label"].notna()]
    witnesses = timed["label"].isna() & (timed["role"] == "peer") & ~timed["impl"].isin(judged["impl"].unique())
    same_device = set(base["device_sku"]) == set(new["device_sku"])
    noise = Noise.of(timed[witnesses & same_device], len(tested) + tested["impl"].nunique(), in_turns)

    cases = _judged(rows[rows["label"].notna()].join(noise.of_cases(tested)), threshold)
    cases = cases.assign(
        verdict=pd.Categorical(_with_statuses(cases), VERDICTS),
        base_us=np.exp(cases["log_time_base"]),
        new_us=np.exp(cases["log_time"]),
        distance=-cases["change"].abs(),
    ).sort_values(["verdict", "distance"])
    columns = ["label", "impl", "verdict", "base_us", "new_us", "ratio", "low", "high", "status", "reason"]
    return Comparison(
        cases[columns].fillna({"status": "", "reason": ""}),
        _judged(noise.of_means(tested), threshold),
        float(np.exp(timed.loc[witnesses, "change"].mean())),
    )


def sides_of_run(frame: pd.DataFrame, base: str, new: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of two implementations, both under NEW's name, so that they are matched."""
    base, new = (_one_impl(frame, name) for name in (base, new))
    if base == new:
        raise UsageError(f"BASE and NEW are both {base}")
    new_rows = frame[frame["impl"] == new]
    return frame[frame["impl"] == base].assign(impl=new, role=new_rows["role"].iloc[0]), new_rows


def _one_impl(frame: pd.DataFrame, name: str) -> str:
    impls = list(frame["impl"].unique())
    found = [name] if name in impls else list(selection.select(frame, {"impl": [name]})["impl"].unique())
    if len(found) != 1:
        raise UsageError(f"{name} must name one of the run's implementations: {', '.join(impls)}")
    return str(found[0])


def _moved_files(base: pd.DataFrame, new: pd.DataFrame) -> dict[str, str]:
    """NEW's names for a user's kernels that BASE has in another folder, as two checkouts do, each with BASE's name."""
    old, now = set(base["impl"].unique()), set(new["impl"].unique())
    matches = {name: [each for each in old - now if PurePath(each).name == PurePath(name).name] for name in now - old}
    return {
        name: found[0]
        for name, found in matches.items()
        if len(found) == 1 and list(matches.values()).count(found) == 1
    }


def _side(frame: pd.DataFrame, in_turns: bool) -> pd.DataFrame:
    """One row for each case and implementation, with the median `log_time` of its repeats and the `error` of that."""
    frame = frame.reset_index(drop=True).assign(log_time=lambda rows: np.log(counted_time(rows)))
    timed = frame.dropna(subset="log_time").assign(error=lambda rows: own_error(rows, in_turns))
    timed["deviation"] = (timed["log_time"] - timed.groupby(_IDENTITY)["log_time"].transform("median")).abs()
    repeats = timed.groupby(_IDENTITY)
    pooled = repeats[["log_time", "error", "deviation"]].median()
    pooled["error"] = np.fmax(pooled["error"], _ERROR_A_DEVIATION * pooled.pop("deviation")) / np.sqrt(repeats.size())
    side = latest_rows(frame).set_index(_IDENTITY)
    return side[["role", "status", "reason"]].join(pooled[side["log_time"].notna().reindex(pooled.index)])


def _judged(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """From logarithms to ratios, and a verdict on each."""
    ratio, low, high = np.exp(rows["change"]), np.exp(rows["low"]), np.exp(rows["high"])
    limit = 1 + threshold
    conditions = {
        SLOWER: (low > 1) & (ratio > limit),
        FASTER: (high < 1) & (ratio < 1 / limit),
        SAME: (low > 1 / limit) & (high < limit),
        UNSURE: ratio.notna(),
    }
    verdict = np.select(list(conditions.values()), list(conditions), UNTIMED)
    return rows.assign(ratio=ratio, low=low, high=high, verdict=verdict)


def _with_statuses(cases: pd.DataFrame) -> "np.ndarray[tuple[int, ...], np.dtype[np.str_]]":
    """Being wrong or gone outranks any time."""
    was_right, is_right = cases["status_base"].isin(SUCCESSES), cases["status"].isin(SUCCESSES)
    failed, fails = cases["status_base"].isin(FAILURES), cases["status"].isin(FAILURES)
    conditions = {
        STILL_BROKEN: fails & failed,
        BROKEN: fails,
        MISSING: ~is_right,
        MENDED: failed,
        ADDED: ~was_right,
    }
    return np.select(list(conditions.values()), list(conditions), cases["verdict"].to_numpy(str))
