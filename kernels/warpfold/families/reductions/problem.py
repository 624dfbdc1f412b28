"""A reduction with its arguments checked. A request's `pose` does that, given the inputs."""

import numbers
from math import isfinite, prod
from typing import Any, NamedTuple

from warpfold.arguments import broadcast_shape, checked_axes, checked_axis, checked_flag, checked_shape
from warpfold.dtypes import BOOL, INT64, UINT64, checked_dtype, is_inexact
from warpfold.families.reductions import catalog
from warpfold.families.reductions.binding import Formula, bind
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import Operation, instruction_for
from warpfold.families.reductions.source import MAX_ARRAYS, Source
from warpfold.map import Map
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp
from warpfold.view import Shape, View

_TRACE_CODE = ReduceKind.TRACE.value

SKIP_NAN = Map("numbers", "x", lambda x: x, keep=Map("numbers", "x == x", lambda x: x == x))
_PRODUCTS = Map("products", "conj(a) * b", lambda a, b: a.conj() * b)
_INTEGER_PRODUCTS = {
    dtype: Map("products", "i64(a) * i64(b)", lambda a, b: a.astype(INT64) * b.astype(INT64), dtype=dtype)
    for dtype in (INT64, UINT64)
}
_WEIGHTED = Map("weighted", "x * weights", lambda x, weights: x * weights)
_WEIGHTS = Map("weights", "weights", lambda weights: weights)


class Problem(NamedTuple):
    family: str  # "reduce", "reduce_to" or "trace"
    operation: Operation
    inputs: tuple[View, ...]  # broadcast to one shape; for trace, the diagonal
    axes: tuple[int, ...]  # ascending
    result_shape: Shape
    gives_tuple: bool = False
    output_strides: tuple[int, ...] | None = None  # in elements; by default, C order
    source: Source | None = None

    @property
    def input(self) -> View:
        return self.inputs[0]

    @property
    def leader(self) -> int:
        """The input that the traversal is planned for: the one with the most bytes to read."""
        sizes = [view.distinct_bytes for view in self.inputs]
        return sizes.index(max(sizes))

    @property
    def count(self) -> int:  # type: ignore[override]
        return prod(self.input.shape[axis] for axis in self.axes)

    @property
    def op(self) -> tuple[str, int]:
        if self.family == "trace":
            return "trace", _TRACE_CODE
        return self.operation.name + (self.source.label if self.source else ""), self.operation.op_code


