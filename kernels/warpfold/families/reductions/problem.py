"""A reduction with its arguments checked. A request's `pose` does that, given the input."""

import numbers
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import checked_axes, checked_shape
from warpfold.dtypes import checked_dtype
from warpfold.families.reductions import catalog
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import Operation, instruction_for, operation_of
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp
from warpfold.view import Shape, View

_TRACE_CODE = ReduceKind.TRACE.value


class Problem(NamedTuple):
    family: str  # "reduce", "reduce_to" or "trace"
    operation: Operation
    input: View  # for trace, the diagonal
    axes: tuple[int, ...]  # ascending
    result_shape: Shape
    gives_tuple: bool = False
    output_strides: tuple[int, ...] | None = None  # in elements; by default, C order

    @property
    def count(self) -> int:  # type: ignore[override]
        return prod(self.input.shape[axis] for axis in self.axes)

    @property
    def op(self) -> tuple[str, int]:
        return ("trace", _TRACE_CODE) if self.family == "trace" else (self.operation.name, self.operation.op_code)


def _result_shape(shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Shape:
    if not isinstance(keepdims, numbers.Number | np.bool_):
        raise TypeError(f"keepdims must be True or False, not {keepdims!r}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def _problem(x: View, instructions: tuple[Instruction, ...], axis: Any, keepdims: Any) -> Problem:
    operation = operation_of(instructions, x.dtype)
    axes = checked_axes(axis, len(x.shape))
    problem = Problem("reduce", operation, x, axes, _result_shape(x.shape, axes, keepdims))
    for instruction in instructions:
        if problem.count == 0 and 0 not in problem.result_shape and not instruction.defined_when_empty:
            raise ValueError(f"x: {instruction.name} has no value over the empty axes {axes} of shape {x.shape}")
    return problem


class Reduce(NamedTuple):
    op: Any
    axis: Any
    keepdims: Any
    dtype: Any = None
    correction: Any = 1

    def pose(self, x: View) -> Problem:
        op, axis, keepdims, dtype, correction = self
        if not isinstance(correction, numbers.Real):
            raise TypeError(f"correction must be a number, not {correction!r}")
        if not isfinite(correction):
            raise ValueError(f"correction must be finite, not {correction}")
        if op is ReduceKind.TRACE or (isinstance(op, str) and op == "trace"):
            if axis is not None and checked_axes(axis, len(x.shape)) != (len(x.shape) - 2, len(x.shape) - 1):
                raise ValueError(f"axis: trace reduces the last two axes, not {axis}")
            return Trace(keepdims).pose(x)
        if dtype is not None:
            op = catalog.arithmetic(op, checked_dtype(dtype, "dtype"))
        ops = op if isinstance(op, tuple) else (op,)
        if x.size == 0:
            ops = tuple(catalog.OF_EMPTY_REDUCE_TO[one] if isinstance(one, ReduceToOp) else one for one in ops)
        instructions = tuple(instruction_for(one, float(correction)) for one in ops)
        return _problem(x, instructions, axis, keepdims)._replace(gives_tuple=isinstance(op, tuple))


class Trace(NamedTuple):
    keepdims: Any

    def pose(self, m: View) -> Problem:
        if len(m.shape) < 2 or m.shape[-1] != m.shape[-2]:
            raise ValueError(f"m must hold square matrices in its last two axes, but has shape {m.shape}")
        diagonal = m._replace(shape=m.shape[:-1], strides=(*m.strides[:-2], m.strides[-2] + m.strides[-1]))
        result_shape = _result_shape(m.shape, (len(m.shape) - 2, len(m.shape) - 1), self.keepdims)
        problem = _problem(diagonal, (catalog.INSTRUCTIONS["sum"],), -1, False)
        return problem._replace(family="trace", result_shape=result_shape)


class ReduceTo(NamedTuple):
    op: Any
    shape: Any

    def pose(self, x: View) -> Problem:
        name = self.op.name.lower() if isinstance(self.op, ReduceToOp | ReduceKind) else self.op
        if isinstance(self.op, ReductionOp):
            name = catalog.OF_REDUCTION_OP[self.op].name
        if name not in ("sum", "max", "min", "prod"):
            raise ValueError(f"op: reduce_to takes sum, max, min or prod, not {self.op!r}")
        target = checked_shape(self.shape, "shape")
        padded = (1,) * (len(x.shape) - len(target)) + target
        if len(padded) > len(x.shape) or any(want not in (1, size) for want, size in zip(padded, x.shape, strict=True)):
            raise ValueError(f"shape: {target} does not broadcast to x's shape {x.shape}")
        axes = tuple(axis for axis, want in enumerate(padded) if want == 1)
        problem = Reduce(ReduceToOp[name.upper()], axes, False).pose(x)
        return problem._replace(family="reduce_to", result_shape=target)
