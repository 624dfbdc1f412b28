"""The warpfold plan of a case, made without its arrays."""

import math
from typing import Any

import numpy as np

import warpfold as wf
from warpfold_bench.arrays import numpy_dtype
from warpfold_bench.impls.functions import op_argument, scatter_reduction
from warpfold_bench.inputs.operands import view_of
from warpfold_bench.spec.case import Case, Shape
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.traffic import index_storage_shape, storage_shape


def plan_for(case: Case, device: str | None = None, variant: str | None = None) -> Any:
    """`device` is as plans take it: None, `cuda`, `cpu`, `emulator`, or an architecture such as `h100`."""
    op, dtype = case.operation, numpy_dtype(case.dtype)
    strides, offset = placement(case)
    options: dict[str, Any] = {"device": device, "variant": variant, "strides": strides}
    if op.is_indexing:
        index_shape: Any = case.index_shape
        if op.function == "index_put" and case.axes:
            index_shape = (index_shape,) * len(case.axes)
        index = np.broadcast_to(_unread(index_storage_shape(case), case.index_dtype), case.index_shape or ())
        options |= {"index_strides": index.strides, "mode": case.mode, "deterministic": case.deterministic}
        return wf.IndexingPlan(_descriptor(case), case.shape, dtype, index_shape, index.dtype, **options)
    options["offset"] = offset
    if op.family == "trace":
        return wf.TracePlan(case.shape, dtype, **options)
    if op.family == "reduce_to":
        return wf.ReduceToPlan(op.folds[0], case.shape, dtype, case.target or (), **options)
    return wf.ReducePlan(op_argument(case), case.shape, dtype, case.axes, **options)


def _descriptor(case: Case) -> Any:
    match case.operation.function:
        case "index_select":
            return wf.IndexSelect(case.axes[0])
        case "gather":
            return wf.Gather(case.axes[0])
        case "index_put":
            return wf.IndexPut(bool(case.operation.folds))
    return wf.Scatter(case.axes[0], scatter_reduction(case))


def placement(case: Case) -> tuple[tuple[int, ...], int]:
    """The strides and the offset of the case's view, in bytes."""
    stored = _unread(storage_shape(case), f"uint{8 * DTYPES[case.dtype]}")
    view = view_of(stored, case, np)
    return view.strides, view.ctypes.data - stored.ctypes.data


def _unread(shape: Shape, dtype: str) -> np.ndarray[Any, Any]:
    """A row-major array that has no memory behind it, to take views of."""
    strides = [DTYPES[dtype] * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, strides, writeable=False)
