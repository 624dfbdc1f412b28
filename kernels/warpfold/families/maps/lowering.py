"""Rewrites a stage as simpler ones. Each function adds the temporaries that they need to `arrays`."""

from itertools import groupby

from warpfold.families.maps.stage import Arrays, Output, Stage, Statistic, name_of, operands_of, sum_of
from warpfold.view import View


def summed_axes(arrays: Arrays, stage: Stage, output: Output) -> tuple[int, ...]:
    """The axes along which an output's values must still be added."""
    extents = zip(
        stage.set_shape if output.per_set else stage.shape, stage.placed(arrays, output.array).shape, strict=True
    )
    return tuple(axis for axis, (size, kept) in enumerate(extents) if size != kept)


def apart(arrays: Arrays, stage: Stage, order: tuple[int, ...]) -> tuple[Stage, Stage]:
    """A stage that stores the statistics, and one that maps the elements with them."""
    of_elements = tuple(output for output in stage.outputs if not output.per_set)
    reducing = stage._replace(outputs=tuple(output for output in stage.outputs if output.per_set))
    return _storing(arrays, reducing, of_elements, order), stage._replace(
        statistics=(), outputs=of_elements, refusal=None
    )


def without_sums(arrays: Arrays, stage: Stage, order: tuple[int, ...]) -> list[Stage]:
    """The stage with no summed output, and after it a stage for each set of axes that are summed."""
    are_combined = any(one.then for one in stage.outputs)
    sums = [one for one in stage.outputs if one.summed and (are_combined or summed_axes(arrays, stage, one))]
    first = stage._replace(outputs=tuple(one._replace(summed=False) for one in stage.outputs if one not in sums))
    first = _storing(arrays, first, tuple(one for one in sums if not one.per_set), order)
    later = []
    for (per_set, axes), group in groupby(sums, lambda one: (one.per_set, summed_axes(arrays, stage, one))):
        outputs = list(group)
        if per_set:
            stored = [_temporary(arrays, one, View.dense(stage.set_shape, stage.working, order)) for one in outputs]
            first = first._replace(
                outputs=(
                    *first.outputs,
                    *(Output(name, one.formula, True) for name, one in zip(stored, outputs, strict=True)),
                )
            )
            later.append(_adding(stage._replace(shape=stage.set_shape, axes=axes), outputs, stored))
        else:
            assert not stage.of_sets, "such arrays are placed by the axes, which change here"
            statistics = tuple(sum_of(one.formula) for one in outputs)
            numbers = {**stage.numbers, "count": float(stage.count)}
            later.append(
                _adding(stage._replace(axes=axes), outputs, [])._replace(statistics=statistics, numbers=numbers)
            )
    return [first, *later] if first.outputs or first.refusal else later


def through_parts(arrays: Arrays, stage: Stage, blocks: int, order: tuple[int, ...]) -> tuple[Stage, list[Stage]]:
    """The stage with its sums going to a row of parts for each block, and the stages that add the rows."""
    outputs, later = [one for one in stage.outputs if not one.summed], []
    for per_set in (False, True):
        sums = [one for one in stage.outputs if one.summed and one.per_set == per_set]
        row = tuple(size if axis in stage.axes and not per_set else 1 for axis, size in enumerate(stage.shape))
        parts = View.dense((blocks, *row), stage.working, (0, *(axis + 1 for axis in order)))
        stored = [_temporary(arrays, one, parts) for one in sums]
        outputs += [one._replace(array=name) for name, one in zip(stored, sums, strict=True)]
        later += [_adding(stage._replace(shape=parts.shape, axes=(0,)), sums, stored)] if sums else []
    return stage._replace(outputs=tuple(outputs)), later


def _storing(arrays: Arrays, stage: Stage, users: tuple[Output, ...], order: tuple[int, ...]) -> Stage:
    """The stage, made to store the statistics that `users` need. Those that are results are stored already."""
    used, dtypes = (
        {name for one in (*(one.formula for one in users), *stage.derived * bool(users)) for name in operands_of(one)},
        stage.dtypes(arrays),
    )
    missing = [name for one in stage.statistics for name in one.names if name in used and name not in arrays]
    arrays.update({name: View.dense(stage.set_shape, dtypes[name], order) for name in missing})
    return stage._replace(outputs=(*stage.outputs, *(Output(name, name, per_set=True) for name in missing)))


def _temporary(arrays: Arrays, output: Output, view: View) -> str:
    arrays[name := f"parts_of_{output.array.replace(' ', '_')}"] = view
    return name


def _adding(stage: Stage, sums: list[Output], stored: list[str]) -> Stage:
    statistics: tuple[Statistic, ...] = tuple(
        sum_of(name)._replace(names=(name_of(one.formula),)) for name, one in zip(stored, sums, strict=False)
    )
    outputs = tuple(Output(one.array, one.then or name_of(one.formula), per_set=True) for one in sums)
    return Stage(f"{stage.name}_sums", stage.shape, stage.axes, stage.working, statistics, outputs)
