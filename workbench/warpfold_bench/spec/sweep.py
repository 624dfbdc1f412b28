"""A sweep: which cases, by which implementations, measured how."""

import hashlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.impls import user
from warpfold_bench.impls.sources import source_texts
from warpfold_bench.oplog.cases import keys_of_logs
from warpfold_bench.oplog.coverage import Coverage
from warpfold_bench.oplog.reading import LOG_SUFFIXES
from warpfold_bench.spec.case import Case, Impossible, has_words, is_data_file
from warpfold_bench.spec.expand import count_cases, expand
from warpfold_bench.spec.impls import FUNCTION_PREFIX, IMPLS, role_of, split_params
from warpfold_bench.spec.kernel_variants import with_variants
from warpfold_bench.spec.keys import CASE_KEYS, TABLE_KEYS, TABLE_LISTS, TOP_KEYS, tidy
from warpfold_bench.spec.presets import DEFAULT_PRESET, find_sweep_file, read_toml
from warpfold_bench.spec.random_cases import RANDOM_KEYS, random_cases
from warpfold_bench.spec.traffic import shrink
from warpfold_bench.workloads import DEFAULT_OP, all_ops
from warpfold_bench.workloads.lookup import find_op

MAX_CASES = 1_000_000
_REASONS_SHOWN = 3
_NAMES_CASES = {*CASE_KEYS, *TABLE_LISTS, "random", "log"}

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
    estimate: str = ""
    """A GPU whose times are estimated, in place of any being measured."""


@dataclass(frozen=True)
class Sweep:
    name: str
    cases: tuple[Case, ...]
    impls: tuple[str, ...]
    """As asked for: groups such as `peers` are resolved where the device is."""
    settings: Settings
    emulated: frozenset[Case]
    """Also checked on the emulator when the sweep runs on a CPU."""
    functions: dict[str, Any]
    """The kernels and workloads that were given as Python objects, by their names."""
    baselines: tuple[str, ...]
    """When tuning a user's kernels: the variant of each that its others are set against."""
    left_out: Counter[str]
    """Why some combinations of keys are no cases, and how many."""
    keys: dict[str, Any]
    """What `make_sweep` needs to make this sweep again."""

    @property
    def notes(self) -> list[str]:
        notes = [Coverage.of(self.keys["coverage"]).note] if "coverage" in self.keys else []
        if not self.left_out:
            return notes
        reasons = "; ".join(reason for reason, _ in self.left_out.most_common(_REASONS_SHOWN))
        more = "; …" if len(self.left_out) > _REASONS_SHOWN else "."
        return [*notes, f"Left out {self.left_out.total():,} of the combinations: {reasons}{more}"]

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(case.op for case in self.cases))

    def digest(self, impls: Iterable[str], timer: str) -> str:
        """Of all that must be the same for two rows to belong to one run, the user's files included."""
        settings = asdict(self.settings) | {"timer": timer, "device": None, "timeout": None}
        digest = hashlib.sha256(json.dumps([sorted(case.key for case in self.cases), sorted(impls), settings]).encode())
        kernels = {split_params(impl)[0] for impl in self.impls if role_of(impl) == "user"}
        for text in source_texts(kernels | {part for op in self.ops for part in op.split("+") if ":" in part}):
            digest.update(text)
        for file in sorted(filter(is_data_file, {case.values for case in self.cases})):
            with Path(file).open("rb") as data:
                digest.update(hashlib.file_digest(data, "sha256").digest())
        return digest.hexdigest()[:16]


def make_sweep(source: Source = None, /, **overrides: Any) -> Sweep:
    """Reads and checks a sweep; raises `UsageError`, with the place, before anything runs.

    `source` is a preset's name, a sweep file, an operator log, a dict of keys, or cases. A keyword that is not None
    replaces the key of its name wherever the source has it.
    With no source and no key that names cases, the preset is `quick`.
    """
    return read_sweep(source, overrides)


