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
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {path}: {describe(error)}") from error
    return module


def describe(error: BaseException) -> str:
    """One exception in a line or so, with the line of the user's file at which it arose."""
    place, frame = "", error.__traceback__
    while frame is not None:
        file = Path(frame.tb_frame.f_code.co_filename)
        if frame.tb_frame.f_globals.get("__name__", "").startswith("warpfold_user_"):
            place = f" ({file.name}, line {frame.tb_lineno})"
        frame = frame.tb_next
    return f"{type(error).__name__}: {str(error).strip()[:1000]}{place}"
