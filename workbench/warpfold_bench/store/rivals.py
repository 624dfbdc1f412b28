"""Which times count, and which of them each row has to beat."""

import pandas as pd

from warpfold_bench.store.schema import SUCCESSES


def counted_time(frame: pd.DataFrame) -> "pd.Series[float]":
    """The time that a row may be credited with. A peer's wrong result is still the time to beat; ours is nothing."""
    counts = frame["status"].isin(SUCCESSES) | ((frame["status"] == "wrong") & (frame["role"] == "peer"))
    return frame["time_us"].where(counts & (frame["time_us"] > 0))


def with_rivals(frame: pd.DataFrame) -> pd.DataFrame:
    """Adds `rival`, `rival_us` and the `speed_up` over it: the fastest peer or, for a peer, the fastest other."""
    keys, _ = frame["key"].factorize()  # numbers are matched faster than text
    time = counted_time(frame)

    def fastest(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop_duplicates("key").set_index("key").reindex(keys).set_axis(frame.index)

    timed = frame[["impl", "role"]].assign(time=time, key=keys).dropna().sort_values("time")
    first, second = fastest(timed), fastest(timed[timed["key"].duplicated()])
    other = first.where(first["impl"] != frame["impl"], second)
    rival = other.where(frame["role"] == "peer", fastest(timed[timed["role"] == "peer"]))
    return frame.assign(rival=rival["impl"].fillna(""), rival_us=rival["time"], speed_up=rival["time"] / time)
