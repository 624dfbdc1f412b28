"""The same cases on several devices."""

from collections.abc import Sequence

import pandas as pd

from warpfold_bench.analysis.results import latest_rows
from warpfold_bench.analysis.summary import Summary, geometric_means
from warpfold_bench.spec.impls import ESTIMATE


def shared_rows(summaries: Sequence[Summary]) -> pd.DataFrame:
    """The rows of what every device timed, with their `device` and their `speed` relative to the first one's.

    A mean over different cases would compare the cases, not the devices.
    """
    by_device: dict[str, list[pd.DataFrame]] = {}
    for summary in summaries:
        header = summary.results.header
        if summary.rows["counted_us"].notna().any() and header.device.kind != ESTIMATE:
            device = header.device.sku + ("" if header.cache == "cold" else f" ({header.cache})")
            by_device.setdefault(device, []).append(summary.ranked_rows.assign(device=device))
    if len(by_device) < 2:
        return pd.DataFrame()
    latest = [latest_rows(pd.concat(frames, ignore_index=True)) for frames in by_device.values()]
    rows = pd.concat(latest, ignore_index=True).dropna(subset="counted_us")
    times = rows.groupby(["key", "impl"])["counted_us"]
    rows["speed"] = times.transform("first") / rows["counted_us"]
    return rows.loc[times.transform("size") == len(by_device), :]


def device_means(shared: pd.DataFrame, by: str) -> pd.DataFrame:
    """Geometric means of `gbps`, `share` and `speed` for each device and each value of a column."""
    means = geometric_means(shared[["gbps", "share", "speed"]], [shared[by], shared["device"]])
    return means.reindex(shared[by].unique(), level=by).reset_index()