def read_sweep(source: Source, overrides: Mapping[str, Any], enough: int = MAX_CASES) -> Sweep:
    """As `make_sweep`, but stops listing cases once it has `enough`."""
    user.forget_edited_files()
    given = tidy({key: value for key, value in overrides.items() if value is not None}, TOP_KEYS, "", Path())
    given = _with_logged_cases(given)
    keys = _merged(source, given)
    keys.setdefault("impl", ["default"])
    if "estimate" in keys:
        if given.get("device", "auto") != "auto" or keys.get("cache") == "warm":
            raise UsageError("an estimate runs on no device, and is of a cold cache; leave out device and cache")
        if "impl" not in given:  # a preset's peers cannot be estimated, and its interfaces would all come out alike
            kept = [impl for impl in keys["impl"] if impl == "warpfold" or impl not in (*IMPLS, "peers", "interfaces")]
            keys["impl"] = kept or ["default"]
    functions = _name_objects(keys)
    user.know(functions)
    if keys.get("tune") and not any(impl == "variants" or role_of(impl) == "user" for impl in keys["impl"]):
        keys["impl"] = ["variants", *given.get("impl", [])]  # a preset's own would be beside the point
    # A file's other keys were written for its own ops, so they need not suit an op that replaces those.
    cases, left_out = _cases(keys, enough, given.keys() if "op" in given else keys.keys())
    if "variants" in keys["impl"] and all(case.workload for case in cases):
        raise UsageError("warpfold has no candidates for a workload of your own; name a kernel with --impl")
    impls, baselines = with_variants(keys["impl"], _kernel_params(keys), tune=keys.get("tune", False))
    return Sweep(
        name=keys.get("name", "custom"),
        cases=tuple(cases),
        impls=impls,
        settings=Settings(**{item.name: keys[item.name] for item in fields(Settings) if item.name in keys}),
        emulated=frozenset(case for case, emulate in cases.items() if emulate),
        functions=functions,
        baselines=baselines,
        left_out=left_out,
        keys=keys,
    )


def _merged(source: Source, given: dict[str, Any]) -> dict[str, Any]:
    keys = _read(DEFAULT_PRESET if source is None and not given.keys() & _NAMES_CASES else source)
    for name in TABLE_LISTS:
        if name in given:
            keys[name] = _tables(name, given.pop(name), "", Path())
        for table in keys.get(name, []):
            for key in given.keys() & {*CASE_KEYS, "emulate"}:
                table.pop(key, None)
            for param in given.get("param", ()):
                table.get("param", {}).pop(param, None)
    return _joined(keys, given)


def _joined(*tables: Mapping[str, Any]) -> dict[str, Any]:
    """A later table's key replaces an earlier one's, and so does each of its parameters."""
    joined = {key: value for table in tables for key, value in table.items()}
    if "param" in joined:
        joined["param"] = {name: values for table in tables for name, values in table.get("param", {}).items()}
    return joined


def _all_tables(keys: dict[str, Any]) -> list[dict[str, Any]]:
    return [keys, *(table for name in TABLE_LISTS for table in keys.get(name, []))]


def _name_objects(keys: dict[str, Any]) -> dict[str, Any]:
    """Puts names in place of the Python objects among the keys, and gives the objects by those names."""
    objects: dict[str, Any] = {}
    lists = [(key, table[key]) for table in _all_tables(keys) for key in ("op", "impl") if key in table]
    for key, items in lists:
        for at, item in enumerate(items):
            if not isinstance(item, str):
                items[at] = user.name_of(item)
                if objects.setdefault(items[at], item) != item:
                    raise UsageError(f"{key}: two objects have the same name, {items[at]}; give each its own")
    for key, items in lists:
        for name in (split_params(item)[0] for item in items if item.startswith(FUNCTION_PREFIX)):
            if name not in objects:
                raise UsageError(
                    f"{key}: {name} was an object in a Python session; pass it to warpfold_bench.sweep again"
                )
    return objects


def _kernel_params(keys: dict[str, Any]) -> dict[str, list[str]]:
    """Those that no op declares."""
    tables = _all_tables(keys)
    names = [name for table in tables for name in table.get("op", [])]
    declared = {param for name in {*names, *_unnamed_ops(keys)} for param in find_op(name).params}
    if stray := [name for table in tables[1:] for name in table.get("param", ()) if name not in declared]:
        raise UsageError(f"param: no op names {stray[0]}; a kernel's parameter belongs at the top of the file")
    return {name: values for name, values in keys.get("param", {}).items() if name not in declared}


def _unnamed_ops(keys: Mapping[str, Any]) -> Iterable[str]:
    return () if "op" in keys else all_ops() if "random" in keys else [DEFAULT_OP]


