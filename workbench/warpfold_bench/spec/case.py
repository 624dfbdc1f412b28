"""One problem to check and time."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from warpfold_bench.spec.params import Value, params_of, params_text
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads import op_named

VALUES = {
    "normal": "standard normal; integers from all over their type",
    "large-mean": "a small spread round a large mean",
    "nan-inf": "normal, with NaN or an infinity in some rows",
    "missing": "normal, with one item in ten NaN",
    "positive": "between 0.25 and 1.25, as weights are",
    "ties": "a few distinct values",
    "near-one": "±1 and a few other factors, so that products stay in range; odd integers",
    "sparse": "the op's neutral value, with about one other item in every two rows",
    "undecided": "the op's neutral value throughout, so that nothing can stop early",
    "heavy-tail": "small values and one large last item, which no kernel can drop unseen",
}
DRAWS = {
    "uniform": "every position equally likely",
    "zipf": "log-uniform ranks, spread by a random permutation",
    "sorted": "uniform, then sorted along the axis",
    "local": "evenly spaced along the axis, then each moved on by up to 63 places",
    "permutation": "no position twice along the axis, until all are used",
    "same": "one position throughout",
    "stray": "uniform, with negative and out-of-range indices among them",
}
MODES = ("raise", "drop", "clip", "wrap")
INDEX_VIEWS = ("contiguous", "broadcast")
DATA_SUFFIXES = (".npy", ".pt", ".pth")


class Impossible(Exception):
    """A combination of keys that is no case, such as a bitwise op on floats."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Impossible(reason)


def is_data_file(values: str) -> bool:
    return values.lower().endswith(DATA_SUFFIXES)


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
    """An op on one set of inputs. Fields hold canonical spellings; `spec.expand` makes cases from what users write."""

    op: str
    dtype: str
    shape: Shape
    """Of the op's main array as the op sees it, after the view."""
    axes: Shape
    """Ascending. The axes that the op works along."""
    target: Shape | None = None
    """The result's shape, for an op that is given one."""
    view: str = "contiguous"
    values: str = "normal"
    """One of `VALUES`, or the path of a data file."""
    index_shape: Shape | None = None
    index_dtype: str = "int64"
    index_view: str = "contiguous"
    draw: str = "uniform"
    mode: str = "raise"
    deterministic: bool = False
    params: str = ""
    """The keys that the op declares for itself: `alpha=2.0,k=8`."""
    workload: str = ""
    """The name of the user's `Workload`, if the op is one. With it, a run is read without running their file."""
    name: str = field(default="", compare=False)
    """What the sweep calls this layout. No part of the case's identity."""
    calls: int = field(default=0, compare=False)
    """How often a program makes this call, if that is known. No part of the case's identity."""

    @property
    def is_users(self) -> bool:
        """Whether the op comes from the user's code, which must then be run to learn anything of it."""
        return ":" in self.op

    def with_params(self, **params: Value) -> Self:
        return replace(self, params=params_text(params_of(self.params) | params))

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
        calls = row.get("calls", 0)
        return cls(**parsed, deterministic=bool(row.get("deterministic")), calls=int(calls) if calls > 0 else 0)

    def to_keys(self) -> dict[str, Any]:
        """The table of a sweep file that names this case."""
        keys = {**self.to_row(), "view": self.view, "values": self.values, "param": params_of(self.params)}
        return {key: value for key, value in keys.items() if key not in ("params", "workload") and value != {}}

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
            if name == "params":
                flags += [word for param in value.split(",") for word in ("--param", param)]
            else:
                flags += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return flags

    def command(self, impl: str | None = None, *, seed: int = 0) -> str:
        """The shell command that repeats this case."""
        extra = (["--impl", impl] if impl else []) + (["--seed", str(seed)] if seed else [])
        return shlex.join(["warpfold", "sweep", *self.flags, *extra])


CASE_DEFAULTS: dict[str, Any] = {item.name: item.default for item in fields(Case)}
_NO_IDENTITY = {item.name for item in fields(Case) if not item.compare}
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
    if options.get("view") == "contiguous":
        del options["view"]
    if "params" in options:
        options["params"] = options["params"].replace(",", " ")
    layout = " ".join([_IN_LAYOUT[name].format(text) if name in _IN_LAYOUT else text for name, text in options.items()])
    key = " ".join([f"{name}={value}" for name, value in row.items() if name not in _NO_IDENTITY])
    return Names(key, f"{op} {dtype} {layout}", layout)


def _options(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a user would have to say to get the case."""
    if "workload" in row:
        usual_values, implied = "normal", ("workload", "axes") if row["axes"] == "none" else ("workload",)
    else:
        op = op_named(row["op"])
        usual_values, implied = op.usual_values, op.implied_keys
    options = {name: value for name, value in row.items() if name not in implied and name not in _NO_IDENTITY}
    if is_data_file(row.get("values", "")):
        options.setdefault("view", "contiguous")  # or the file's own layout would be meant
    if options.setdefault("values", "normal") == usual_values:
        del options["values"]
    return options
