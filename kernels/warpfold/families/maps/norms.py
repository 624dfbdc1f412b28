"""layer_norm and rms_norm, and their gradients."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from warpfold.arguments import checked_axes
from warpfold.dtypes import real
from warpfold.families.maps.checks import check_broadcasts, check_float, checked_number, like, result_dtype
from warpfold.families.maps.family import MAPS
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Arrays, Output, Problem, Stage, Statistic, sum_of
from warpfold.families.maps.statistics import moments, rms_terms, standardiser
from warpfold.family import Op, Operand
from warpfold.view import View

_LEAST_INNER_COUNT = 512  # elements a channel: with fewer, its sums would pass the limit on scratch memory


class _Norm(NamedTuple):
    op_code: int
    statistic: Callable[[float], Statistic]
    normalised: str  # x, as a formula of the statistic's names
    gives: tuple[str, ...] = ()  # the last of those names, if they are results after y. They have no gradient.


_NORMS = {
    "layer_norm": _Norm(50, standardiser, "fma(fma(x, scale, -centre), gain, offset)"),
    "rms_norm": _Norm(51, rms_terms, "x * scale * gain"),
}
_NORMS["batch_norm"] = _NORMS["layer_norm"]._replace(statistic=moments, gives=("mean", "variance"))


class Norm(NamedTuple):
    function: str
    axis: Any
    eps: Any
    dtype: Any = None
    saves: bool = False  # whether the statistics are further results, for the gradient

    def operands(self) -> tuple[Operand, ...]:
        return Operand("x"), Operand("weight", optional=True), Operand("bias", optional=True)

    def pose(self, inputs: Arrays) -> Problem:
        x, norm = inputs["x"], _NORMS[self.function]
        for name, view in inputs.items():
            check_float(name, view.dtype)
            check_broadcasts(name, view, x.shape)
        statistic, y = norm.statistic(checked_number("eps", self.eps)), norm.normalised
        if "weight" in inputs:
            y = f"fma({y}, weight, bias)" if "bias" in inputs else f"{y} * weight"
        elif "bias" in inputs:
            y += " + bias"
        saved = dict.fromkeys(norm.gives + (statistic.names if self.saves else ()))
        outputs = (Output("y", formula("y", y)), *(Output(name, name, per_set=True) for name in saved))
        stage = Stage(
            self.function, x.shape, checked_axes(self.axis, len(x.shape)), real(x.dtype), (statistic,), outputs
        )
        results = {"y": like(x, result_dtype(self.dtype, x.dtype))} | dict.fromkeys(
            saved, View.dense(stage.set_shape, stage.working, x.order)
        )
        return Problem(self.function, norm.op_code, inputs, results, (stage,), gives_tuple=bool(saved))


class NormGradient(NamedTuple):
    """Its results are the gradients of the operands that are `wanted`, in the order x, weight, bias."""

    function: str
    axis: Any
    wanted: tuple[str, ...]

    def operands(self) -> tuple[Operand, ...]:
        return _gradient_operands(self.function)

    def pose(self, inputs: Arrays) -> Problem:
        x, norm, name = inputs["x"], _NORMS[self.function], f"{self.function}_gradient"
        stage = Stage(name, x.shape, checked_axes(self.axis, len(x.shape)), real(x.dtype), (), ())

        # The axes along which weight and bias are constant, as the pixels are in batch and group norm.
        shapes = [stage.placed(inputs, operand).shape for operand in ("weight", "bias") if operand in inputs]
        inner = stage._replace(axes=tuple(axis for axis in stage.axes if all(shape[axis] == 1 for shape in shapes)))
        results = {f"d{operand}": like(inputs[operand]) for operand in self.wanted}
        problem = Problem(name, norm.op_code + 16, inputs, results, (), gives_tuple=True)
        weight = " * weight" * ("weight" in inputs)
        if inner.count == stage.count:
            return problem._replace(stages=(self._stage(stage, "dy", weight, per_set=True),))
        if inner.count < _LEAST_INNER_COUNT or self.wanted == ("x",):
            return problem._replace(stages=(self._stage(stage, f"dy{weight}", "", per_set=False),))
        return self._by_channels(problem, stage, inner)

    def _dx(self, pulled: str, factor: str) -> Output:
        """`plain` and `along` are a set's sums of `pulled`, and of that times the normalised x."""
        less_mean = " - plain * (1 / count)" * (self.function == "layer_norm")
        normalised = _NORMS[self.function].normalised
        return Output(
            "dx",
            formula("dx", f"fma({normalised}, -along * (1 / count), {pulled}{less_mean}) * (gain{factor}) * scale"),
        )

    def _sums(self, pulled: str) -> tuple[Statistic, Statistic]:
        normalised = _NORMS[self.function].normalised
        return sum_of(formula("plain", pulled)), sum_of(formula("along", f"{pulled} * ({normalised})"))

    def _stage(self, stage: Stage, pulled: str, factor: str, per_set: bool) -> Stage:
        """One pass. Where the weight is one number a set, dx's sums are its gradient and the bias's too."""
        normalised = _NORMS[self.function].normalised
        outputs = {
            "x": self._dx(pulled, factor),
            "weight": Output(
                "dweight", "along" if per_set else formula("dweight", f"dy * ({normalised})"), per_set, summed=True
            ),
            "bias": Output("dbias", "plain" if per_set else formula("dbias", "dy"), per_set, summed=True),
        }
        stage = stage._replace(outputs=tuple(outputs[operand] for operand in self.wanted))
        return stage._replace(statistics=tuple(one for one in self._sums(pulled) if one.names[0] in stage.used_names()))

    def _by_channels(self, problem: Problem, stage: Stage, inner: Stage) -> Problem:
        """Sums for each channel first. The sets' sums and the weights' gradients all follow from those few numbers."""
        weight, order = " * weight" * ("weight" in problem.inputs), problem.inputs["x"].order
        stored = tuple(Output(f"channel_{name}", name, per_set=True) for name in ("plain", "along"))
        by_channel = inner._replace(statistics=self._sums("dy"), outputs=stored)
        outputs = [Output(name, name, per_set=True) for name in ("plain", "along")]
        for operand, name in (("weight", "channel_along"), ("bias", "channel_plain")):
            outputs += [Output(f"d{operand}", formula(f"d{operand}", name), summed=True)] * (operand in self.wanted)
        statistics = tuple(sum_of(formula(name, f"channel_{name}{weight}")) for name in ("plain", "along"))
        by_set = stage._replace(shape=inner.set_shape, statistics=statistics, outputs=tuple(outputs))
        mapping = stage._replace(outputs=(self._dx(f"dy{weight}", ""),))
        temporaries = {one.array: View.dense(inner.set_shape, stage.working, order) for one in stored}
        temporaries |= dict.fromkeys(("plain", "along"), View.dense(stage.set_shape, stage.working, order))
        return problem._replace(
            stages=(by_channel, by_set, mapping)[: 2 + ("x" in self.wanted)], temporaries=temporaries
        )


@cache
def _gradient_operands(function: str) -> tuple[Operand, ...]:
    saved = _NORMS[function].statistic(0.0).names
    return Operand("x"), Operand("weight", optional=True), Operand("bias", optional=True), *map(Operand, ("dy", *saved))


NORM = Op("norm", MAPS, Norm)
NORM_GRADIENT = Op("norm_gradient", MAPS, NormGradient)
