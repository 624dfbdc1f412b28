"""A norm whose mean and variance are given, as batch norm's are in eval mode. They vary along the kept axes."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array, narrow
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import size_of
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.spellings import parse_bool
from warpfold_bench.workloads.gradients import Forward
from warpfold_bench.workloads.normalise import oracle
from warpfold_bench.workloads.normalise.arranging import arranged, stored, working
from warpfold_bench.workloads.normalise.base import Normalise
from warpfold_bench.workloads.normalise.spellings import same_or_float32
from warpfold_bench.workloads.op import Sizes, Staged

_EPS = 1e-5  # the function's default
_GIVEN, _AFFINE = ("mean", "variance"), ("weight", "bias")


class FixedNorm(Normalise):
    usual_axes = (0,)
    reduces_twice = False
    params: Mapping[str, Param] = {
        "affine": Param("whether it has a weight and a bias", True, parse_bool, (True, True, False)),
        "weight_dtype": Param(
            "of those and the statistics: same, or float32", "same", same_or_float32, ("same", "float32")
        ),
    }

    def complete(self, case: Case) -> Case:
        return super().complete(case if size_of(case.dtype) < 4 else case.with_params(weight_dtype="same"))

    def inputs(self, case: Case) -> dict[str, Operand]:
        shape = tuple(1 if axis in case.axes else n for axis, n in enumerate(case.shape))
        per_set = Operand(shape, case.dtype if self.param(case, "weight_dtype") == "same" else "float32")
        names = _GIVEN + _AFFINE * self.param(case, "affine")
        return {"x": Operand(case.shape, case.dtype, case.view), **dict.fromkeys(names, per_set)}

    def differentiated(self, case: Case) -> list[str]:
        return [name for name in self.inputs(case) if name not in _GIVEN]

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        variance = layouts["variance"]
        positive = narrow(0.5 + maker.generator.random(math.prod(variance.shape)), variance.dtype)
        return super().fill(case, layouts, maker) | {"variance": positive.reshape(variance.shape)}

    def sizes(self, case: Case) -> Sizes:
        """Only a weight's gradient needs x."""
        sizes, x = super().sizes(case), self.operands(case)["x"]
        if not self.is_gradient or self.param(case, "affine"):
            return sizes
        return sizes._replace(needed=sizes.needed - x.distinct_bytes, sectors=sizes.sectors - x.sector_bytes)

    def forward_call(self, function: Callable[..., Any], case: Case, *inputs: Any) -> "partial[Any]":
        return partial(function, *inputs[:3], **dict(zip(_AFFINE, inputs[3:], strict=False)))

    def answers(self, case: Case, sets: oracle.Along, *operands: Array) -> list[oracle.Bounded]:
        x, mean, variance, *rest = operands
        unit = oracle.standardised_by(sets, x, mean, variance + _EPS)
        if not self.is_gradient:
            return [oracle.norm(sets, unit, *rest)]
        *affine, dy = rest
        dx = dy * unit.gain * (affine[0] if affine else 1.0)
        sums = oracle.affine_gradients(sets, unit, dy) if affine else []
        return [oracle.Bounded(dx, (unit.gain_error + 2 * sets.eps) * abs(dx)), *sums]

    def peer_forwards(self, peer: str, case: Case, library: Any) -> Mapping[str, Forward]:
        if peer == "torch":
            return {"batch_norm": _batch_norm(library, case)}
        return {"formula": partial(_formula, case)} if peer in ("numpy", "cupy", "jax") else {}

    def by_hand(self, case: Case, xp: Any) -> Staged:
        def run(gain: Array, x: Array, mean: Array, variance: Array, *rest: Array) -> tuple[Array, ...]:
            dy = working(rest[-1])
            if len(rest) == 1:
                return (stored(dy * gain, case.dtype),)
            dweight = ((working(x) - working(mean)) * dy).sum(case.axes, keepdims=True) * gain
            sums = (stored(each, mean.dtype.name) for each in (dweight, dy.sum(case.axes, keepdims=True)))
            return stored(dy * (gain * working(rest[0])), case.dtype), *sums

        return Staged(lambda x, mean, variance, *rest: (working(variance) + _EPS) ** -0.5, run)


def _formula(case: Case, x: Array, mean: Array, variance: Array, *affine: Array) -> Array:
    scale = (working(variance) + _EPS) ** -0.5 * (working(affine[0]) if affine else 1)
    y = working(x) * scale
    y += (working(affine[1]) if affine else 0) - working(mean) * scale
    return stored(y, case.dtype)


def _batch_norm(torch: Any, case: Case) -> Forward:
    kept = [axis for axis in range(len(case.shape)) if axis not in case.axes]
    batch = [axis for axis in case.axes[:1] if not kept or axis < kept[0]]
    space = case.axes[len(batch) :]
    merged = [math.prod(case.shape[axis] for axis in axes) for axes in (batch, kept, *zip(space))]

    def of_channels(x: Any, *per_channel: Any) -> Any:
        return torch.nn.functional.batch_norm(x, *(each.reshape(-1) for each in per_channel), eps=_EPS)

    return arranged(of_channels, case.shape, [*batch, *kept, *space], merged)
