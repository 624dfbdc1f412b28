"""Cross-entropy, and its gradient.

The softmax's terms are summed without the target's, which is picked out on the way. So a small loss is log1p of a
small number, and not the difference of two large ones.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import checked_axis
from warpfold.dtypes import BOOL, INTEGERS, real
from warpfold.families.maps.checks import check_float, checked_number, like
from warpfold.families.maps.family import MAPS
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Arrays, Output, Problem, Stage, Statistic
from warpfold.families.maps.statistics import TWO_WORD_MEAN, softmax_terms
from warpfold.families.reductions.catalog import OF_REDUCTION_OP
from warpfold.family import Op, Operand
from warpfold.ops import ReductionOp
from warpfold.view import View

REDUCTIONS, MODES = ("mean", "sum", "none"), ("raise", "drop")
SAVED = ("shift", "total", "picked")
# The gradient of a shorter set reduces it again, on the chip: saving its statistics would be a share of the traffic.
SAVE_FROM_BYTES = 1024

_STATISTICS = (
    softmax_terms(formula("others", "where(marked, -inf, logits)")),
    Statistic(
        ("picked",), OF_REDUCTION_OP[ReductionOp.MAX], formula("own", "where(marked, logits, -inf)"), only_marked=True
    ),
)
# C++ would take an unsigned target of 2^64 − 100 for −100.
_IGNORED, _IN_RANGE = (
    "((target == ignore_index) & ((target < 0) == (ignore_index < 0)))",
    "(target >= 0) & (target < classes)",
)
_COUNTS = f"({_IN_RANGE} & ~{_IGNORED})"


class CrossEntropy(NamedTuple):
    axis: Any
    ignore_index: Any
    label_smoothing: Any
    reduction: Any
    mode: Any
    saves: bool = False  # whether what the gradient needs are further results

    def operands(self) -> tuple[Operand, ...]:
        return Operand("logits"), Operand("target")

    def stage(self, inputs: Arrays) -> Stage:
        logits, target = inputs["logits"], inputs["target"]
        check_float("logits", logits.dtype)
        if target.dtype not in INTEGERS:
            raise TypeError(f"target must have an integer dtype, not {target.dtype}")
        axis = checked_axis(self.axis, len(logits.shape))
        if target.shape != (wanted := logits.shape[:axis] + logits.shape[axis + 1 :]):
            raise ValueError(f"target has shape {target.shape}, but logits without axis {axis} has {wanted}")
        for name, value, choices in (("reduction", self.reduction, REDUCTIONS), ("mode", self.mode, MODES)):
            if not isinstance(value, str) or value not in choices:
                raise ValueError(f"{name}: {value!r} is not one of {', '.join(choices)}")
        if isinstance(self.ignore_index, bool) or not hasattr(self.ignore_index, "__index__"):
            raise TypeError(f"ignore_index must be an integer, not {self.ignore_index!r}")
        numbers = {
            "smoothing": checked_number("label_smoothing", self.label_smoothing, 1),
            "ignore_index": operator.index(self.ignore_index),
            "classes": logits.shape[axis],
        }
        of_sets = frozenset(("target", "dy", "loss") if self.reduction == "none" else ("target",))
        return Stage(
            "cross_entropy", logits.shape, (axis,), real(logits.dtype), _STATISTICS, (), numbers, of_sets, mark="target"
        )

    def pose(self, inputs: Arrays) -> Problem:
        stage, logits = self.stage(inputs), inputs["logits"]
        gap = "((shift - picked) + log(total))"
        loss = f"where({gap} > 0, {gap}, 0) + log1p(exp(-fabs({gap})))"
        if stage.numbers["smoothing"]:
            stage = stage._replace(statistics=(*stage.statistics, TWO_WORD_MEAN))
            loss += " + where(picked > -inf, smoothing * ((picked - mean_high) - mean_low), 0)"
        losses, scalar = formula("losses", f"where({_COUNTS}, {loss}, 0)"), View.dense((), stage.working)
        results = {"loss": like(inputs["target"], stage.working) if self.reduction == "none" else scalar}
        outputs = [Output("loss", losses, per_set=True, summed=self.reduction != "none")]
        if self.reduction == "mean":
            outputs = [
                outputs[0]._replace(then=formula("mean", "losses / counts")),
                Output("counted", formula("counts", f"where({_COUNTS}, 1, 0)"), per_set=True, summed=True),
            ]
            results |= {"counted": scalar} if self.saves else {}
        if self.saves and stage.count * logits.dtype.itemsize >= SAVE_FROM_BYTES:
            results |= dict.fromkeys(SAVED, View.dense(stage.set_shape, stage.working, logits.order))
            outputs += [Output(name, name, per_set=True) for name in SAVED]
        raises = self.mode == "raise"
        refusal = formula("is_stray", f"~({_IN_RANGE}) & ~{_IGNORED}") if raises else None
        return Problem(
            "cross_entropy",
            52,
            inputs,
            results,
            (stage._replace(outputs=tuple(outputs), refusal=refusal),),
            gives_tuple=self.saves,
            raise_fault=partial(_raise_for_stray, stage.count, self.ignore_index) if raises else None,
            temporaries={"counted": scalar} if self.reduction == "mean" and not self.saves else {},
        )


class CrossEntropyGradient(CrossEntropy):
    def operands(self) -> tuple[Operand, ...]:
        return *super().operands(), Operand("dy"), *(Operand(name, optional=True) for name in ("counted", *SAVED))

    def pose(self, inputs: Arrays) -> Problem:
        stage, name = self.stage(inputs), "cross_entropy_gradient"
        derived = (
            formula("counts", _COUNTS, BOOL),
            formula("factor", "dy / counted" if self.reduction == "mean" else "dy"),
            formula("top", "fmax(shift, picked)"),
            formula("rest", "total * exp(shift - top)"),
            formula("gain", "factor / (rest + exp(picked - top))"),
            formula("offset", "-factor * smoothing / count"),
            formula("at_target", "smoothing * factor - rest * gain + offset"),
        )
        dx = formula("dlogits", "where(counts, where(marked, at_target, fma(near_exp(logits - top), gain, offset)), 0)")
        statistics = () if "picked" in inputs else stage.statistics
        stage = stage._replace(name=name, statistics=statistics, derived=derived, outputs=(Output("dlogits", dx),))
        return Problem(name, 68, inputs, {"dlogits": like(inputs["logits"])}, (stage,))


def _raise_for_stray(classes: int, ignore_index: int, fetch: Callable[[str], np.ndarray]) -> None:
    target = fetch("target")
    for place in np.argwhere(((target < 0) | (target >= classes)) & (target != ignore_index))[:1]:
        at = f"target[{', '.join(map(str, place))}]" if target.ndim else "target"
        raise IndexError(f"target {target[tuple(place)]} is out of bounds for {classes} classes (at {at})")


CROSS_ENTROPY = Op("cross_entropy", MAPS, CrossEntropy)
CROSS_ENTROPY_GRADIENT = Op("cross_entropy_gradient", MAPS, CrossEntropyGradient)
