"""layer_norm and rms_norm. By its axes and its weight's, the first is also batch, group and instance norm."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.params import Param, Value
from warpfold_bench.spec.spellings import parse_bool
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads.gradients import Forward
from warpfold_bench.workloads.normalise import oracle
from warpfold_bench.workloads.normalise.arranging import require_specialist_takes
from warpfold_bench.workloads.normalise.base import Normalise
from warpfold_bench.workloads.normalise.norm_peers import NormPeers
from warpfold_bench.workloads.normalise.spellings import joined, same_or_float32, split
from warpfold_bench.workloads.op import Form, Staged, axis_argument

_EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6}  # the functions' defaults


def _read_weight(value: Value) -> Value:
    word = str(value).lower()
    return word if word in ("axes", "none") else joined(split(value))


class Norm(Normalise):
    temporaries = 13

    def __init__(self, function: str, summary: str, *, is_gradient: bool = False) -> None:
        self.centres = function == "layer_norm"
        self.params = {
            "weight": Param("where it varies: axes, none, or such axes as 1 or 1+2", "axes", _read_weight),
            "weight_dtype": Param("same, or float32", "same", same_or_float32, ("same", "same", "float32")),
            **({"bias": Param("whether a weight has one", True, parse_bool)} if self.centres else {}),
        }
        super().__init__(function, summary, is_gradient=is_gradient)

    def complete(self, case: Case) -> Case:
        rank, weight = len(case.shape), self.param(case, "weight")
        if weight not in ("axes", "none"):
            require(all(-rank <= axis < rank for axis in split(weight)), f"weight={weight} does not fit rank {rank}")
            axes = tuple(sorted({axis % rank for axis in split(weight)}))
            case = case.with_params(weight="axes" if axes == case.axes else joined(axes))
        if weight == "none" and self.centres:
            case = case.with_params(bias=True)
        if weight == "none" or case.dtype in ("float32", "float64"):
            case = case.with_params(weight_dtype="same")
        return super().complete(case)

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        case = super().draw(case, random, rank, items)
        if "weight=" in case.params or random.random() < 0.5:
            return case
        kept = [axis for axis in range(rank) if axis not in case.axes]
        per_set, per_group = kept[-1:], sorted([*kept[-1:], min(case.axes)])
        varying = random.choice((per_set, per_group, []))
        return case.with_params(weight=joined(tuple(varying)) if varying else "none")

    def inputs(self, case: Case) -> dict[str, Operand]:
        x, varying = Operand(case.shape, case.dtype, case.view), self._varying(case)
        if not varying:
            return {"x": x}
        shape = tuple(n if axis in varying else 1 for axis, n in enumerate(case.shape))[varying[0] :]
        weight = Operand(shape, case.dtype if self.param(case, "weight_dtype") == "same" else "float32")
        return {"x": x, "weight": weight, **({"bias": weight} if self.centres and self.param(case, "bias") else {})}

    def forward_call(self, function: Callable[..., Any], case: Case, *inputs: Any) -> "partial[Any]":
        affine = dict(zip(("weight", "bias"), inputs[1:], strict=False))
        return partial(function, inputs[0], axis=axis_argument(case), **affine)

    def answers(self, case: Case, sets: oracle.Along, *operands: Array) -> list[oracle.Bounded]:
        unit = oracle.standardised(sets, operands[0], _EPS[self.function], centres=self.centres)
        if not self.is_gradient:
            return [oracle.norm(sets, unit, *operands[1:])]
        *affine, dy = operands[1:]
        dx = oracle.norm_gradient(sets, unit, dy * affine[0] if affine else dy, centres=self.centres)
        uses = replace(sets, axes=tuple(axis for axis in range(len(case.shape)) if axis not in self._varying(case)))
        return [dx, *oracle.affine_gradients(uses, unit, dy)[: len(affine)]] if affine else [dx]

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if peer in ("liger", "quack"):
            require_specialist_takes(peer, case, holds_rows=self._varying(case) in ((), case.axes))
        if peer == "quack" and self.centres:
            return {"usual": self._peers(case).quack_layer_norm(is_gradient=self.is_gradient)}
        return super().forms(peer, case, library)

    def peer_forwards(self, peer: str, case: Case, library: Any) -> Mapping[str, Forward]:
        peers = self._peers(case)
        match peer:
            case "numpy" | "cupy" | "jax":
                return {"formula": peers.formula(library.numpy if peer == "jax" else library)}
            case "torch":
                return peers.torch(library)
            case "liger":
                return peers.liger(library)
            case "quack":
                return {"usual": peers.quack_rms_norm(library)}
        return {}

    def by_hand(self, case: Case, xp: Any) -> Staged:
        return self._peers(case).gradient_formula(xp)

    def _peers(self, case: Case) -> NormPeers:
        return NormPeers(case, self.centres, _EPS[self.function], self._varying(case), len(self.inputs(case)) - 1)

    def _varying(self, case: Case) -> Shape:
        weight = self.param(case, "weight")
        return case.axes if weight == "axes" else () if weight == "none" else split(weight)
