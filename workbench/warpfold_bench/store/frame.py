"""Runs as DataFrames."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.json

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import CASE_DEFAULTS, Names, names_of
from warpfold_bench.spec.impls import role_of, split_params
from warpfold_bench.spec.params import params_of
from warpfold_bench.store.locate import PathLike, resolve_runs
from warpfold_bench.store.rivals import with_rivals
from warpfold_bench.store.runfile import FIELD_FORMS, REQUIRED_FIELDS, json_line, read_lines, read_run
from warpfold_bench.store.schema import Header, Row

_TEXT = ("impl", "status", "device_sku", "reason", "kernel_sku", "variant", "stop", "throttle", "limit")
_TYPES = {
    **dict.fromkeys((*CASE_DEFAULTS, *_TEXT), pa.string()),
    **dict.fromkeys(("deterministic", "planned", "waits", "repeatable"), pa.bool_()),
    "calls": pa.float64(),
    "samples_us": pa.list_(pa.float64()),
}
_COLUMNS = [*CASE_DEFAULTS, *(item.name for item in fields(Row) if item.name != "case")]
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.float64())) for name in _COLUMNS])
_PARSING = pyarrow.json.ParseOptions(explicit_schema=_SCHEMA, unexpected_field_behavior="ignore")
_ESCAPES = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|\\|(ud[89a-f]..))")
"""Of JSON; the group is half a surrogate pair that stands alone."""
_FILL = {
    **dict.fromkeys(_TEXT, ""),
    **{
        name: default if isinstance(default, str | bool) else ""
        for name, default in CASE_DEFAULTS.items()
        if name != "calls"
    },
}


@dataclass(frozen=True)
class Run:
    path: Path
    header: Header
    frame: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Run {self.header.name!r} on {self.header.device.sku}, {len(self.frame):,} rows, {str(self.path)!r}>"


def load(runs: PathLike | Iterable[PathLike] | None = None) -> pd.DataFrame:
    """The rows of a run file, of a folder of them, of several such, or of the latest run.

    Columns are the fields of `Case` and `Row` (shapes and axes as text), and: `key`, `label` and `layout` of the
    case; `role` (ours, user or peer); `gbps`, `gflops`, `ceiling_fraction`; the `rival` in its run, its `rival_us`
    and the `speed_up` over it; and from the header `run` (the file's path), `device_kind`, `timer`, `cache` and
    `seed`. Each parameter is a column too. Missing text is "", a missing number NaN.
    """
    return all_rows(load_runs(runs))


def all_rows(runs: Iterable[Run]) -> pd.DataFrame:
    return pd.concat([run.frame for run in runs], ignore_index=True)


def load_runs(runs: PathLike | Iterable[PathLike] | None = None) -> list[Run]:
    """As `load`, but each run apart and with its header."""
    loaded = []
    for path in resolve_runs(runs):
        header, text = read_lines(path)
        loaded.append(Run(path, header, _frame(header, _table(path, text), str(path))))
    return loaded


def to_frame(header: Header, rows: Sequence[Row], run: str = "") -> pd.DataFrame:
    """The DataFrame that `load` would give for these rows."""
    return _frame(header, _parsed(b"".join(json_line(row.to_json()) for row in rows)), run)


def _parsed(text: bytes) -> Any:
    if not text or text.isspace():
        return _SCHEMA.empty_table()
    # Python keeps a byte that is not UTF-8 as half a surrogate pair, which Arrow refuses.
    text = _ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)
    return pyarrow.json.read_json(pa.BufferReader(text), parse_options=_PARSING)


def _table(path: Path, text: bytes) -> Any:
    try:
        table = _parsed(text)
        if any(table[name].null_count for name in REQUIRED_FIELDS):
            raise ValueError("a row is incomplete")
        for name, form in FIELD_FORMS.items():
            if not all(re.fullmatch(form, str(value)) for value in table[name].drop_null().unique().to_pylist()):
                raise ValueError(f"a row's {name} is misspelt")
    except ValueError as error:
        read_run(path)  # is slower, but can name the line
        raise UsageError(f"{path}: {error}") from None
    return table


def _frame(header: Header, table: Any, run: str) -> pd.DataFrame:
    flat = table.drop_columns("samples_us").to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    frame: pd.DataFrame = flat.fillna(_FILL).astype({"deterministic": "bool"})
    time = frame["time_us"].where(frame["time_us"] > 0)
    frame = frame.assign(
        samples_us=_lists(table["samples_us"].combine_chunks()),
        **_names(frame, table),
        role=frame["impl"].map({impl: role_of(impl) for impl in frame["impl"].unique()}).astype("str"),
        gbps=frame["bytes"] / time / 1e3,
        gflops=frame["flops"] / time / 1e3,
        ceiling_fraction=frame["ceiling_us"] / time,
        run=run.encode(errors="replace").decode(),
        device_kind=header.device.kind,
        timer=header.timer,
        cache=header.cache,
        seed=header.seed,
    )
    frame = with_rivals(frame)
    return frame.join(_params(frame))


def _params(frame: pd.DataFrame) -> pd.DataFrame:
    """A column for each parameter of a case or a kernel. One whose name is taken is `param_NAME`."""
    of_kernels = frame["impl"].map({impl: split_params(impl)[1] for impl in frame["impl"].unique()})
    numbers, texts = (frame["params"].astype(object) + "," + of_kernels.astype(object)).factorize()
    columns = pd.DataFrame([params_of(text) for text in texts]).take(numbers).set_axis(frame.index)
    return columns.rename(columns=lambda name: f"param_{name}" if name in frame.columns else name)


def _lists(column: Any) -> "pd.Series[Any]":
    values, offsets = column.values.to_numpy(zero_copy_only=False).tolist(), column.offsets.to_numpy().tolist()
    return pd.Series([values[start:end] for start, end in itertools.pairwise(offsets)], dtype=object)


def _names(frame: pd.DataFrame, table: Any) -> dict[str, Any]:
    """Worked out once a case, not once a row."""
    present = (name for name in CASE_DEFAULTS if name in REQUIRED_FIELDS or table[name].null_count < len(table))
    given = [name for name in present if name != "calls"]
    numbers = frame.groupby(given, sort=False).ngroup()
    cases = frame.loc[~numbers.duplicated(), given]
    named = [
        names_of({name: value for name, value in zip(given, values, strict=True) if value != _FILL[name]})
        for values in zip(*(cases[name].tolist() for name in given), strict=True)
    ]
    names = pd.DataFrame(named, columns=Names._fields, dtype="str").take(numbers.to_numpy()).reset_index(drop=True)
    return {name: names[name] for name in Names._fields}
