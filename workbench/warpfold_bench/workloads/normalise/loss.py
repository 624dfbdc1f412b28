"""cross_entropy. A case's shape is that of the logits, and its one axis holds the classes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.params import Param, Value
from warpfold_bench.spec.spellings import parse_name
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads.gradients import Forward
from warpfold_bench.workloads.normalise import oracle
from warpfold_bench.workloads.normalise.arranging import require_specialist_takes, stored, working
from warpfold_bench.workloads.normalise.base import Normalise
from warpfold_bench.workloads.normalise.spellings import LOSS_REDUCTIONS
from warpfold_bench.workloads.op import Form, Result, Staged


def _read_reduction(value: Value) -> Value:
    return parse_name("reduction", value, LOSS_REDUCTIONS)


def _read_smoothing(value: Value) -> Value:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise UsageError(f"{value!r} is not a number from 0 to below 1")
    return float(value)


class CrossEntropy(Normalise):
    keys = (*Normalise.keys, "index_dtype", "draw", "mode")
    keeps_shape = False
    reduces_twice = False  # its gradient has the forward pass's statistics

    def __init__(self, function: str, summary: str, *, is_gradient: bool = False) -> None:
        self.params = {
            "reduction": Param("mean, sum or none", "mean", _read_reduction, ("mean", *LOSS_REDUCTIONS)),
            "label_smoothing": Param("from 0 to below 1", 0.0, _read_smoothing, (0.0, 0.0, 0.0, 0.1)),
        }
        self.ceiling = "copy" if is_gradient else "read"
        super().__init__(function, summary, is_gradient=is_gradient)

    def complete(self, case: Case) -> Case:
        require(len(case.axes) == 1, f"{self.name} takes one axis")
        require(case.mode in ("raise", "drop"), f"{self.name} takes mode raise or drop")
        require(case.draw != "stray" or case.mode == "drop", "stray targets need mode drop")
        return super().complete(case)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": Operand(case.shape, case.dtype, case.view), "target": Operand(_kept(case), case.index_dtype)}

    def forward_result(self, case: Case) -> Result:
        shape = _kept(case) if self.param(case, "reduction") == "none" else ()
        return Result(shape, "float64" if case.dtype == "float64" else "float32")

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        floats = super().fill(case, {name: each for name, each in layouts.items() if name != "target"}, maker)
        flat = replace(layouts["target"], shape=(math.prod(_kept(case)),))
        return floats | {"target": maker.indices(flat, (case.shape[case.axes[0]],))[0].reshape(_kept(case))}

    def forward_call(self, function: Callable[..., Any], case: Case, *inputs: Any) -> "partial[Any]":
        """Options that the case leaves at their defaults are not passed, so a user's function need not take them."""
        unusual = {name: value for name, value in self._options(case).items() if value != self.params[name].default}
        return partial(
            function, *inputs, axis=case.axes[0], **unusual, **{"mode": "drop"} if case.mode == "drop" else {}
        )

    def answers(self, case: Case, sets: oracle.Along, *operands: Array) -> list[oracle.Bounded]:
        (logits, target, *dy), (reduction, smoothing) = operands, self._options(case).values()
        is_own, every = oracle.is_target(sets, target), tuple(range(len(case.shape)))
        counts = sets.greatest(is_own).astype("float64")
        batch = oracle.Along(counts.shape, every, case.dtype)
        divisor = batch.total(counts) if reduction == "mean" else 1.0
        if dy:
            scale = dy[0].reshape(counts.shape) if reduction == "none" else dy[0] / divisor
            return [oracle.loss_gradient(sets, logits, is_own, smoothing, scale)]
        each = oracle.losses(sets, logits, is_own, smoothing)
        return [each if reduction == "none" else oracle.Bounded(*(part / divisor for part in batch.sum_of(each)))]

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        """PyTorch's loss of halves is a half."""
        return [replace(each, other_dtypes=(case.dtype,)) for each in super().expect(case, operands, device)]

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        if case.draw == "stray":
            raise Unsupported("peers have other rules for targets out of range")
        if peer == "liger" and self.is_gradient:
            return {"usual": _with_its_forward(self.peer_forwards(peer, case, library)["usual"])}
        return super().forms(peer, case, library)

    def peer_forwards(self, peer: str, case: Case, library: Any) -> Mapping[str, Forward]:
        (axis,), options = case.axes, self._options(case)
        match peer:
            case "numpy" | "cupy":
                return {"formula": partial(self._formula, library, partial(_log_total, library), case)}
            case "jax":
                log_total = partial(library.nn.logsumexp, keepdims=True)
                return {"formula": partial(self._formula, library.numpy, log_total, case)}
            case "torch" if axis == 1 or len(case.shape) == 1:
                return {"usual": lambda x, target: library.nn.functional.cross_entropy(x, target.long(), **options)}
            case "torch":
                return {"usual": self._on_rows(partial(library.nn.functional.cross_entropy, **options), case)}
            case "liger" | "quack":
                require_specialist_takes(peer, case, holds_rows=False)
                if peer == "quack" and options.pop("label_smoothing"):
                    raise Unsupported("quack has no label smoothing")
                loss = library.liger_cross_entropy if peer == "liger" else library.cross_entropy
                return {"usual": self._on_rows(lambda x, target: loss(x.contiguous(), target, **options), case)}
        return {}

    def by_hand(self, case: Case, xp: Any) -> Staged:
        (axis,), (reduction, smoothing) = case.axes, self._options(case).values()

        def run(log_total: Array, x: Array, target: Array, dy: Array) -> Array:
            dx, at = working(x) - log_total, xp.expand_dims(target, axis)
            xp.exp(dx, out=dx)
            xp.put_along_axis(dx, at, xp.take_along_axis(dx, at, axis) - (1 - smoothing), axis)
            if smoothing:
                dx -= smoothing / case.shape[axis]
            dx *= xp.expand_dims(dy, axis) if reduction == "none" else dy / target.size if reduction == "mean" else dy
            return stored(dx, case.dtype)

        return Staged(lambda x, *rest: _log_total(xp, working(x), axis), run)

    def _options(self, case: Case) -> dict[str, Any]:
        return {name: self.param(case, name) for name in self.params}

    def _formula(self, xp: Any, log_total: Callable[..., Array], case: Case, x: Array, target: Array) -> Array:
        (axis,), (reduction, smoothing), x = case.axes, self._options(case).values(), working(x)
        own = xp.take_along_axis(x, xp.expand_dims(target, axis), axis)
        if smoothing:
            own = (1 - smoothing) * own + smoothing * x.mean(axis, keepdims=True)
        losses = (log_total(x, axis) - own).reshape(target.shape)
        return losses if reduction == "none" else getattr(losses, reduction)()

    def _on_rows(self, loss: Forward, case: Case) -> Forward:
        (axis,), shape = case.axes, self.forward_result(case).shape
        return lambda x, target: loss(
            x.movedim(axis, -1).reshape(-1, case.shape[axis]), target.reshape(-1).long()
        ).reshape(shape)


def _kept(case: Case) -> Shape:
    return tuple(extent for axis, extent in enumerate(case.shape) if axis not in case.axes)


def _log_total(xp: Any, x: Array, axis: int) -> Array:
    top = x.max(axis, keepdims=True)
    return top + xp.log(xp.exp(x - top).sum(axis, keepdims=True))


def _with_its_forward(forward: Forward) -> Staged:
    """Liger's forward pass writes the gradient over the logits, so it is timed too, on a copy that is made before."""
    import torch

    def run(logits: Any, x: Any, target: Any, dy: Any) -> Any:
        return torch.autograd.grad(forward(logits, target), logits, dy)

    return Staged(lambda x, *rest: x.clone().requires_grad_(), run)
