"""The gradients by segment and by group: a reduction's own derivative, with a set's numbers gathered to its items."""

import re
from typing import Any

from warpfold.arguments import checked_axis
from warpfold.backends.adoption import is_literal
from warpfold.backends.base import Array
from warpfold.backends.namespaces import arange, count_up_to, dtype_name, zeros
from warpfold.families.indexing.functions import index_add, index_select
from warpfold.families.maps.general import apply
from warpfold.families.reductions.derivatives import chained, derivatives_of, given_dys, wide_dtype
from warpfold.families.segments.functions import group_reduce, segment_reduce
from warpfold.families.segments.problem import Request
from warpfold.rule import Forward, Named, Recorded, Rule

# The forward call has checked everything, so nothing here waits again. −1 marks what is left out.
_SKIPPING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


class _Sets:
    """A call's sets. `members` holds each item's set, and with an index, `rows` its row of x."""

    def __init__(self, request: Request, kept: Named, shape: tuple[int, ...], beside: Array) -> None:
        self.request, self.rank, self.axis = request, len(shape), checked_axis(request.axis, len(shape))
        self.offsets = self.rows = self.kept_items = None
        if "groups" in kept:
            self.members = self._resolved(kept["groups"], request.size, beside)
            return
        self.offsets = _as_array(kept["offsets"], "int64", beside)
        if "index" in kept:
            self.rows = self._resolved(kept["index"], shape[self.axis], beside)
        items = arange(shape[self.axis] if self.rows is None else self.rows.shape[0], beside)
        before = count_up_to(self.offsets, items)
        is_inside = before < self.offsets.shape[0]
        if self.rows is not None:
            is_inside &= self.rows >= 0
            self.kept_items = (items + 1) * is_inside - 1
        self.members = before * is_inside - 1

    def _resolved(self, picks: Any, limit: int, beside: Array) -> Array:
        mode, wraps = self.request.mode, self.request.wrap_negative_indices
        counted_from_one = arange(limit + 1, beside)[1:]
        return (
            index_select(counted_from_one, picks, mode="drop" if mode == "raise" else mode, wrap_negative_indices=wraps)
            - 1
        )

    def along(self, line: Array) -> Array:
        """A 1-D array, made to broadcast along the axis."""
        return line[(slice(None), *(None,) * (self.rank - 1 - self.axis))]

    def spread(self, by_set: Array) -> Array:
        return index_select(by_set, self.members, self.axis - self.rank, **_SKIPPING)

    def reduce(self, by_item: Array, op: Any) -> Array:
        axis, correction = self.axis - self.rank, self.request.correction
        if self.offsets is None:
            return group_reduce(by_item, self.members, self.request.size, op, axis, correction=correction, mode="drop")
        return segment_reduce(
            by_item, self.offsets, op, axis, index=self.kept_items, correction=correction, **_SKIPPING
        )


def _as_array(line: Any, dtype: str, beside: Array) -> Array:
    if not is_literal(line) and dtype_name(line) == dtype:
        return line
    length = len(line) if is_literal(line) else line.shape[0]
    return apply("copy", "line", {"like": arange(length, beside), "line": line}, dtype=dtype)


def _reduce(call: Forward) -> Recorded:
    result, request, x = call.run(), call.request, call.inputs["x"]
    results, ops = (one if isinstance(request.op, tuple) else (one,) for one in (result, request.op))
    derivatives = derivatives_of(request.op, results, stands_alone=False)
    shape, dtype, wide, wanted = tuple(x.shape), dtype_name(x), wide_dtype(x), call.wanted
    is_linear = not re.search(r"\bx\b", str(list(derivatives.values())))
    arrays = {name: array for name, array in call.inputs.items() if array is not None}
    if is_linear and "weights" not in wanted:
        del arrays["x"]

    def pullback(kept: Named, dy: Any) -> Named:
        dys = given_dys(dy, derivatives)
        beside = next(iter(dys.values()))
        sets = _Sets(request, kept, shape, beside)
        expression, statistics, needs = chained({i: derivatives[i] for i in dys})
        by_set = {f"dy{i}": one for i, one in dys.items()}
        if "taken" in expression:
            counts = sets.reduce(sets.along(sets.members >= 0), "sum")
            by_set["taken"] = apply("copy", "counts", {"counts": counts}, dtype=wide)
        rows, member = kept.get("x"), sets.along(sets.members)
        if rows is not None and sets.rows is not None:
            rows = index_select(rows, sets.rows, sets.axis, **_SKIPPING)
        weight = {"weight": sets.along(_as_array(kept["weights"], wide, beside))} if "weights" in kept else {}
        working = wide if weight else dtype

        if is_linear:  # all of a set's items get the same
            pulled = sets.spread(apply("set_gradient", expression, by_set, dtype=working))
        else:
            values = rows
            if weight or dtype != wide:  # a statistic, and a result that ties are compared with, must not be rounded
                values = apply("values", "x * weight" if weight else "x", {"x": rows, **weight}, dtype=wide)
            needs += tuple((f"result{i}", ops[i]) for i in dys if "result" in derivatives[i].expression)
            by_set |= {name: sets.reduce(values, op) for name, op in needs}
            by_item = {"x": values, "member": member} | {name: sets.spread(one) for name, one in by_set.items()}
            for name, op, term in statistics:
                by_item[name] = sets.spread(sets.reduce(apply("term", term, by_item), op))
            formula = f"where(member >= 0, {expression}, 0)"
            pulled = apply("item_gradient", formula, by_item, dtype=working, correction=float(request.correction))

        gradients, by_item = {}, {"pulled": pulled, "member": member, **weight}
        if "weights" in wanted:
            options: dict[str, Any] = {"to": "weight", "dtype": dtype_name(kept["weights"])}
            summed = apply("weights_gradient", "where(member >= 0, pulled * x, 0)", by_item | {"x": rows}, **options)
            gradients["weights"] = summed.reshape(-1)
        if "x" in wanted:
            if weight:
                pulled = apply("weighted", "where(member >= 0, pulled * weight, 0)", by_item, dtype=dtype)
            if sets.rows is not None:
                table = zeros(shape, dtype, beside)
                pulled = index_add(table, sets.rows, pulled, sets.axis, deterministic=True, **_SKIPPING)
            gradients["x"] = pulled
        return gradients

    return Recorded(result, arrays, pullback)


def _softmax(call: Forward) -> Recorded:
    result, request = call.run(), call.request

    def pullback(kept: Named, dy: Array) -> Named:
        y = kept["y"]
        sets, operands = _Sets(request, kept, tuple(y.shape), dy), {"y": y, "dy": dy}
        pulls = sets.reduce(apply("pull", "y * dy", operands, dtype=wide_dtype(y)), "sum")
        operands |= {"pull": sets.spread(pulls), "member": sets.along(sets.members)}
        return {"x": apply("segment_softmax_gradient", "where(member >= 0, y * (dy - pull), 0)", operands)}

    return Recorded(result, {"y": result, "offsets": call.inputs["offsets"]}, pullback)


RULES: dict[str, Rule] = {"segment_reduce": _reduce, "group_reduce": _reduce, "segment_softmax": _softmax}
