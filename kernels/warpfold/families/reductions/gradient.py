"""The gradients of reductions: a map over the inputs, after any statistics that it needs."""

import re
from typing import Any

import numpy as np

from warpfold.arguments import checked_axes, checked_shape
from warpfold.backends.adoption import is_literal
from warpfold.backends.base import Array
from warpfold.backends.namespaces import arange, broadcast_to, dtype_name, moveaxis
from warpfold.families.maps.general import apply
from warpfold.families.reductions.derivatives import chained, derivatives_of, given_dys, only_where, wide_dtype
from warpfold.families.reductions.functions import average, reduce, vecdot
from warpfold.families.reductions.problem import SKIP_NAN
from warpfold.map import Map
from warpfold.ops import ReduceKind
from warpfold.rule import Forward, Named, Recorded, Rule


def _reduce(call: Forward) -> Recorded:
    request = call.request
    is_trace = request.op in ("trace", ReduceKind.TRACE)
    if request.before not in (None, SKIP_NAN):
        raise TypeError(f"before: warpfold cannot differentiate {request.before.name}, a Map of your own")
    if is_trace:
        return _trace(call)
    result, axes = call.run(), checked_axes(request.axis, call.inputs["x"].ndim)
    return _recorded(call, result, axes, float(request.correction), request.before)


def _reduce_to(call: Forward) -> Recorded:
    result, rank, target = call.run(), call.inputs["x"].ndim, checked_shape(call.request.shape, "shape")
    axes = tuple(axis for axis, size in enumerate((1,) * (rank - len(target)) + target) if size == 1)
    return _recorded(call, result, axes, 0.0, None)


def _mask_of(call: Forward) -> Named:
    """Under another name, since in a formula `where` is a function."""
    return {"mask": call.inputs["where"]} if "where" in call.inputs else {}


def _recorded(call: Forward, result: Any, axes: tuple[int, ...], correction: float, before: Map | None) -> Recorded:
    x, results, mask = call.inputs["x"], result if isinstance(result, tuple) else (result,), _mask_of(call)
    shape, dtype = tuple(x.shape), dtype_name(x)
    set_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    keeps = " & ".join([*mask, *["(x == x)"] * bool(before)])
    derivatives = derivatives_of(call.request.op, results, stands_alone=not keeps)
    used = set(re.findall(r"\w+", f"{list(derivatives.values())} {keeps}"))
    # Ties are found by comparing with the result, which must then not have been rounded.
    is_rounded = call.request.dtype is not None and any("ties" in one.expression for one in derivatives.values())
    arrays = {"x": x, **mask} | {f"result{i}": results[i] for i in derivatives}

    def pullback(kept: Named, dy: Any) -> Named:
        def of_sets(op: Any) -> Array:
            options: dict[str, Any] = {
                "where": kept.get("mask"),
                "dtype": wide_dtype(kept["x"]),
                "correction": correction,
            }
            return reduce(kept["x"], op, axes, before=before, keepdims=True, **options)

        dys = given_dys(dy, derivatives)
        whole = chained({i: derivatives[i] for i in dys})
        expression, statistics, needs = only_where(keeps, whole) if keeps else whole
        operands = {f"dy{i}": broadcast_to(one.reshape(set_shape), shape) for i, one in dys.items()}
        operands |= {name: one.reshape(set_shape) if "result" in name else one for name, one in kept.items()}
        operands |= {name: of_sets(op) for name, op in needs}
        if is_rounded:
            operands |= {f"result{i}": of_sets(ops[i]) for i in dys if "ties" in derivatives[i].expression}
        operands = {"x": kept["x"], **operands} if "x" in kept else operands  # the first gives the memory order
        options: dict[str, Any] = {"dtype": dtype, "axes": axes, "statistics": statistics, "correction": correction}
        return {"x": apply("reduce_gradient", expression, operands, **options)}

    ops = call.request.op if isinstance(result, tuple) else (call.request.op,)
    return Recorded(result, {name: array for name, array in arrays.items() if name in used}, pullback)


