"""Each reduction's derivative by one of its values, as PyTorch has it, in the language of `maps.general.apply`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name, is_float_array
from warpfold.families.reductions.operation import instruction_for


class Derivative(NamedTuple):
    """Of an op's `result` by an element `x`. Its statistics are (name, op, expression), as `apply` takes them."""

    expression: str
    statistics: tuple[tuple[str, str, str], ...] = ()
    needs: tuple[tuple[str, str], ...] = ()  # (name, op): reductions of the same values, which are made beforehand


def _shared_by_ties(value: str, sign: str = "") -> Derivative:
    is_tied = f"(({value} == result) | isnan(x))"
    return Derivative(f"where({is_tied}, {sign}1 / ties, 0)", (("ties", "sum", f"where({is_tied}, 1, 0)"),))


def _spread(factor: str) -> Derivative:
    standardised = "where(gain == inf, 0, fma(fma(x, scale, -centre), gain, offset))"
    freedom = "where(count > correction, count - correction, nan)"
    return Derivative(f"{standardised} * ({factor.format(freedom=freedom)})", (("moments", "standardise", "x"),))


DERIVATIVES = {
    "sum": Derivative("1"),
    "mean": Derivative("(1 / count)"),
    "max": _shared_by_ties("x"),
    "min": _shared_by_ties("x"),
    "max_abs": _shared_by_ties("fabs(x)", "where(x > 0, 1, where(x < 0, -1, 0)) * "),
    "var": _spread("2 / gain / scale / {freedom}"),
    "std": _spread("1 / sqrt(count * {freedom})"),
    "norm2": Derivative("where(result == 0, 0, x / result)"),
    "logsumexp": Derivative("near_exp(x - shift) * (1 / total)", (("terms", "softmax", "x"),)),
    "prod": Derivative(
        "where(x == 0, where(zeros == 1, others, 0), where(zeros == 0, others / x, 0))",
        (("zeros", "sum", "where(x == 0, 1, 0)"), ("others", "prod", "where(x == 0, 1, x)")),
    ),
}

# For a set that is not all of one array's values along some axes. It has `taken` values.
_FREEDOM = "where(taken > correction, taken - correction, nan)"
_OF_ANY_SET = DERIVATIVES | {
    "mean": Derivative("(1 / taken)"),
    "var": Derivative(f"2 * (x - middle) / {_FREEDOM}", needs=(("middle", "mean"),)),
    "std": Derivative(
        f"where(spread == 0, 0, (x - middle) / spread) / {_FREEDOM}", needs=(("middle", "mean"), ("spread", "std"))
    ),
    "logsumexp": Derivative("exp(x - top) / terms", (("terms", "sum", "exp(x - top)"),), (("top", "max"),)),
}


def derivatives_of(op: Any, results: Sequence[Array], stands_alone: bool) -> dict[int, Derivative]:
    """By the number of each op with a float result. The names that differ from op to op of a group are numbered."""
    table, ops = DERIVATIVES if stands_alone else _OF_ANY_SET, op if isinstance(op, tuple) else (op,)

    def derivative(number: int) -> Derivative:
        instruction = instruction_for(ops[number])
        if instruction.blockwise is None or instruction.name not in table:
            raise TypeError(f"op: {instruction.name} has no gradient")

        def numbered(text: str) -> str:
            return re.sub(r"\b(result|ties)\b", rf"\g<1>{number}", text)

        expression, statistics, needs = table[instruction.name]
        return Derivative(numbered(expression), tuple((numbered(a), b, numbered(c)) for a, b, c in statistics), needs)

    return {i: derivative(i) for i, result in enumerate(results) if is_float_array(result)}


def given_dys(dy: Any, derivatives: Mapping[int, Derivative]) -> dict[int, Array]:
    dys = enumerate(dy if isinstance(dy, tuple) else (dy,))
    return {i: one for i, one in dys if one is not None and i in derivatives}


def chained(derivatives: Mapping[int, Derivative]) -> Derivative:
    """The sum of each times its `dy`, which is numbered."""
    return Derivative(
        " + ".join(f"{one.expression} * dy{i}" for i, one in derivatives.items()),
        tuple(dict.fromkeys(statistic for one in derivatives.values() for statistic in one.statistics)),
        tuple(dict.fromkeys(need for one in derivatives.values() for need in one.needs)),
    )


def only_where(keeps: str, derivative: Derivative) -> Derivative:
    """With the values for which the expression `keeps` is false left out of it."""
    expression, statistics, needs = derivative
    statistics += (("taken", "sum", "1"),) * ("taken" in expression)
    kept = tuple((name, op, f"where({keeps}, {term}, {int(op == 'prod')})") for name, op, term in statistics)
    return Derivative(f"where({keeps}, {expression}, 0)", kept, needs)


def wide_dtype(*arrays: Array) -> str:
    """That in which a statistic of these is not rounded."""
    return "float32" if all(is_float_array(one) and dtype_name(one) != "float64" for one in arrays) else "float64"
