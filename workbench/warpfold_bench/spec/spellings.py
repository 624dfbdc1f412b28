"""From what people write to canonical names and numbers."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpfold_bench.errors import UsageError, unknown
from warpfold_bench.spec.dtypes import DTYPE_ALIASES
from warpfold_bench.spec.views import STRIDES_PREFIX, VIEWS, Shape

MAX_RANK = 32
_MAX_EXTENT = 2**62
_NUMBER = r"\d[\d_]{0,25}(?:\^\d{1,2})?"


def parse_name(what: str, value: Any, known: Collection[str], aliases: Mapping[str, str] | None = None) -> str:
    """Case, and `-`, `_` or a space between words, do not matter."""

    def plain(name: str) -> str:
        return re.sub(r"[-_\s]+", "", name.lower())

    meanings = {
        plain(name): meaning for name, meaning in ({name: name for name in known} | dict(aliases or {})).items()
    }
    meaning = meanings.get(plain(str(value)))
    if meaning is None:
        raise unknown(what, str(value), known)
    return meaning


def parse_dtype(value: Any, known: Collection[str]) -> str:
    # NumPy's scalar types print as <class 'numpy.float32'>, and PyTorch's dtypes as torch.float32.
    name = re.sub(r"^(torch|numpy|np|cupy|cp|jnp)\.", "", str(getattr(value, "__name__", value)))
    return parse_name("dtype", name, known, {alias: to for alias, to in DTYPE_ALIASES.items() if to in known})


def parse_bool(value: Any) -> bool:
    return parse_name("truth value", value, ("true", "false")) == "true"


def parse_count(value: Any) -> int:
    if not re.fullmatch(r"\d{1,18}", str(value).strip()):
        raise UsageError(f"{value!r} is not a whole number of 0 or more")
    return int(value)


def parse_positive(value: Any) -> float:
    """A number, or a percentage such as `0.5%`."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise UsageError(f"{value!r} is not a number above 0")
    return number


def parse_size(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    size = match and float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    if not size:
        raise UsageError(f"{value!r} is not a size such as 64KB or 1GiB")
    return int(size)


def _words(value: Any) -> list[str]:
    """The items of `4096x1024`, `4096, 1024`, `(4096,)` or `[4096, 1024]`."""
    text = str(value).lower().replace("**", "^").replace("−", "-").strip().removeprefix("torch.size").strip("[]()")
    text = re.sub(r"\s*(\.\.|[*+^:])\s*", r"\1", text)
    return [word for word in re.split(r"[x×,\s]+", text) if word]


def _number(text: str) -> int:
    if re.match(r"0\d", text):
        raise UsageError(f"{text!r} has a leading zero; write sizes without thousands separators")
    base, _, exponent = text.replace("_", "").partition("^")
    number: int = int(base) ** int(exponent or 1)
    if number > _MAX_EXTENT:
        raise UsageError(f"{text} is more than the largest extent, 2^62")
    return number


def _geometric(first: int, last: int, factor: int) -> list[int]:
    if first < 1 or factor < 2:
        raise UsageError("a range that multiplies needs a start of 1 or more and a factor of 2 or more")
    return list(itertools.takewhile(lambda size: size <= last, (first * factor**n for n in itertools.count())))


def parse_extents(word: str) -> Sequence[int]:
    plain = word.replace("**", "^").replace(" ", "")
    match = re.fullmatch(rf"({_NUMBER})(?:\.\.({_NUMBER})(?:([*+])({_NUMBER}))?)?", plain)
    if not match:
        raise UsageError(f"{word!r} is not an extent (4096, 2^20) or a range (64..4096, 64..4096*4, 100..500+100)")
    if not match[2]:
        return [_number(word)]
    first, last, step = _number(match[1]), _number(match[2]), _number(match[4] or "2")
    if first > last or step == 0:
        raise UsageError(f"the range {word!r} does not go upwards")
    return range(first, last + 1, step) if match[3] == "+" else _geometric(first, last, step)


@dataclass(frozen=True)
class Shapes:
    """Every combination of some extents an axis. It can be counted without being listed."""

    extents: tuple[Sequence[int], ...]

    @property
    def count(self) -> int:
        return math.prod(map(len, self.extents))

    def __iter__(self) -> Iterator[Shape]:
        return itertools.product(*self.extents)


def parse_shapes(value: Any) -> list[Shapes]:
    if re.search(r"\d,\d", str(value)) and re.search("[xX×]", str(value)):
        raise UsageError(f"{value!r} has both x and commas; write one shape, without thousands separators")
    words = _words(value)
    if words == ["scalar"] or (not words and str(value).strip()):
        return [Shapes(())]
    if len(words) == 1 and (scan := re.fullmatch(rf"aspect:({_NUMBER})(?:\*({_NUMBER}))?", words[0])):
        items = _number(scan[1])
        if not items:
            raise UsageError(f"{value!r} has no shapes; give 1 item or more, as in aspect:2^24")
        return [Shapes(([rows], [items // rows])) for rows in _geometric(1, items, _number(scan[2] or "2"))]
    if not 0 < len(words) <= MAX_RANK:
        raise UsageError(f"a shape has 1 to {MAX_RANK} extents, not {len(words)}")
    return [Shapes(tuple(map(parse_extents, words)))]


def parse_view(value: Any) -> str:
    if not str(value).lower().startswith(STRIDES_PREFIX):
        return parse_name("view", value, VIEWS)
    words = _words(str(value)[len(STRIDES_PREFIX) :])
    if not words or not all(re.fullmatch(r"-?\d{1,18}", word) for word in words):
        raise UsageError(f"{value!r} is not of the form strides:4096,1, counted in items")
    return STRIDES_PREFIX + ",".join(str(int(word)) for word in words)


Axes = Shape | str
"""One axis set, perhaps with negative axes; or `all`, `each` or `subsets`, which depend on the rank."""


def parse_axes(value: Any) -> Axes:
    words = _words(value)
    if len(words) == 1 and words[0].isalpha():
        name = parse_name("axis set", words[0], ("all", "none", "each", "subsets"), {"flat": "none"})
        return () if name == "none" else name
    if not str(value).strip() or not all(re.fullmatch(r"-?\d{1,3}", word) for word in words):
        raise UsageError(f"{value!r} is not an axis set such as 1, -1 or 0,2")
    return tuple(map(int, words))


def count_axis_sets(axes: Axes | None, rank: int) -> int:
    return rank if axes == "each" else (1 << rank) - 1 if axes == "subsets" else 1


def axis_sets(axes: Axes, rank: int) -> list[Shape]:
    if isinstance(axes, tuple):
        return [axes]
    sizes = {"all": [rank], "each": [1], "subsets": list(range(1, rank + 1))}[axes]
    return [subset for size in sizes for subset in itertools.combinations(range(rank), size)]
