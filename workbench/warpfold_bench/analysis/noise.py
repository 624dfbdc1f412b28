"""Intervals for a change in time. Everything here is a logarithm of a ratio of times.

Noise is read only from what a change of code cannot have moved: the spread of samples, repeats, and the peers. How the
judged cases differ from each other never widens an interval, so no case can excuse another.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

Values: TypeAlias = "pd.Series[float]"

FALSE_ALARM_RATE = 0.01
"""The chance, were the noise normal, that any interval of a comparison misses its true change."""

LEAST_ERROR = 0.003
"""By this much a time moves even on an idle machine."""
_JITTER_US = {"estimate": 0, "cupti": 0.032}  # one tick of its clock
_OTHER_JITTER_US = 0.1
# Fitted to repeated sweeps on a busy CPU: how much of the samples' spread shows again between runs, and how much of
# a case's noise falls on its whole run, and so does not average out.
_SHARE_OF_SPREAD, _SHARED_NOISE = 0.5, 0.35
_LEAST_PEER_ROWS, _LEAST_CASES = 4, 8
_NORMAL = NormalDist()
SIGMA_A_DEVIATION = 1 / _NORMAL.inv_cdf(0.75)
"""From a median absolute deviation to a standard one."""


def own_error(rows: pd.DataFrame, in_turns: bool) -> Values:
    """How far each timed row's median may lie from the truth, as far as samples show.

    Rows that were sampled `in_turns` suffered the same interference, which leaves their ratio alone. Between runs it
    counts, and a row that happened to be steady is trusted no more than the others of its run.
    """
    interval = np.log(rows["time_high_us"] / rows["time_low_us"].where(rows["time_low_us"] > 0))
    errors = {
        "median": interval / (2 * _NORMAL.inv_cdf(0.975)),
        "jitter": rows["timer"].map(_JITTER_US).astype("float64").fillna(_OTHER_JITTER_US) / rows["time_us"],
    }
    if not in_turns:
        spread = rows["samples_us"].map(_quartile_range).astype("float64") / rows["time_us"]
        errors["spread"] = _SHARE_OF_SPREAD * spread.clip(lower=spread.groupby(rows["run"]).transform("median"))
    return pd.DataFrame(errors).max(axis="columns").clip(lower=LEAST_ERROR)


def _quartile_range(samples: list[float]) -> float:
    ordered, quarter = sorted(samples), len(samples) // 4
    return ordered[-1 - quarter] - ordered[quarter] if ordered else 0.0


@dataclass(frozen=True)
class Noise:
    """What holds for a whole comparison."""

    z: float
    """How many errors an interval reaches to each side."""
    scatter: float = 0.0
    """The error of a change, as the peers show it."""
    drift: float = 0.0
    """How far the machine may have moved all times."""
    shared: float = 0.0
    """The share of a case's error that its mean keeps, however many cases there are."""

    @classmethod
    def of(cls, peers: pd.DataFrame, comparisons: int, in_turns: bool) -> Self:
        """`peers` has the `impl` and `change` of the rows whose code and device are the same on both sides."""
        z = _NORMAL.inv_cdf(1 - FALSE_ALARM_RATE / (2 * max(comparisons, 1)))
        if len(peers) < _LEAST_PEER_ROWS:
            return cls(z, shared=0.0 if in_turns else _SHARED_NOISE)
        deviations = peers["change"] - peers.groupby("impl")["change"].transform("median")
        scatter = SIGMA_A_DEVIATION * float(deviations.abs().median())
        # A busy machine slows the peers unevenly. If all rows move alike and cleanly, something real has slowed them.
        drift = float(np.clip(peers["change"].median(), -z * scatter, z * scatter))
        return cls(z, scatter, drift, shared=len(peers) ** -0.5)  # the drift has an error of its own

    def of_cases(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """`low` and `high` for each row of `pairs`, which has `impl`, `change` and its `error`."""
        return self._interval(pairs["change"], pairs["error"].clip(lower=self.scatter))

    def of_means(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """`change`, `low` and `high` for each implementation, of the mean over its `cases`."""
        by_impl = pairs.assign(variance=pairs["error"].clip(lower=self.scatter) ** 2).groupby("impl", sort=False)
        change, cases = by_impl["change"].mean(), by_impl.size()
        # Enough cases show how much they vary at most, since real changes can only add to that.
        observed = by_impl["change"].var().where(cases >= _LEAST_CASES)
        variance = by_impl["variance"].mean().clip(upper=observed) * (1 / cases + self.shared**2)
        return self._interval(change, (variance**0.5).clip(lower=LEAST_ERROR)).assign(change=change, cases=cases)

    def _interval(self, change: Values, error: Values) -> pd.DataFrame:
        """Covers the change both as measured and with the drift taken out."""
        margin = self.z * error
        return pd.DataFrame({"low": change - max(self.drift, 0) - margin, "high": change - min(self.drift, 0) + margin})
