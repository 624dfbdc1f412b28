"""Reductions with a map before them: the NaN-skipping ones, `vecdot` and `average`."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from string import ascii_letters
from typing import Any

from warpfold_bench.arrays import Array, copy_of, widen
from warpfold_bench.check.arithmetic import pairwise
from warpfold_bench.errors import Unsupported
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.oplog.calls import Tensor
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, Kind, is_float
from warpfold_bench.workloads.op import Arguments, Form, axis_argument
from warpfold_bench.workloads.reductions import Reduce, dropping_peers, peers
from warpfold_bench.workloads.reductions.aten import reduction
from warpfold_bench.workloads.reductions.companions import companion, spread_param
from warpfold_bench.workloads.reductions.rows import Answer, Rows
from warpfold_bench.workloads.reductions.table import REDUCTIONS

_DRAWN_MASKS = ("none", "none", "elements", "reduced")


def _logged_dot(x: Tensor, other: Tensor) -> Case:
    return x.case("vecdot", [0])


class Mapped(Reduce):
    aten = {"nansum": partial(reduction, "nansum"), "dot": _logged_dot, "vdot": _logged_dot}  # noqa: RUF012
    params = {"where": spread_param("where", "none", _DRAWN_MASKS)}  # noqa: RUF012

    def __init__(self, name: str, summary: str, member: str) -> None:
        super().__init__(name, summary, REDUCTIONS[member])
        self.drawn_kinds: tuple[Kind, ...] = tuple(kind for kind in ("float", "fp8", "complex") if kind in self.kinds)

    def is_plain(self, case: Case) -> bool:
        return False


class SkippingNan(Mapped):
    def __init__(self, member: str) -> None:
        super().__init__(f"nan{member}", f"{REDUCTIONS[member].summary}, NaN apart", member)
        self.usual_values, self.second_values = ("near-one", "missing") if member == "prod" else ("missing", None)

    def drops(self, case: Case) -> bool:
        return True

    def rows(self, matrices: Mapping[str, Array]) -> Rows:
        numbers = (wide := widen(matrices["x"])) == wide
        return Rows(matrices["x"], numbers & matrices["where"] if "where" in matrices else numbers)

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if not self.is_masked(case):
            return peers.of_widened_fp8(peer, case, library, partial(dropping_peers.nan_forms, peer, self.members[0]))
        forms = super().forms(peer, case, library)
        return {name: partial(_with_nan_masked, form) for name, form in forms.items()}


def _with_nan_masked(form: Any, x: Array, mask: Array) -> Array:
    return form(x, mask & (x == x))


class OfProducts(Mapped):
    """Of the input's products with a second operand, whose name is that of a parameter too."""

    second: str

    def operands(self, case: Case) -> dict[str, Operand]:
        x, *mask = super().operands(case).items()
        return dict([x, (self.second, companion(case, self.param(case, self.second), self.second_dtype(case))), *mask])

    def second_dtype(self, case: Case) -> str:
        return case.dtype

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if peer == "torch" and not case.axes and case.shape:
            raise Unsupported("PyTorch reads dim=() as every axis")
        xp, axis, result = peers.namespace(peer, library), axis_argument(case), self.results(case)[0].dtype
        widened, finish = peers.widening(peer, case.dtype, library, result), peers.conversion(peer, result, library)
        letters = ascii_letters[: len(case.shape)]
        kept = "".join(letter for i, letter in enumerate(letters) if i not in case.axes)
        dots: dict[str, Callable[[Array, Array], Array]] = {
            "widened": lambda a, b: (widened(a) * widened(b)).sum(axis=axis),
            "multiplied": lambda a, b: (a * b).sum(axis=axis),
            "einsum": partial(xp.einsum, f"{letters},{letters}->{kept}"),
        }
        if DTYPES[case.dtype].size > 2 and is_float(case.dtype):
            del dots["multiplied"]  # there is nothing to widen

        def form(dot: Any, x: Array, second: Array, *mask: Array) -> Array:
            second = xp.where(mask[0], second, xp.zeros_like(second)) if mask else second
            return finish(self.by_dot(dot, x, second, widened, case))

        return {name: partial(form, dot) for name, dot in dots.items()}

    def by_dot(self, dot: Any, x: Array, second: Array, widened: Any, case: Case) -> Array:
        return dot(x.conj() if DTYPES[case.dtype].kind == "complex" else x, second)


class Vecdot(OfProducts):
    second = "b"
    params = {**Mapped.params, "b": spread_param("b", "elements", ("elements", "elements", "reduced"))}  # noqa: RUF012

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        return partial(function, arguments["x"], arguments["b"], axis=axis_argument(case), **self.mask_of(arguments))

    def rows(self, matrices: Mapping[str, Array]) -> Rows:
        a, b = matrices["x"], matrices["b"]
        products = widen(a).conj() * widen(b) if is_float(a.dtype.name) else a.astype("int64") * b.astype("int64")
        return Rows(products, matrices.get("where"), precision=a.dtype.name)


class Average(OfProducts):
    second = "weights"
    params = {**Mapped.params, "weights": spread_param("weights", "reduced", ("elements", "reduced"))}  # noqa: RUF012

    def second_dtype(self, case: Case) -> str:
        return case.dtype if DTYPES[case.dtype].kind == "float" else "float32"

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        others = super().fill(case, {name: layouts[name] for name in layouts if name != "weights"}, maker)
        return {**others, "weights": maker.values(layouts["weights"], "positive")}

    def decoy(self, case: Case, operands: Operands) -> Operands:
        """NumPy and CuPy refuse weights that are all zero."""
        return super().decoy(case, operands).holding({"weights": copy_of(operands.stored["weights"])})

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        options = {"axis": axis_argument(case), "weights": arguments["weights"], **self.mask_of(arguments)}
        return partial(function, arguments["x"], **options)

    def answers(self, matrices: Mapping[str, Array]) -> list[Answer]:
        x, weights, keeps = matrices["x"], widen(matrices["weights"]), matrices.get("where")
        rows = Rows(widen(x) * weights, keeps, precision=x.dtype.name)
        if rows.length == 0:
            return [(rows.xp.full(len(x), math.nan), rows.xp.zeros(len(x)))]
        magnitude, weight = pairwise(rows.xp.add, rows.only(rows.xp.abs(rows.wide))), rows.total(weights)
        return [(rows.total(rows.wide) / weight, 2 * rows.gamma * magnitude / weight)]

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        forms = dict(super().forms(peer, case, library))
        if peer != "torch" and not self.is_masked(case):
            xp, axis = peers.namespace(peer, library), axis_argument(case)
            forms["usual"] = lambda x, weights: xp.average(x, axis, xp.broadcast_to(weights, x.shape))
        return forms

    def by_dot(self, dot: Any, x: Array, second: Array, widened: Any, case: Case) -> Array:
        copies = math.prod(case.shape[axis] for axis in case.axes if second.shape[axis] == 1)
        return dot(x, second) / (widened(second).sum(axis=axis_argument(case)) * copies)


OPS = [
    *map(SkippingNan, ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin")),
    Vecdot("vecdot", "sum of the products of two arrays", "sum"),
    Average("average", "weighted mean", "mean"),
]
