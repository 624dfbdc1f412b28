"""PyTorch, eager and compiled, as its users write it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.functions import axis_argument, plain_call
from warpfold_bench.impls.numpy_like import Reduction, flattening, reductions
from warpfold_bench.impls.tensors import as_tensors
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.ops import result_dtype

_SCATTER_REDUCE = {"prod": "prod", "max": "amax", "min": "amin"}


def bind(impl: str, case: Case, stored: Operands, device: Device) -> Call:
    operands = as_tensors(case, stored, device)
    function = _indexing(case, operands.x) if case.operation.is_indexing else _reducing(case)
    if impl == "torch-compile":
        if case.deterministic:
            raise Unsupported("torch.compile has no deterministic mode of its own")
        function(*operands)  # what eager mode refuses is unsupported, not an error of the compiler
        torch.compiler.reset()  # or, after a few shapes, it would fall back to eager mode in silence
        eager = function
        function = torch.compile(lambda *tensors: eager(*tensors), dynamic=False, fullgraph=True)
    run: Callable[[], Any] = partial(function, *operands)
    return plain_call(
        partial(_deterministically, run) if case.deterministic else run, case, stored, device, tensors=True
    )


def _deterministically(run: Callable[[], Any]) -> Any:
    torch.utils.deterministic.fill_uninitialized_memory = False  # a debugging aid that the mode turns on
    torch.use_deterministic_algorithms(True)
    try:
        return run()
    finally:
        torch.use_deterministic_algorithms(False)


def _reducing(case: Case) -> Callable[..., Any]:
    folds, dim = case.operation.folds, axis_argument(case)
    if dim == ():
        raise Unsupported("PyTorch reads dim=() as every axis")
    order = 1 if folds[0] in ("var", "min") else -1
    if sorted(folds) == ["mean", "var"]:
        return lambda x: torch.var_mean(_as_float(x), dim)[::order]
    if sorted(folds) == ["max", "min"] and not isinstance(dim, tuple):
        return lambda x: tuple(torch.aminmax(x, dim=dim))[::order]
    return reductions(case, partial(_reduction, case))


def _reduction(case: Case, fold: str) -> Reduction:
    dim = axis_argument(case)
    dtype = getattr(torch, result_dtype(fold, case.dtype))
    if case.operation.family == "trace":
        return lambda x: _as(x.diagonal(0, -2, -1).sum(-1), dtype)
    match fold:
        case "argmax" | "argmin" if case.dtype == "bool":
            of_bytes = _reduction(replace(case, dtype="uint8"), fold)
            return lambda x: of_bytes(x.view(torch.uint8))
        case "prod" | "argmax" | "argmin" if isinstance(dim, tuple):
            flatten = flattening(torch, case)
            return lambda x: _as(getattr(flatten(x), fold)(-1), dtype)
        case "max" | "min":
            return partial(getattr(torch, f"a{fold}"), dim=case.axes)
        case "max_abs" if is_float(case.dtype):
            return partial(torch.linalg.vector_norm, ord=float("inf"), dim=dim)
        case "max_abs":
            return lambda x: _as(x.abs().amax(case.axes), dtype)
        case "norm2":
            return lambda x: torch.linalg.vector_norm(_as_float(x), dim=dim)
        case "mean":
            return partial(torch.mean, dim=dim, dtype=dtype)
        case "var" | "std" | "logsumexp":
            return lambda x: getattr(_as_float(x), fold)(case.axes)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            raise Unsupported("PyTorch has no bitwise reductions")
    return lambda x: _as(getattr(x, fold)(*([] if dim is None else [dim])), dtype)


def _as(result: Any, dtype: Any) -> Any:
    """PyTorch gives the right bits under another name: int64 for a sum of unsigned, uint8 for `any` of uint8."""
    return result if result.dtype == dtype else result.view(dtype)


def _as_float(x: Any) -> Any:
    return x if x.is_floating_point() else x.double()


def _indexing(case: Case, table: Any) -> Callable[..., Any]:
    op = case.operation
    dim, (fold,) = case.axes[0] if case.axes else 0, op.folds or (None,)
    # Only some of these functions take int32, and none anything narrower.
    narrowest = ("int32", "int64") if case.axes and not op.is_along_axis else ("int64",)
    usable = (lambda index: index) if case.index_dtype in narrowest else torch.Tensor.long
    match op.function, fold:
        case "index_select", _:
            return lambda x, index: x.index_select(dim, usable(index))
        case "gather", _:
            return lambda x, index: x.gather(dim, usable(index))
        case "index_add", _:
            return lambda x, index, src: x.index_add_(dim, usable(index), src)
        case "index_put", _ if not case.axes and not table.is_contiguous():
            if case.deterministic:
                raise Unsupported("put_ has no deterministic mode")
            return lambda x, index, src: x.put_(usable(index), src, accumulate=bool(fold))
        case "index_put", _:
            return lambda x, *rest: (x if case.axes else x.view(-1)).index_put_(
                tuple(usable(index) for index in rest[:-1]), rest[-1], accumulate=bool(fold)
            )
        case "scatter", None:
            return lambda x, index, src: x.scatter_(dim, usable(index), src)
        case "scatter", "sum":
            return lambda x, index, src: x.scatter_add_(dim, usable(index), src)
        case "scatter", str(name) if name in _SCATTER_REDUCE:
            return lambda x, index, src: x.scatter_reduce_(dim, usable(index), src, _SCATTER_REDUCE[name])
    raise Unsupported("PyTorch has no bitwise scatters")
