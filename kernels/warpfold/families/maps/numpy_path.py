"""Stages on the CPU: tiles of whole sets, each read in cache-sized blocks, so that extra memory follows the sets."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from warpfold.blocks import Box, Tile, Tiling, as_rows, block_extents, boxes, restrided
from warpfold.dtypes import BFLOAT16, DType, converted
from warpfold.families.maps import lowering
from warpfold.families.maps.layout import lead_of
from warpfold.families.maps.stage import Arrays, Formula, Problem, Stage, Statistic
from warpfold.map import as_operand
from warpfold.space import row_major_strides

# A map holds several temporaries of a block's size at once, and they should all stay in cache.
BLOCK_ELEMENTS = 1 << 16
# A set up to this size is one block all the same, or its maps would be worked out again for each pass over it.
MOST_BLOCK_ELEMENTS = 1 << 18
Named = dict[str, Any]


class Refused(Exception):
    """A stage's refusal was true of a set."""


def prepare(problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
    arrays = problem.arrays
    stages = [
        one
        for stage in problem.stages
        for one in lowering.without_sums(arrays, stage, stage.placed(arrays, lead_of(arrays, stage)).order)
    ]
    steps = [_Step(arrays, stage) for stage in stages if 0 not in stage.set_shape]
    given_names = [*problem.inputs, *problem.results]
    temporaries = {name: view for name, view in arrays.items() if name not in given_names}

    @np.errstate(all="ignore")
    def compute(inputs: Sequence[Any], results: Sequence[Any]) -> None:
        given = dict(zip(given_names, [*(one for one in inputs if one is not None), *results], strict=True))
        given |= {name: np.empty(view.size, view.dtype) for name, view in temporaries.items()}
        try:
            for step in steps:
                step.run(given)
        except Refused:
            assert problem.raise_fault
            problem.raise_fault(given.__getitem__)

    return compute


class _Step:
    def __init__(self, arrays: Arrays, stage: Stage) -> None:
        if not stage.shape:  # NumPy would turn 0-d arrays into scalars
            stage = stage._replace(shape=(1,), of_sets=frozenset())
        self.stage, self.inputs, self.dtypes = stage, stage.inputs(), stage.dtypes(arrays)
        self.views = {
            name: stage.placed(arrays, name) for name in (*self.inputs, *(one.array for one in stage.outputs))
        }
        self.term_dtypes = [stage.term_dtype(arrays, one) for one in stage.statistics]
        whole_rows = any(one.instruction.blockwise is None for one in stage.statistics)
        strides = stage.placed(arrays, lead_of(arrays, stage)).strides
        self.extents = block_extents(
            stage.shape,
            strides,
            stage.axes,
            stage.count if BLOCK_ELEMENTS < stage.count <= MOST_BLOCK_ELEMENTS else BLOCK_ELEMENTS,
            whole_rows,
        )
        if whole_rows:
            self.extents = [
                max(size, 1) if axis in stage.axes else self.extents[axis] for axis, size in enumerate(stage.shape)
            ]
        self.kept = [axis for axis in range(len(stage.shape)) if axis not in stage.axes]
        self.tiling_of = cache(partial(Tiling, axes=stage.axes, extents=self.extents))
        self.numbers = {
            name: self.dtypes[name].type(value) for name, value in {"count": stage.count, **stage.numbers}.items()
        }

    def run(self, given: Named) -> None:
        stage = self.stage
        arrays = {name: restrided(given[name], view.shape, view.strides) for name, view in self.views.items()}
        for box in boxes(stage.shape, self.extents, self.kept):
            tiling = self.tiling_of(_shape_within(stage.shape, box))
            tile = _TileValues(self, {name: _within(array, box) for name, array in arrays.items()}, tiling)
            for statistic, dtype in zip(stage.statistics, self.term_dtypes, strict=True):
                tile.known |= {
                    name: as_operand(converted(value, self.dtypes[name]), stage.working)
                    for name, value in tile.reduced(statistic, dtype)
                }
            for one in stage.derived:
                tile.known[one.name] = converted(tile.evaluated(one, ()), self.dtypes[one.name])
            if stage.refusal and np.any(tile.evaluated(stage.refusal, ())):
                raise Refused
            for output in stage.outputs:
                if output.per_set:
                    _store(tile.arrays[output.array], tile.evaluated(output.formula, ()))
            of_elements = [output for output in stage.outputs if not output.per_set]
            for block in boxes(tiling.shape, self.extents, stage.axes) if of_elements and stage.count else ():
                # All are worked out before any is stored, since an output may be an input's own memory.
                values = [tile.evaluated(output.formula, block, copy=len(of_elements) > 1) for output in of_elements]
                for output, value in zip(of_elements, values, strict=True):
                    _store(_within(tile.arrays[output.array], block), value)


class _TileValues:
    """What the formulas of a stage can name, within one tile."""

    def __init__(self, step: _Step, arrays: Named, tiling: Tiling) -> None:
        self.step, self.arrays, self.tiling, self.known = step, arrays, tiling, dict(step.numbers)
        self.widened: Named = {}  # of a tile that is one block

    def evaluated(self, formula: Formula, block: Box, copy: bool = False) -> Any:
        if isinstance(formula, str):
            value = self.known[formula] if formula in self.known else self._raw(formula, block)
        else:
            value = formula.reference(*[self._operand(name, block) for name in formula.operands])
        return np.array(value) if copy else value

    def reduced(self, statistic: Statistic, dtype: DType) -> "zip[tuple[str, Any]]":
        instruction, tiling = statistic.instruction, self.tiling
        if statistic.only_marked and tiling.count > 1:
            return self._at_marks().reduced(statistic, dtype)

        def read(block: Box) -> np.ndarray:
            values, shape = converted(self.evaluated(statistic.of, block), dtype), _shape_within(tiling.shape, block)
            return values if values.shape == shape else np.broadcast_to(values, shape)

        tile = Tile(read(()) if tiling.is_one_block else np.empty(0, dtype), tiling, instruction.parameter)
        if not tiling.is_one_block:
            tile.read = read
        results = (
            instruction.blockwise(tile)
            if instruction.blockwise
            else instruction.reference_result(as_rows(tile.read(()), tile.axes))
        )
        several = results if len(statistic.names) > 1 else (results,)
        return zip(statistic.names, [np.reshape(one, tiling.result_shape) for one in several], strict=True)

    def _at_marks(self) -> "_TileValues":
        """Each set cut down to its marked element."""
        (axis,), marks = self.tiling.axes, self._raw(self.step.stage.mark or "", ())
        places = marks.astype(np.intp).clip(0, self.tiling.count - 1)
        arrays = {
            name: np.take_along_axis(one, places, axis) if one.shape[axis] > 1 else one
            for name, one in self.arrays.items()
            if name in self.step.inputs
        }
        marked = _TileValues(self.step, arrays, self.step.tiling_of(self.tiling.result_shape))
        marked.known["marked"] = places == marks
        return marked

    def _operand(self, name: str, block: Box) -> Any:
        if name in self.known or name in self.widened:
            return self.known[name] if name in self.known else self.widened[name]
        value = as_operand(self._raw(name, block), self.step.stage.working)
        if self.tiling.is_one_block:
            self.widened[name] = value
        return value

    def _raw(self, name: str, block: Box) -> Any:
        if name == "marked":
            (axis,), marks = self.tiling.axes, self._raw(self.step.stage.mark or "", block)
            marked, places = (
                np.zeros(_shape_within(self.tiling.shape, block), bool),
                marks.astype(np.intp) - (block[axis].start if block else 0),
            )
            within = places.clip(0, marked.shape[axis] - 1)
            if marked.size:
                np.put_along_axis(marked, within, within == places, axis)
            return marked
        if name != "position":
            return _within(self.arrays[name], block)
        shape, axes = self.tiling.shape, self.tiling.axes
        position: Any = np.zeros((1,) * len(shape), np.int64)
        for axis, step in zip(axes, row_major_strides([shape[axis] for axis in axes]), strict=True):
            along = np.arange(*(block[axis] if block else slice(None)).indices(shape[axis])) * step
            position = position + along.reshape(-1, *(1,) * (len(shape) - axis - 1))
        return position


def _within(array: np.ndarray, box: Box) -> np.ndarray:
    return array[tuple([part if size != 1 else slice(None) for part, size in zip(box, array.shape, strict=False)])]


def _shape_within(shape: tuple[int, ...], box: Box) -> tuple[int, ...]:
    return tuple([len(range(*part.indices(size))) for part, size in zip(box, shape, strict=True)]) if box else shape


def _store(destination: np.ndarray, value: Any) -> None:
    destination[...] = converted(value, BFLOAT16) if destination.dtype == BFLOAT16 else value
