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
from warpfold.families.maps.statistics import rms_terms, standardiser
from warpfold.family import Op, Operand
from warpfold.view import View


class _Norm(NamedTuple):
    op_code: int
    statistic: Callable[[float], Statistic]
    normalised: str  # x, as a formula of the statistic's names


_NORMS = {
    "layer_norm": _Norm(50, standardiser, "fma(fma(x, scale, -centre), gain, offset)"),
    "rms_norm": _Norm(51, rms_terms, "x * scale * gain"),
}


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
        saved = statistic.names if self.saves else ()
        outputs = (Output("y", formula("y", y)), *(Output(name, name, per_set=True) for name in saved))
        stage = Stage(
            self.function, x.shape, checked_axes(self.axis, len(x.shape)), real(x.dtype), (statistic,), outputs
        )
        results = {"y": like(x, result_dtype(self.dtype, x.dtype))} | dict.fromkeys(
            saved, View.dense(stage.set_shape, stage.working, x.order)
        )
        return Problem(self.function, norm.op_code, inputs, results, (stage,), gives_tuple=self.saves)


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

        def is_per_set(operand: str) -> bool:
            return operand not in inputs or all(stage.placed(inputs, operand).shape[axis] == 1 for axis in stage.axes)

        # Where the weight is one number a set, as in batch norm, dx's sums are its gradient and the bias's too.
        shares_sums = is_per_set("weight") and is_per_set("bias")
        weight = " * weight" * ("weight" in inputs)
        pulled = "dy" if shares_sums else f"dy{weight}"
        plain, along = formula("plain", pulled), formula("along", f"{pulled} * ({norm.normalised})")
        less_mean = " - plain * (1 / count)" * (self.function == "layer_norm")
        dx = f"fma({norm.normalised}, -along * (1 / count), {pulled}{less_mean}) * (gain{weight * shares_sums}) * scale"
        outputs = {
            "x": Output("dx", formula("dx", dx)),
            "weight": Output(
                "dweight",
                "along" if shares_sums else formula("dweight", f"dy * ({norm.normalised})"),
                shares_sums,
                summed=True,
            ),
            "bias": Output("dbias", "plain" if shares_sums else formula("dbias", "dy"), shares_sums, summed=True),
        }
        stage = stage._replace(outputs=tuple(outputs[operand] for operand in self.wanted))
        stage = stage._replace(
            statistics=tuple(sum_of(term) for term in (plain, along) if term.name in stage.used_names())
        )
        results = {f"d{operand}": like(inputs[operand]) for operand in self.wanted}
        return Problem(name, norm.op_code + 16, inputs, results, (stage,), gives_tuple=True)


@cache
def _gradient_operands(function: str) -> tuple[Operand, ...]:
    saved = _NORMS[function].statistic(0.0).names
    return Operand("x"), Operand("weight", optional=True), Operand("bias", optional=True), *map(Operand, ("dy", *saved))


NORM = Op("norm", MAPS, Norm)
NORM_GRADIENT = Op("norm_gradient", MAPS, NormGradient)
