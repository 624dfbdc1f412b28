"""The user's own kernels and instructions, named as FILE.py:NAME."""

import importlib.util
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from warpfold_bench.errors import UsageError, unknown

Function = TypeVar("Function", bound=Callable[..., Any])
# By the folder of a user's file, the modules that it imported from there.
_neighbours: dict[Path, set[str]] = {}


def takes_tensors(function: Function) -> Function:
    """Declares that a kernel takes PyTorch tensors in place of CuPy or NumPy arrays."""
    function.__dict__["takes_tensors"] = True
    return function


def load_function(reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = _load(reference)
    if not callable(function):
        raise UsageError(f"{reference} is not a function")
    return function


def load_instruction(reference: str) -> Any:
    import warpfold as wf

    instruction = _load(reference)
    if not isinstance(instruction, wf.Instruction):
        raise UsageError(f"{reference} is not a warpfold.Instruction")
    return instruction


def _load(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    module = _module(Path(file).resolve())
    if not hasattr(module, name):
        raise UsageError(f"{file}: {unknown('name', name, (key for key in vars(module) if not key.startswith('_')))}")
    return getattr(module, name)


@cache
def _module(path: Path) -> ModuleType:
    """Imports the file as a script's neighbours would see it, under a name that can hide no other module."""
    name = f"warpfold_user_{zlib.crc32(bytes(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _make_neighbours_importable(path.parent)
    known = set(sys.modules)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {path}: {describe(error)}") from error
    _neighbours[path.parent] |= {new for new in sys.modules.keys() - known if _is_neighbour(new, path.parent)}
    return module


def _make_neighbours_importable(folder: Path) -> None:
    """Other folders' neighbours are forgotten, so that two versions of a kernel each get their own helpers."""
    for other in _neighbours.keys() - {folder}:
        for name in _neighbours[other]:
            sys.modules.pop(name, None)
    others = {str(other) for other in _neighbours}
    sys.path.insert(next((i for i, entry in enumerate(sys.path) if i and entry in others), len(sys.path)), str(folder))
    _neighbours.setdefault(folder, set())


def _is_neighbour(name: str, folder: Path) -> bool:
    file, top = getattr(sys.modules[name], "__file__", None), folder / name.partition(".")[0]
    return file is not None and (Path(file) == top.with_suffix(".py") or Path(file).is_relative_to(top))


def describe(error: BaseException) -> str:
    """One exception in a line or so, with the line of the user's file at which it arose."""
    place, frame = "", error.__traceback__
    while frame is not None:
        file = Path(frame.tb_frame.f_code.co_filename)
        if frame.tb_frame.f_globals.get("__name__", "").startswith("warpfold_user_"):
            place = f" ({file.name}, line {frame.tb_lineno})"
        frame = frame.tb_next
    return f"{type(error).__name__}: {str(error).strip()[:1000]}{place}"
