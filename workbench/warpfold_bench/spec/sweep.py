"""A sweep: which cases, by which implementations, measured how."""

import hashlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case, has_words, is_data_file
from warpfold_bench.spec.expand import Impossible, count_cases, expand, keys_of
from warpfold_bench.spec.impls import FUNCTION_PREFIX, role_of
from warpfold_bench.spec.keys import CASE_KEYS, TABLE_KEYS, TABLE_LISTS, TOP_KEYS, tidy
from warpfold_bench.spec.ops import is_user_fold, op_named
from warpfold_bench.spec.presets import DEFAULT_PRESET, find_sweep_file, read_toml
from warpfold_bench.spec.random_cases import RANDOM_KEYS, random_cases
from warpfold_bench.spec.traffic import shrink

MAX_CASES = 1_000_000
_REASONS_SHOWN = 3
_NAMES_CASES = {*CASE_KEYS, *TABLE_LISTS, "random"}

Source = str | os.PathLike[str] | Mapping[str, Any] | Case | Iterable[Case] | None


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    timer: str = "auto"
    cache: str = "cold"
    precision: float = 0.01
    """Sampling stops when the median's confidence interval is within this share of it, either way."""
    max_time: float = 0.5
    """Or after this many seconds of an implementation on a case."""
    timeout: float = 120.0
    seed: int = 0


@dataclass(frozen=True)
class Sweep:
    name: str
    cases: tuple[Case, ...]
    impls: tuple[str, ...]
    """As asked for: groups such as `peers` are resolved where the device is."""
    settings: Settings
    emulated: frozenset[Case]
    """Also checked on the emulator when the sweep runs on a CPU."""
    functions: dict[str, Callable[..., Any]]
    """Implementations that were given as Python objects, by their names in `impls`."""
    left_out: Counter[str]
    """Why some combinations of keys are no cases, and how many."""
    keys: dict[str, Any]
    """What `make_sweep` needs to make this sweep again."""

    @property
    def notes(self) -> list[str]:
        if not self.left_out:
            return []
        reasons = "; ".join(reason for reason, _ in self.left_out.most_common(_REASONS_SHOWN))
        more = "; …" if len(self.left_out) > _REASONS_SHOWN else "."
        return [f"Left out {self.left_out.total():,} of the combinations: {reasons}{more}"]

    @property
    def user_folds(self) -> list[str]:
        ops = dict.fromkeys(case.op for case in self.cases)
        return [fold for op in ops for fold in op_named(op).folds if is_user_fold(fold)]

    def digest(self, impls: Iterable[str], timer: str) -> str:
        """Of all that must be the same for two rows to belong to one run, the user's files included."""
        settings = asdict(self.settings) | {"timer": timer, "device": None, "timeout": None}
        digest = hashlib.sha256(json.dumps([sorted(case.key for case in self.cases), sorted(impls), settings]).encode())
        user_impls = [impl for impl in self.impls if role_of(impl) == "user" and impl not in self.functions]
        for reference in sorted({*user_impls, *self.user_folds}):
            digest.update(Path(reference.rpartition(":")[0]).read_bytes())
        for file in sorted(filter(is_data_file, {case.values for case in self.cases})):
            with Path(file).open("rb") as data:
                digest.update(hashlib.file_digest(data, "sha256").digest())
        return digest.hexdigest()[:16]


def make_sweep(source: Source = None, /, **overrides: Any) -> Sweep:
    """Reads and checks a sweep; raises `UsageError`, with the place, before anything runs.

    `source` is a preset's name, a sweep file, a dict of its keys, or cases. A keyword that is not None replaces
    the key of its name wherever the source has it. With no source and no key that names cases, the preset is `quick`.
    """
    given = tidy({key: value for key, value in overrides.items() if value is not None}, TOP_KEYS, "", Path())
    if source is None and not given.keys() & _NAMES_CASES:
        source = DEFAULT_PRESET
    keys = _read(source)
    for name in TABLE_LISTS:
        if name in given:
            keys[name] = _tables(name, given.pop(name), "", Path())
        for table in keys.get(name, []):
            for key in given.keys() & {*CASE_KEYS, "emulate"}:
                table.pop(key, None)
    keys |= given

    functions = {_function_name(impl): impl for impl in keys.get("impl", []) if callable(impl)}
    if len(functions) < len(set(filter(callable, keys.get("impl", [])))):
        raise UsageError("impl: two functions have the same name; give each its own __name__")
    keys["impl"] = [_function_name(impl) if callable(impl) else impl for impl in keys.get("impl", ["default"])]
    for impl in keys["impl"]:
        if impl.startswith(FUNCTION_PREFIX) and impl not in functions:
            raise UsageError(f"impl: {impl} was a function in a Python session; pass it to warpfold_bench.sweep again")
    cases, left_out = _cases(keys)
    return Sweep(
        name=keys.get("name", "custom"),
        cases=tuple(cases),
        impls=tuple(dict.fromkeys(keys["impl"])),
        settings=Settings(**{item.name: keys[item.name] for item in fields(Settings) if item.name in keys}),
        emulated=frozenset(case for case, emulate in cases.items() if emulate),
        functions=functions,
        left_out=left_out,
        keys=keys,
    )


