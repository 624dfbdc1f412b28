"""A reduction with its arguments checked. Each `pose_*` function takes the input and a call's other arguments."""

import numbers
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import checked_axis, checked_shape
from warpfold.backends.base import Shape, View
from warpfold.dtypes import checked_dtype
from warpfold.families.reductions import catalog
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import Operation, instruction_for, operation_of
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp
from warpfold.variant import Variant

_TRACE_CODE = ReduceKind.TRACE.value


class Problem(NamedTuple):
    family: str  # "reduce", "reduce_to" or "trace"
    operation: Operation
    input: View  # for trace, the diagonal
    axes: tuple[int, ...]  # ascending
    result_shape: Shape
    gives_tuple: bool = False
    device: str | None = None
    pinned: Variant | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        return prod(self.input.shape[axis] for axis in self.axes)

    @property
    def op(self) -> tuple[str, int]:
        return ("trace", _TRACE_CODE) if self.family == "trace" else (self.operation.name, self.operation.op_code)


def _checked_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, list):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not the list {axis!r}")
    axes = sorted(checked_axis(one, ndim) for one in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis: {axis} names an axis twice")
    return tuple(axes)


def _result_shape(shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Shape:
    if not isinstance(keepdims, numbers.Integral | np.bool_):
        raise TypeError(f"keepdims must be True or False, not {keepdims!r}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def _problem(x: View, instructions: tuple[Instruction, ...], axis: Any, keepdims: Any) -> Problem:
    operation = operation_of(instructions, x.dtype)
    axes = _checked_axes(axis, len(x.shape))
    problem = Problem("reduce", operation, x, axes, _result_shape(x.shape, axes, keepdims))
    for instruction in instructions:
        if problem.count == 0 and 0 not in problem.result_shape and not instruction.defined_when_empty:
            raise ValueError(f"x: {instruction.name} has no value over the empty axes {axes} of shape {x.shape}")
    return problem


def pose_reduce(x: View, op: Any, axis: Any, keepdims: Any, correction: Any, *_: type) -> Problem:
    if not isinstance(correction, numbers.Real):
        raise TypeError(f"correction must be a number, not {correction!r}")
    if not isfinite(correction):
        raise ValueError(f"correction must be finite, not {correction}")
    if op is ReduceKind.TRACE or (isinstance(op, str) and op == "trace"):
        if axis is not None and _checked_axes(axis, len(x.shape)) != (len(x.shape) - 2, len(x.shape) - 1):
            raise ValueError(f"axis: trace reduces the last two axes, not {axis}")
        return pose_trace(x, keepdims)
    ops = op if isinstance(op, tuple) else (op,)
    if x.size == 0:
        ops = tuple(catalog.OF_EMPTY_REDUCE_TO[one] if isinstance(one, ReduceToOp) else one for one in ops)
    instructions = tuple(instruction_for(one, float(correction)) for one in ops)
    return _problem(x, instructions, axis, keepdims)._replace(gives_tuple=isinstance(op, tuple))


def pose_arithmetic(x: View, op: str, axis: Any, keepdims: Any, dtype: Any, *_: type) -> Problem:
    """sum and prod, which take `dtype=`."""
    instruction = catalog.INSTRUCTIONS[op] if dtype is None else catalog.arithmetic(op, checked_dtype(dtype, "dtype"))
    return _problem(x, (instruction,), axis, keepdims)


def pose_trace(m: View, keepdims: Any) -> Problem:
    if len(m.shape) < 2 or m.shape[-1] != m.shape[-2]:
        raise ValueError(f"m must hold square matrices in its last two axes, but has shape {m.shape}")
    diagonal = m._replace(shape=m.shape[:-1], strides=(*m.strides[:-2], m.strides[-2] + m.strides[-1]))
    result_shape = _result_shape(m.shape, (len(m.shape) - 2, len(m.shape) - 1), keepdims)
    problem = _problem(diagonal, (catalog.INSTRUCTIONS["sum"],), -1, False)
    return problem._replace(family="trace", result_shape=result_shape)


def pose_reduce_to(x: View, op: Any, shape: Any) -> Problem:
    name = op.name.lower() if isinstance(op, ReduceToOp | ReduceKind) else op
    if isinstance(op, ReductionOp):
        name = catalog.OF_REDUCTION_OP[op].name
    if name not in ("sum", "max", "min", "prod"):
        raise ValueError(f"op: reduce_to takes sum, max, min or prod, not {op!r}")
    target = checked_shape(shape, "shape")
    padded = (1,) * (len(x.shape) - len(target)) + target
    if len(padded) > len(x.shape) or any(want not in (1, size) for want, size in zip(padded, x.shape, strict=True)):
        raise ValueError(f"shape: {target} does not broadcast to x's shape {x.shape}")
    axes = tuple(axis for axis, want in enumerate(padded) if want == 1)
    problem = pose_reduce(x, ReduceToOp[name.upper()], axes, False, 1)
    return problem._replace(family="reduce_to", result_shape=target)
