"""Finding and reading sweep files, the shipped ones and the user's."""

import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError, unknown

DEFAULT_PRESET = "quick"
_MAX_FILE_BYTES = 16 * 2**20
_FLAG_FOR_SUFFIX = {
    ".npy": "--values FILE.npy",
    ".py": "--impl FILE.py:FUNCTION, or `warpfold capture FILE.py` for a model",
    ".jsonl": "--resume RUN",
}


def presets() -> dict[str, str]:
    """Name to description."""
    return {name: read_toml(path)["description"] for name, path in _preset_files().items()}


def find_sweep_file(source: str | os.PathLike[str]) -> Path:
    shipped = _preset_files()
    path = Path(source).expanduser()
    if isinstance(source, str) and source.lower() in shipped:
        return shipped[source.lower()]
    if usage := _FLAG_FOR_SUFFIX.get(path.suffix.lower().partition(":")[0]):
        raise UsageError(f"{path} is not a sweep file; write {usage}")
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"no such sweep file: {path}")
    error = unknown("preset", str(source), shipped)
    error.add_note("A flag takes one value: --shape 4096x1024, --op sum --op max.")
    raise error


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 16 MiB, too large for a sweep file")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("warpfold_sweeps"))).glob("*.toml"))}
