"""Runs as DataFrames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from warpfold_bench.spec.case import CASE_DEFAULTS, Case
from warpfold_bench.spec.impls import role_of
from warpfold_bench.store.locate import PathLike, resolve_runs
from warpfold_bench.store.runfile import read_records
from warpfold_bench.store.schema import Header, Row

_RESULT_COLUMNS = [item.name for item in fields(Row) if item.name != "case"]
_FLAGS = ["planned", "waits", "repeatable"]
_OPTIONAL_TEXT = ["reason", "kernel_sku", "variant", "stop", "throttle"]
_TEXT = ["impl", "status", "device_sku", *_OPTIONAL_TEXT]
_NUMBERS = [name for name in _RESULT_COLUMNS if name not in (*_FLAGS, *_TEXT, "samples_us")]
_CASE_FILL = {name: "" if not isinstance(default, str | bool) else default for name, default in CASE_DEFAULTS.items()}


@dataclass(frozen=True)
class Run:
    path: Path
    header: Header
    frame: pd.DataFrame


def load(runs: PathLike | Iterable[PathLike] | None = None) -> pd.DataFrame:
    """The rows of a run file, of a folder of them, of several such, or of the latest run.

    Columns are the fields of `Case` and `Row` (shapes and axes as text), and: `key`, `label` and `layout` of the
    case; `role` (ours, user or peer); `gbps`; `ceiling_fraction`; and from the header `run` (the file's path),
    `device_kind`, `timer`, `cache` and `seed`. Missing text is "", a missing number NaN.
    """
    return pd.concat([run.frame for run in load_runs(runs)], ignore_index=True)


def load_runs(runs: PathLike | Iterable[PathLike] | None = None) -> list[Run]:
    """As `load`, but each run apart and with its header."""
    loaded = []
    for path in resolve_runs(runs):
        header, records = read_records(path)
        loaded.append(Run(path, header, _frame(header, records, str(path))))
    return loaded


def to_frame(header: Header, rows: Sequence[Row], run: str = "") -> pd.DataFrame:
    """The DataFrame that `load` would give for these rows."""
    return _frame(header, [row.to_json() for row in rows], run)


def _frame(header: Header, records: list[dict[str, Any]], run: str) -> pd.DataFrame:
    frame = pd.DataFrame(records, columns=[*CASE_DEFAULTS, *_RESULT_COLUMNS], dtype=object)
    frame = frame.fillna({**_CASE_FILL, **dict.fromkeys(_OPTIONAL_TEXT, "")}).astype(
        {
            **dict.fromkeys([*CASE_DEFAULTS, *_TEXT], "str"),
            **dict.fromkeys(_NUMBERS, "float64"),
            **dict.fromkeys(_FLAGS, "boolean"),
            "deterministic": "bool",
        }
    )
    frame["samples_us"] = pd.Series([record.get("samples_us", []) for record in records], dtype=object)
    time = frame["time_us"].where(frame["time_us"] > 0)
    return pd.concat([frame, _case_names(records)], axis="columns").assign(
        role=frame["impl"].map({impl: role_of(impl) for impl in frame["impl"].unique()}).astype("str"),
        gbps=frame["bytes"] / time / 1e3,
        ceiling_fraction=frame["ceiling_us"] / time,
        run=run,
        device_kind=header.device.kind,
        timer=header.timer,
        cache=header.cache,
        seed=header.seed,
    )


def _case_names(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Worked out once a case, not once a row."""
    known: dict[tuple[Any, ...], tuple[str, str, str]] = {}
    names = []
    for record in records:
        identity = tuple(map(record.get, CASE_DEFAULTS))
        if identity not in known:
            case = Case.from_row(record)
            known[identity] = (case.key, case.label, case.layout)
        names.append(known[identity])
    return pd.DataFrame(names, columns=["key", "label", "layout"], dtype="str")
