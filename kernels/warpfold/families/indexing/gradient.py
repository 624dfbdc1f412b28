"""The gradients of gathers and scatters. Each is the other's, with maps in between."""

from collections.abc import Callable
from math import prod
from typing import Any

from warpfold.backends.base import Array
from warpfold.backends.namespaces import arange, dtype_name, zeros
from warpfold.call import run
from warpfold.families.indexing.family import OPS
from warpfold.families.indexing.problem import Request, reduction_of
from warpfold.families.maps.general import apply, summed_to
from warpfold.ops import ReductionOp
from warpfold.rule import Forward, Named, Recorded, Rule

_READ_OF = {"index_add": "index_select", "scatter": "gather", "index_put": "index_take"}
_WRITE_OF = {read: write for write, read in _READ_OF.items()}


class _Cells:
    """Reads and writes of any table of the call's shape, at the call's indices."""

    def __init__(self, request: Request, indices: list[Array]) -> None:
        # The forward call has checked the indices, so there is no need to wait again.
        self.request = request._replace(mode="drop" if request.mode == "raise" else request.mode, include_self=True)
        self.indices = indices

    def read(self, table: Array) -> Array:
        function = _READ_OF.get(self.request.function, self.request.function)
        return run(OPS[function], self.request[1:], (table, *self.indices))

    def write(self, table: Array, values: Any, reduction: str) -> Array:
        function = _WRITE_OF.get(self.request.function, self.request.function)
        request = self.request._replace(reduction=reduction == "add" if function == "index_put" else reduction)
        return run(OPS[function], request[1:], (table, *self.indices, values))

    def count(self, like: Array) -> Array:
        """How many updates each cell gets."""
        return self.write(zeros(like.shape, "int64", like), 1, "add")


def _read(call: Forward) -> Recorded:
    result, request, (x, index) = call.run(), call.request, call.inputs.values()
    shape, dtype = tuple(x.shape), dtype_name(x)

    def pullback(kept: Named, dy: Array) -> Named:
        dx = _Cells(request, [kept["index"]]).write(zeros(shape, dtype, dy), dy, "add")
        if request.padding is not None:
            dx[request.padding] = 0
        return {"x": dx}

    return Recorded(result, {"index": index}, pullback)


def _write(call: Forward) -> Recorded:
    request, (_, *index_names, values_name) = call.request, call.inputs
    table, values, op = call.inputs["out"], call.inputs[values_name], reduction_of(request)
    kept = {name: call.inputs[name] for name in index_names}
    if op in (ReductionOp.MAX, ReductionOp.MIN, ReductionOp.PRODUCT):
        # Copies, since the values may be the table's own memory.
        kept |= {
            "before": _copy(table),
            "values": _copy(values, dtype_name(table)) if values_name in call.wanted else values,
        }
    result, dtype = call.run(), dtype_name(table)
    kept |= {"result": result} if op and op.compares else {}
    wanted_values = (tuple(values.shape), dtype_name(values)) if values_name in call.wanted else None
    wants_table = "out" in call.wanted

    def pullback(kept: Named, dy: Array) -> Named:
        cells = _Cells(request, [kept[name] for name in index_names])
        of_table, of_values = _SHARES["mean" if request.averages else op](cells, kept, dy, bool(request.include_self))
        gradients = {values_name: summed_to(of_values(), *wanted_values)} if wanted_values else {}
        if wants_table and (op is None or not request.include_self):  # cells that are written lose their own values
            gradients["out"] = cells.write(_copy(dy, dtype), 0, "none")
        elif wants_table:
            gradients["out"] = summed_to(of_table(), tuple(dy.shape), dtype)
        return gradients

    return Recorded(result, kept, pullback)


def _copy(array: Array, dtype: str | None = None) -> Array:
    return apply("copy", "x", {"x": array}, dtype=dtype)


# Each gives two functions: for the gradient of the table, if its own values take part, and for that of each update.
_Shares = tuple[Callable[[], Array], Callable[[], Array]]


def _of_sum(cells: _Cells, kept: Named, dy: Array, includes_self: bool) -> _Shares:
    return lambda: dy, lambda: cells.read(dy)


def _of_mean(cells: _Cells, kept: Named, dy: Array, includes_self: bool) -> _Shares:
    share = apply("mean_share", f"dy / (updates + {int(includes_self)})", {"dy": dy, "updates": cells.count(dy)})
    return lambda: share, lambda: cells.read(share)


def _of_overwrite(cells: _Cells, kept: Named, dy: Array, includes_self: bool) -> _Shares:
    def of_values() -> Array:
        pulled = cells.read(dy)
        if cells.request.unique_indices:
            return pulled
        numbers = arange(prod(pulled.shape), dy).reshape(pulled.shape)
        winners = cells.read(cells.write(zeros(dy.shape, "int64", dy), numbers, "none"))
        return apply(
            "last_wins", "where(number == winner, dy, 0)", {"dy": pulled, "number": numbers, "winner": winners}
        )

    return lambda: dy, of_values


def _of_extreme(cells: _Cells, kept: Named, dy: Array, includes_self: bool) -> _Shares:
    def ties(value: Any, result: Array) -> Array:
        return apply(
            "ties", "where((value == result) | isnan(value), 1, 0)", {"result": result, "value": value}, dtype="int32"
        )

    own, of_updates = ties(kept["before"], kept["result"]), ties(kept["values"], cells.read(kept["result"]))
    tied = cells.write(_copy(own) if includes_self else zeros(dy.shape, "int32", dy), of_updates, "add")
    share = "where(is_tied, dy / fmax(tied + 0.0, 1.0), 0)"
    return (
        lambda: apply("tie_share", share, {"dy": dy, "is_tied": own, "tied": tied}),
        lambda: apply("tie_share", share, {"dy": cells.read(dy), "is_tied": of_updates, "tied": cells.read(tied)}),
    )


def _of_product(cells: _Cells, kept: Named, dy: Array, includes_self: bool) -> _Shares:
    table, updates = {"dy": dy, "x": kept["before"]}, {"dy": cells.read(dy), "x": kept["values"]}

    def over_cells(expression: str, dtype: str, reduction: str, identity: str) -> Array:
        start = apply("start", expression if includes_self else identity, table, dtype=dtype)
        return cells.write(start, apply("update", expression, updates, dtype=dtype), reduction)

    zero_count = over_cells("where(x == 0, 1, 0)", "int32", "add", "0")
    others = over_cells("where(x == 0, 1, x)", "float64", "prod", "1")
    share = "dy * where(x == 0, where(zeros == 1, others, 0), where(zeros == 0, others / x, 0))"
    return (
        lambda: apply("product_share", share, table | {"zeros": zero_count, "others": others}),
        lambda: apply(
            "product_share", share, updates | {"zeros": cells.read(zero_count), "others": cells.read(others)}
        ),
    )


_SHARES: dict[Any, Callable[[_Cells, Named, Array, bool], _Shares]] = {
    None: _of_overwrite,
    "mean": _of_mean,
    ReductionOp.SUM: _of_sum,
    ReductionOp.MAX: _of_extreme,
    ReductionOp.MIN: _of_extreme,
    ReductionOp.PRODUCT: _of_product,
}
RULES: dict[str, Rule] = {"index_select": _read, "gather": _read} | dict.fromkeys(_READ_OF, _write)
