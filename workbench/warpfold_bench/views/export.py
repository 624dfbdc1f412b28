"""Rows as CSV, Parquet, JSON or Markdown."""

import json
from collections.abc import Callable

import pandas as pd

from warpfold_bench.views import formats
from warpfold_bench.views.sheet import Sheet

# A spreadsheet runs a cell that starts with one of these as a formula, even after blanks and inside quotes.
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r\n])"
_MARKDOWN_TEXT = ("device_sku", "op", "dtype", "layout", "impl", "status", "kernel_sku", "reason")
_MARKDOWN_NUMBERS = ("time_us", "gbps", "ceiling_fraction", "error_ratio")


def to_csv(frame: pd.DataFrame) -> bytes:
    """With a byte-order mark, without which Excel misreads every character outside ASCII."""
    safe = frame.copy()
    for name in frame.columns[frame.dtypes == "str"]:
        safe[name] = frame[name].str.replace(_FORMULA_START, r"'\1", regex=True)
    safe["samples_us"] = [json.dumps(samples) for samples in frame["samples_us"]]
    return safe[["run", *frame.columns.drop("run")]].to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def to_parquet(frame: pd.DataFrame) -> bytes:
    return frame.to_parquet(index=False)


def to_json(frame: pd.DataFrame) -> bytes:
    return f"{frame.to_json(orient='records', force_ascii=False, double_precision=15)}\n".encode()


def to_markdown(frame: pd.DataFrame) -> bytes:
    """Only the columns that a reader wants."""
    columns = [*_MARKDOWN_TEXT[:-2], *_MARKDOWN_NUMBERS, *_MARKDOWN_TEXT[-2:]]
    shown = frame[columns].assign(**{name: frame[name].map(formats.figure) for name in _MARKDOWN_NUMBERS})
    sheet = Sheet.of("", [dict(zip(columns, row, strict=True)) for row in shown.to_numpy()], _MARKDOWN_TEXT)
    return f"{sheet.markdown() if sheet else 'No rows.'}\n".encode()


ENCODERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    "csv": to_csv,
    "parquet": to_parquet,
    "json": to_json,
    "md": to_markdown,
}
