"""Rows as CSV, Parquet, JSON or Markdown."""

import codecs
import io
from collections.abc import Callable

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from warpfold_bench.views import formats
from warpfold_bench.views.sheet import markdown_table

# A spreadsheet runs a cell that starts with one of these as a formula, even after blanks and inside quotes.
_FORMULA_START = r"^(?:\s*[=+\-@]|[\t\r\n])"
_MARKDOWN_TEXT = ("device_sku", "op", "dtype", "layout", "impl", "status", "limit", "kernel_sku", "reason")
_MARKDOWN_NUMBERS = ("time_us", "gbps", "ceiling_fraction", "error_ratio")


def to_csv(frame: pd.DataFrame) -> bytes:
    """With a byte-order mark, without which Excel misreads every character outside ASCII."""
    safe = frame.copy()
    for name in (name for name in frame.columns.drop("samples_us") if pd.api.types.is_string_dtype(frame[name].dtype)):
        safe[name] = frame[name].mask(frame[name].str.contains(_FORMULA_START), "'" + frame[name])
    samples = pa.array(frame["samples_us"], pa.list_(pa.float64())).cast(pa.list_(pa.string()))
    safe["samples_us"] = "[" + pyarrow.compute.binary_join(samples, ", ").to_pandas().set_axis(frame.index) + "]"
    written = io.BytesIO()
    # Several times faster than pandas' own writer.
    pyarrow.csv.write_csv(
        pa.Table.from_pandas(safe[["run", *frame.columns.drop("run")]], preserve_index=False), written
    )
    return codecs.BOM_UTF8 + written.getvalue()


def to_parquet(frame: pd.DataFrame) -> bytes:
    return frame.to_parquet(index=False)


def to_json(frame: pd.DataFrame) -> bytes:
    return f"{frame.to_json(orient='records', force_ascii=False, double_precision=15)}\n".encode()


def to_markdown(frame: pd.DataFrame) -> bytes:
    """Only the columns that a reader wants."""
    columns = [*_MARKDOWN_TEXT[:-2], *_MARKDOWN_NUMBERS, *_MARKDOWN_TEXT[-2:]]
    shown = frame[columns].assign(**{name: frame[name].map(formats.figure) for name in _MARKDOWN_NUMBERS})
    shown = shown.loc[:, shown.ne("").any()]
    table = markdown_table(list(shown.columns), _MARKDOWN_TEXT, shown.to_numpy().tolist())
    return f"{table if len(shown) else 'No rows.'}\n".encode()


ENCODERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    "csv": to_csv,
    "parquet": to_parquet,
    "json": to_json,
    "md": to_markdown,
}
