"""NumPy and CuPy as their users write them, and the reductions that JAX spells the same way."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.functions import axis_argument, plain_call
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.ops import UFUNC_OF_FOLD, result_dtype
from warpfold_bench.spec.traffic import fold_length, output_shape

Reduction = Callable[[Array], Array]


def bind(impl: str, case: Case, stored: Operands, device: Device) -> Call:
    xp, operands = device.xp, stored.viewed(case, device.xp)
    if case.deterministic and xp is not np:
        raise Unsupported("CuPy has no deterministic mode")
    if case.operation.is_indexing:
        return plain_call(_indexing(xp, case, operands), case, stored, device)
    call = plain_call(partial(reductions(case, partial(reduction, xp, case)), operands.x), case, stored, device)
    if case.dtype != "bfloat16":
        return call

    def rounded(returned: Any) -> list[Array]:
        """CuPy's `var` and `std` of bfloat16 give float64, which is no fault. Rounding them is not timed."""
        return [item.astype(stored.x.dtype) if item.dtype == "float64" else item for item in call.results(returned)]

    return replace(call, results=rounded)


def reductions(case: Case, reduction_of: Callable[[str], Reduction]) -> Callable[[Array], Any]:
    """A peer's whole answer to a reducing case: one call for each op of a fused group."""
    steps = [reduction_of(fold) for fold in case.operation.folds]
    if len(steps) > 1:
        return lambda x: tuple(step(x) for step in steps)
    return steps[0] if case.target is None else lambda x: steps[0](x).reshape(case.target)


def reduction(xp: Any, case: Case, fold: str) -> Reduction:
    axis, library = axis_argument(case), xp.__name__
    if case.operation.family == "trace":
        return partial(xp.trace, axis1=-2, axis2=-1)
    match fold:
        case "var" | "std":
            return partial(getattr(xp, fold), axis=axis, ddof=1)
        case "argmax" | "argmin" if isinstance(axis, tuple) and (library != "cupy" or not axis):
            flatten = flattening(xp, case)
            return lambda x: getattr(xp, fold)(flatten(x), axis=-1)
        case "max_abs":
            unsigned = result_dtype(fold, case.dtype)
            return lambda x: xp.max(xp.abs(x).view(unsigned) if unsigned != case.dtype else xp.abs(x), axis=axis)
        case "norm2" if case.dtype != "bfloat16" and not isinstance(axis, tuple):
            return partial(xp.linalg.norm, axis=axis)
        case "norm2":
            return lambda x: xp.sqrt(xp.sum(xp.square(as_float(x)), axis=axis))
        case "logsumexp":
            return lambda x: _logsumexp(xp, as_float(x), axis)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            return partial(getattr(xp, fold).reduce, axis=axis)
    return partial(getattr(xp, fold), axis=axis)


def flattening(xp: Any, case: Case) -> Callable[[Array], Array]:
    """Makes one last axis of the reduced ones, for libraries whose argmax takes only one."""
    axes, last = case.axes, tuple(range(-len(case.axes), 0))
    shape = (*output_shape(case), fold_length(case))
    return lambda x: xp.moveaxis(x, axes, last).reshape(shape)


def as_float(x: Array) -> Array:
    return x if is_float(x.dtype.name) else x.astype("float64")


def _logsumexp(xp: Any, x: Array, axis: Any) -> Array:
    """SciPy's method, without needing SciPy."""
    largest = xp.max(x, axis=axis, keepdims=True)
    shift = xp.where(xp.isfinite(largest), largest, xp.zeros_like(largest))
    shift = shift.astype(x.dtype, copy=False)  # CuPy's `where` widens bfloat16, and all the rest would follow
    return xp.log(xp.sum(xp.exp(x - shift), axis=axis)) + xp.squeeze(shift, axis=axis)


def subscript(xp: Any, case: Case, indices: tuple[Array, ...]) -> tuple[Any, ...]:
    """The `a[…]` that names the cells of an indexing case, other than `index_put` at flat positions."""
    if not case.operation.is_along_axis:
        return (*[slice(None)] * case.axes[0], *indices)
    shape = case.index_shape or ()
    return tuple(
        indices[0] if axis in case.axes else xp.arange(extent).reshape(extent, *[1] * (len(shape) - axis - 1))
        for axis, extent in enumerate(shape)
    )


def _indexing(xp: Any, case: Case, operands: Operands) -> Callable[[], Any]:
    op, x, src = case.operation, operands.x, operands.src
    if op.function == "index_select":
        return partial(xp.take, x, operands.indices[0], axis=case.axes[0])
    if case.axes:
        where = subscript(xp, case, operands.indices)  # made once, as a careful user would
    elif x.flags.c_contiguous:
        x, where = x.reshape(-1), operands.indices
    else:
        raise Unsupported("a view that is not contiguous has no flat view to write through")
    if op.family == "read":
        return partial(x.__getitem__, where)
    if not op.folds:
        return partial(x.__setitem__, where, src)
    return partial(getattr(xp, UFUNC_OF_FOLD[op.folds[0]]).at, x, where, src)
