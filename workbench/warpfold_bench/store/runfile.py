"""A run on disk: JSON Lines, a header and then a row for each case and implementation."""

import fcntl
import itertools
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.params import PARAMS_FORM
from warpfold_bench.store.schema import FORMAT_NAME, FORMAT_VERSION, STATUSES, Header, Row

REQUIRED_FIELDS = ("op", "dtype", "shape", "axes", "impl", "status", "device_sku")
FIELD_FORMS = {
    **dict.fromkeys(("shape", "target", "index_shape"), r"scalar|\d+(?:x\d+)*"),
    "axes": r"none|\d+(?:,\d+)*",
    "params": PARAMS_FORM,
    "calls": r"\d+(?:\.0)?",
    "status": "|".join(STATUSES),
}


class RunWriter:
    """Appends rows, unbuffered, and holds a lock so that no other sweep can."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(f"another sweep is writing {path}") from None

    @classmethod
    def create(cls, directory: Path, header: Header) -> Self:
        folder = directory / header.device.sku
        folder.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"[^\w.-]+", "-", header.name)[:80]
        stem = f"{datetime.fromisoformat(header.started):%Y%m%d-%H%M%S}-{name}"
        for attempt in itertools.count(1):
            path = folder / (f"{stem}.jsonl" if attempt == 1 else f"{stem}-{attempt}.jsonl")
            try:
                writer = cls(path, path.open("xb", buffering=0))
                break
            except FileExistsError:
                continue
        try:
            writer._append(header.to_json())
        except BaseException:
            writer.close()
            path.unlink()
            raise
        return writer

    @classmethod
    def reopen(cls, path: Path) -> Self:
        """Goes on after the last whole row."""
        file = path.open("r+b", buffering=0)
        writer = cls(path, file)
        end = len(_whole_lines(file.read()))
        file.truncate(file.seek(end - 1))
        file.write(b"\n")
        return writer

    def write(self, row: Row) -> None:
        self._append(row.to_json())

    def close(self) -> None:
        self._file.close()

    def _append(self, record: dict[str, Any]) -> None:
        line = json_line(record)
        while line:  # a disk that is filling up takes part of a line before it refuses
            line = line[self._file.write(line) :]


def json_line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def is_run(path: Path) -> bool:
    """By the format's name, so that a damaged run is reported. A file that ends inside its header never had a row."""
    with path.open("rb") as file:
        return f'"{FORMAT_NAME}"'.encode() in _whole_lines(file.readline())


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        return _header(path, file.readline())


def read_lines(path: Path) -> tuple[Header, bytes]:
    """The header, and the text of the rows. A last line that a crash cut short is left out."""
    with path.open("rb") as file:
        return _header(path, file.readline()), _whole_lines(file.read())


def read_run(path: Path) -> tuple[Header, list[Row]]:
    header, text = read_lines(path)
    rows = []
    for number, line in enumerate(text.splitlines(), start=2):
        if (record := _parse(line)) is not None and _is_row(record):
            rows.append(Row.from_json(record))
        elif line.strip():
            raise UsageError(f"{path}, line {number}: not a result row; mend or delete that line")
    return header, rows


def _is_row(record: dict[str, Any]) -> bool:
    spelt = (re.fullmatch(form, str(record[name])) for name, form in FIELD_FORMS.items() if name in record)
    return record.keys() >= set(REQUIRED_FIELDS) and all(spelt)


def _whole_lines(text: bytes) -> bytes:
    end = text.rfind(b"\n") + 1
    return text[:end] if _parse(text[end:]) is None else text + b"\n"


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _header(path: Path, line: bytes) -> Header:
    record = _parse(line)
    if record is None or record.get("format") != FORMAT_NAME:
        raise UsageError(f"{path} is not a warpfold run: its first line is no whole run header")
    if record.get("version") not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format version {record.get('version')}, and this warpfold reads up to {FORMAT_VERSION}; "
            "upgrade warpfold to read it"
        )
    try:
        return Header.from_json(record)
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path}: the run header is incomplete ({error})") from None
