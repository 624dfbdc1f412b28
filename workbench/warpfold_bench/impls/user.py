"""The user's own kernels, instructions and workloads, named as FILE.py:NAME or python:NAME."""

import importlib.util
import inspect
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from warpfold_bench.errors import UsageError, unknown
from warpfold_bench.spec.impls import FUNCTION_PREFIX

Function = TypeVar("Function", bound=Callable[..., Any])
REQUIRED = inspect.Parameter.empty

# The objects that were handed to the Python API, by name; and each file's module, with the version that was run.
_objects: dict[str, Any] = {}
_modules: dict[Path, tuple[ModuleType, object]] = {}
# By the folder of a user's file, the modules that it imported from there.
_neighbours: dict[Path, set[str]] = {}


def takes_tensors(function: Function) -> Function:
    """Declares that a kernel takes PyTorch tensors in place of CuPy or NumPy arrays."""
    function.__dict__["takes_tensors"] = True
    return function


def name_of(given: Any) -> str:
    """Of a function or a workload that is handed to the Python API."""
    return FUNCTION_PREFIX + getattr(given, "__name__", getattr(given, "name", type(given).__name__))


def know(objects: Mapping[str, Any]) -> None:
    _objects.update(objects)


def parameters_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that it names and takes by keyword, with their defaults or `REQUIRED`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # written in C
        return {}
    return {
        item.name: item.default for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
    }


def forget_edited_files() -> None:
    """So that a session which plans several sweeps plans each from the files as they now are."""
    for path in [path for path, (_, version) in _modules.items() if version != _version(path)]:
        del _modules[path]


def _version(path: Path) -> object:
    return path.is_file() and path.read_bytes()


def load_function(reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = load(reference)
    if not callable(function):
        raise UsageError(f"{reference} is not a function")
    return function


def load_instruction(reference: str) -> Any:
    import warpfold as wf

    instruction = load(reference)
    if not isinstance(instruction, wf.Instruction):
        raise UsageError(f"{reference} is not a warpfold.Instruction, or a warpfold_bench.Workload on its own")
    return instruction


def load(reference: str) -> Any:
    if reference.startswith(FUNCTION_PREFIX):
        if reference not in _objects:
            raise UsageError(f"{reference} was an object in a Python session; pass it to warpfold_bench.sweep again")
        return _objects[reference]
    file, _, name = reference.rpartition(":")
    path = Path(file).resolve()
    if path not in _modules:
        _modules[path] = _module(path), _version(path)
    module = _modules[path][0]
    if not hasattr(module, name):
        raise UsageError(f"{file}: {unknown('name', name, (key for key in vars(module) if not key.startswith('_')))}")
    return getattr(module, name)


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


def describe(error: BaseException, function: Any = None, place: str = "") -> str:
    """One exception in a line or so, with the line at which it arose in the user's file, or in `function`'s."""
    code = getattr(function, "__code__", None)
    frame = error.__traceback__
    while frame is not None:
        file = Path(frame.tb_frame.f_code.co_filename)
        if frame.tb_frame.f_globals.get("__name__", "").startswith("warpfold_user_") or (
            code and code.co_filename == str(file)
        ):
            place = f" ({file.name}, line {frame.tb_lineno})"
        frame = frame.tb_next
    return f"{type(error).__name__}: {str(error).strip()[:1000]}{place}"
