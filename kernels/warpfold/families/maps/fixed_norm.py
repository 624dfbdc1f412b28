"""A norm whose mean and variance are given, as batch norm's are outside training, and its gradient."""

from typing import Any, NamedTuple

from warpfold.dtypes import real
from warpfold.families.maps.checks import check_broadcasts, check_float, checked_number, like
from warpfold.families.maps.family import MAPS
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Arrays, Output, Problem, Stage
from warpfold.family import Op, Operand

_OP_CODE, _GAIN = 53, "(1 / sqrt(variance + eps))"


class FixedNorm(NamedTuple):
    eps: Any
    wanted: tuple[str, ...] = ()  # for the gradient: some of x, weight and bias, in that order

    def operands(self) -> tuple[Operand, ...]:
        affine = Operand("weight", optional=True), Operand("bias", optional=True)
        return *map(Operand, ("x", "mean", "variance")), *affine, *[Operand("dy")] * bool(self.wanted)

    def pose(self, inputs: Arrays) -> Problem:
        x, gain = inputs["x"], formula("gain", f"{_GAIN} * weight" if "weight" in inputs else _GAIN)
        for name, view in inputs.items():
            check_float(name, view.dtype)
            check_broadcasts(name, view, x.shape)
        if self.wanted:
            pulled = {"x": "dy * gain", "weight": f"dy * (x - mean) * {_GAIN}", "bias": "dy"}
            outputs = [Output(f"d{one}", formula(f"d{one}", pulled[one]), summed=one != "x") for one in self.wanted]
            name, code = "fixed_norm_gradient", _OP_CODE + 16
            results = {f"d{one}": like(inputs[one]) for one in self.wanted}
        else:
            y = "fma(x - mean, gain, bias)" if "bias" in inputs else "(x - mean) * gain"
            outputs, name, code, results = [Output("y", formula("y", y))], "fixed_norm", _OP_CODE, {"y": like(x)}
        numbers = {"eps": checked_number("eps", self.eps)}
        per_set = [view.shape[::-1] for operand, view in inputs.items() if operand not in ("x", "dy")]
        varying = {len(x.shape) - 1 - back for shape in per_set for back, n in enumerate(shape) if n != 1}
        axes = tuple(axis for axis in range(len(x.shape)) if axis not in varying)
        stage = Stage(name, x.shape, axes, real(x.dtype), (), tuple(outputs), numbers, derived=(gain,))
        return Problem(name, code, inputs, results, (stage,), gives_tuple=bool(self.wanted))


FIXED_NORM = Op("fixed_norm", MAPS, FixedNorm)
FIXED_NORM_GRADIENT = Op("fixed_norm_gradient", MAPS, FixedNorm)
