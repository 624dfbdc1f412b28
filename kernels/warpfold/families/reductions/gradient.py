"""The gradients of reductions, as PyTorch has them: a map over x, after any statistics that it needs."""

import re
from typing import Any, NamedTuple

from warpfold.arguments import checked_axes, checked_shape
from warpfold.backends.base import Array
from warpfold.backends.namespaces import arange, broadcast_to, dtype_name, is_float_array
from warpfold.families.maps.general import apply
from warpfold.families.reductions.operation import instruction_for
from warpfold.ops import ReduceKind
from warpfold.rule import Forward, Named, Recorded, Rule


class Derivative(NamedTuple):
    """Of an op's `result` by an element `x`. Its statistics are (name, op, expression), as `apply` takes them."""

    expression: str
    statistics: tuple[tuple[str, str, str], ...] = ()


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


def _reduce(call: Forward) -> Recorded:
    request = call.request
    if request.before or request.is_masked:
        raise TypeError("a masked or mapped reduction has no gradient")
    if request.op in ("trace", ReduceKind.TRACE):
        return _trace(call)
    result, ops = call.run(), request.op if isinstance(request.op, tuple) else (request.op,)
    axes = checked_axes(request.axis, call.inputs["x"].ndim)
    return _recorded(call, result, ops, axes, float(request.correction))


def _reduce_to(call: Forward) -> Recorded:
    if call.request.is_masked:
        raise TypeError("a masked reduction has no gradient")
    result, rank, target = call.run(), call.inputs["x"].ndim, checked_shape(call.request.shape, "shape")
    axes = tuple(axis for axis, size in enumerate((1,) * (rank - len(target)) + target) if size == 1)
    return _recorded(call, result, (call.request.op,), axes, 0.0)


def _recorded(call: Forward, result: Any, ops: tuple[Any, ...], axes: tuple[int, ...], correction: float) -> Recorded:
    x, results = call.inputs["x"], result if isinstance(result, tuple) else (result,)
    shape, dtype = tuple(x.shape), dtype_name(x)
    set_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    derivatives = {i: _derivative(op, i) for i, op in enumerate(ops) if is_float_array(results[i])}
    used = set(re.findall(r"\w+", repr(list(derivatives.values()))))
    arrays = {"x": x} | {f"result{i}": results[i] for i in derivatives}

    def pullback(kept: Named, dy: Any) -> Named:
        dys = {
            i: one
            for i, one in enumerate(dy if isinstance(dy, tuple) else (dy,))
            if one is not None and i in derivatives
        }
        operands = {name: array if name == "x" else array.reshape(set_shape) for name, array in kept.items()}
        operands |= {f"dy{i}": broadcast_to(one.reshape(set_shape), shape) for i, one in dys.items()}
        expression = " + ".join(f"{derivatives[i].expression} * dy{i}" for i in dys)
        statistics = tuple(dict.fromkeys(one for i in dys for one in derivatives[i].statistics))
        return {
            "x": apply(
                "reduce_gradient",
                expression,
                operands,
                dtype=dtype,
                axes=axes,
                statistics=statistics,
                correction=correction,
            )
        }

    return Recorded(result, {name: array for name, array in arrays.items() if name in used}, pullback)


def _derivative(op: Any, number: int) -> Derivative:
    """With the names that differ from op to op of a group numbered."""
    instruction = instruction_for(op)
    if instruction.blockwise is None or instruction.name not in DERIVATIVES:
        raise TypeError(f"op: {instruction.name} has no gradient")

    def numbered(text: str) -> str:
        return re.sub(r"\b(result|ties)\b", rf"\g<1>{number}", text)

    expression, statistics = DERIVATIVES[instruction.name]
    return Derivative(
        numbered(expression), tuple((numbered(name), op, numbered(term)) for name, op, term in statistics)
    )


def _trace(call: Forward) -> Recorded:
    if len(call.inputs) > 1:
        raise TypeError("a masked reduction has no gradient")
    ((name, m),) = call.inputs.items()
    result, shape, dtype = call.run(), tuple(m.shape), dtype_name(m)

    def pullback(kept: Named, dy: Array) -> Named:
        along = arange(shape[-1], dy)
        operands = {"dy": broadcast_to(dy.reshape((*shape[:-2], 1, 1)), shape), "row": along[:, None], "column": along}
        return {name: apply("trace_gradient", "where(row == column, dy, 0)", operands, dtype=dtype)}

    return Recorded(result, {}, pullback)


RULES: dict[str, Rule] = {"reduce": _reduce, "reduce_to": _reduce_to, "trace": _trace}
