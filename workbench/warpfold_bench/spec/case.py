"""One problem to check and time."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, Self

from warpfold_bench.spec.ops import Op, op_named

Shape = tuple[int, ...]

VIEWS = {
    "contiguous": "row-major",
    "transposed": "column-major: `a.T`",
    "channels-last": "axis 1 is stored last",
    "sliced": "every second item of the last axis: `a[..., ::2]`",
    "offset": "rows that start one item in: `a[..., 1:]`",
    "reversed": "a negative stride: `a[::-1]`",
    "broadcast": "stride 0 on the first axis",
}
VALUES = {
    "normal": "standard normal; integers from all over their type",
    "large-mean": "a small spread round a large mean",
    "nan-inf": "normal, with NaN or an infinity in some rows",
    "ties": "a few distinct values",
    "near-one": "±1 and a few other factors, so that products stay in range; odd integers",
    "sparse": "the op's neutral value, with about one other item in every two rows",
    "undecided": "the op's neutral value throughout, so that nothing can stop early",
}
DRAWS = {
    "uniform": "every position equally likely",
    "zipf": "log-uniform ranks, spread by a random permutation",
    "sorted": "uniform, then sorted along the axis",
    "permutation": "no position twice along the axis, until all are used",
    "same": "one position throughout",
    "stray": "uniform, with negative and out-of-range indices among them",
}
MODES = ("raise", "drop", "clip", "wrap")
INDEX_VIEWS = ("contiguous", "broadcast")

_USUAL_VALUES = {
    "any": "undecided",
    "all": "undecided",
    "prod": "near-one",
    "bitwise_and": "sparse",
    "bitwise_or": "sparse",
}


@cache
def usual_values(op: str) -> str:
    """The draw that tells most about an op: on normal values `any` stops at once and `prod` underflows."""
    return next((_USUAL_VALUES[fold] for fold in op_named(op).folds if fold in _USUAL_VALUES), "normal")


def is_data_file(values: str) -> bool:
    return values.lower().endswith(".npy")


def has_words(text: str, words: str) -> bool:
    """What `--only` asks of a case's name and label."""
    return set(words.lower().split()) <= set(text.lower().split())


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def axes_text(axes: Shape) -> str:
    return ",".join(map(str, axes)) or "none"


def _numbers(text: str) -> Shape:
    return () if text in ("scalar", "none") else tuple(map(int, text.replace("x", ",").split(",")))


@dataclass(frozen=True)
class Case:
    """An op on one input. Fields hold canonical spellings; `spec.expand` makes cases from what users write."""

    op: str
    dtype: str
    shape: Shape
    """Of the array as the op sees it, after the view. For indexing: of the table or destination."""
    axes: Shape
    """Ascending. The reduced axes, or the indexed ones; none for `index_put` at flat positions."""
    target: Shape | None = None
    """The result's shape, for `reduce_to`."""
    view: str = "contiguous"
    values: str = "normal"
    """One of `VALUES`, or the path of a `.npy` file."""
    index_shape: Shape | None = None
    index_dtype: str = "int64"
    index_view: str = "contiguous"
    draw: str = "uniform"
    mode: str = "raise"
    deterministic: bool = False
    name: str = field(default="", compare=False)
    """What the sweep calls this layout. No part of the case's identity."""

    @property
    def operation(self) -> Op:
        return op_named(self.op)

    def to_row(self) -> dict[str, Any]:
        """The fields as a run file holds them: shapes as text, defaults left out."""
        row: dict[str, Any] = {}
        for name, default in CASE_DEFAULTS.items():
            value = getattr(self, name)
            if value != default:
                row[name] = _TO_TEXT[name](value) if name in _TO_TEXT else value
        return row

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        """The case of a run file's row, or of a DataFrame's (`Case.from_row(frame.iloc[0])`)."""
        given = {name: value for name in CASE_DEFAULTS if isinstance(value := row.get(name), str) and value}
        parsed: dict[str, Any] = {name: _numbers(text) if name in _TO_TEXT else text for name, text in given.items()}
        return cls(**parsed, deterministic=bool(row.get("deterministic")))

    @property
    def key(self) -> str:
        """Equal for equal cases, in every run and release."""
        return names_of(self.to_row()).key

    @property
    def label(self) -> str:
        """Short, and different for different cases: `sum float32 4096x1024 axes 0`."""
        return names_of(self.to_row()).label

    @property
    def layout(self) -> str:
        """The label without op and dtype."""
        return names_of(self.to_row()).layout

    @property
    def flags(self) -> list[str]:
        """The arguments that name this case to `sweep`, `explain`, `profile` or `tune`."""
        flags = []
        for name, value in _options(self.to_row()).items():
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return flags

    def command(self, impl: str | None = None, *, seed: int = 0) -> str:
        """The shell command that repeats this case."""
        extra = (["--impl", impl] if impl else []) + (["--seed", str(seed)] if seed else [])
        return shlex.join(["warpfold", "sweep", *self.flags, *extra])


CASE_DEFAULTS: dict[str, Any] = {item.name: item.default for item in fields(Case)}
_TO_TEXT = {"shape": shape_text, "axes": axes_text, "target": shape_text, "index_shape": shape_text}
_IN_LAYOUT = {
    "axes": "axes {}",
    "target": "to {}",
    "index_shape": "index {}",
    "index_view": "{}-index",
    "deterministic": "deterministic",
}


class Names(NamedTuple):
    key: str
    label: str
    layout: str


def names_of(row: Mapping[str, Any]) -> Names:
    """From what `Case.to_row` gives, so that a long run can be named without parsing its cases."""
    options = _options(row)
    op, dtype = options.pop("op"), options.pop("dtype")
    layout = " ".join([_IN_LAYOUT[name].format(text) if name in _IN_LAYOUT else text for name, text in options.items()])
    key = " ".join([f"{name}={value}" for name, value in row.items() if name != "name"])
    return Names(key, f"{op} {dtype} {layout}", layout)


def _options(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a user would have to say to get the case."""
    options = dict(row)
    options.pop("name", None)
    if options.setdefault("values", "normal") == usual_values(row["op"]):
        del options["values"]
    if op_named(row["op"]).family in ("trace", "reduce_to"):
        del options["axes"]
    return options
