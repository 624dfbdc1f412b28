"""A run on disk: JSON Lines, a header and then a row for each case and implementation."""

import fcntl
import itertools
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from warpfold_bench.errors import UsageError
from warpfold_bench.store.schema import FORMAT_NAME, FORMAT_VERSION, Header, Row

_REQUIRED = frozenset(("op", "dtype", "shape", "axes", "impl", "status"))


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
        writer._append(header.to_json())
        return writer

    @classmethod
    def reopen(cls, path: Path) -> Self:
        """Goes on after the last whole row."""
        file = path.open("r+b", buffering=0)
        writer = cls(path, file)
        whole, _, tail = file.read().rpartition(b"\n")
        if _parse(tail) is not None:
            file.write(b"\n")
        else:
            file.truncate(file.seek(len(whole) + 1))
        return writer

    def write(self, row: Row) -> None:
        self._append(row.to_json())

    def close(self) -> None:
        self._file.close()

    def _append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        while line:  # a disk that is filling up takes part of a line before it refuses
            line = line[self._file.write(line) :]


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        return _header(path, file.readline())


def read_records(path: Path) -> tuple[Header, list[dict[str, Any]]]:
    """The header and the rows' JSON. A last line that a crash cut short is left out."""
    with path.open("rb") as file:
        header = _header(path, file.readline())
        records = []
        for number, line in enumerate(file, start=2):
            record = _parse(line)
            if record is not None and record.keys() >= _REQUIRED:
                records.append(record)
            elif line.strip() and line.endswith(b"\n"):
                raise UsageError(f"{path}, line {number}: not a result row; mend or delete that line")
    return header, records


def read_run(path: Path) -> tuple[Header, list[Row]]:
    header, records = read_records(path)
    return header, [Row.from_json(record) for record in records]


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _header(path: Path, line: bytes) -> Header:
    record = _parse(line)
    if record is None or record.get("format") != FORMAT_NAME:
        raise UsageError(f"{path} is not a warpfold run: its first line is no run header")
    if record.get("version") not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format version {record.get('version')}, and this warpfold reads up to {FORMAT_VERSION}; "
            "upgrade warpfold to read it"
        )
    try:
        return Header.from_json(record)
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path}: the run header is incomplete ({error})") from None
