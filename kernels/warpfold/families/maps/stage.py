"""What an op of this family is made of: stages over named arrays.

In a stage, each *set* (the elements that differ only along `axes`) is reduced to statistics; maps then make outputs.
A map's operands are, by name, the stage's own values, `count`, `position`, `marked`, or else arrays.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from warpfold.dtypes import BOOL, INT64, DType
from warpfold.families.reductions.catalog import INSTRUCTIONS
from warpfold.families.reductions.instruction import Instruction
from warpfold.map import Map
from warpfold.view import Shape, View

# A map, or the name of a value that is taken as it is.
Formula: TypeAlias = Map | str
Arrays: TypeAlias = dict[str, View]


def operands_of(formula: Formula) -> tuple[str, ...]:
    return (formula,) if isinstance(formula, str) else formula.operands


def name_of(formula: Formula) -> str:
    return formula if isinstance(formula, str) else formula.name


class Statistic(NamedTuple):
    names: tuple[str, ...]  # several, if the instruction gives `Several`
    instruction: Instruction
    of: Formula
    only_marked: bool = False  # whether `of` is the instruction's null input for all but the marked element


class Output(NamedTuple):
    array: str
    formula: Formula
    per_set: bool = False
    # Values that fall on one element of the array, along axes that it lacks, are added.
    summed: bool = False
    # For sums: what is stored instead, as a map of the stage's sums, each under its formula's name.
    then: Map | None = None


class Stage(NamedTuple):
    name: str
    shape: Shape
    axes: tuple[int, ...]
    working: DType
    statistics: tuple[Statistic, ...]
    outputs: tuple[Output, ...]
    numbers: Mapping[str, float] = {}
    # Arrays that lack the stage's `axes`. Others broadcast as usual.
    of_sets: frozenset[str] = frozenset()
    refusal: Map | None = None  # where it is true of a set, the call raises
    derived: tuple[Map, ...] = ()  # worked out once for each set, in order, and known by their names
    mark: str | None = None  # an array with each set's position, along the one axis, at which `marked` is true

    @property
    def count(self) -> int:  # type: ignore[override]
        return prod(self.shape[axis] for axis in self.axes)

    @property
    def set_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    def formulas(self) -> Iterator[Formula]:
        yield from (statistic.of for statistic in self.statistics)
        yield from (output.formula for output in self.outputs)
        yield from filter(None, [self.refusal, *self.derived, self.mark])

    def used_names(self) -> list[str]:
        return list(dict.fromkeys(name for formula in self.formulas() for name in operands_of(formula)))

    def inputs(self) -> list[str]:
        own = {
            "count",
            "position",
            "marked",
            *self.numbers,
            *map(name_of, self.derived),
            *(name for one in self.statistics for name in one.names),
        }
        return [name for name in self.used_names() if name not in own]

    def placed(self, arrays: Arrays, name: str) -> View:
        """An array with the stage's rank, and size 1 where it does not vary."""
        view = arrays[name]
        axes = [(size, stride if size != 1 else 0) for size, stride in zip(view.shape, view.strides, strict=True)]
        for axis in self.axes if name in self.of_sets else ():
            axes.insert(axis, (1, 0))
        axes = ([(1, 0)] * len(self.shape) + axes)[len(axes) :]
        return view._replace(shape=tuple(size for size, _ in axes), strides=tuple(stride for _, stride in axes))

    def term_dtype(self, arrays: Arrays, statistic: Statistic) -> DType:
        return arrays[statistic.of].dtype if isinstance(statistic.of, str) else statistic.of.dtype or self.working

    def dtypes(self, arrays: Arrays) -> dict[str, DType]:
        """Of every name that its formulas can use."""
        found = {name: arrays[name].dtype for name in self.inputs()} | {"count": self.working}
        found |= {name: INT64 if isinstance(value, int) else self.working for name, value in self.numbers.items()}
        for one in self.statistics:
            found |= dict.fromkeys(one.names, one.instruction.output_type(self.term_dtype(arrays, one)))
        return (
            found | {one.name: one.dtype or self.working for one in self.derived} | {"position": INT64, "marked": BOOL}
        )


class Problem(NamedTuple):
    name: str
    op_code: int
    inputs: Arrays  # those that are present, in the order of the call
    results: Arrays
    stages: tuple[Stage, ...]
    gives_tuple: bool = False
    # In mode "raise": given a way to fetch an input, it raises the error for which a stage refused a set.
    raise_fault: Callable[[Callable[[str], np.ndarray]], None] | None = None
    temporaries: Mapping[str, View] = {}

    @property
    def arrays(self) -> Arrays:
        return {**self.inputs, **self.results, **self.temporaries}


def sum_of(formula: Formula) -> Statistic:
    return Statistic((name_of(formula),), INSTRUCTIONS["sum"], formula)
