"""Selects, gathers and scatters. A case's shape is its table's, which is read from or written to."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.inputs.indices import mean_distinct, reachable_extents
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.spec.case import Case, require, shape_text
from warpfold_bench.spec.dtypes import size_of
from warpfold_bench.spec.random_shapes import log_uniform, random_extent, random_shape
from warpfold_bench.spec.views import overlaps_itself
from warpfold_bench.workloads.indexing import oracle, peers
from warpfold_bench.workloads.indexing.access import COMBINERS, Access, indexed_extents
from warpfold_bench.workloads.indexing.aten import READERS
from warpfold_bench.workloads.op import ORACLE_TEMPORARIES, Arguments, Form, LibraryOp, Result, Sizes, checking_bytes

_INDEX_KEYS = ("index_shape", "index_dtype", "index_view", "draw", "mode")
_USUAL_VALUES = {"prod": "near-one", "and": "sparse", "or": "sparse"}
# A scatter's oracle sorts, and a product's keeps an error and an exponent.
_SORTING_TEMPORARIES, _PRODUCT_TEMPORARIES = 10, 15


class Indexing(LibraryOp):
    compiles_by_size = False
    aten = READERS

    def __init__(self, name: str, summary: str, function: str, combine: str | None = None) -> None:
        super().__init__(name, summary)
        self.function, self.access = function, Access(function, combine)
        self.keys = (*LibraryOp.keys, *_INDEX_KEYS, *["deterministic"] * self.access.writes)
        self.usual_axes = "all" if function == "index_put" else (0,)
        self.usual_values = _USUAL_VALUES.get(combine or "", "normal")
        if combine == "mean":
            self.kinds = ("float",)
        if combine in ("and", "or", "xor"):
            self.kinds, self.usual_dtype = ("int", "uint", "bool"), "int32"

    def complete(self, case: Case) -> Case:
        name, access, shape, index = self.name, self.access, case.shape, case.index_shape
        case = super().complete(case)
        require(len(shape) > 0 and 0 not in shape, f"{name} needs a table with at least one axis and one item")
        require(case.draw != "stray" or case.mode != "raise", "stray indices need mode drop, clip or wrap")
        require(not (access.writes and overlaps_itself(shape, case.view)), "a broadcast view cannot be written to")
        require(case.index_view == "contiguous" or access.along_axis, "only gather and scatter take a broadcast index")
        if self.function == "index_put":
            require(case.axes == tuple(range(len(case.axes))), "index_put indexes leading axes: 0 or 0,1 … or none")
            return replace(case, index_shape=index or (math.prod(indexed_extents(case)),))
        require(len(case.axes) == 1, f"{name} takes one axis")
        (axis,) = case.axes
        index = index or (shape[axis],)
        if not access.along_axis:
            require(len(index) == 1, f"{name} takes a 1-D index")
        else:
            index = (*shape[:axis], index[0], *shape[axis + 1 :]) if len(index) == 1 else index
            fits = len(index) == len(shape) and all(index[a] <= shape[a] for a in range(len(shape)) if a != axis)
            require(fits, f"an index of {shape_text(index)} does not fit {shape_text(shape)} along axis {axis}")
        return replace(case, index_shape=index)

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        shape, leading = random_shape(random, rank, items), self.function == "index_put"
        axes = tuple(range(random.randint(0, min(rank, 3)))) if leading else (random.randrange(rank),)
        # From a few updates into a large table to many into a few cells.
        cells = math.prod(shape[axis] for axis in axes or range(rank))
        crowding = log_uniform(random, 1 / 100, 1000)
        if crowding > 1 and axes:
            shape = tuple(random_extent(random, n / crowding) if axis == axes[0] else n for axis, n in enumerate(shape))
        return replace(case, shape=shape, axes=axes, index_shape=(random_extent(random, cells * min(crowding, 1)),))

    def halved(self, case: Case) -> Case:
        half = super().halved(case)
        if not self.access.along_axis:
            return half
        index = tuple(n if a in half.axes else min(n, half.shape[a]) for a, n in enumerate(half.index_shape or ()))
        return replace(half, index_shape=index)

    def operands(self, case: Case) -> dict[str, Operand]:
        index = self._index(case)
        return {
            "x": Operand(case.shape, case.dtype, case.view, written=self.access.writes),
            **dict.fromkeys(_index_names(case), index),
            **({"src": Operand(self.access.moved_shape(case), case.dtype)} if self.access.writes else {}),
        }

    def results(self, case: Case) -> list[Result]:
        return [] if self.access.writes else [Result(self.access.moved_shape(case), case.dtype)]

    def sets(self, case: Case) -> Sets:
        index = case.index_shape or ()
        length = index[case.axes[0]] if self.access.along_axis else math.prod(index)
        return Sets(length, neutral=-(self.access.combine == "and"), bitwise="float" not in self.kinds)

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        values = {name: maker.values(layouts[name]) for name in ("x", "src") if name in layouts}
        along = case.axes[0] if self.access.along_axis else None
        indices = maker.indices(self._index(case), indexed_extents(case), along)
        return values | dict(zip(_index_names(case), indices, strict=True))

    def decoy(self, case: Case, operands: Operands) -> Operands:
        """The indices go backwards, which keeps them valid."""
        indices = {name: operands.stored[name] for name in _index_names(case)}
        backwards = {name: index.reshape(-1)[::-1].reshape(index.shape) for name, index in indices.items()}
        return super().decoy(case, operands).holding(backwards)

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        seen = operands.viewed(device.xp)
        return [oracle.expect(self.access, case, seen["x"], _indices(case, seen), seen.get("src"))]

    def sizes(self, case: Case) -> Sizes:
        """The indices, the values moved, and the cells touched, twice when combining. `sizes_on` counts the winners
        of an overwrite, of which this has the mean."""
        access, table, size = self.access, self.operands(case)["x"], size_of(case.dtype)
        moved, indices = math.prod(access.moved_shape(case)), self._index_bytes(case)
        touched = min(table.distinct_bytes, moved * size)
        needed = indices + moved * size + touched * (2 if access.combine else 1)
        if self._overwrites and moved:
            length, extent = (
                self.sets(case).length,
                math.prod(reachable_extents(indexed_extents(case), case.index_dtype)),
            )
            needed = indices + 2 * size * round(moved // length * mean_distinct(case.draw, length, extent))
        arrays = table.full_bytes + indices + moved * size
        sorting = _PRODUCT_TEMPORARIES if access.combine == "prod" else _SORTING_TEMPORARIES
        widened = moved + (math.prod(case.shape) if access.combine else 0)
        memory = checking_bytes(arrays, widened, sorting if access.writes else ORACLE_TEMPORARIES)
        return Sizes(needed, needed, arrays, memory)

    def sizes_on(self, case: Case, operands: Operands, expected: list[Expected], device: Device) -> Sizes:
        """A value that loses to a duplicate need never be read."""
        if not self._overwrites:
            return self.sizes(case)
        winners = oracle.items_named(self.access, case, _indices(case, operands.viewed(device.xp)))
        needed = self._index_bytes(case) + 2 * winners * size_of(case.dtype)
        return self.sizes(case)._replace(needed=needed, sectors=needed)

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        """Options that the case leaves at their defaults are not passed, so a user's function need not take them."""
        combine = self.access.combine
        options: dict[str, Any] = {} if self.function == "index_put" else {"axis": case.axes[0]}
        if combine and self.function == "scatter":
            options["reduction"] = COMBINERS[combine].warpfold
        if combine and self.function == "index_put":
            options["accumulate"] = True
        if case.mode != "raise":
            options["mode"] = case.mode
        if case.deterministic:
            options["deterministic"] = True
        return partial(function, *self.plan_arguments(case, arguments), **options)

    def plan_arguments(self, case: Case, arguments: Arguments) -> list[Any]:
        indices = _indices(case, arguments)
        index = indices if self.function == "index_put" and case.axes else indices[0]
        return [arguments["x"], index, *([arguments["src"]] if self.access.writes else [])]

    def plan(self, case: Case, **options: Any) -> Any:
        import warpfold as wf

        if self.function == "index_add":  # on a table of one axis, its descriptor would be taken for a scatter's
            call = self.call(wf.index_add, case, {name: each.unread() for name, each in self.operands(case).items()})
            plan = wf.plan_of(call.func, *call.args, **call.keywords).on(options.get("device"))
            return plan.pinned(options["variant"]) if options.get("variant") else plan
        combine, index = self.access.combine, self._index(case)
        descriptor: Any
        match self.function:
            case "index_select":
                descriptor = wf.IndexSelect(case.axes[0])
            case "gather":
                descriptor = wf.Gather(case.axes[0])
            case "index_put":
                descriptor = wf.IndexPut(bool(combine))
            case _:
                descriptor = wf.Scatter(case.axes[0], COMBINERS[combine].warpfold if combine else "none")
        shapes: Any = (index.shape,) * len(case.axes) if self.function == "index_put" and case.axes else index.shape
        options |= {"strides": self.operands(case)["x"].placement()[0], "index_strides": index.placement()[0]}
        options |= {"mode": case.mode, "deterministic": case.deterministic}
        dtype, index_dtype = numpy_dtype(case.dtype), numpy_dtype(index.dtype)
        return wf.IndexingPlan(descriptor, case.shape, dtype, shapes, index_dtype, **options)

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if case.draw == "stray":
            raise Unsupported("peers have other rules for indices out of range")
        match peer:
            case "numpy" | "cupy":
                return peers.numpy_forms(self.access, case, library)
            case "torch":
                return peers.torch_forms(self.access, case, library)
            case "jax":
                return peers.jax_forms(self.access, case, library.numpy)
        return super().forms(peer, case, library)

    @property
    def _overwrites(self) -> bool:
        return self.access.writes and not self.access.combine

    def _index(self, case: Case) -> Operand:
        shape = case.index_shape or ()
        thin = tuple(extent if axis in case.axes else 1 for axis, extent in enumerate(shape))
        return Operand(shape, case.index_dtype, broadcast_from=thin if case.index_view == "broadcast" else None)

    def _index_bytes(self, case: Case) -> int:
        return len(_index_names(case)) * self._index(case).stored_bytes


def _index_names(case: Case) -> list[str]:
    return ["index"] if len(case.axes) < 2 else [f"index {axis}" for axis in case.axes]


def _indices(case: Case, arguments: Arguments) -> tuple[Array, ...]:
    return tuple(arguments[name] for name in _index_names(case))


OPS = [
    Indexing("index_select", "pick slices along an axis", "index_select"),
    Indexing("gather", "pick items along an axis", "gather"),
    Indexing("scatter", "overwrite items along an axis", "scatter"),
    *(Indexing(f"scatter_{how}", f"scatter, combining by {how}", "scatter", how) for how in COMBINERS),
    Indexing("index_add", "add slices along an axis", "index_add", "add"),
    Indexing("index_put", "overwrite at one index array a leading axis, or at flat positions", "index_put"),
    Indexing("index_put_add", "index_put with accumulate=True", "index_put", "add"),
]
ALIASES = {"scatter_sum": "scatter_add"}
