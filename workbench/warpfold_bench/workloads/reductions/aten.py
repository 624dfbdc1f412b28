"""aten's reductions as cases. `keepdim`, a variance's correction and a float result's width change no work."""

import math
from functools import partial
from typing import Any

from warpfold_bench.oplog.calls import Reader, Tensor, refuse_if
from warpfold_bench.spec.case import Case

_FLOAT32_ACCUMULATES = {"float16", "bfloat16", "float32"}


def reduction(op: str, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: str | None = None) -> Case:
    is_usual = dtype in (None, x.dtype) or {dtype, x.dtype} <= _FLOAT32_ACCUMULATES
    refuse_if(not is_usual and not (dtype == "int64" and "float" not in x.dtype), f"it converts to {dtype}")
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return x.case(op, map(x.axis, dims) if x.shape else ())


def _spread(op: str, x: Tensor, dim: Any = None, *how: Any, correction: Any = None, keepdim: bool = False) -> Case:
    return reduction(op, x, None if isinstance(dim, bool) else dim)  # an old overload has `unbiased` there


def _extreme(op: str, x: Tensor, dim: int | None = None, keepdim: bool = False, **outs: Tensor) -> Case:
    return reduction(op if dim is None else f"{op}+arg{op}", x, dim)


def _vector_norm(x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Case:
    refuse_if(ord not in (None, 2, math.inf), "warpfold has only the norms of order 2 and infinity")
    return reduction("max_abs" if ord == math.inf else "norm2", x, dim, dtype=dtype)


_SAME_NAME = ("sum", "mean", "prod", "argmax", "argmin", "logsumexp", "any", "all", "count_nonzero")

READERS: dict[str, Reader] = {
    **{name: partial(reduction, name) for name in _SAME_NAME},
    **{f"a{name}": partial(reduction, name) for name in ("max", "min")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_spread, name.replace("_", "+")) for name in ("var", "std", "var_mean", "std_mean")},
    **dict.fromkeys(("aminmax", "_aminmax"), partial(reduction, "min+max")),
    **dict.fromkeys(("linalg_vector_norm", "norm"), _vector_norm),
    "_is_all_true": partial(reduction, "all"),
    "_is_any_true": partial(reduction, "any"),
    "trace": partial(reduction, "trace"),
}
