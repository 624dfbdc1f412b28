"""What RUN means on a command line: a file, a folder of them, or the latest."""

import os
from collections.abc import Iterable
from pathlib import Path

from warpfold_bench.errors import UsageError
from warpfold_bench.store.runfile import is_run

DEFAULT_DIRECTORY = Path("results")

PathLike = str | os.PathLike[str]


def find_runs(directory: Path = DEFAULT_DIRECTORY) -> list[Path]:
    """Every run file under a folder, oldest first. Other programs keep JSON Lines in `results/` too."""
    files = [path for path in directory.rglob("*.jsonl") if path.is_file() and is_run(path)]
    # A name starts with the second at which the run began, which outlives copying; the file's time breaks ties.
    return sorted(files, key=lambda path: (path.name[: len("20000101-000000")], path.stat().st_mtime_ns))


def resolve_runs(runs: PathLike | Iterable[PathLike] | None = None) -> list[Path]:
    """The files that RUN arguments name; with none, the latest run under `results/`."""
    named = [Path(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs or [])]
    if not named:
        return _runs_at(DEFAULT_DIRECTORY)[-1:]
    return list(dict.fromkeys(file for path in named for file in _runs_at(path.expanduser())))


def _runs_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if found := find_runs(path):
        return found
    if path.is_dir() or path == DEFAULT_DIRECTORY:
        raise UsageError(f"no runs in {path}/; `warpfold sweep` makes one")
    raise UsageError(f"no such run file or folder: {path}")
