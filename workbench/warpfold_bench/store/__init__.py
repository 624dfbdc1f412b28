"""Run files: their schema, writing, reading and finding. `store.frame` turns them into DataFrames."""

from warpfold_bench.store.locate import DEFAULT_DIRECTORY, find_runs, resolve_runs
from warpfold_bench.store.runfile import RunWriter, read_header, read_run
from warpfold_bench.store.schema import FAILURES, FORMAT_VERSION, STATUSES, SUCCESSES, DeviceInfo, Header, Row, Status

__all__ = [
    "DEFAULT_DIRECTORY",
    "FAILURES",
    "FORMAT_VERSION",
    "STATUSES",
    "SUCCESSES",
    "DeviceInfo",
    "Header",
    "Row",
    "RunWriter",
    "Status",
    "find_runs",
    "read_header",
    "read_run",
    "resolve_runs",
]
