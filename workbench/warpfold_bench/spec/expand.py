"""From a table of keys to every case that it names."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case, Shape, axes_text, is_data_file, shape_text, usual_values
from warpfold_bench.spec.dtypes import DTYPES, is_float
from warpfold_bench.spec.keys import CASE_KEYS, parsed
from warpfold_bench.spec.ops import Op, op_named
from warpfold_bench.spec.spellings import Shapes, axis_sets, count_axis_sets

_DEFAULT_SHAPE = Shapes(([2048], [2048]))
_INDEX_KEYS = ("index_shape", "index_dtype", "index_view", "draw", "mode")
_NO_IDENTITY = ("max", "min", "max_abs", "argmax", "argmin")


class Impossible(Exception):
    """A combination of keys that is no case, such as a bitwise op on floats."""


def count_cases(table: Mapping[str, Any]) -> int:
    """How many combinations `expand` would try, without listing them."""
    total = 0
    for _, keys in _by_op(table):
        axes = keys.pop("axes", [None])
        layouts = sum(
            shapes.count * count_axis_sets(each, len(shapes.extents)) for shapes in keys.pop("shape") for each in axes
        )
        total += layouts * math.prod(
            sum(item.count if isinstance(item, Shapes) else 1 for item in items) for items in keys.values()
        )
    return total


def expand(table: Mapping[str, Any]) -> Iterator[Case | Impossible]:
    for op, keys in _by_op(table):
        axes = keys.pop("axes", [(0,) if op.is_indexing and op.function != "index_put" else "all"])
        choices = {
            key: list(itertools.chain(*items)) if isinstance(items[0], Shapes) else items for key, items in keys.items()
        }
        for combination in itertools.product(*choices.values()):
            fields = dict(zip(choices, combination, strict=True))
            for each in axes:
                for axis_set in axis_sets(each, len(fields["shape"])):
                    try:
                        yield complete(Case(op.name, axes=axis_set, name=table.get("name", ""), **fields))
                    except Impossible as reason:
                        yield reason


def keys_of(op: Op) -> list[str]:
    """The keys that mean something to an op."""
    return [
        "dtype",
        "shape",
        "view",
        "values",
        *(["axes"] if op.family != "trace" else []),
        *(["target"] if op.family == "reduce_to" else []),
        *(_INDEX_KEYS if op.is_indexing else []),
        *(["deterministic"] if op.family == "write" else []),
    ]


def _by_op(table: Mapping[str, Any]) -> Iterator[tuple[Op, dict[str, list[Any]]]]:
    given = {key: parsed(key, table[key]) for key in CASE_KEYS if key in table}
    for op in map(op_named, given.get("op", ["sum"])):
        keys = {key: given[key] for key in keys_of(op) if key in given}
        if "target" in keys:
            keys.pop("axes", None)
        for values in keys.get("values", [usual_values(op.name)]):
            dtype, shapes = "int32" if _is_bitwise(op) else "float32", _DEFAULT_SHAPE
            if is_data_file(values):
                dtype, shape = describe_npy(values)
                shapes = Shapes(tuple([extent] for extent in shape))
            yield op, {"shape": [shapes], "dtype": [dtype], **keys, "values": [values]}


def describe_npy(path: str) -> tuple[str, Shape]:
    import numpy as np

    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path} is cut short, or not a .npy file of numbers: {error}") from None
    dtype = "bfloat16" if array.dtype == "V2" else array.dtype.name  # .npy has no name for bfloat16
    if dtype not in DTYPES:
        raise UsageError(f"{path} holds {array.dtype}; warpfold takes {', '.join(DTYPES)}")
    return dtype, array.shape


def complete(case: Case) -> Case:
    """The case with its axes made canonical and whatever follows from its other fields filled in."""
    op, rank = case.operation, len(case.shape)
    _require(not (_is_bitwise(op) and is_float(case.dtype)), f"{op.name} does not take {case.dtype}")
    _require(rank > 0 or case.view == "contiguous", f"a scalar has no {case.view} view")
    _require(rank > 1 or case.view != "channels-last", "a channels-last view needs two axes or more")
    for axis in case.axes:
        _require(-rank <= axis < rank, f"axis {axis} is out of range for a shape of rank {rank}")
    axes = tuple(sorted({axis % rank for axis in case.axes}))
    _require(len(axes) == len(case.axes), f"axes {axes_text(case.axes)} name an axis twice")
    if is_data_file(case.values):
        items = math.prod(describe_npy(case.values)[1])
        _require(items == math.prod(case.shape), f"{case.values} has {items} items, unlike {shape_text(case.shape)}")
    case = replace(case, axes=axes)
    if op.is_indexing:
        return _complete_indexing(case)
    if op.family == "trace":
        _require(rank > 1 and case.shape[-1] == case.shape[-2], "trace needs square matrices in the last two axes")
        return replace(case, axes=(rank - 2, rank - 1))
    if op.family == "reduce_to":
        return _complete_reduce_to(case)
    if any(case.shape[axis] == 0 for axis in axes):
        _require(not set(op.folds) & set(_NO_IDENTITY), f"{op.name} of an empty set has no value")
    return case


def _complete_reduce_to(case: Case) -> Case:
    target = case.target
    if target is None:
        target = tuple(1 if axis in case.axes else extent for axis, extent in enumerate(case.shape))
    leading = len(case.shape) - len(target)
    fits = leading >= 0 and all(to in (1, extent) for to, extent in zip(target, case.shape[leading:], strict=True))
    _require(fits, f"{shape_text(target)} does not broadcast to {shape_text(case.shape)}")
    padded = (None,) * leading + target
    return replace(case, target=target, axes=tuple(a for a, extent in enumerate(case.shape) if padded[a] != extent))


def _complete_indexing(case: Case) -> Case:
    op, shape, index = case.operation, case.shape, case.index_shape
    _require(len(shape) > 0 and 0 not in shape, f"{op.name} needs a table with at least one axis and one item")
    _require(case.draw != "stray" or case.mode != "raise", "stray indices need mode drop, clip or wrap")
    _require(op.family == "read" or case.view != "broadcast", "a broadcast view cannot be written to")
    _require(case.index_view == "contiguous" or op.is_along_axis, "only gather and scatter take a broadcast index")
    if op.function == "index_put":
        _require(case.axes == tuple(range(len(case.axes))), "index_put indexes leading axes: 0 or 0,1 … or none")
        return replace(case, index_shape=index or (math.prod(shape[: len(case.axes) or None]),))
    _require(len(case.axes) == 1, f"{op.name} takes one axis")
    (axis,) = case.axes
    index = index or (shape[axis],)
    if not op.is_along_axis:
        _require(len(index) == 1, f"{op.name} takes a 1-D index")
    else:
        index = (*shape[:axis], index[0], *shape[axis + 1 :]) if len(index) == 1 else index
        fits = len(index) == len(shape) and all(index[a] <= shape[a] for a in range(len(shape)) if a != axis)
        _require(fits, f"an index of {shape_text(index)} does not fit {shape_text(shape)} along axis {axis}")
    return replace(case, index_shape=index)


def _is_bitwise(op: Op) -> bool:
    return any(fold.startswith("bitwise_") for fold in op.folds)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Impossible(reason)
