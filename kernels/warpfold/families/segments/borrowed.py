"""Launches that groups borrow from the indexing family and from segments, whose calls have other arguments."""

from collections.abc import Iterable, Sequence

from warpfold.dtypes import UINT8, unsigned
from warpfold.families.indexing import layout as indexing
from warpfold.families.segments.layout import Layout
from warpfold.families.segments.problem import Problem
from warpfold.families.segments.scattering import scatter_of
from warpfold.program import InScratch, Launch
from warpfold.view import View

X, GROUPS, FIRST_RESULT = range(3)  # a call's pointers, which those of its faults follow


def sort_layout(layout: Layout, carries: bool) -> indexing.Layout:
    """A scatter of the bits of x's first column if the sort `carries` them, and else one whose offsets count items."""
    problem, x = layout.problem, layout.problem.x
    raw = unsigned(x.dtype.itemsize) if carries else UINT8
    shape = (problem.items,)
    values = View(shape, (x.strides[problem.axis],), raw, x.offset) if carries else View.dense(shape, raw)
    scatter = indexing.Layout(scatter_of(problem, View.dense((problem.sets,), raw), values, 0))
    scatter.wide, scatter.index_bytes = layout.wide, layout.index_bytes  # both read the same scratch
    return scatter


def faults_of(problem: Problem) -> range:
    first = FIRST_RESULT + len(problem.results)
    return range(first, first + 3)


def of_scatter(launches: Iterable[Launch], problem: Problem) -> list[Launch]:
    return taking(launches, (FIRST_RESULT, GROUPS, X, *faults_of(problem)))


def taking(launches: Iterable[Launch], pointers: Sequence[int | InScratch]) -> list[Launch]:
    """Launches that were planned for a call with other arguments, given `pointers` in their place."""
    return [
        launch._replace(
            pointers=tuple(
                pointers[one] if isinstance(one, int) else one for one in launch.pointers or range(len(pointers))
            )
        )
        for launch in launches
    ]
