"""Picking rows, in the spellings that `sweep` takes."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from warpfold_bench.errors import UsageError
from warpfold_bench.spec import spellings
from warpfold_bench.spec.case import Case, has_words
from warpfold_bench.spec.impls import EMULATOR_IMPL, IMPL_GROUPS, IMPLS, REFERENCE_IMPL, VARIANT_PREFIX
from warpfold_bench.spec.keys import tidy
from warpfold_bench.store import FAILURES, STATUSES
from warpfold_bench.workloads import all_ops

Filters = Mapping[str, Sequence[str]]
"""For each key, values of which a row must match one."""


def select(frame: pd.DataFrame, filters: Filters) -> pd.DataFrame:
    for written, values in filters.items():
        key = spellings.parse_name("filter", written, _MATCHERS)
        if values:
            matches = [_MATCHERS[key](frame, key, value) for value in values]
            frame = frame[pd.concat(matches, axis="columns").any(axis="columns")]
    return frame


def _named(frame: pd.DataFrame, key: str, value: str) -> "pd.Series[bool]":
    # A user's file need not exist any more, and may be named without its folders, or by its function alone.
    # A kernel's name also stands for all its variants.
    theirs = frame[key].str.contains(rf"(?:^|[/:]){re.escape(value)}(?:$|@\w+=)")
    if ":" in value or (theirs.any() and value not in (*all_ops(), *IMPLS)):
        return theirs
    (name,) = tidy({key: value}, (key,), "", Path())[key]
    if key == "impl" and name in IMPL_GROUPS:
        return in_group(frame, name)
    return frame[key].isin([name])


def in_group(frame: pd.DataFrame, group: str) -> "pd.Series[bool]":
    is_variant = frame["impl"].str.startswith(VARIANT_PREFIX)
    return {
        "default": frame["impl"].isin(["warpfold", "cupy", "numpy", "torch", REFERENCE_IMPL]),
        "peers": frame["role"] == "peer",
        "interfaces": (frame["role"] == "ours") & ~is_variant & (frame["impl"] != EMULATOR_IMPL),
        "variants": is_variant,
    }[group]


def _status(frame: pd.DataFrame, key: str, value: str) -> "pd.Series[bool]":
    status = spellings.parse_name("status", value, [*STATUSES, "failed"])
    return frame[key].isin(FAILURES if status == "failed" else [status])


def _shape(frame: pd.DataFrame, key: str, value: str) -> "pd.Series[bool]":
    patterns = [shapes.extents for shapes in spellings.parse_shapes(value)]

    def fits(case: Case) -> bool:
        same_rank = (extents for extents in patterns if len(extents) == len(case.shape))
        return any(all(n in allowed for n, allowed in zip(case.shape, each, strict=True)) for each in same_rank)

    return _cases_where(frame, fits)


def _axes(frame: pd.DataFrame, key: str, value: str) -> "pd.Series[bool]":
    axes = spellings.parse_axes(value)
    if axes == "subsets":
        raise UsageError("axes: every case is one of the subsets; name an axis set, all or each")

    def fits(case: Case) -> bool:
        rank = len(case.shape)
        wanted = spellings.axis_sets(axes, rank)
        return any(set(case.axes) == {axis + rank if axis < 0 else axis for axis in each} for each in wanted)

    return _cases_where(frame, fits)


def _words(frame: pd.DataFrame, key: str, value: str) -> "pd.Series[bool]":
    return (frame["name"] + " " + frame["label"]).map(lambda text: has_words(text, value)).astype(bool)


def _cases_where(frame: pd.DataFrame, fits: Callable[[Case], bool]) -> "pd.Series[bool]":
    layouts = frame[["op", "dtype", "shape", "axes"]].drop_duplicates(["shape", "axes"]).to_dict("records")
    fitting = [f"{row['shape']} {row['axes']}" for row in layouts if fits(Case.from_row(row))]
    return (frame["shape"] + " " + frame["axes"]).isin(fitting)


_MATCHERS = {
    "op": _named,
    "dtype": _named,
    "shape": _shape,
    "axes": _axes,
    "view": _named,
    "impl": _named,
    "status": _status,
    "only": _words,
}