def _read(source: Source) -> dict[str, Any]:
    place, folder = "", Path()
    if isinstance(source, str | os.PathLike):
        path = find_sweep_file(source)
        place, folder = f"{path}: ", path.parent
        keys = {"name": path.stem, **tidy(read_toml(path), TOP_KEYS, place, folder)}
        if not keys.keys() & _NAMES_CASES:
            raise UsageError(f"{path} names no cases; give it at least an op or a shape")
    elif source is None or isinstance(source, Mapping):
        keys = tidy(source or {}, TOP_KEYS, place, folder)
    else:
        cases = [source] if isinstance(source, Case) else source
        keys = {"cases": [{**case.to_row(), "values": case.values} for case in cases]}
    return keys | {name: _tables(name, keys[name], place, folder) for name in TABLE_LISTS if name in keys}


def _tables(name: str, tables: Any, place: str, folder: Path) -> list[dict[str, Any]]:
    if not (isinstance(tables, list) and tables and all(isinstance(table, Mapping) for table in tables)):
        hint = "; to list ops, write op = [...]" if name == "ops" else ""
        raise UsageError(f"{place}{name} must be one or more [[{name}]] tables{hint}")
    return [tidy(table, TABLE_KEYS, f"{place}[[{name}]] {n}, ", folder) for n, table in enumerate(tables, start=1)]


def _cases(keys: Mapping[str, Any]) -> tuple[dict[Case, bool], Counter[str]]:
    """Each distinct case, with whether it is to be emulated; and the reasons for the impossible ones."""
    cases: dict[Case, bool] = {}
    left_out: Counter[str] = Counter()
    for table, outcome in _outcomes(keys):
        if isinstance(outcome, Impossible):
            left_out[str(outcome)] += 1
        elif "only" not in keys or any(has_words(f"{outcome.name} {outcome.label}", each) for each in keys["only"]):
            case = shrink(outcome, keys["max_bytes"]) if "max_bytes" in keys else outcome
            cases[case] = cases.get(case, False) or table.get("emulate", False)
    if not cases:
        why = f"no case has the words {' or '.join(map(repr, keys['only']))}" if "only" in keys else None
        raise UsageError(why or next(iter(left_out), "the sweep has no cases"))
    ops = {case.op for case in cases}
    if unused := sorted(keys.keys() & set(CASE_KEYS) - {"op"} - {key for op in ops for key in keys_of(op_named(op))}):
        raise UsageError(f"{unused[0]} means nothing to {', '.join(sorted(ops))}")
    return cases, left_out


def _outcomes(keys: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], Case | Impossible]]:
    shared = {key: keys[key] for key in (*CASE_KEYS, "emulate") if key in keys}
    if "random" in keys:
        if fixed := sorted(keys.keys() & {*CASE_KEYS, *TABLE_LISTS} - set(RANDOM_KEYS)):
            raise UsageError(f"random cases have shapes and axes of their own; leave out {fixed[0]}")
        _limit(keys["random"])
        yield from zip(itertools.repeat(shared), random_cases(keys["random"], keys.get("seed", 0), shared))
        return
    layouts, ops = (keys.get(name, [{}]) for name in TABLE_LISTS)
    _limit(len(layouts) * len(ops))
    tables = [shared | op | layout for layout in layouts for op in ops]
    _limit(sum(map(count_cases, tables)))
    for table in tables:
        yield from zip(itertools.repeat(table), expand(table))


def _limit(cases: int) -> None:
    if cases > MAX_CASES:
        raise UsageError(f"the sweep has {cases:,} cases, and the limit is {MAX_CASES:,}; narrow a range or a list")


def _function_name(function: Callable[..., Any]) -> str:
    return f"{FUNCTION_PREFIX}{getattr(function, '__name__', type(function).__name__)}"
