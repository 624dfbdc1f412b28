"""Stages of a caller's own making: `reduce_map` for users, and `apply` for the library's gradients."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from warpfold.arguments import broadcast_shape, checked_axes
from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name
from warpfold.call import run
from warpfold.dtypes import checked_dtype, is_float
from warpfold.families.maps.checks import check_broadcasts, like
from warpfold.families.maps.family import MAPS
from warpfold.families.maps.formula import formula
from warpfold.families.maps.stage import Arrays, Output, Problem, Stage, Statistic
from warpfold.families.maps.statistics import named_statistic
from warpfold.families.reductions import functions as reductions
from warpfold.families.reductions.instruction import hashed_op_code
from warpfold.families.reductions.operation import instruction_for, operation_of
from warpfold.family import Op, Operand
from warpfold.map import Map, working_dtype
from warpfold.view import View


class ReduceMap(NamedTuple):
    op: Any
    after: Any
    axis: Any
    names: tuple[str, ...]  # of the arrays beside x

    def operands(self) -> Sequence[Operand]:
        return [*map(Operand, ("x", *self.names))]

    def pose(self, inputs: Arrays) -> Problem:
        x, maps = inputs["x"], self.after if isinstance(self.after, tuple) else (self.after,)
        if not maps or not all(isinstance(one, Map) for one in maps):
            raise TypeError(f"after must be a Map or a tuple of them, not {self.after!r}")
        if any(one.keep for one in maps):
            raise TypeError("after: only a Map that comes before an instruction can drop values with keep=")
        instructions = tuple(map(instruction_for, self.op if isinstance(self.op, tuple) else (self.op,)))
        dtypes = operation_of(instructions, x.dtype).output_dtypes
        working = working_dtype(
            [*(view.dtype for view in inputs.values()), *dtypes, *filter(None, (one.dtype for one in maps))]
        )
        # The maps get a half's statistics before they are rounded.
        statistics = tuple(
            Statistic((one.name,), one, formula("x", "x") if is_float(x.dtype) and working in one.dtypes else "x")
            for one in instructions
        )
        known = [*inputs, "count", "position", *(one.name for one in instructions)]
        if len(set(known)) < len(known):
            raise ValueError(f"the names that a map can use must differ, but they are {', '.join(known)}")
        for name, view in inputs.items():
            check_broadcasts(name, view, x.shape)
        for one in maps:
            if unknown := [name for name in one.operands if name not in known]:
                raise TypeError(f"after: {one.name} takes {unknown[0]}, which is not one of {', '.join(known)}")

        outputs = [Output(f"mapped {i}", one) for i, one in enumerate(maps)]
        outputs += [Output(f"reduced {i}", one.name, per_set=True) for i, one in enumerate(instructions)]
        name = "_".join(one.name for one in (*instructions, *maps))
        stage = Stage(name, x.shape, checked_axes(self.axis, len(x.shape)), working, statistics, tuple(outputs))
        for one in instructions:
            if stage.count == 0 and 0 not in stage.set_shape and not one.defined_when_empty:
                raise ValueError(f"x: {one.name} has no value over the empty axes {stage.axes} of shape {x.shape}")
        views = [*(like(x, one.dtype) for one in maps), *(View.dense(stage.set_shape, dtype) for dtype in dtypes)]
        results = {output.array: view for output, view in zip(outputs, views, strict=True)}
        return Problem(name, hashed_op_code(name), inputs, results, (stage,), gives_tuple=True)


class Apply(NamedTuple):
    name: str
    expression: str
    names: tuple[str, ...]
    dtype: Any
    axes: tuple[int, ...]
    statistics: tuple[tuple[str, str, str], ...]
    to: str | None
    numbers: tuple[tuple[str, float], ...]

    def operands(self) -> Sequence[Operand]:
        return [*map(Operand, self.names)]

    def pose(self, inputs: Arrays) -> Problem:
        shape = broadcast_shape(view.shape for view in inputs.values())
        if shape is None:
            raise ValueError(f"{', '.join(f'{name} {view.shape}' for name, view in inputs.items())} do not broadcast")
        first = next(iter(inputs.values()))
        model = inputs[self.to] if self.to else first.broadcast_to(shape)
        result = like(model, None if self.dtype is None else checked_dtype(self.dtype, "dtype"))
        working = working_dtype([result.dtype, *(view.dtype for view in inputs.values())])
        statistics = tuple(named_statistic(name, op, formula(name, term)) for name, op, term in self.statistics)
        output = Output("the result", formula(self.name, self.expression), summed=result.shape != shape)
        stage = Stage(self.name, shape, self.axes, working, statistics, (output,), dict(self.numbers))
        return Problem(self.name, hashed_op_code(self.name), inputs, {output.array: result}, (stage,))


REDUCE_MAP = Op("reduce_map", MAPS, ReduceMap)
APPLY = Op("apply", MAPS, Apply)


def apply(
    name: str,
    expression: str,
    arrays: Mapping[str, Array],
    *,
    dtype: str | None = None,
    axes: tuple[int, ...] = (),
    statistics: tuple[tuple[str, str, str], ...] = (),
    to: str | None = None,
    **numbers: float,
) -> Array:
    """A formula of `arrays`, which broadcast together. The result has the first's dtype and memory order.

    `statistics` are over `axes`, each as (name, op, expression). With `to`, the result is summed down to that
    array's shape.
    """
    settings = (name, expression, tuple(arrays), dtype, axes, statistics, to, tuple(numbers.items()))
    return run(APPLY, settings, tuple(arrays.values()))


def summed_to(array: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """The gradient of an operand of this shape and dtype that was broadcast to `array`."""
    padded = (1,) * (array.ndim - len(shape)) + shape[max(len(shape) - array.ndim, 0) :]
    axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    return (reductions.sum(array, axes, dtype=dtype) if axes or dtype_name(array) != dtype else array).reshape(shape)
