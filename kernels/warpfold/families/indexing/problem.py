"""An indexing call with its arguments checked, in the one form that all five functions share.

The values (a write's source, or a read's result) have one element an *item*. Each item axis is either a line
axis, which the table has too, or an update axis, along which the indices choose among the table's slots.
"""

from math import prod
from typing import Any, NamedTuple

from warpfold.arguments import broadcast_shape, checked_axis
from warpfold.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    INTEGERS,
    UINT64,
    DType,
    is_complex,
    is_float,
    is_fp8,
    is_inexact,
    real,
    widened,
)
from warpfold.families.indexing.descriptors import ScatterReduction, checked_reduction
from warpfold.ops import ReductionOp
from warpfold.view import Shape, View

MODES = ("raise", "clip", "wrap", "drop")  # in the order of Mode, in core/modes.cuh
MAX_INDEX_ARRAYS = 8  # each is a kernel parameter, and an operand of every axis
# index_take reads where index_put writes. It serves that function's gradient.
OP_CODES = {"index_select": 32, "gather": 33, "scatter": 34, "index_add": 35, "index_put": 36, "index_take": 37}


class Request(NamedTuple):
    """A call's arguments other than its arrays."""

    function: str
    axis: Any
    mode: Any
    wrap_negative_indices: Any = True
    reduction: Any = None  # for index_put, `accumulate`
    unique_indices: Any = False
    deterministic: Any = False
    per_axis: bool = False  # whether index_put got a tuple
    include_self: Any = True
    padding: int | None = None  # the row of an embedding's table that gets no gradient

    @property
    def reads(self) -> bool:
        return self.function in ("index_select", "gather", "index_take")

    @property
    def averages(self) -> bool:
        has_reduction = self.function in ("scatter", "index_add")
        return has_reduction and checked_reduction(self.reduction) is ScatterReduction.MEAN

    def argument_names(self, index_count: int) -> tuple[str, list[str], str]:
        """What the caller knows the table, the indices and the values as."""
        if self.function not in ("index_put", "index_take"):
            return ("x", ["index"], "out") if self.reads else ("out", ["index"], "src")
        indices = [f"indices[{k}]" for k in range(index_count)] if self.per_axis else ["indices"]
        return ("x", indices, "out") if self.reads else ("out", indices, "values")


class Problem(NamedTuple):
    request: Request
    table: View
    indices: tuple[View, ...]  # broadcast to the items' shape
    values: View  # likewise
    line_axes: dict[int, int]  # from an item axis to the table's axis
    slot_axes: tuple[int, ...]  # the table's other axes
    bounds: tuple[int, ...]  # one an index array; a flat index has one for all the slot axes
    op: ReductionOp | None = None  # None to read or to overwrite; a mean's is SUM
    writes_callers_array: bool = True
    given_indices: tuple[View, ...] = ()

    @property
    def overwrites(self) -> bool:
        return self.op is None and not self.request.reads

    @property
    def raises(self) -> bool:
        return bool(self.request.mode == "raise")

    @property
    def rounds(self) -> bool:
        """Whether the order of the updates can change the result."""
        return is_float(self.table.dtype) and self.op in (ReductionOp.SUM, ReductionOp.PRODUCT)

    @property
    def counts(self) -> bool:
        """Whether a cell's updates are counted: to divide by, or to know that its own value is to go."""
        return self.op is not None and (self.request.averages or not self.request.include_self)

    @property
    def multiplies(self) -> bool:
        """A float product keeps its exponent apart, or one part could overflow while another underflows."""
        return self.rounds and self.op is ReductionOp.PRODUCT

    @property
    def needs_order(self) -> bool:
        """Whether atomics are ruled out."""
        return self.multiplies or (self.rounds and bool(self.request.deterministic))

    @property
    def accumulator_dtype(self) -> DType:
        if self.request.averages and not self.rounds:
            return UINT64 if self.table.dtype.kind == "u" else INT64
        return FLOAT64 if self.rounds else widened(self.table.dtype) if self.op else self.table.dtype

    @property
    def row_axes(self) -> list[int]:
        """Line axes along which no index varies, so that one index moves a whole row."""
        shape = self.values.shape
        return [axis for axis in self.line_axes if shape[axis] == 1 or not any(i.strides[axis] for i in self.indices)]

    @property
    def index_count(self) -> int:
        """How many items differ in their indices."""
        if any(index.size == 0 for index in self.given_indices):  # its empty axis may be a broadcast one
            return 0
        rows = self.row_axes
        return prod(size for axis, size in enumerate(self.values.shape) if axis not in rows)


def pose(request: Request, table: View, indices: tuple[View, ...], values: View | None) -> Problem:
    """`values` is None for a read, whose result it is, and for a plan, which assumes a C-ordered array."""
    table_name, index_names, values_name = request.argument_names(len(indices))
    if not isinstance(request.mode, str) or request.mode not in MODES:
        raise ValueError(f"mode: {request.mode!r} is not one of {', '.join(MODES)}")
    for index, name in zip(indices, index_names, strict=True):
        if index.dtype not in INTEGERS:
            raise TypeError(f"{name} must have an integer dtype, not {index.dtype}")

    given_indices = indices
    if request.function in ("index_put", "index_take"):
        shape, indices, line_axes, bounds = _put_items(request, table, indices)
    else:
        by_slices = request.function in ("index_select", "index_add")
        if not table.shape and (by_slices or len(indices[0].shape) == 1):  # as in numpy.take, it has a single slot
            table = table.broadcast_to((1,))
        axis = checked_axis(request.axis, len(table.shape))
        shape, index = _axis_items(request.function, table, indices[0], axis, table_name)
        more_axes = len(shape) - len(table.shape)
        line_axes = {a + more_axes * (a > axis): a for a in range(len(table.shape)) if a != axis}
        indices, bounds = (index,), (table.shape[axis],)
    slot_axes = tuple(axis for axis in range(len(table.shape)) if axis not in line_axes.values())

    if values is None:
        item_values = View.dense(shape, table.dtype)
    else:
        item_values = _checked_source(values, shape, table.dtype, values_name)
    op = None if request.reads else _operator(request, table.dtype)
    problem = Problem(
        request, table, indices, item_values, line_axes, slot_axes, bounds, op, not request.reads, given_indices
    )
    if request.mode in ("clip", "wrap") and problem.index_count and 0 in bounds:
        raise IndexError(f"{index_names[0]}: there is nothing to {request.mode} to in an axis of size 0")
    return problem


