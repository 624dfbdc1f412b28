"""Reductions and softmax by offsets, reductions by unsorted groups, and embedding bags."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.inputs.indices import mean_distinct
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.dtypes import size_of
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.random_shapes import log_uniform, random_extent, random_shape
from warpfold_bench.spec.spellings import parse_bool, parse_count, parse_name
from warpfold_bench.workloads.op import Arguments, Form, LibraryOp, Result, Sizes, checking_bytes
from warpfold_bench.workloads.reductions.table import REDUCTIONS
from warpfold_bench.workloads.segments import oracle, peers
from warpfold_bench.workloads.segments.aten import READERS

LENGTHS = ("equal", "uniform", "power-law", "mostly-empty", "one-half")
_LISTED = ("sum", "mean", "max", "argmax", "var")
_LENGTH = Param("the mean number of positions in a set", 32, parse_count, drawn=(2, 4, 7, 30, 200, 1000, 50_000))
_SPREAD = Param(
    f"how lengths vary: {', '.join(LENGTHS)}", "uniform", partial(parse_name, "lengths", known=LENGTHS), LENGTHS
)


class Ragged(LibraryOp):
    """By offsets. A case's one axis is cut into sets of about `length` positions."""

    function = "segment_reduce"
    aten = READERS
    keys: tuple[str, ...] = (*LibraryOp.keys, "index_dtype", "mode")
    params: Mapping[str, Param] = {"length": _LENGTH, "lengths": _SPREAD}
    usual_axes = (0,)
    compiles_by_size = False

    def __init__(self, name: str, summary: str, reduction: str) -> None:
        super().__init__(name, summary)
        self.reduction = reduction

    def items(self, case: Case) -> int:
        return case.shape[case.axes[0]]

    def count(self, case: Case) -> int:
        return max(1, self.items(case) // max(1, int(self.param(case, "length"))))

    def complete(self, case: Case) -> Case:
        require(len(case.axes) == 1, f"{self.name} takes one axis")
        require(0 not in case.shape, f"{self.name} needs at least one item")
        require(case.draw != "stray" or case.mode != "raise", "stray indices need mode drop, clip or wrap")
        is_long = "offsets" in self.operands(case) and self.items(case) > np.iinfo(case.index_dtype).max
        require(not is_long, f"{case.index_dtype} cannot hold the offsets")
        return super().complete(case)

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        """Mostly along the longest axis, as the items of real data outnumber their features."""
        shape = random_shape(random, min(rank, 3), items)
        return replace(case, shape=shape, axes=(random.choice([shape.index(max(shape))] * 3 + [0]),))

    def operands(self, case: Case) -> dict[str, Operand]:
        return {
            "x": Operand(case.shape, case.dtype, case.view),
            "offsets": Operand((self.count(case) + 1,), case.index_dtype),
        }

    def results(self, case: Case) -> list[Result]:
        shape = tuple(self.count(case) if axis in case.axes else n for axis, n in enumerate(case.shape))
        return [Result(shape, REDUCTIONS[self.reduction].result_dtype(case.dtype))]

    def sets(self, case: Case) -> Sets:
        return Sets(self.items(case) // self.count(case))

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        offsets = _offsets(self.param(case, "lengths"), self.count(case), self.items(case), maker)
        return {"x": maker.values(layouts["x"]), "offsets": offsets.astype(case.index_dtype)}

    def decoy(self, case: Case, operands: Operands) -> Operands:
        """The lengths go backwards, since peers need offsets that span the axis."""
        offsets = operands.stored.get("offsets")
        return (
            super().decoy(case, operands).holding({} if offsets is None else {"offsets": offsets[-1] - offsets[::-1]})
        )

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        return [oracle.expect(self.reduction, case, self.results(case)[0], operands.viewed(device.xp), device)]

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        lists = {name: arguments[name] for name in ("index", "weights") if name in arguments}
        options = {"axis": case.axes[0], **lists, **self._options(case)}
        return partial(function, *list(arguments.values())[:2], *self._settings(case), **options)

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if case.draw == "stray":
            raise Unsupported("peers have other rules for indices out of range")
        return peers.forms(peer, library, self.reduction, case, self.count(case), list(self.operands(case)))

    def _settings(self, case: Case) -> tuple[Any, ...]:
        return (self.reduction,)

    def _options(self, case: Case) -> dict[str, Any]:
        return {} if case.mode == "raise" else {"mode": case.mode}


class Softmax(Ragged):
    function, ceiling = "segment_softmax", "copy"
    kinds = drawn_kinds = ("float",)

    def results(self, case: Case) -> list[Result]:
        return [Result(case.shape, case.dtype)]

    def _settings(self, case: Case) -> tuple[Any, ...]:
        return ()


class Grouped(Ragged):
    """By unsorted ids, whose `draw` decides how the lengths vary."""

    function, keys = "group_reduce", (*Ragged.keys, "draw")

    def __init__(self, name: str, summary: str, reduction: str) -> None:
        super().__init__(name, summary, reduction)
        atomics = Param("whether to pass deterministic=False", False, parse_bool, (False, False, True))
        self.params = {"length": _LENGTH, **({"atomics": atomics} if reduction in ("sum", "mean") else {})}

    def operands(self, case: Case) -> dict[str, Operand]:
        return {
            "x": Operand(case.shape, case.dtype, case.view),
            "groups": Operand((self.items(case),), case.index_dtype),
        }

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        return {"x": maker.values(layouts["x"]), "groups": maker.indices(layouts["groups"], (self.count(case),))[0]}

    def _settings(self, case: Case) -> tuple[Any, ...]:
        return self.count(case), self.reduction

    def _options(self, case: Case) -> dict[str, Any]:
        uses_atomics = "atomics" in self.params and self.param(case, "atomics")
        return super()._options(case) | ({"deterministic": False} if uses_atomics else {})


class Bags(Ragged):
    """A case's shape is the table's, and `index_shape` counts the rows that are picked. Empty bags give 0."""

    keys = (*Ragged.keys, "index_shape", "draw")
    kinds = drawn_kinds = ("float",)
    params = {**Ragged.params, "weighted": Param("whether each pick has a weight", False, parse_bool, (False, True))}  # noqa: RUF012

    def items(self, case: Case) -> int:
        return math.prod(case.index_shape or (super().items(case),))

    def complete(self, case: Case) -> Case:
        require(len(case.index_shape or [0]) == 1, f"{self.name} takes a 1-D index")
        case = super().complete(case)
        return replace(case, index_shape=(self.items(case),))

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        width = random_extent(random, log_uniform(random, 1, 1024))
        rows, picks = (random_extent(random, items / width * log_uniform(random, least, 1)) for least in (0.01, 0.3))
        return replace(case, shape=(rows, width), axes=(0,), index_shape=(picks,))

    def operands(self, case: Case) -> dict[str, Operand]:
        picks = (self.items(case),)
        weights = {"weights": Operand(picks, case.dtype)} if self.param(case, "weighted") else {}
        return {**super().operands(case), "index": Operand(picks, case.index_dtype), **weights}

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        stored = super().fill(case, layouts, maker)
        stored["index"] = maker.indices(layouts["index"], (super().items(case),))[0]
        return stored | ({"weights": maker.values(layouts["weights"], "normal")} if "weights" in layouts else {})

    def sizes(self, case: Case) -> Sizes:
        """Of the table, only the rows that such picks reach on average."""
        sizes, table, rows = super().sizes(case), self.operands(case)["x"], super().items(case)
        missed = 1 - mean_distinct(case.draw, self.items(case), rows) / rows
        picked = self.items(case) * math.prod(case.shape) // rows
        return sizes._replace(
            needed=sizes.needed - int(missed * table.distinct_bytes),
            sectors=sizes.sectors - int(missed * table.sector_bytes),
            memory=checking_bytes(sizes.arrays + picked * size_of(case.dtype), picked),
        )

    def _options(self, case: Case) -> dict[str, Any]:
        return super()._options(case) | {"empty": 0}


def _offsets(lengths: str, count: int, items: int, maker: Maker) -> Array:
    """From 0 to `items`. Each segment gets a whole number of shares."""
    xp = maker.xp
    if lengths == "equal":
        return xp.arange(count + 1) * (items // count) + xp.minimum(xp.arange(count + 1), items % count)
    chance = maker.generator.random(count)
    if lengths == "power-law":
        shares = (64 * xp.maximum(chance, 1 / count) ** (-1 / 1.1)).astype("int64")
    else:
        shares = 1 + (chance * 1024).astype("int64")
    if lengths == "mostly-empty":
        shares *= (maker.generator.random(count) < 0.01) | (xp.arange(count) == count // 2)
    if lengths == "one-half":
        shares[count // 3] = shares.sum()
    ends = xp.cumsum(shares)
    return xp.concatenate([xp.zeros(1, "int64"), xp.rint(ends / ends[-1] * items).astype("int64")])


OPS = [
    *(Ragged(f"segment_{how}", f"{how} of each segment, by offsets", how) for how in _LISTED),
    Softmax("segment_softmax", "softmax within each segment", "softmax"),
    *(Grouped(f"group_{how}", f"{how} of each group, by unsorted ids", how) for how in _LISTED),
    *(Bags(f"bag_{how}", f"{how} of the table's rows in each embedding bag", how) for how in ("sum", "mean")),
]