def _result_shape(shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Shape:
    keepdims = checked_flag(keepdims, "keepdims")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def instructions_for(op: Any, correction: Any) -> tuple[Instruction, ...]:
    """`op` is one, or a tuple."""
    if not isinstance(correction, numbers.Real):
        raise TypeError(f"correction must be a number, not {correction!r}")
    if not isfinite(correction):
        raise ValueError(f"correction must be finite, not {correction}")
    return tuple(instruction_for(one, float(correction)) for one in (op if isinstance(op, tuple) else (op,)))


def _broadcast(inputs: tuple[View, ...], formula: Formula) -> tuple[View, ...]:
    """The arrays broadcast together. A mask or weights must fit the others, and cannot enlarge them."""
    names, leading = (*formula.names, "where"), 1 if formula.weight else len(formula.names)
    shape = broadcast_shape(view.shape for view in inputs[:leading])
    if shape is None:
        shapes = " and ".join(
            f"{name} of shape {view.shape}" for name, view in zip(names, inputs[:leading], strict=False)
        )
        raise ValueError(f"{shapes} do not broadcast together")
    if formula.is_masked and inputs[-1].dtype != BOOL:
        raise TypeError(f"where must be an array of bool, not of {inputs[-1].dtype}")
    for name, view in zip(names[leading:], inputs[leading:], strict=False):
        if broadcast_shape((shape, view.shape)) != shape:
            raise ValueError(f"{name} has shape {view.shape}, which does not broadcast to {shape}")
    return inputs if len(inputs) == 1 else tuple(view.broadcast_to(shape) for view in inputs)


def _problem(
    inputs: tuple[View, ...],
    instructions: tuple[Instruction, ...],
    axis: Any,
    keepdims: Any,
    formula: Formula = Formula(),  # noqa: B008
    dtype: Any = None,
) -> Problem:
    inputs, requested = _broadcast(inputs, formula), None if dtype is None else checked_dtype(dtype, "dtype")
    operation, source = bind(instructions, tuple(view.dtype for view in inputs), formula, requested)
    shape = inputs[0].shape
    axes = checked_axes(axis, len(shape))
    problem = Problem("reduce", operation, inputs, axes, _result_shape(shape, axes, keepdims), source=source)
    for instruction in () if operation.drops else instructions:
        if problem.count == 0 and 0 not in problem.result_shape and not instruction.defined_when_empty:
            raise ValueError(f"x: {instruction.name} has no value over the empty axes {axes} of shape {shape}")
    return problem


class Reduce(NamedTuple):
    op: Any
    axis: Any
    keepdims: Any
    dtype: Any = None
    correction: Any = 1
    before: Any = None
    is_masked: bool = False  # whether the last input is `where`

    def names(self, count: int) -> tuple[str, ...]:
        """Those of `count` arrays, without the mask."""
        if self.before is None:
            return ("x",)
        if not isinstance(self.before, Map):
            raise TypeError(f"before must be a Map, not {type(self.before).__name__}")
        names = self.before.operands
        if count != len(names):
            raise ValueError(f"x must hold one array for each operand of {self.before}, not {count}")
        if not 0 < count <= MAX_ARRAYS or "where" in names:
            raise ValueError(f"before must have 1 to {MAX_ARRAYS} operands, and none named where")
        return names

    def pose(self, *inputs: View) -> Problem:
        op, axis, keepdims, dtype, correction, before, is_masked = self
        x = inputs[0]
        if before is SKIP_NAN and not is_inexact(x.dtype) and x.size:
            before = None
        formula = Formula(self.names(len(inputs) - is_masked), before, is_masked)
        if op is ReduceKind.TRACE or (isinstance(op, str) and op == "trace"):
            shape = _broadcast(inputs, formula)[0].shape
            if axis is not None and checked_axes(axis, len(shape)) != (len(shape) - 2, len(shape) - 1):
                raise ValueError(f"axis: trace reduces the last two axes, not {axis}")
            return _trace(inputs, keepdims, formula, dtype)
        ops = op if isinstance(op, tuple) else (op,)
        if x.size == 0:
            ops = tuple(catalog.OF_EMPTY_REDUCE_TO[one] if isinstance(one, ReduceToOp) else one for one in ops)
        instructions = instructions_for(ops, correction)
        return _problem(inputs, instructions, axis, keepdims, formula, dtype)._replace(
            gives_tuple=isinstance(op, tuple)
        )


class Vecdot(NamedTuple):
    axis: Any
    keepdims: Any
    dtype: Any = None
    is_masked: bool = False

    def names(self, count: int) -> tuple[str, ...]:
        return ("a", "b")

    def pose(self, *inputs: View) -> Problem:
        dtypes = [view.dtype for view in inputs[:2]]
        as_floats = any(map(is_inexact, dtypes + ([] if self.dtype is None else [checked_dtype(self.dtype, "dtype")])))
        integers = _INTEGER_PRODUCTS[UINT64 if all(dtype.kind == "u" for dtype in dtypes) else INT64]
        formula = Formula(self.names(2), _PRODUCTS if as_floats else integers, self.is_masked, None, as_floats)
        return _problem(inputs, (catalog.INSTRUCTIONS["sum"],), self.axis, self.keepdims, formula, self.dtype)


class Average(NamedTuple):
    axis: Any
    keepdims: Any
    dtype: Any = None
    is_masked: bool = False

    def names(self, count: int) -> tuple[str, ...]:
        return ("x", "weights")

    def axes_of_weights(self, x: Shape, weights: Shape) -> tuple[int, ...] | None:
        """As in NumPy, weights of a lower rank that have the shape of the reduced axes lie along those."""
        if self.axis is None or len(weights) >= len(x) or not checked_axes(self.axis, len(x)):
            return None
        axes = tuple(checked_axis(one, len(x)) for one in (self.axis if type(self.axis) is tuple else (self.axis,)))
        return axes if weights == tuple(x[axis] for axis in axes) else None

    def pose(self, x: View, weights: View, *mask: View) -> Problem:
        if axes := self.axes_of_weights(x.shape, weights.shape):
            steps = dict(zip(axes, weights.strides, strict=True))
            weights = weights._replace(shape=x.shape, strides=tuple(steps.get(axis, 0) for axis in range(len(x.shape))))
        formula = Formula(self.names(2), _WEIGHTED, self.is_masked, _WEIGHTS, as_floats=True)
        return _problem((x, weights, *mask), (catalog.WEIGHTED,), self.axis, self.keepdims, formula, self.dtype)


def _trace(inputs: tuple[View, ...], keepdims: Any, formula: Formula, dtype: Any) -> Problem:
    inputs = _broadcast(inputs, formula)
    shape = inputs[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"m must hold square matrices in its last two axes, but has shape {shape}")
    diagonals = tuple(m._replace(shape=shape[:-1], strides=(*m.strides[:-2], sum(m.strides[-2:]))) for m in inputs)
    problem = _problem(diagonals, (catalog.INSTRUCTIONS["sum"],), -1, False, formula, dtype)
    return problem._replace(
        family="trace", result_shape=_result_shape(shape, (len(shape) - 2, len(shape) - 1), keepdims)
    )


class Trace(NamedTuple):
    keepdims: Any
    dtype: Any = None
    is_masked: bool = False

    def names(self, count: int) -> tuple[str, ...]:
        return ("m",)

    def pose(self, *inputs: View) -> Problem:
        return _trace(inputs, self.keepdims, Formula(is_masked=self.is_masked), self.dtype)


class ReduceTo(NamedTuple):
    op: Any
    shape: Any
    dtype: Any = None
    is_masked: bool = False

    def names(self, count: int) -> tuple[str, ...]:
        return ("x",)

    def pose(self, x: View, *mask: View) -> Problem:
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
        problem = Reduce(ReduceToOp[name.upper()], axes, False, self.dtype, is_masked=self.is_masked).pose(x, *mask)
        return problem._replace(family="reduce_to", result_shape=target)
