"""The values of this family's parameters."""

import re

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.params import Value, value_of
from warpfold_bench.spec.spellings import parse_name
from warpfold_bench.spec.views import Shape

LOSS_REDUCTIONS = ("none", "mean", "sum")
"""In the order of aten's numbers for them."""


def joined(numbers: Shape) -> Value:
    """As a parameter's value, which has no commas: `1+2`."""
    return value_of("+".join(map(str, numbers)))


def split(value: Value) -> Shape:
    if not re.fullmatch(r"-?\d+(\+-?\d+)*", str(value)):
        raise UsageError(f"{value!r} is not a whole number, or several joined by +, such as 1+2")
    return tuple(map(int, str(value).split("+")))


def same_or_float32(value: Value) -> Value:
    return parse_name("dtype", value, ("same", "float32"), {"f32": "float32", "fp32": "float32"})
