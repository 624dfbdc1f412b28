"""softmax and log_softmax, and their gradients."""

from typing import Any, NamedTuple

from warpfold.arguments import checked_axes
from warpfold.families.maps.checks import check_float, like, result_dtype
from warpfold.families.maps.family import MAPS
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Arrays, Output, Problem, Stage, sum_of
from warpfold.families.maps.statistics import softmax_terms
from warpfold.family import Op, Operand
from warpfold.map import working_dtype

_CODES = {"softmax": 48, "log_softmax": 49}
# What is worked out once for a set, and then for each element.
_FORMULAS = {
    "softmax": (formula("gain", "1 / total"), formula("share", "near_exp(x - shift) * gain")),
    "log_softmax": (formula("log_total", "log(total)"), formula("log_share", "(x - shift) - log_total")),
}
_PULL, _DX = formula("pull", "y * dy"), formula("dx", "y * (dy - pull)")
_LOG_DX = formula("dx", "fma(-near_exp(y), pull, dy)")


class Softmax(NamedTuple):
    function: str
    axis: Any
    dtype: Any

    def operands(self) -> tuple[Operand, ...]:
        return (Operand("x"),)

    def pose(self, inputs: Arrays) -> Problem:
        x = inputs["x"]
        y = like(x, result_dtype(self.dtype, check_float("x", x.dtype)))
        working = working_dtype((x.dtype, y.dtype))
        terms = softmax_terms("x" if working == working_dtype([x.dtype]) else formula("x", "x"))
        (of_set, share), axes = _FORMULAS[self.function], checked_axes(self.axis, len(x.shape))
        stage = Stage(self.function, x.shape, axes, working, (terms,), (Output("y", share),), derived=(of_set,))
        return Problem(self.function, _CODES[self.function], inputs, {"y": y}, (stage,))


class SoftmaxGradient(NamedTuple):
    """From the result `y`, as in PyTorch. `dtype` is that of x."""

    function: str
    axis: Any
    dtype: Any

    def operands(self) -> tuple[Operand, ...]:
        return Operand("y"), Operand("dy")

    def pose(self, inputs: Arrays) -> Problem:
        y, name = inputs["y"], f"{self.function}_gradient"
        dx = like(y, result_dtype(self.dtype, y.dtype))
        term, dx_formula = (_PULL, _DX) if self.function == "softmax" else (formula("dy", "dy"), _LOG_DX)
        pull, working = sum_of(term)._replace(names=("pull",)), working_dtype((y.dtype, dx.dtype))
        stage = Stage(
            name, y.shape, checked_axes(self.axis, len(y.shape)), working, (pull,), (Output("dx", dx_formula),)
        )
        return Problem(name, _CODES[self.function] + 16, inputs, {"dx": dx}, (stage,))


SOFTMAX = Op("softmax", MAPS, Softmax)
SOFTMAX_GRADIENT = Op("softmax_gradient", MAPS, SoftmaxGradient)
