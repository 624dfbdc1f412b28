"""Intervals for the change in time between two runs. Everything here is a logarithm of a ratio of times.

A run's samples say how well it knows its own median, not how far the next run's will lie from it. That is learnt
from the two runs themselves: above all from the peers, whose code has not changed.
"""

from statistics import NormalDist
from typing import TypeAlias

import numpy as np
import pandas as pd

Values: TypeAlias = "pd.Series[float]"

FALSE_ALARM_RATE = 0.01
"""The chance, were the noise normal, that any interval of a comparison misses its true change."""

# What two runs differ by even on an idle machine: a share of the time, and a timer's jitter.
_LEAST_NOISE, _JITTER_US = 0.003, 0.1
_SHARE_OF_EXCESS = 1 / 3
_LEAST_ROWS = 4
_NORMAL = NormalDist()


def own_error(rows: pd.DataFrame, in_turns: bool) -> Values:
    """How far each row's median may lie from the truth, as far as its own samples show.

    Rows that were sampled `in_turns` suffered the same interference, which leaves their ratio alone.
    """
    interval = np.log(rows["time_high_us"] / rows["time_low_us"].where(rows["time_low_us"] > 0)).fillna(0)
    # Interference only adds time: a median far above the best sample was disturbed, however narrow its interval.
    best = np.array([min(each, default=0.0) for each in rows["samples_us"]])
    excess = np.log(rows["time_us"] / np.where((best > 0) & (not in_turns), best, np.nan))
    sampling = np.fmax(interval / (2 * _NORMAL.inv_cdf(0.975)), _SHARE_OF_EXCESS * excess)
    error: Values = (sampling**2 + _LEAST_NOISE**2 + (_JITTER_US / rows["time_us"]) ** 2) ** 0.5
    return error


def _spread(values: Values, quantile: float) -> float:
    """The standard deviation of a normal distribution whose magnitudes have this quantile where `values` do."""
    if len(values) < _LEAST_ROWS:
        return 0.0
    return float(values.abs().quantile(quantile)) / _NORMAL.inv_cdf((1 + quantile) / 2)


class Noise:
    """`pairs` has `key`, `impl`, `change` and its `error`; `witnesses` marks the rows whose code is unchanged."""

    def __init__(self, pairs: pd.DataFrame, witnesses: "pd.Series[bool]", comparisons: int, same_device: bool) -> None:
        self._z = _NORMAL.inv_cdf(1 - FALSE_ALARM_RATE / (2 * max(comparisons, 1)))
        self._peers = pairs[witnesses & same_device]
        # Peers can show how heavy the tails are. Among rows that may have changed, only the bulk is noise.
        sample, quantile = (self._peers, 0.9) if len(self._peers) >= _LEAST_ROWS else (pairs, 0.5)
        sample = sample if same_device else sample.iloc[:0]
        scatter = sample["change"] - sample.groupby("impl")["change"].transform("median")
        self._scatter = _spread(scatter, quantile)
        self._inflation = max(1.0, _spread(scatter / sample["error"], quantile))

    def of_cases(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """`low` and `high` for each row."""
        drift = pairs["key"].map(self._peers.groupby("key")["change"].median()).astype("float64").fillna(0)
        error = self._inflation * pairs["error"]
        return self._interval(pairs["change"], error, self._believed(drift, error))

    def of_means(self, pairs: pd.DataFrame, in_turns: bool) -> pd.DataFrame:
        """`change`, `low` and `high` for each implementation, of the mean over its cases."""
        by_impl = pairs.assign(variance=(self._inflation * pairs["error"]) ** 2).groupby("impl", sort=False)
        change, cases = by_impl["change"].mean(), by_impl.size()
        # Noise that falls on a whole run does not average out; it goes with the noise from case to case.
        shared = _LEAST_NOISE**2 * 2 + (self._scatter / 2) ** 2 * (len(self._peers) < _LEAST_ROWS and not in_turns)
        # Enough cases show their own variance, which real changes can only raise.
        observed = by_impl["change"].var().where(cases >= 2 * _LEAST_ROWS)
        error = (by_impl["variance"].mean().clip(upper=observed) / cases + shared) ** 0.5
        drift = pd.Series(self._peers["change"].mean(), index=change.index).fillna(0)
        return self._interval(change, error, self._believed(drift, by_impl["variance"].mean() ** 0.5)).assign(
            change=change, cases=cases
        )

    def _believed(self, drift: Values, error: Values) -> Values:
        """The peers' drift excuses a row only as far as both the machine and that row show themselves unsteady.

        If all rows move alike and cleanly, something real has slowed them all.
        """
        limit = self._z * error.clip(upper=self._scatter)
        return drift.clip(-limit, limit)

    def _interval(self, change: Values, error: Values, drift: Values) -> pd.DataFrame:
        """Covers the change both as measured and with the drift taken out."""
        margin = self._z * error
        return pd.DataFrame(
            {"low": change - drift.clip(lower=0) - margin, "high": change - drift.clip(upper=0) + margin}
        )
