"""softmax and log_softmax."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import size_of
from warpfold_bench.spec.params import Param
from warpfold_bench.spec.views import dense_strides, view_with
from warpfold_bench.workloads.gradients import Forward
from warpfold_bench.workloads.normalise import oracle
from warpfold_bench.workloads.normalise.arranging import (
    on_dense_rows,
    on_rows,
    require_specialist_takes,
    stored,
    working,
)
from warpfold_bench.workloads.normalise.base import Normalise
from warpfold_bench.workloads.normalise.spellings import same_or_float32
from warpfold_bench.workloads.op import Result, Staged, axis_argument


class Softmax(Normalise):
    params: Mapping[str, Param] = {
        "result_dtype": Param(
            "same, or float32 of halves", "same", same_or_float32, ("same", "same", "same", "float32")
        )
    }

    def complete(self, case: Case) -> Case:
        return super().complete(case if size_of(case.dtype) < 4 else case.with_params(result_dtype="same"))

    def forward_result(self, case: Case) -> Result:
        return Result(case.shape, "float32" if self._widens(case) else case.dtype)

    def swept(self, case: Case) -> list[Operand]:
        """Its gradient reads the stored result, which has no gaps."""
        x, *dy = super().swept(case)
        strides = dense_strides(case.shape, x.placement()[0])
        return [Operand(case.shape, dy[0].dtype, view_with(case.shape, strides)), *dy] if dy else [x]

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": Operand(case.shape, case.dtype, case.view)}

    def forward_call(self, function: Callable[..., Any], case: Case, *inputs: Any) -> "partial[Any]":
        return partial(
            function, *inputs, axis=axis_argument(case), **{"dtype": "float32"} if self._widens(case) else {}
        )

    def answers(self, case: Case, sets: oracle.Along, *operands: Array) -> list[oracle.Bounded]:
        return [getattr(oracle, self.name)(replace(sets, dtype=self.forward_result(case).dtype), *operands)]

    def peer_forwards(self, peer: str, case: Case, library: Any) -> Mapping[str, Forward]:
        dtype = self.forward_result(case).dtype
        match peer:
            case "numpy" | "cupy":
                return {"formula": partial(self._formula, library, case)}
            case "jax":
                return {"nn": lambda x: stored(getattr(library.nn, self.function)(working(x), case.axes), dtype)}
            case "torch":
                along = partial(getattr(library, self.function), dtype=getattr(library, dtype))
                if len(case.axes) == 1:
                    return {"usual": lambda x: along(x, case.axes[0])}
                return {"usual": on_rows(lambda x: along(x, 1), case)}
            case "liger" | "quack" if self.function == "softmax" and not self._widens(case):
                require_specialist_takes(peer, case, holds_rows=False)
                return {"usual": on_dense_rows(library.liger_softmax if peer == "liger" else library.softmax, case)}
        return {}

    def by_hand(self, case: Case, xp: Any) -> Staged:
        def run(y: Array, x: Array, dy: Array) -> Array:
            y, dy = working(y), working(dy)
            if self.function == "softmax":
                dx = y * dy
                dx -= y * dx.sum(case.axes, keepdims=True)
            else:
                dx = xp.exp(y)
                dx *= -dy.sum(case.axes, keepdims=True)
                dx += dy
            return stored(dx, case.dtype)

        return Staged(lambda x, dy: self._formula(xp, case, x), run)

    def _formula(self, xp: Any, case: Case, x: Array) -> Array:
        x = working(x)
        y = x - x.max(case.axes, keepdims=True)
        if self.function == "softmax":
            xp.exp(y, out=y)
            y /= y.sum(case.axes, keepdims=True)
        else:
            y -= xp.log(xp.exp(y).sum(case.axes, keepdims=True))
        return stored(y, self.forward_result(case).dtype)

    def _widens(self, case: Case) -> bool:
        return bool(self.param(case, "result_dtype") == "float32")
