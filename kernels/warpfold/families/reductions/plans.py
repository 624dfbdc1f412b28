"""Reduction plans: a call checked and planned once, which can say what it will run."""

from collections.abc import Sequence
from typing import Any

from warpfold.arguments import checked_shape, planned_view
from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.reductions.family import REDUCE, REDUCE_TO, TRACE
from warpfold.family import Op, Operand, Views
from warpfold.plan import Plan


class ReductionPlan(Plan):
    """The three kinds of reduction plan differ only in how they check their arguments."""

    def run(self, x: Array, out: Any = None, workspace: Array | None = None) -> Any:  # type: ignore[override]
        """Reduces `x`, which must have the plan's shape, dtype and strides."""
        return run(self._op, (), (x,), out) if workspace is None else self._run((), (x,), out, workspace)

    @classmethod
    def _from_call(cls, op: Op, settings: tuple[Any, ...], inputs: Views, device: str, outs: Any) -> Any:
        if len(inputs) > 1:  # its `run` takes them all
            return Plan._from_call(op, settings, inputs, device, outs)
        request = op.request(*settings)
        return cls._of(op, tuple(request if op is REDUCE_TO else request._replace(keepdims=True)), inputs, device)

    def _admit(self, operands: Sequence[Operand], inputs: Views) -> None:
        super()._admit(operands, inputs)
        x, planned = inputs[0], self._inputs[0]
        if x.size and any(size > 1 and a != b for size, a, b in zip(x.shape, x.strides, planned.strides, strict=True)):
            raise ValueError(f"x has strides {x.strides}, but the plan is for {planned.strides}; pass it strides=")


class ReducePlan(ReductionPlan):
    """Reduces over `axis`, and keeps those axes at size 1.

    `strides` are in bytes, and `offset` is the array's address, which matters only for its alignment.
    `device` is "cuda", "cpu", "emulator", or a name in `ARCHITECTURES`. `variant` pins a launch shape.
    """

    def __init__(
        self,
        op: Any,
        shape: Sequence[int],
        dtype: Any,
        axis: int | tuple[int, ...] | None = None,
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        correction: float = 1,
        device: str | None = None,
        variant: str | None = None,
    ) -> None:
        x = planned_view(shape, dtype, strides, offset)
        super().__init__(REDUCE, (op, axis, True, None, correction), (x,), device, variant)


class ReduceToPlan(ReductionPlan):
    """Undoes a broadcast from `target_shape` to `shape`. The options are `ReducePlan`'s."""

    def __init__(
        self,
        op: Any,
        shape: Sequence[int],
        dtype: Any,
        target_shape: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        device: str | None = None,
        variant: str | None = None,
    ) -> None:
        x = planned_view(shape, dtype, strides, offset)
        super().__init__(REDUCE_TO, (op, checked_shape(target_shape, "target_shape")), (x,), device, variant)


class TracePlan(ReductionPlan):
    """Sums the diagonals of square matrices, and keeps their two axes at size 1. The options are `ReducePlan`'s."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        device: str | None = None,
        variant: str | None = None,
    ) -> None:
        super().__init__(TRACE, (True,), (planned_view(shape, dtype, strides, offset),), device, variant)
