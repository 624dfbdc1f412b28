"""The shapes of a case's arrays, and the bytes that it moves and holds."""

import math
from dataclasses import replace

from warpfold_bench.spec.case import Case, Shape, is_data_file
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.expand import complete
from warpfold_bench.spec.ops import result_dtype

SECTOR_BYTES = 32
ORACLE_BLOCK_ITEMS = 2**26
"""The oracle widens at most this many items at once, or one output's if those are more."""


def storage_shape(case: Case) -> Shape:
    """Of the row-major array that the case's view is taken from."""
    shape = case.shape
    match case.view:
        case "transposed":
            return shape[::-1]
        case "channels-last":
            return (shape[0], *shape[2:], shape[1])
        case "sliced":
            return (*shape[:-1], 2 * shape[-1])
        case "offset":
            return (*shape[:-1], shape[-1] + 1)
        case "broadcast":
            return (1, *shape[1:])
    return shape


def index_storage_shape(case: Case) -> Shape:
    index = case.index_shape or ()
    if case.index_view == "broadcast":
        return tuple(extent if axis in case.axes else 1 for axis, extent in enumerate(index))
    return index


def index_arrays(case: Case) -> int:
    return max(1, len(case.axes)) if case.operation.is_indexing else 0


def moved_shape(case: Case) -> Shape:
    """Of the values that an indexing op reads out or writes in."""
    index = case.index_shape or ()
    if case.operation.is_along_axis or not case.axes:
        return index
    return (*case.shape[: case.axes[0]], *index, *case.shape[case.axes[-1] + 1 :])


def output_shape(case: Case) -> Shape:
    if case.operation.is_indexing:
        return moved_shape(case) if case.operation.family == "read" else case.shape
    if case.target is not None:
        return case.target
    return tuple(extent for axis, extent in enumerate(case.shape) if axis not in case.axes)


def fold_length(case: Case) -> int:
    """The most values that can meet in one output."""
    if case.operation.is_indexing:
        index = case.index_shape or ()
        return index[case.axes[0]] if case.operation.is_along_axis else math.prod(index)
    return case.shape[-1] if case.operation.family == "trace" else math.prod(case.shape[axis] for axis in case.axes)


def needed_bytes(case: Case) -> int:
    """Input plus output. For indexing: the indices, the values moved, and the cells touched, twice when combining."""
    op = case.operation
    return _items_touched(case) * DTYPES[case.dtype] * (2 if op.family == "write" and op.folds else 1) + _beside(case)


def sector_bytes(case: Case) -> int:
    """As `needed_bytes`, but with what a reduction's view makes memory deliver: whole sectors."""
    op, size = case.operation, DTYPES[case.dtype]
    if op.is_indexing:
        return needed_bytes(case)
    stored = math.prod(storage_shape(case)) * size
    delivered = min(stored, _items_touched(case) * SECTOR_BYTES) if op.family == "trace" else stored
    return delivered + _beside(case)


def array_bytes(case: Case) -> int:
    """All of a case's arrays together, with a broadcast one at its full size."""
    return max(math.prod(storage_shape(case)), math.prod(case.shape)) * DTYPES[case.dtype] + _beside(case)


def memory_bytes(case: Case) -> int:
    """About the most that checking and timing the case holds at once."""
    op = case.operation
    if op.is_indexing:
        widened = math.prod(moved_shape(case)) + (math.prod(case.shape) if op.folds else 0)
    else:
        block = max(fold_length(case), min(math.prod(case.shape), ORACLE_BLOCK_ITEMS))
        widened = block + math.prod(output_shape(case)) * len(op.folds)
    # float64 temporaries an item: a scatter's oracle sorts, and a product's keeps an error and an exponent.
    temporaries = 15 if "prod" in op.folds else 10 if op.family == "write" else 6
    return 4 * array_bytes(case) + 8 * temporaries * widened


def shrink(case: Case, limit: int) -> Case:
    """Halves the longest axis until the arrays fit. Odd extents stay odd, since they take other paths in a kernel."""
    while array_bytes(case) > limit and not is_data_file(case.values):
        longest = max((*case.shape, *(case.index_shape or ())), default=0)
        if longest < 2:
            break
        # Every axis of that length goes together, which keeps matrices square, and targets and indices fitting.
        half = longest // 2 | longest & 1
        shape, target, index = (
            None if extents is None else tuple(half if extent == longest else extent for extent in extents)
            for extents in (case.shape, case.target, case.index_shape)
        )
        assert shape is not None
        if index and case.operation.is_along_axis:
            index = tuple(n if axis in case.axes else min(n, shape[axis]) for axis, n in enumerate(index))
        case = complete(replace(case, shape=shape, target=target, index_shape=index))
    return case


def _items_touched(case: Case) -> int:
    """Distinct items of the input, table or destination."""
    distinct = min(math.prod(case.shape), math.prod(storage_shape(case)))
    if case.operation.is_indexing:
        return min(distinct, math.prod(moved_shape(case)))
    return min(distinct, math.prod(case.shape[:-1])) if case.operation.family == "trace" else distinct


def _beside(case: Case) -> int:
    """A reduction's results, or the indices and values of an indexing op."""
    if case.operation.is_indexing:
        indices = index_arrays(case) * math.prod(index_storage_shape(case)) * DTYPES[case.index_dtype]
        return indices + math.prod(moved_shape(case)) * DTYPES[case.dtype]
    return math.prod(output_shape(case)) * sum(DTYPES[result_dtype(fold, case.dtype)] for fold in case.operation.folds)
