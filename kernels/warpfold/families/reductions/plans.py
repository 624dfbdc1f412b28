"""Reduction plans: a call checked and planned once, which can say what it will run."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from warpfold.arguments import checked_shape, planned_view
from warpfold.backends.base import Array, Shape, View
from warpfold.backends.locate import checked_workspace
from warpfold.dtypes import DType
from warpfold.families.reductions import planner
from warpfold.families.reductions.call import choose_for, run
from warpfold.families.reductions.layout import INPUT, layout_of, without_repeated_outputs
from warpfold.families.reductions.problem import Problem, pose_reduce, pose_reduce_to, pose_trace
from warpfold.plan import Choice, Plan
from warpfold.sku import KernelSku, Precision
from warpfold.variant import Variant, neighbours, parse_variant


class ReductionPlan(Plan):
    """The three kinds of reduction plan differ only in how they check their arguments."""

    def __init__(self, x: View, request: tuple[Any, ...], device: str | None, variant: str | None) -> None:
        self._input, (self._pose, *self._arguments) = x, request
        self._problem: Problem = self._pose(x, *self._arguments)
        self._request = (self._pose_for_run,)
        super().__init__(device, None if variant is None else parse_variant(variant, planner.GRAMMAR))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its arguments: what is worked out from them holds functions."""
        return _restored, (
            type(self),
            self._input,
            (self._pose, *self._arguments),
            self.device,
            self._pinned and str(self._pinned),
        )

    def run(self, x: Array, out: Any = None, workspace: Array | None = None) -> Any:
        """Reduces `x`, which must have the plan's shape, dtype and strides."""
        if workspace is None:
            return run(self._request, x, out)
        outs = {f"out[{i}]": one for i, one in enumerate(out)} if type(out) is tuple else {"out": out}
        arrays = {name: array for name, array in {"x": x, **outs}.items() if array is not None}
        return run(self._request, x, out, checked_workspace(workspace, self.workspace_size, arrays))

    @property
    def output_shape(self) -> Shape:
        return self._problem.result_shape

    @property
    def output_dtype(self) -> DType | tuple[DType, ...]:
        dtypes = self._problem.operation.output_dtypes
        return dtypes if self._problem.gives_tuple else dtypes[0]

    @property
    def precision(self) -> Precision:
        return Precision(self._problem.operation.accumulator_dtype, deterministic=True)

    @property
    def sku(self) -> KernelSku:
        operation = self._problem.operation
        outputs = "+".join(dtype.name for dtype in operation.output_dtypes)
        return self._sku(self._problem.family, *self._problem.op, operation.dtype.name, outputs)

    def _pose_for_run(self, x: View) -> Problem:
        planned = self._input
        self._check_matches("x", x, planned)
        if x.size and any(size > 1 and a != b for size, a, b in zip(x.shape, x.strides, planned.strides, strict=True)):
            raise ValueError(f"x has strides {x.strides}, but the plan is for {planned.strides}; pass it strides=")
        problem: Problem = self._pose(x, *self._arguments)
        return problem._replace(device=self.device, pinned=self._pinned)

    def _choose(self, pinned: Variant | None) -> Choice:
        return choose_for(without_repeated_outputs(self._problem._replace(pinned=pinned)), self._target)

    def _alternatives(self, chosen: Variant) -> Iterable[Variant]:
        return (*neighbours(chosen, planner.GRAMMAR), *planner.traversals())

    def _describe(self) -> dict[str, str]:
        problem, x = self._problem, self._problem.input
        written = prod(problem.result_shape) * sum(dtype.itemsize for dtype in problem.operation.output_dtypes)
        lines = {"problem": f"{problem.op[0]} of {x.dtype} {self._input.shape} to {problem.result_shape}"}
        if prod(problem.result_shape):
            layout = layout_of(without_repeated_outputs(problem))
            repeats = f", each repeated {layout.repeats} times" if layout.repeats > 1 else ""
            lines |= {
                "kept": layout.kept.describe(INPUT),
                "reduced": layout.reduced.describe(INPUT) + repeats,
                "bytes": f"{layout.input_bytes:,} read, {written:,} written; {64 if layout.wide else 32}-bit offsets",
            }
        return lines


def _restored(kind: type[ReductionPlan], *arguments: Any) -> ReductionPlan:
    plan = kind.__new__(kind)
    ReductionPlan.__init__(plan, *arguments)
    return plan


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
        super().__init__(x, (pose_reduce, op, axis, True, correction), device, variant)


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
        super().__init__(x, (pose_reduce_to, op, checked_shape(target_shape, "target_shape")), device, variant)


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
        super().__init__(planned_view(shape, dtype, strides, offset), (pose_trace, True), device, variant)
