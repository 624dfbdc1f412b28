"""Reductions over a set of axes, alone or in a group; a user's instruction; `trace` and `reduce_to`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, copy_of, from_host, numpy_dtype, to_host
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices.device import ORACLE_BLOCK_ITEMS, Device
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.impls.user import load_instruction
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.spec.case import Case, require, shape_text
from warpfold_bench.spec.dtypes import PLAIN_KINDS, is_float, size_of
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.random_shapes import log_uniform, random_extent, random_shape
from warpfold_bench.spec.views import Shape, view_with
from warpfold_bench.workloads.op import (
    COMMON_KEYS,
    ORACLE_TEMPORARIES,
    Arguments,
    Form,
    LibraryOp,
    Result,
    Sizes,
    axis_argument,
    checking_bytes,
)
from warpfold_bench.workloads.reductions import dropping_peers, peers
from warpfold_bench.workloads.reductions.aten import READERS
from warpfold_bench.workloads.reductions.companions import companion, spread_param
from warpfold_bench.workloads.reductions.rows import Answer, Rows, kept_shape
from warpfold_bench.workloads.reductions.table import REDUCTIONS, Reduction

MAX_GROUP = 24
_PRODUCT_TEMPORARIES = 15  # its oracle keeps an error and an exponent


class Reduce(LibraryOp):
    """Its members are the reductions that it makes of one read."""

    aten = READERS
    params: Mapping[str, Param] = {"where": spread_param("where", "none")}

    def __init__(self, name: str, summary: str, *members: Reduction, function: str | None = None) -> None:
        super().__init__(name, summary)
        self.members, self.function = members, function or name
        self.names = [member.name for member in members]
        self.kinds = tuple(kind for kind in members[0].kinds if all(kind in member.kinds for member in members))
        self.usual_dtype = "float32" if "float" in self.kinds else "int32"
        self.usual_values = next((member.usual_values for member in members if member.usual_values), "normal")
        self.second_values = next((member.second_values for member in members if member.second_values), None)

    def validate(self) -> None:
        if len(self.members) > MAX_GROUP:
            raise UsageError(f"op: a group has at most {MAX_GROUP} ops, not {len(self.members)}")
        for name in self.names:
            if ":" in name:
                load_instruction(name)
            elif name not in REDUCTIONS:
                raise UsageError(f"op: {name} cannot be in a group with other ops")

    def is_masked(self, case: Case) -> bool:
        return "where" in self.params and self.param(case, "where") != "none"

    def drops(self, case: Case) -> bool:
        return self.is_masked(case)

    def is_plain(self, case: Case) -> bool:
        """Whether one of the library's classes of plans can plan it."""
        return not self.is_masked(case)

    def complete(self, case: Case) -> Case:
        require(not (self.is_masked(case) and case.is_users), "there is no oracle for your instruction under a mask")
        if any(case.shape[axis] == 0 for axis in case.axes):
            has_value = all(member.of_nothing is not None or ":" in member.name for member in self.members)
            require(has_value, f"{self.name} of an empty set has no value")
        return super().complete(case)

    def operands(self, case: Case) -> dict[str, Operand]:
        mask = {"where": companion(case, self.param(case, "where"), "bool")} if self.is_masked(case) else {}
        return {"x": Operand(case.shape, case.dtype, case.view), **mask}

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        return {name: maker.values(layout, "normal" if name == "where" else None) for name, layout in layouts.items()}

    def results(self, case: Case) -> list[Result]:
        shape = kept_shape(case) if case.target is None else case.target
        return [Result(shape, member.result_dtype(case.dtype)) for member in self.members]

    def sets(self, case: Case) -> Sets:
        neutral = -1 if "bitwise_and" in self.names else 1 if "all" in self.names else 0
        return Sets(super().sets(case).length, neutral, bitwise="float" not in self.kinds)

    def sizes(self, case: Case) -> Sizes:
        sizes, block = super().sizes(case), min(math.prod(case.shape), ORACLE_BLOCK_ITEMS)
        widened = max(self.sets(case).length, block) + sum(math.prod(each.shape) for each in self.results(case))
        temporaries = _PRODUCT_TEMPORARIES if "prod" in self.names else ORACLE_TEMPORARIES
        return sizes._replace(memory=checking_bytes(sizes.arrays, widened, temporaries))

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        xp, results, length = device.xp, self.results(case), self.sets(case).length
        count, step = math.prod(results[0].shape), max(1, device.block_items // max(1, length))
        matrices = {
            name: self._arranged(case, xp.broadcast_to(bits(array), case.shape))
            .reshape(count, length)
            .view(array.dtype)
            for name, array in operands.viewed(xp).items()
        }
        blocks = [
            self.answers({name: matrix[start : start + step] for name, matrix in matrices.items()})
            for start in range(0, max(1, count), step)
        ]
        expected = []
        for name, (shape, dtype), answers in zip(self.names, results, zip(*blocks, strict=True), strict=True):
            values, bounds = zip(*answers, strict=True)
            value, bound = xp.concatenate(values), None if bounds[0] is None else xp.concatenate(bounds)
            expected.append(Expected(shape, dtype, value.astype(dtype) if bound is None else value, bound, name))
        if self.drops(case):  # peers differ on a set that is left with nothing
            expected = [replace(one, unpromised=partial(_stands_for_nothing, one)) for one in expected]
        return expected

    def rows(self, matrices: Mapping[str, Array]) -> Rows:
        return Rows(matrices["x"], matrices.get("where"))

    def answers(self, matrices: Mapping[str, Array]) -> list[Answer]:
        """Each member's, from the same rows of each operand."""
        rows = self.rows(matrices)
        return [self._answer(member, rows) for member in self.members]

    def mask_of(self, arguments: Arguments) -> dict[str, Any]:
        return {"where": arguments["where"]} if "where" in arguments else {}

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        ops = [self._op_argument()] if self.function == "reduce" else []
        return partial(function, arguments["x"], *ops, axis=axis_argument(case), **self.mask_of(arguments))

    def plan(self, case: Case, **options: Any) -> Any:
        import warpfold as wf

        if not self.is_plain(case):
            return super().plan(case, **options)
        strides, offset = self.operands(case)["x"].placement()
        return self._plan(wf, case, numpy_dtype(case.dtype), {"strides": strides, "offset": offset, **options})

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if case.is_users:
            raise Unsupported("peers do not have the user's instruction")
        if not self.is_masked(case):
            return peers.of_widened_fp8(peer, case, library, partial(peers.forms, peer, self.members))
        if len(self.members) > 1:
            raise Unsupported("peers have no group under a mask")
        return peers.of_widened_fp8(peer, case, library, partial(dropping_peers.masked_forms, peer, self.members[0]))

    def _plan(self, wf: Any, case: Case, dtype: Any, options: dict[str, Any]) -> Any:
        return wf.ReducePlan(self._op_argument(), case.shape, dtype, case.axes, **options)

    def _op_argument(self) -> Any:
        """What `wf.reduce` and the plans take: a name, an instruction, or a tuple of them."""
        ops = tuple(load_instruction(name) if ":" in name else name for name in self.names)
        return ops if len(ops) > 1 else ops[0]

    def _arranged(self, case: Case, x: Array) -> Array:
        """With each set in the last axes."""
        return x.transpose(*(axis for axis in range(x.ndim) if axis not in case.axes), *case.axes)

    def _answer(self, member: Reduction, rows: Rows) -> Answer:
        dtype = member.result_dtype(rows.dtype)
        if rows.length or ":" in member.name:
            value, bound = member.oracle(rows)
            if rows.keeps is None:
                return value, bound
            nothing = np.asarray(_left_with_nothing(member, dtype)).astype(value.dtype)
            value = rows.xp.where(rows.count > 0, value, rows.xp.asarray(nothing))
            return value, None if bound is None else rows.xp.where(rows.count > 0, bound, 0.0)
        value = np.full(len(rows.native), self._of_nothing(member, dtype))
        if is_float(dtype):
            return rows.xp.asarray(value.astype("float64")), rows.xp.zeros(len(value))
        return rows.xp.asarray(value.astype(dtype)), None

    def _of_nothing(self, member: Reduction, dtype: str) -> Any:
        return member.of_nothing


def _left_with_nothing(member: Reduction, dtype: str) -> Any:
    if member.of_nothing is not None:
        return member.of_nothing
    if is_float(dtype) or member.name.startswith("arg"):
        return math.nan if is_float(dtype) else -1
    lowest, highest = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return highest if member.name == "min" else lowest


def _stands_for_nothing(expected: Expected, result: Array) -> Array:
    return expected.value == -1 if expected.name.startswith("arg") else expected.value != expected.value


class Trace(Reduce):
    params: Mapping[str, Param] = {}
    keys = COMMON_KEYS
    implied_keys = ("axes",)

    def complete(self, case: Case) -> Case:
        rank = len(case.shape)
        require(rank > 1 and case.shape[-1] == case.shape[-2], "trace needs square matrices in the last two axes")
        return super().complete(replace(case, axes=(rank - 2, rank - 1)))

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        side = random_extent(random, log_uniform(random, 2, math.sqrt(items)))
        return replace(case, shape=(*random_shape(random, min(rank, 4), items / side**2), side, side))

    def sets(self, case: Case) -> Sets:
        return Sets(case.shape[-1])

    def sizes(self, case: Case) -> Sizes:
        x, (result,) = self.operands(case)["x"], self.results(case)
        *outer, down, across = (step // size_of(x.dtype) for step in x.placement()[0])
        diagonals = Operand(x.shape[:-1], x.dtype, view_with(x.shape[:-1], (*outer, down + across)))
        needed, sectors = diagonals.distinct_bytes, min(diagonals.sector_bytes, x.stored_bytes)
        return super().sizes(case)._replace(needed=needed + result.nbytes, sectors=sectors + result.nbytes)

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        return partial(function, arguments["x"])

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if peer == "torch":
            dtype = getattr(library, self.results(case)[0].dtype)
            return {"usual": lambda x: peers.renamed(x.diagonal(0, -2, -1).sum(-1), dtype)}
        return {"usual": partial((library.numpy if peer == "jax" else library).trace, axis1=-2, axis2=-1)}

    def _plan(self, wf: Any, case: Case, dtype: Any, options: dict[str, Any]) -> Any:
        return wf.TracePlan(case.shape, dtype, **options)

    def _arranged(self, case: Case, x: Array) -> Array:
        return x.diagonal(0, x.ndim - 2, x.ndim - 1)


class ReduceTo(Reduce):
    keys = (*Reduce.keys, "target")
    params: Mapping[str, Param] = {}
    implied_keys = ("axes",)

    def complete(self, case: Case) -> Case:
        target: Shape | None = case.target
        if target is None:
            target = tuple(1 if axis in case.axes else extent for axis, extent in enumerate(case.shape))
        leading = len(case.shape) - len(target)
        fits = leading >= 0 and all(to in (1, extent) for to, extent in zip(target, case.shape[leading:], strict=True))
        require(fits, f"{shape_text(target)} does not broadcast to {shape_text(case.shape)}")
        padded = (None,) * leading + target
        axes = tuple(axis for axis, extent in enumerate(case.shape) if padded[axis] != extent)
        return LibraryOp.complete(self, replace(case, target=target, axes=axes))  # an empty set always has a value

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        return partial(function, arguments["x"], case.target, op=self.names[0])

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        (step,) = peers.forms(peer, self.members, case, library).values()
        return {"usual": lambda x: step(x).reshape(case.target)}

    def _plan(self, wf: Any, case: Case, dtype: Any, options: dict[str, Any]) -> Any:
        return wf.ReduceToPlan(self.names[0], case.shape, dtype, case.target, **options)

    def _of_nothing(self, member: Reduction, dtype: str) -> Any:
        if member.of_nothing is not None:
            return member.of_nothing
        if dtype in ("float16", "bfloat16", "bool"):
            lowest, highest = (False, True) if dtype == "bool" else (-math.inf, math.inf)
            return lowest if member.name == "max" else highest
        limits = np.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
        return limits.min if member.name == "max" else limits.max


def _instruction(reference: str) -> Reduction:
    """The user's, which is loaded only when it is needed."""

    def takes(dtype: str) -> bool:
        return numpy_dtype(dtype) in load_instruction(reference).dtypes

    def result_dtype(dtype: str) -> str:
        return str(load_instruction(reference).output_type(numpy_dtype(dtype)).name) if takes(dtype) else dtype

    def oracle(rows: Rows) -> Answer:
        instruction = load_instruction(reference)
        if not takes(rows.dtype):
            raise Unsupported(f"{instruction.name} does not take {rows.dtype}")
        values = to_host(copy_of(rows.exact))
        value = np.ascontiguousarray(instruction.reference(values))
        if value.shape != (len(values),):
            raise ValueError(f"the reference of {reference} gave shape {value.shape} for {len(values)} rows")
        if not is_float(result_dtype(rows.dtype)):
            return from_host(rows.xp, value), None
        # The reference of the magnitudes stands in for the conditioning: it is Σ|x| for a sum, and max |x| for a max.
        value = value.astype("float64")
        scale = np.maximum(np.abs(value), np.abs(np.asarray(instruction.reference(np.abs(values)), "float64")))
        return rows.xp.asarray(value), rows.xp.asarray(rows.gamma * scale)

    return Reduction(reference, "the user's instruction", result_dtype, oracle, None, kinds=PLAIN_KINDS)


def op_named(name: str) -> Reduce:
    """Any name that no family knows is a group, or an instruction. `validate` refuses it if it is neither."""
    members = [REDUCTIONS.get(part) or _instruction(part) for part in name.split("+")]
    return Reduce(name, "one read by `wf.reduce`", *members, function="reduce")


OPS = [
    *(Reduce(name, row.summary, row) for name, row in REDUCTIONS.items()),
    Trace("trace", "sum of the diagonal of the last two axes", REDUCTIONS["sum"]),
    *(
        ReduceTo(f"reduce_to_{name}", f"{name} down to a target shape", REDUCTIONS[name], function="reduce_to")
        for name in ("sum", "max", "min", "prod")
    ),
]
ALIASES = {
    "reduce_to": "reduce_to_sum",
    "product": "prod",
    "amax": "max",
    "amin": "min",
    "absmax": "max_abs",
    "variance": "var",
    "norm": "norm2",
    "lse": "logsumexp",
    "var_mean": "var+mean",
    "min_max": "min+max",
}
