"""What the peers' forms share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads.gradients import Forward

_LONGEST_LIGER_ROW = 65536


def working(x: Array) -> Array:
    """Halves as float32, for a formula that is written out."""
    return x.astype("float32") if x.dtype.itemsize < 4 else x


def stored(y: Array, dtype: str) -> Array:
    return y if y.dtype == numpy_dtype(dtype) else y.astype(numpy_dtype(dtype))


def arranged(function: Forward, shape: Shape, order: Sequence[int], merged: Sequence[int]) -> Forward:
    """A function of tensors that wants x's axes in this order, and merged to this shape. It copies only if it must."""
    if list(order) == sorted(order) and tuple(merged) == shape:
        return function
    permuted, back = [shape[axis] for axis in order], [order.index(axis) for axis in range(len(order))]
    return lambda x, *rest: function(x.permute(order).reshape(merged), *rest).reshape(permuted).permute(back)


def on_rows(function: Forward, case: Case) -> Forward:
    """For a function of a matrix with one set a row."""
    length = math.prod(case.shape[axis] for axis in case.axes)
    order = [axis for axis in range(len(case.shape)) if axis not in case.axes] + list(case.axes)
    return arranged(function, case.shape, order, (math.prod(case.shape) // length, length))


def on_dense_rows(function: Callable[..., Any], case: Case) -> Forward:
    """As Liger and QuACK want them."""
    return on_rows(lambda x, *rest: function(x.contiguous(), *rest), case)


def require_specialist_takes(peer: str, case: Case, *, holds_rows: bool = True) -> None:
    if case.dtype == "float64":
        raise Unsupported(f"{peer} computes in float32")
    if peer == "liger" and holds_rows and math.prod(case.shape[axis] for axis in case.axes) > _LONGEST_LIGER_ROW:
        raise Unsupported(f"liger takes rows of up to {_LONGEST_LIGER_ROW:,} items")
