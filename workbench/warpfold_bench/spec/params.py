"""Parameters: the keys that an op or a kernel declares for itself, given as `--param NAME=VALUE`.

They are kept as text, `alpha=2.0,block=128`, which tells 1 from 1.0 and from true, and is the same in a run file.
"""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.spellings import parse_extents

Value = bool | int | float | str | None

PARAMS_FORM = r"\w+=[\w.+-]+(?:,\w+=[\w.+-]+)*"
MAX_VALUES = 10_000
_CONSTANTS: dict[str, Value] = {"true": True, "True": True, "false": False, "False": False, "None": None}


@dataclass(frozen=True)
class Param:
    """As an op declares it."""

    summary: str
    default: Value = None
    """A case leaves it out, so that a new parameter changes no `Case.key`."""
    read: Callable[[Any], Value] = lambda value: value
    """Gives a value's canonical form, or raises `UsageError`."""
    drawn: Sequence[Value] = ()
    """What `random` draws from."""


def value_of(text: str) -> Value:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return _CONSTANTS.get(text, text)


def value_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def params_text(params: Mapping[str, Value]) -> str:
    return ",".join(f"{name}={value_text(params[name])}" for name in sorted(params))


def params_of(text: str) -> dict[str, Value]:
    return {name: value_of(value) for name, _, value in (item.partition("=") for item in text.split(",") if item)}


def parse_params(given: Any) -> dict[str, list[str]]:
    """Each name's values as text, from a table of them, from `NAME=1,2`, or from a list of such."""
    found: dict[str, list[str]] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(item, Mapping):
            name, equals, values = str(item).partition("=")
            if not equals:
                raise UsageError(f"{item!r} is not of the form NAME=VALUE, NAME=1,2 or NAME=32..1024")
            item = {name.strip(): values}
        for name, values in item.items():
            if not str(name).isidentifier():
                raise UsageError(f"{name!r} is not a parameter's name")
            found[name] = list(dict.fromkeys([*found.get(name, []), *_texts(name, values)]))
    return found


def _texts(name: str, values: Any) -> list[str]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str):
        values = values.split(",")
    elif not isinstance(values, list | tuple | range):
        values = [values]
    texts: list[str] = []
    for value in values:
        word = str(value).strip()
        numbers = re.match(r"\d[\d_]*\s*(\^|\*\*|\.\.)", word) and parse_extents(word)
        if len(texts) + len(numbers or [word]) > MAX_VALUES:
            raise UsageError(f"{name} has over {MAX_VALUES:,} values")
        if not numbers and not re.fullmatch(PARAMS_FORM, f"{name}={word}"):
            raise UsageError(f"{name}={word!r}: a value is a number, a range such as 32..1024, true, false or one word")
        texts += map(str, numbers) if numbers else [value_text(value_of(word))]
    if not texts:
        raise UsageError(f"{name} has no values")
    return texts
