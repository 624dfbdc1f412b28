"""The keys of a sweep file, which are also the flags and the Python API's keywords, and how each is read."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.oplog.coverage import parse_coverage
from warpfold_bench.spec import spellings
from warpfold_bench.spec.case import DRAWS, INDEX_VIEWS, MODES, VALUES, is_data_file
from warpfold_bench.spec.dtypes import DTYPES, INDEX_DTYPES
from warpfold_bench.spec.impls import FUNCTION_PREFIX, IMPL_GROUPS, IMPLS, VARIANT_PREFIX, split_params
from warpfold_bench.spec.params import params_of, params_text, parse_params
from warpfold_bench.spec.spellings import parse_name
from warpfold_bench.workloads import all_ops, op_aliases
from warpfold_bench.workloads.yours.declaration import Workload

_KEY_ALIASES = {
    "axis": "axes",
    "shapes": "shape",
    "dtypes": "dtype",
    "impls": "impl",
    "views": "view",
    "params": "param",
}
IMPL_ALIASES = {"pytorch": "torch", "torch.compile": "torch-compile", "np": "numpy", "wf": "warpfold"}


def _existing_file(text: str, folder: Path) -> str:
    path = folder / Path(text.strip()).expanduser()
    if not path.is_file():
        raise UsageError(f"no such file: {path}")
    return str(path)


def _reference(text: str, folder: Path) -> str:
    file, _, name = text.strip().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise UsageError(f"{text!r} is not of the form FILE.py:NAME")
    return f"{_existing_file(file, folder)}:{name}"


def _names_a_file(text: str) -> bool:
    return ":" in text or text.endswith(".py")


def _op(value: Any, folder: Path) -> Any:
    if isinstance(value, Workload) or str(value).startswith(FUNCTION_PREFIX):
        return value
    return "+".join(
        _reference(part, folder) if _names_a_file(part) else parse_name("op", part, all_ops(), op_aliases())
        for part in str(value).split("+")
    )


def _values(value: Any, folder: Path) -> str:
    if is_data_file(str(value)):
        return _existing_file(str(value), folder)
    if Path(str(value)).suffix:
        raise UsageError(f"{value} is not a .npy or .pt file; save one array with numpy.save or torch.save")
    return parse_name("value draw", value, VALUES, {"nan": "nan-inf", "randn": "normal"})


def _log(value: Any, folder: Path) -> str:
    return _existing_file(str(value), folder)


def _impl(value: Any, folder: Path) -> Any:
    if callable(value) or str(value).startswith((VARIANT_PREFIX, FUNCTION_PREFIX)):
        return value
    if _names_a_file(str(value)):
        kernel, params = split_params(str(value))
        return _reference(kernel, folder) + (params and f"@{params_text(params_of(params))}")
    return parse_name("implementation", value, [*IMPLS, *IMPL_GROUPS], IMPL_ALIASES)


def _device(value: Any) -> str:
    if re.fullmatch(r"cuda:\d+", str(value).lower()):
        return str(value).lower()
    return parse_name("device", value, ("auto", "cuda", "cpu", "emulator"), {"gpu": "cuda"})


def _estimated_gpu(value: Any) -> str:
    from warpfold_bench.estimate.calibration import calibration_of

    return calibration_of(str(value)).gpu


def _precision(value: Any) -> float:
    share = spellings.parse_positive(value)
    if share >= 1:
        raise UsageError(f"{value!r} is 100% or more; write 1% or 0.01")
    return share


def _choice(what: str, known: Any) -> Callable[[Any], str]:
    return partial(parse_name, what, known=known)


_WITH_PATHS: dict[str, Callable[[Any, Path], Any]] = {"op": _op, "values": _values, "impl": _impl, "log": _log}
_SWEPT: dict[str, Callable[[Any], Any]] = {
    "dtype": partial(spellings.parse_dtype, known=DTYPES),
    "shape": spellings.parse_shapes,
    "axes": spellings.parse_axes,
    "target": spellings.parse_shapes,
    "view": spellings.parse_view,
    "index_shape": spellings.parse_shapes,
    "index_dtype": partial(spellings.parse_dtype, known=INDEX_DTYPES),
    "index_view": _choice("index view", INDEX_VIEWS),
    "draw": _choice("index draw", DRAWS),
    "mode": _choice("mode", MODES),
    "deterministic": spellings.parse_bool,
    "only": str,
}
_SINGLE: dict[str, Callable[[Any], Any]] = {
    "name": str,
    "emulate": spellings.parse_bool,
    "calls": spellings.parse_count,
    "param": parse_params,
    "tune": spellings.parse_bool,
    "description": str,
    "coverage": parse_coverage,
    "random": spellings.parse_count,
    "max_bytes": spellings.parse_size,
    "seed": spellings.parse_count,
    "device": _device,
    "estimate": _estimated_gpu,
    "timer": _choice("timer", ("auto", "events", "cupti", "wall")),
    "cache": _choice("cache state", ("cold", "warm")),
    "precision": _precision,
    "max_time": spellings.parse_positive,
    "timeout": spellings.parse_positive,
}

SHAPE_KEYS = ("shape", "target", "index_shape")
CASE_KEYS = ("op", "values", *(key for key in _SWEPT if key != "only"))
TABLE_KEYS = (*CASE_KEYS, "param", "name", "calls", "emulate")
"""What a `[[cases]]` or `[[ops]]` table may hold."""
TABLE_LISTS = ("cases", "ops")
TOP_KEYS = (*_WITH_PATHS, *_SWEPT, *_SINGLE, *TABLE_LISTS)


def tidy(table: Mapping[str, Any], allowed: tuple[str, ...], place: str, folder: Path) -> dict[str, Any]:
    """Checks a table, and gives it back as JSON can hold it: canonical keys, and paths that start at `folder`."""
    tidied: dict[str, Any] = {}
    for written, value in table.items():
        try:
            key = parse_name("key", written, TOP_KEYS, _KEY_ALIASES)
            if key not in allowed:
                raise UsageError("this key belongs at the top of the file, before the first table")
            if key in tidied:
                raise UsageError(f"{key} is given twice")
            tidied[key] = value if key in TABLE_LISTS else _tidy_value(key, value, folder)
        except UsageError as error:
            raise UsageError(f"{place}{written}: {error}") from None
    return tidied


def parsed(key: str, value: Any) -> Any:
    """The meaning of a tidied value: a list, for a key that can be swept."""
    if key in SHAPE_KEYS:
        return [shapes for text in value for shapes in _SWEPT[key](text)]
    return [_SWEPT[key](text) for text in value] if key == "axes" else value


def _tidy_value(key: str, value: Any, folder: Path) -> Any:
    if key in _SINGLE:
        return _SINGLE[key](value)
    numeric = key in (*SHAPE_KEYS, "axes")
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if numeric and isinstance(value, list | tuple) and all(isinstance(item, int) for item in items):
        items = [value]  # [4096, 1024] is one shape, not two
    if not items:
        raise UsageError("the list is empty")
    if key in _WITH_PATHS:
        return [_WITH_PATHS[key](item, folder) for item in items]
    meanings = [_SWEPT[key](item) for item in items]
    return [str(item) for item in items] if numeric else meanings