def _read(source: Source) -> dict[str, Any]:
    place, folder = "", Path()
    if isinstance(source, str | os.PathLike):
        path = find_sweep_file(source)
        place, folder = f"{path}: ", path.parent
        table = {"log": path.name} if path.suffix.lower() in LOG_SUFFIXES else read_toml(path)
        keys = {"name": path.stem, **tidy(table, TOP_KEYS, place, folder)}
        if not keys.keys() & _NAMES_CASES:
            raise UsageError(f"{path} names no cases; give it at least an op or a shape")
    elif source is None or isinstance(source, Mapping):
        keys = tidy(source or {}, TOP_KEYS, place, folder)
    else:
        cases = [source] if isinstance(source, Case) else source
        keys = {"cases": [case.to_keys() for case in cases]}
    keys = _with_logged_cases(keys)
    return keys | {name: _tables(name, keys[name], place, folder) for name in TABLE_LISTS if name in keys}


def _with_logged_cases(keys: dict[str, Any]) -> dict[str, Any]:
    """A log's cases take its place, so that a run can be resumed without it."""
    if "log" not in keys:
        return keys
    if "cases" in keys:
        raise UsageError("a log gives the cases; leave out either log or [[cases]]")
    return {key: value for key, value in keys.items() if key != "log"} | keys_of_logs([*map(Path, keys["log"])])


def _tables(name: str, tables: Any, place: str, folder: Path) -> list[dict[str, Any]]:
    if not (isinstance(tables, list) and tables and all(isinstance(table, Mapping) for table in tables)):
        hint = "; to list ops, write op = [...]" if name == "ops" else ""
        raise UsageError(f"{place}{name} must be one or more [[{name}]] tables{hint}")
    return [tidy(table, TABLE_KEYS, f"{place}[[{name}]] {n}, ", folder) for n, table in enumerate(tables, start=1)]


def _cases(keys: Mapping[str, Any], enough: int, must_apply: Set[str]) -> tuple[dict[Case, bool], Counter[str]]:
    """Each distinct case, with whether it is to be emulated; and the reasons for the impossible ones."""
    cases: dict[Case, bool] = {}
    calls: Counter[Case] = Counter()
    left_out: Counter[str] = Counter()
    ops: set[str] = set()  # with those that `only` leaves out, for which a key may be meant
    for table, outcome in _outcomes(keys):
        if isinstance(outcome, Impossible):
            left_out[str(outcome)] += 1
            continue
        ops.add(outcome.op)
        if "only" not in keys or any(has_words(f"{outcome.name} {outcome.label}", each) for each in keys["only"]):
            case = shrink(outcome, keys["max_bytes"]) if "max_bytes" in keys else outcome
            cases[case] = cases.get(case, False) or table.get("emulate", False)
            if "calls" in table:
                calls[case] += table["calls"]
            if len(cases) >= enough:
                break
    if not cases:
        why = f"no case has the words {' or '.join(map(repr, keys['only']))}" if "only" in keys else None
        raise UsageError(why or next(iter(left_out), "the sweep has no cases"))
    if len(cases) < enough and (
        unused := sorted(must_apply & set(CASE_KEYS) - {"op"} - {key for op in ops for key in find_op(op).keys})
    ):
        raise UsageError(f"{unused[0]} means nothing to {', '.join(sorted(ops))}")
    return {replace(case, calls=calls[case]) if calls else case: on for case, on in cases.items()}, left_out


def _outcomes(keys: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], Case | Impossible]]:
    shared = {key: keys[key] for key in (*CASE_KEYS, "param", "calls", "emulate") if key in keys}
    if "random" in keys:
        if fixed := sorted(keys.keys() & {*CASE_KEYS, *TABLE_LISTS} - set(RANDOM_KEYS)):
            raise UsageError(f"random cases have shapes and axes of their own; leave out {fixed[0]}")
        _limit(keys["random"])
        yield from zip(itertools.repeat(shared), random_cases(keys["random"], keys.get("seed", 0), shared))
        return
    layouts, ops = (keys.get(name, [{}]) for name in TABLE_LISTS)
    _limit(len(layouts) * len(ops))
    tables = [_joined(shared, op, layout) for layout in layouts for op in ops]
    _limit(sum(map(count_cases, tables)))
    for table in tables:
        yield from zip(itertools.repeat(table), expand(table))


def _limit(cases: int) -> None:
    if cases > MAX_CASES:
        raise UsageError(f"the sweep has {cases:,} cases, and the limit is {MAX_CASES:,}; narrow a range or a list")
