"""aten's indexing ops as cases. The copy or the zeros that an op starts from are no part of its case."""

from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.oplog.calls import Reader, Tensor, refuse_if
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.views import row_major_strides

_SCATTERS = {
    "sum": "add",
    "add": "add",
    "prod": "prod",
    "multiply": "prod",
    "amax": "max",
    "amin": "min",
    "mean": "mean",
}


def _slices(op: str, x: Tensor, dim: int, index: Tensor, source: Any = None, *, alpha: Any = 1) -> Case:
    refuse_if(alpha != 1, "it scales by alpha")
    refuse_if(index.dtype in ("bool", "uint8"), "its index is a mask")
    return x.case(op, [x.axis(dim)], index_shape=(index.size,), index_dtype=index.dtype)


def _embedding(weight: Tensor, indices: Tensor, *options: Any) -> Case:
    return _slices("index_select", weight, 0, indices)


def _embedding_backward(dy: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool) -> Case:
    refuse_if(scale_grad_by_freq, "it scales by frequency")
    shape = (range(rows).stop, dy.shape[-1])
    return _slices("index_add", Tensor(shape, dy.dtype, row_major_strides(shape)), 0, indices)


def _along(op: str, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Case:
    axis = x.axis(dim)
    across = [step for at, (n, step) in enumerate(zip(index.shape, index.strides, strict=True)) if at != axis and n > 1]
    view = "broadcast" if across and not any(across) else "contiguous"
    return x.case(op, [axis], index_shape=index.shape, index_dtype=index.dtype, index_view=view)


def _scatter(x: Tensor, dim: int, index: Tensor, src: Any, reduce: str = "", *, include_self: bool = True) -> Case:
    refuse_if(not isinstance(src, Tensor), "it scatters one number")
    refuse_if(not include_self, "it leaves out the cells' own values")
    return _along(f"scatter_{_SCATTERS[reduce]}" if reduce else "scatter", x, dim, index)


def _given(indices: list[Tensor | None]) -> dict[int, Tensor]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    refuse_if(any(index.dtype in ("bool", "uint8") for index in given.values()), "its index is a mask")
    return given


def _index(x: Tensor, indices: list[Tensor | None]) -> Case:
    (axis, index), *others = _given(indices).items()
    refuse_if(others, "warpfold reads by one index array at a time")
    return _slices("index_select", x, axis, index)


def _index_put(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Case:
    given = _given(indices)
    shape, (first, index) = np.broadcast_shapes(*(each.shape for each in given.values())), next(iter(given.items()))
    are_leading = list(given) == list(range(len(given)))
    refuse_if(not are_leading and (len(given) > 1 or not accumulate), "its index arrays are not on the leading axes")
    moved = np.prod([*shape, *(n for axis, n in enumerate(x.shape) if axis not in given)])
    refuse_if(values.size != moved, "its values are broadcast")
    if not are_leading:
        return _slices("index_add", x, first, index)
    return x.case("index_put" + "_add" * accumulate, given, index_shape=shape or (1,), index_dtype=index.dtype)


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Case:
    return _index_put(x, [*[None] * x.axis(dim), index], source)


def _take(x: Tensor, index: Tensor) -> Case:
    refuse_if(x.strides != row_major_strides(x.shape), "its input has no flat view")
    return _slices("index_select", Tensor((x.size,), x.dtype, (1,)), 0, index)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Case:
    return x.case("index_put" + "_add" * accumulate, (), index_shape=(index.size,), index_dtype=index.dtype)


READERS: dict[str, Reader] = {
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
    "index_select": partial(_slices, "index_select"),
    "index_add": partial(_slices, "index_add"),
    "index_copy": _index_copy,
    "gather": partial(_along, "gather"),
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduce="sum"),
    "scatter_reduce": _scatter,
    "take": _take,
    "put": _put,
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
}
