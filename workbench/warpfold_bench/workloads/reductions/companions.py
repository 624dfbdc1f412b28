"""Operands beside the input, such as masks and weights: how far they vary, and their layouts."""

from functools import partial

from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.spellings import parse_name

SPREADS = ("elements", "reduced", "kept")


def spread_param(what: str, default: str, drawn: tuple[str, ...] = ()) -> Param:
    summary = f"{what}: one for each of the input's `elements`, or varying only along the `reduced` or `kept` axes"
    known = dict.fromkeys((default, *SPREADS))
    return Param(summary, default, partial(parse_name, what, known=known), drawn)


def companion(case: Case, spread: str, dtype: str) -> Operand:
    if spread == "elements":
        return Operand(case.shape, dtype, case.view)
    varies = [(axis in case.axes) == (spread == "reduced") for axis in range(len(case.shape))]
    return Operand(tuple(extent if own else 1 for extent, own in zip(case.shape, varies, strict=True)), dtype)
