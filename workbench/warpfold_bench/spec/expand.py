"""From a table of keys to every case that it names."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.inputs.files import describe_file
from warpfold_bench.spec.case import Case, Impossible, axes_text, is_data_file, require
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.keys import CASE_KEYS, parsed
from warpfold_bench.spec.params import Value, params_of, params_text, value_of, value_text
from warpfold_bench.spec.spellings import Shapes, axis_sets, count_axis_sets
from warpfold_bench.spec.views import why_no_view
from warpfold_bench.workloads import DEFAULT_OP
from warpfold_bench.workloads.lookup import find_op, op_of
from warpfold_bench.workloads.op import Op

_DEFAULT_SHAPE = Shapes(([2048], [2048]))


def count_cases(table: Mapping[str, Any]) -> int:
    """How many combinations `expand` would try, without listing them."""
    total = 0
    for op, keys in _by_op(table):
        axes = keys.pop("axes", [op.usual_axes])
        layouts = sum(
            shapes.count * count_axis_sets(each, len(shapes.extents)) for shapes in keys.pop("shape") for each in axes
        )
        total += layouts * math.prod(
            sum(item.count if isinstance(item, Shapes) else 1 for item in items)
            for items in (*keys.values(), *param_choices(op, table).values())
        )
    return total


def expand(table: Mapping[str, Any]) -> Iterator[Case | Impossible]:
    for op, keys in _by_op(table):
        axes, params = keys.pop("axes", [op.usual_axes]), param_choices(op, table)
        keys["params"] = [
            params_text(dict(zip(params, values, strict=True))) for values in itertools.product(*params.values())
        ]
        choices = {
            key: list(itertools.chain(*items)) if isinstance(items[0], Shapes) else items for key, items in keys.items()
        }
        for combination in itertools.product(*choices.values()):
            fields = dict(zip(choices, combination, strict=True))
            for each in axes:
                for axis_set in axis_sets(each, len(fields["shape"])):
                    try:
                        yield complete(op.case(axes=axis_set, name=table.get("name", ""), **fields), op)
                    except Impossible as reason:
                        yield reason


def param_choices(op: Op, table: Mapping[str, Any]) -> dict[str, list[Value]]:
    """The values that the table gives to the op's own parameters."""
    choices = {}
    for name, texts in table.get("param", {}).items():
        if name in op.params:
            try:
                choices[name] = [op.params[name].read(value_of(text)) for text in texts]
            except UsageError as error:
                raise UsageError(f"param {name}: {error}") from None
    return choices


def _by_op(table: Mapping[str, Any]) -> Iterator[tuple[Op, dict[str, list[Any]]]]:
    given = {key: parsed(key, table[key]) for key in CASE_KEYS if key in table}
    for op in map(find_op, given.get("op", [DEFAULT_OP])):
        keys = {key: given[key] for key in op.keys if key in given}
        if "target" in keys:
            keys.pop("axes", None)
        for values in keys.get("values", [op.usual_values]):
            usual: dict[str, list[Any]] = {"shape": [_DEFAULT_SHAPE], "dtype": [op.usual_dtype]}
            if is_data_file(values):
                data = describe_file(values)
                usual = {"shape": [Shapes(tuple([extent] for extent in data.shape))], "dtype": [data.dtype]}
                # The file's layout goes with its own shape.
                if "view" not in keys and all(
                    each.count == 1 and [*each] == [data.shape] for each in keys.get("shape", [])
                ):
                    usual["view"] = [data.view]
            yield op, {**usual, **keys, "values": [values]}


def complete(case: Case, op: Op | None = None) -> Case:
    """The case with its axes and parameters made canonical, and whatever follows from its other fields filled in."""
    op, rank = op or op_of(case), len(case.shape)
    require(DTYPES[case.dtype].kind in op.kinds, f"{op.name} does not take {case.dtype}")
    if reason := why_no_view(case.shape, case.view):
        raise Impossible(reason)
    for axis in case.axes:
        require(-rank <= axis < rank, f"axis {axis} is out of range for a shape of rank {rank}")
    axes = tuple(sorted({axis % rank for axis in case.axes}))
    require(len(axes) == len(case.axes), f"axes {axes_text(case.axes)} name an axis twice")
    case = op.complete(replace(case, axes=axes))
    if not case.params or case.workload:
        return case
    given = params_of(case.params).items()
    unusual = {name: value for name, value in given if value_text(value) != value_text(op.params[name].default)}
    return replace(case, params=params_text(unusual))