def in_parts(problem: Problem) -> Problem:
    """Complex numbers are added as rows of two reals, at the same addresses. Any other problem stays as it is."""
    table, values = problem.table, problem.values
    if problem.op is None or not is_complex(table.dtype):
        return problem
    if not is_complex(values.dtype):
        if problem.counts:
            raise TypeError(
                f"src must be complex, as out is, for a mean or with include_self=False, not {values.dtype}"
            )
        return problem._replace(table=table._replace(dtype=real(table.dtype)))

    def split(view: View) -> View:
        dtype, step = (real(view.dtype), view.dtype.itemsize // 2) if is_complex(view.dtype) else (view.dtype, 0)
        return View((*view.shape, 2), (*view.strides, step), dtype, view.offset)

    line_axes = {**problem.line_axes, len(values.shape): len(table.shape)}
    indices = tuple(map(split, problem.indices))
    return problem._replace(table=split(table), indices=indices, values=split(values), line_axes=line_axes)


def _axis_items(function: str, table: View, index: View, axis: int, table_name: str) -> tuple[Shape, View]:
    if function in ("gather", "scatter"):
        if len(index.shape) != len(table.shape):
            raise ValueError(f"index must have as many axes as {table_name}, {len(table.shape)}, not {index.shape}")
        if any(a != axis and size > table.shape[a] for a, size in enumerate(index.shape)):
            raise ValueError(
                f"index of shape {index.shape} is larger than {table_name}'s {table.shape} off axis {axis}"
            )
        return index.shape, index
    shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
    return shape, index._replace(shape=shape, strides=(0,) * axis + index.strides + (0,) * len(table.shape[axis + 1 :]))


def _put_items(
    request: Request, table: View, indices: tuple[View, ...]
) -> tuple[Shape, tuple[View, ...], dict[int, int], tuple[int, ...]]:
    if not request.per_axis:
        return indices[0].shape, indices, {}, (table.size,)
    count = len(indices)
    if not 0 < count <= len(table.shape):
        raise IndexError(f"indices: out has {len(table.shape)} axes, but {count} index arrays were given")
    if count > MAX_INDEX_ARRAYS:
        raise ValueError(f"indices: at most {MAX_INDEX_ARRAYS} index arrays are supported; use flat positions")
    common = broadcast_shape(index.shape for index in indices)
    if common is None:
        shapes = ", ".join(str(index.shape) for index in indices)
        raise IndexError(f"indices of shapes {shapes} cannot be broadcast together")
    row = table.shape[count:]
    strides = [(*index.broadcast_to(common).strides, *(0,) * len(row)) for index in indices]
    spread = tuple(index._replace(shape=common + row, strides=by) for index, by in zip(indices, strides, strict=True))
    return common + row, spread, {len(common) + i: count + i for i in range(len(row))}, table.shape[:count]


def check_cast(source: DType, target: DType, name: str) -> None:
    """NumPy's same_kind rule, with signed and unsigned integers as one kind."""
    if is_inexact(source) > is_inexact(target) or is_complex(source) > is_complex(target) or target == BOOL != source:
        raise TypeError(f"{name} of dtype {source} cannot be written to out of dtype {target} without a cast")


def _checked_source(source: View, shape: Shape, dtype: DType, name: str) -> View:
    check_cast(source.dtype, dtype, name)
    wanted = (1,) * len(source.shape) + shape
    if any(size not in (1, want) for size, want in zip(source.shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"{name} of shape {source.shape} cannot be broadcast to the indexed shape {shape}")
    return source.broadcast_to(shape)


def reduction_of(request: Request) -> ReductionOp | None:
    if request.function == "index_put":
        return ReductionOp.SUM if request.reduction else None
    reduction = checked_reduction(request.reduction)
    if isinstance(reduction, ScatterReduction):
        return None if reduction is ScatterReduction.NONE else ReductionOp.SUM
    return reduction


def _operator(request: Request, dtype: DType) -> ReductionOp | None:
    op = reduction_of(request)
    if op and (is_fp8(dtype) or (is_complex(dtype) and op is not ReductionOp.SUM)):
        raise TypeError(f"reduction: {op} is not defined for out of dtype {dtype}")
    if op and op.is_bitwise and is_float(dtype):
        raise TypeError(f"reduction: bitwise {op} is not defined for {dtype}")
    if dtype == BOOL and request.averages:
        raise TypeError("reduction: mean is not defined for bool")
    if dtype == BOOL and op in (ReductionOp.SUM, ReductionOp.PRODUCT):  # as in NumPy
        return ReductionOp.OR if op is ReductionOp.SUM else ReductionOp.AND
    return op
