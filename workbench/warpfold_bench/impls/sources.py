"""The source text behind a user's kernels and ops, so that a resumed run can tell that none of it has changed."""

import ast
import contextlib
import importlib.util
import inspect
import site
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from warpfold_bench.impls.user import load
from warpfold_bench.spec.impls import FUNCTION_PREFIX

_KERNEL_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".c", ".cpp", ".ptx", ".cubin", ".so")
_OUR_PACKAGES = ("warpfold", "warpfold_bench")  # a run records their version


def source_texts(references: Iterable[str]) -> Iterator[bytes]:
    """Of each file, the modules that it imports, unless they are installed, and any CUDA files that they name."""
    waiting, seen = [], set()
    for reference in sorted(references):
        if reference.startswith(FUNCTION_PREFIX):
            yield from _texts_of(load(reference))
        else:
            waiting.append(Path(reference.rpartition(":")[0]).resolve())
    roots = list(dict.fromkeys(path.parent for path in waiting))
    for path in waiting:
        if path not in seen:
            seen.add(path)
            yield (text := path.read_bytes())
            if path.suffix == ".py":
                waiting += _files_named(text, path, roots)


def _texts_of(given: Any) -> Iterator[bytes]:
    """Of a function, or of a workload's functions, as far as Python still has their source."""
    for function in [given] if callable(given) else filter(callable, vars(given).values()):
        with contextlib.suppress(OSError, TypeError):
            yield inspect.getsource(function).encode()


def _files_named(text: bytes, path: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # for the import to report
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from _module_files(alias.name.split("."), roots)
            case ast.ImportFrom(module, names, level):
                for alias in names:
                    parts = [*filter(None, (module or "").split(".")), alias.name]
                    yield from _files_under(path.parents[level - 1], parts) if level else _module_files(parts, roots)
            case ast.Constant(str(name)) if name.endswith(_KERNEL_SUFFIXES) and name.isprintable() and len(name) < 200:
                yield from (file for file in (path.parent / name, Path(name).resolve()) if file.is_file())


def _module_files(parts: list[str], roots: list[Path]) -> Iterator[Path]:
    folders = list(roots)
    with contextlib.suppress(ImportError, ValueError):
        if parts[0] not in _OUR_PACKAGES and (spec := importlib.util.find_spec(parts[0])):  # which runs nothing
            places = spec.submodule_search_locations or ([spec.origin or ""] if spec.has_location else [])
            folders += [Path(place).resolve().parent for place in places if place and not _is_installed(Path(place))]
    for folder in folders:
        yield from _files_under(folder, parts)


def _files_under(folder: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        yield from (file for file in (folder / f"{part}.py", folder / part / "__init__.py") if file.is_file())
        folder /= part


def _is_installed(path: Path) -> bool:
    homes = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return "site-packages" in path.parts or any(path.is_relative_to(home) for home in homes)
