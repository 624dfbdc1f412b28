"""The k greatest or least values along an axis."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, module_of, narrow, numpy_dtype, widen
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported, UsageError, unknown
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.oplog.calls import Tensor
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.dtypes import is_float, size_of
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.random_shapes import log_uniform, random_extent, random_shape
from warpfold_bench.spec.spellings import parse_count
from warpfold_bench.workloads.op import Arguments, Form, LibraryOp, Result

ORDERS = ("drawn", "ascending", "descending", "equal")


def _read_order(value: Any) -> str:
    if value not in ORDERS:
        raise unknown("order", str(value), ORDERS)
    return str(value)


def _read_flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{value!r} is not true or false")
    return value


def _logged(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Case:
    return x.case("topk", [x.axis(dim)]).with_params(k=k, largest=largest)


class TopK(LibraryOp):
    function = "topk"
    aten = {"topk": _logged}  # noqa: RUF012
    usual_axes = (-1,)
    compiles_by_size = False
    params: Mapping[str, Param] = {
        "k": Param("how many values; by default 8, or all of a shorter axis", read=parse_count),
        "largest": Param("the greatest values, or the least", True, _read_flag, (True, True, False)),
        "order": Param(f"along the axis: {', '.join(ORDERS)}", "drawn", _read_order, (*ORDERS, *["drawn"] * 6)),
    }

    def complete(self, case: Case) -> Case:
        require(len(case.axes) == 1, "topk takes one axis")
        length, k = case.shape[case.axes[0]], self.param(case, "k")
        require(k is None or k <= length, f"k is {k}, but the axis has {length} items")
        return super().complete(case.with_params(k=min(8, length) if k is None else k))

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        shape, k = random_shape(random, rank, items), self.param(case, "k")
        axis = random.choice([rank - 1, random.randrange(rank), shape.index(max(shape))])
        if k is None:  # mostly few, as in routing and sampling
            k = random_extent(random, log_uniform(random, 1, min(shape[axis], random.choice([16, 256, 256, items]))))
        return replace(case, shape=shape, axes=(axis,)).with_params(k=k)

    def halved(self, case: Case) -> Case:
        half = super().halved(case)
        return half.with_params(k=min(self.param(case, "k"), half.shape[half.axes[0]]))

    def operands(self, case: Case) -> dict[str, Operand]:
        return {"x": Operand(case.shape, case.dtype, case.view)}

    def results(self, case: Case) -> list[Result]:
        shape = tuple(self.param(case, "k") if axis in case.axes else n for axis, n in enumerate(case.shape))
        return [Result(shape, case.dtype), Result(shape, "int64")]

    def make(self, case: Case, device: Device, seed: int) -> Operands:
        launches = self.plan(case, device="h100").launches if device.info.kind == ESTIMATE else ()
        if any("filter" in launch.kernel.name for launch in launches):
            raise Unsupported("a large k counts what every block finds, and an estimate runs only some blocks")
        return super().make(case, device, seed)

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        x, order = layouts["x"], self.param(case, "order")
        if order == "drawn":
            return super().fill(case, layouts, maker)
        strides = [stride // size_of(case.dtype) for stride in x.placement()[0]]
        step = strides[case.axes[0]]
        period = min((abs(stride) for stride in strides if abs(stride) > abs(step)), default=math.prod(x.stored_shape))
        slope = 0 if order == "equal" else 1 if (order == "ascending") == (step > 0) else -1
        return {"x": maker.by_position(x, lambda at: _spread(0.5 + slope * (at % period / period - 0.5), case.dtype))}

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        """A stable sort of each whole row. Sorted backwards and then reversed, the first of a tie stays first."""
        xp, (axis,), k = device.xp, case.axes, self.param(case, "k")
        shape, length = self.results(case)[0].shape, case.shape[axis]
        x = bits(operands.viewed(xp)["x"]).copy().view(numpy_dtype(case.dtype))
        numbers = _comparable(x)
        if self.param(case, "largest"):
            order = length - 1 - xp.flip(xp.argsort(xp.flip(numbers, axis), axis, kind="stable"), axis)
        else:
            order = xp.argsort(numbers, axis, kind="stable")
        positions = order[_along(axis, slice(k))].astype("int64", order="C")
        values = xp.take_along_axis(bits(x), positions, axis).reshape(-1).view(x.dtype)

        def ties(found: Array) -> Array:
            one, other = _comparable(found), _comparable(values)
            return (one == other) | ((one != one) & (other != other))

        def names_a_tie(found: Array) -> Array:
            named = xp.take_along_axis(bits(x), found.clip(0, length - 1).reshape(shape), axis)
            return (found >= 0) & (found < length) & ties(named.reshape(-1).view(x.dtype))

        return [
            Expected(shape, case.dtype, values, name="values", unpromised=ties),
            Expected(shape, "int64", positions.reshape(-1), name="indices", unpromised=names_a_tie),
        ]

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        options = {} if self.param(case, "largest") else {"largest": False}
        return partial(function, arguments["x"], self.param(case, "k"), axis=case.axes[0], **options)

    def plan(self, case: Case, **options: Any) -> Any:
        import warpfold as wf

        call = self.call(wf.topk, case, {"x": self.operands(case)["x"].unread()})
        plan = wf.plan_of(call.func, *call.args, **call.keywords).on(options.get("device"))
        return plan.pinned(options["variant"]) if options.get("variant") else plan

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        by_peer = {"numpy": _numpy_forms, "cupy": _numpy_forms, "torch": _torch_forms, "jax": _jax_forms}
        if peer not in by_peer:
            return super().forms(peer, case, library)
        return by_peer[peer](library, case, self.param(case, "k"), self.param(case, "largest"))


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def _spread(fractions: Array, dtype: str) -> Array:
    """From 0 … 1 to values that rise with them."""
    if is_float(dtype):
        return narrow(8 * fractions - 3, dtype)
    return narrow(fractions >= 0.5 if dtype == "bool" else fractions * min(np.iinfo(dtype).max, 2**40), dtype)


def _comparable(values: Array) -> Array:
    """With one zero and one NaN, which a sort puts last."""
    if not is_float(values.dtype.name):
        return values
    xp, wide = module_of(values), widen(values)
    return xp.where(xp.isnan(wide), math.nan, wide + 0.0)


def _numpy_forms(xp: Any, case: Case, k: int, largest: bool) -> dict[str, Form]:
    (axis,), length = case.axes, case.shape[case.axes[0]]
    best = _along(axis, slice(length - k, None) if largest else slice(k))

    def by_sorting(x: Array) -> tuple[Array, Array]:
        positions = xp.argsort(x, axis)[best]
        positions = xp.flip(positions, axis) if largest else positions
        return xp.take_along_axis(x, positions, axis), positions

    def by_partition(x: Array) -> tuple[Array, Array]:
        positions = xp.argpartition(x, length - k if largest else k - 1, axis)[best]
        values = xp.take_along_axis(x, positions, axis)
        order = xp.flip(xp.argsort(values, axis), axis) if largest else xp.argsort(values, axis)
        return xp.take_along_axis(values, order, axis), xp.take_along_axis(positions, order, axis)

    def by_extreme(x: Array) -> tuple[Array, Array]:
        positions = (xp.argmax if largest else xp.argmin)(x, axis, keepdims=True)
        return xp.take_along_axis(x, positions, axis), positions

    forms: dict[str, Form] = {"argpartition": by_partition} if 0 < k < length else {}
    return {**forms, "argsort": by_sorting, **({"extreme": by_extreme} if k == 1 else {})}


def _torch_forms(torch: Any, case: Case, k: int, largest: bool) -> dict[str, Form]:
    (axis,) = case.axes

    def form(select: Callable[[Any], Any]) -> Form:
        def run(x: Any) -> tuple[Any, Any]:
            values, indices = select(x.view(torch.uint8) if case.dtype == "bool" else x)  # its topk takes no bool
            return values.view(x.dtype), indices

        return run

    forms = {
        "topk": form(lambda x: torch.topk(x, k, axis, largest)),
        "sort": form(lambda x: [whole.narrow(axis, 0, k) for whole in torch.sort(x, axis, largest)]),
    }
    return forms | ({"extreme": form(lambda x: (torch.max if largest else torch.min)(x, axis, True))} if k == 1 else {})


def _jax_forms(jax: Any, case: Case, k: int, largest: bool) -> dict[str, Form]:
    (axis,), jnp = case.axes, jax.numpy

    def turned(x: Any) -> Any:
        return x if largest else -x if is_float(case.dtype) else ~x

    def top_k(x: Any) -> tuple[Any, Any]:
        values, indices = jax.lax.top_k(turned(jnp.moveaxis(x, axis, -1)), k)
        return jnp.moveaxis(turned(values), -1, axis), jnp.moveaxis(indices, -1, axis).astype("int64")

    return {"top_k": top_k}


OPS = [TopK("topk", "the k greatest or least values along an axis, and their positions")]