def _trace(call: Forward) -> Recorded:
    (name, m), *_ = call.inputs.items()
    result, shape, dtype, arrays = call.run(), tuple(m.shape), dtype_name(m), _mask_of(call)
    keeps = " & ".join(["(row == column)", *arrays])
    if getattr(call.request, "before", None):
        keeps, arrays = f"{keeps} & (x == x)", {"x": m, **arrays}

    def pullback(kept: Named, dy: Array) -> Named:
        along = arange(shape[-1], dy)
        operands = {"dy": broadcast_to(dy.reshape((*shape[:-2], 1, 1)), shape), "row": along[:, None], "column": along}
        return {name: apply("trace_gradient", f"where({keeps}, dy, 0)", operands | kept, dtype=dtype)}

    return Recorded(result, arrays, pullback)


def _with_reduced_axes(call: Forward, array: Array, rank: int) -> Array:
    axes, sizes = checked_axes(call.request.axis, rank), iter(array.shape)
    if call.request.keepdims:
        return array
    return array.reshape(tuple(1 if axis in axes else next(sizes) for axis in range(rank)))


def _summed(name: str, expression: str, operands: Named) -> Array:
    """The gradient of the operand `name`, which may have been broadcast."""
    expression = f"where(mask, {expression}, 0)" if "mask" in operands else expression
    return apply("products_gradient", expression, {name: operands[name], **operands}, to=name)


def _vecdot(call: Forward) -> Recorded:
    arrays = {"a": call.inputs["a"], "b": call.inputs["b"], **_mask_of(call)}
    rank = max(np.ndim(one) if is_literal(one) else one.ndim for one in arrays.values())

    def pullback(kept: Named, dy: Array) -> Named:
        operands = kept | {"dy": _with_reduced_axes(call, dy, rank)}
        return {name: _summed(name, "dy * b" if name == "a" else "dy * a", operands) for name in call.wanted}

    return Recorded(call.run(), arrays, pullback)


def _average(call: Forward) -> Recorded:
    result, x, weights = call.run(), call.inputs["x"], call.inputs["weights"]
    own_shape, rank = np.shape(weights) if is_literal(weights) else tuple(weights.shape), x.ndim
    along, first = call.request.axes_of_weights(tuple(x.shape), own_shape), tuple(range(len(own_shape)))

    def spread(weights: Any) -> Any:
        if is_literal(weights):
            return spread(np.asarray(weights)).tolist()
        return moveaxis(weights.reshape(own_shape + (1,) * (rank - len(own_shape))), first, along)

    def pullback(kept: Named, dy: Array) -> Named:
        x, weights = kept["x"], spread(kept["weights"]) if along else kept["weights"]
        options: dict[str, Any] = {"where": kept.get("mask"), "keepdims": True, "dtype": wide_dtype(x, dy)}
        ones = broadcast_to(arange(2, x)[1:].reshape((1,) * rank), x.shape)
        operands = kept | {"weights": weights, "dy": _with_reduced_axes(call, dy, rank)}
        operands["weight"] = vecdot(ones, weights, call.request.axis, **options)
        gradients = {"x": _summed("x", "dy * (weights / weight)", operands)} if "x" in call.wanted else {}
        if "weights" in call.wanted:
            operands["middle"] = average(x, call.request.axis, weights, **options)
            gradient = _summed("weights", "dy * ((x - middle) / weight)", operands)
            gradients["weights"] = (moveaxis(gradient, along, first) if along else gradient).reshape(own_shape)
        return gradients

    return Recorded(result, {"x": x, "weights": weights, **_mask_of(call)}, pullback)


RULES: dict[str, Rule] = {
    "reduce": _reduce,
    "reduce_to": _reduce_to,
    "trace": _trace,
    "vecdot": _vecdot,
    "average": _average,
}
